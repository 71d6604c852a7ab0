# Our reader of unwind data beside libunwind's, and what linking libunwind's shared library does to a program.

find_library(GLEANER_LIBUNWIND_REMOTE unwind-x86_64 REQUIRED)
gleaner_test_program(unwind_tests SOURCES frame_rule_test.cpp
                     LIBRARIES gleaner_platform gleaner_libunwind_shared ${GLEANER_LIBUNWIND_REMOTE})
gleaner_test(unwind COMMAND unwind_tests)

add_library(unwind_shared_user SHARED shared_user.cpp)
target_link_libraries(unwind_shared_user PRIVATE gleaner_freestanding gleaner_libunwind_shared)
set_target_properties(unwind_shared_user PROPERTIES LINKER_LANGUAGE C)
add_executable(unwind_shared_host shared_host.c)
add_dependencies(unwind_shared_host unwind_shared_user)
gleaner_test(unwind.shared.plugin COMMAND unwind_shared_host $<TARGET_FILE:unwind_shared_user>)
gleaner_test(unwind.shared.preloaded COMMAND env LD_PRELOAD=$<TARGET_FILE:unwind_shared_user>
                                             $<TARGET_FILE:unwind_shared_host>)
