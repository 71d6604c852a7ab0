# Tests through the public API, run under each collector.

add_library(api_plugin MODULE plugin.cpp)
target_link_libraries(api_plugin PRIVATE gleaner)

add_executable(api_cxx17 cxx17.cpp)
target_link_libraries(api_cxx17 PRIVATE gleaner)
target_compile_options(api_cxx17 PRIVATE -O1 -Wpedantic)
set_target_properties(api_cxx17 PROPERTIES CXX_STANDARD 17)
gleaner_test(api.cxx17 COMMAND api_cxx17)
gleaner_test(api.cxx14 COMMAND ${CMAKE_CXX_COMPILER} -std=c++14 -fsyntax-only -I${PROJECT_SOURCE_DIR}/include -xc++
                               ${PROJECT_SOURCE_DIR}/include/gleaner/gtest.hpp)
set_tests_properties(api.cxx14 PROPERTIES PASS_REGULAR_EXPRESSION "needs C..17" FAIL_REGULAR_EXPRESSION "error:.*error:")

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
gleaner_test_program(api_tests UNITY SOURCES ${sources} c_cases.c LIBRARIES gleaner ${CMAKE_DL_LIBS})
set_target_properties(api_tests PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(api_tests PRIVATE $<$<COMPILE_LANGUAGE:C>:-Wpedantic>)
target_compile_definitions(api_tests PRIVATE API_PLUGIN="$<TARGET_FILE:api_plugin>")
add_dependencies(api_tests api_plugin api_cxx17 gleaner_command)

gleaner_test(api.default COMMAND api_tests FILTER -Scale.*)
gleaner_test(api.scale COMMAND api_tests FILTER Scale.*)
# The suites that do not depend on the choice of collector, less their longest tests.
set(core Allocation.*:FromC.*:Control.NoPause*:Control.CollectFor*:Containers.*:Destructors.*:SkippedDestructors.*:Noise.*Count:References.*:Generations.*-*Racing*:*Cycle*Marker:*DuringACycle*:*IsFull*)
foreach(collector serial parnew parallel cms g1)
  gleaner_test(api.${collector} COMMAND api_tests FILTER ${core} OPTIONS collector=${collector},verify=on)
endforeach()
gleaner_test(api.untracked COMMAND api_tests FILTER ${core}:Generations.* OPTIONS tracking=off,verify=on)
