# The program behind `gleaner stress`, which runs on the collector, and the library that it loads and unloads.

find_package(Threads REQUIRED)
file(GLOB stress_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER stress_sources EXCLUDE REGEX "/plugin.cpp$")

add_executable(gleaner_stress ${stress_sources})
target_link_libraries(gleaner_stress PRIVATE gleaner gleaner_options gleaner_platform Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(gleaner_stress PROPERTIES OUTPUT_NAME gleaner-stress UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
add_library(gleaner_stress_plugin MODULE plugin.cpp)
target_link_libraries(gleaner_stress_plugin PRIVATE gleaner gleaner_headers)
set_target_properties(gleaner_stress_plugin PROPERTIES OUTPUT_NAME stress-plugin PREFIX "" CXX_VISIBILITY_PRESET hidden)
set_target_properties(
  gleaner_stress gleaner_stress_plugin
  PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${GLEANER_LIB_DIR}/gleaner LIBRARY_OUTPUT_DIRECTORY ${GLEANER_LIB_DIR}/gleaner
             INSTALL_RPATH $ORIGIN/..)
add_dependencies(gleaner_stress gleaner_stress_plugin)
add_dependencies(gleaner_command gleaner_stress)
install(TARGETS gleaner_stress gleaner_stress_plugin RUNTIME DESTINATION lib/gleaner LIBRARY DESTINATION lib/gleaner)
