# The gleaner command, which does not itself run on the collector.

find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS *.cpp)
file(GLOB other_sources CONFIGURE_DEPENDS stress/*.cpp inspect/*.cpp)
list(REMOVE_ITEM command_sources ${other_sources})
add_subdirectory(inspect)

# One translation unit, so that the large headers are parsed once. File-level names must differ.
add_executable(gleaner_command ${command_sources})
target_link_libraries(gleaner_command PRIVATE gleaner_inspect gleaner_options gleaner_platform CLI11::CLI11
                                              nlohmann_json::nlohmann_json ${GLEANER_LIBELF})
target_compile_options(gleaner_command PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O2>)
set_target_properties(gleaner_command PROPERTIES OUTPUT_NAME gleaner RUNTIME_OUTPUT_DIRECTORY ${GLEANER_BIN_DIR}
                                                 UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
add_dependencies(gleaner_command gleaner gleaner_libgc)
install(TARGETS gleaner_command RUNTIME DESTINATION bin)
