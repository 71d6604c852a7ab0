# The programs that `./dev demo` runs.

add_executable(cyclic_graph cyclic_graph.cpp)
target_link_libraries(cyclic_graph PRIVATE gleaner::gleaner)

# It knows nothing of the collector.
add_executable(leaky leaky.c)

# The patient of docs/inspecting.md. With debug information, the tools name its members.
add_executable(growing_cache growing_cache.cpp)
target_link_libraries(growing_cache PRIVATE gleaner::gleaner)
target_compile_options(growing_cache PRIVATE -g)
