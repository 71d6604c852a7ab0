# The first two are the programs that `./dev demo` runs.

add_executable(cyclic_graph cyclic_graph.cpp)
target_link_libraries(cyclic_graph PRIVATE gleaner::gleaner)

# It knows nothing of the collector.
add_executable(leaky leaky.c)

# The patient of docs/inspecting.md. With debug information, the tools name its members.
add_executable(growing_cache growing_cache.cpp)
target_link_libraries(growing_cache PRIVATE gleaner::gleaner)
target_compile_options(growing_cache PRIVATE -g)

# tests/examples runs these two. It also builds and runs the Python module, which needs Python's headers.
add_executable(interpreter interpreter.c)
target_link_libraries(interpreter PRIVATE gleaner::gleaner)
set_target_properties(interpreter PROPERTIES C_STANDARD 99)

add_executable(frame_loop frame_loop.cpp)
target_link_libraries(frame_loop PRIVATE gleaner::gleaner)
set_target_properties(frame_loop PROPERTIES CXX_STANDARD 17)
