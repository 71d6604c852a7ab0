# Tests of the gleaner command, and of programs run through it.

add_executable(static_program static_program.c)
target_link_options(static_program PRIVATE -static)
add_executable(threaded_leak threaded_leak.c)
target_link_libraries(threaded_leak PRIVATE Threads::Threads)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
gleaner_test_program(command_tests UNITY SOURCES ${sources})
target_compile_definitions(command_tests PRIVATE STATIC_PROGRAM="$<TARGET_FILE:static_program>"
                                                 THREADED_LEAK="$<TARGET_FILE:threaded_leak>")
add_dependencies(command_tests gleaner_command static_program threaded_leak)

gleaner_test(command COMMAND command_tests FILTER -*Stress*)
gleaner_test(command.stress COMMAND command_tests FILTER *Stress* TIMEOUT 300)
gleaner_test(demo COMMAND ${PROJECT_SOURCE_DIR}/examples/demo ${PROJECT_BINARY_DIR})
