# The programs that `./dev demo` runs.

add_executable(cyclic_graph cyclic_graph.cpp)
target_link_libraries(cyclic_graph PRIVATE gleaner::gleaner)

# It knows nothing of the collector.
add_executable(leaky leaky.c)
