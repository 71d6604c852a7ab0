# Tests of looking into heaps: stat, histo, why, stack, dump, leaks, profile and report.

add_executable(inspect_subject subject.cpp)
target_link_libraries(inspect_subject PRIVATE gleaner Threads::Threads)
add_executable(inspect_leaker leaker.c)
target_link_libraries(inspect_leaker PRIVATE Threads::Threads)
add_executable(inspect_service service.c)
target_link_libraries(inspect_service PRIVATE Threads::Threads)
add_executable(inspect_linked_service service.c)
target_link_libraries(inspect_linked_service PRIVATE gleaner Threads::Threads)
add_executable(inspect_service_with_frame_pointers service.c)
target_link_libraries(inspect_service_with_frame_pointers PRIVATE Threads::Threads)
target_compile_options(inspect_service_with_frame_pointers PRIVATE -fno-omit-frame-pointer)
set(programs inspect_subject inspect_leaker inspect_service inspect_linked_service inspect_service_with_frame_pointers)
foreach(program IN LISTS programs)
  target_compile_options(${program} PRIVATE -g -O2)
  add_dependencies(${program} gleaner_command)
endforeach()

find_package(nlohmann_json REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
gleaner_test_program(inspect_tests UNITY SOURCES ${sources} LIBRARIES nlohmann_json::nlohmann_json)
target_compile_definitions(inspect_tests PRIVATE GLEANER_BINARY_DIR="${PROJECT_BINARY_DIR}"
                                                 GLEANER_HAS_LIBUNWIND_ARCHIVE=$<BOOL:${GLEANER_LIBUNWIND_ARCHIVE}>)
# These tests mostly wait for other programs, and optimising them would take longer than running them.
target_compile_options(inspect_tests PRIVATE -O0)
add_dependencies(inspect_tests ${programs})
foreach(suite Attach Heap Leaks Released Service Trace Walkthrough)
  string(TOLOWER ${suite} name)
  gleaner_test(inspect.${name} COMMAND inspect_tests FILTER ${suite}*)
endforeach()

# These tests are in JavaScript, since they need DevTools' parser, a pprof reader or Chromium. Node.js looks for packages
# beside a script, so the scripts are copied into the build folder and the packages are installed there.
file(GLOB scripts CONFIGURE_DEPENDS *.js package*.json .npmrc)
foreach(script IN LISTS scripts)
  configure_file(${script} ${CMAKE_CURRENT_BINARY_DIR} COPYONLY)
endforeach()
add_test(NAME inspect.packages COMMAND npm ci --prefer-offline --no-audit --no-fund)
set_tests_properties(inspect.packages PROPERTIES FIXTURES_SETUP inspect_packages)
foreach(suite devtools readers)
  gleaner_test(inspect.${suite} COMMAND node ${suite}_test.js ${PROJECT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(inspect.${suite} PROPERTIES FIXTURES_REQUIRED inspect_packages)
endforeach()
