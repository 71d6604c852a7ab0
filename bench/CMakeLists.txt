# The benchmarks. `compare` runs them and prints the ratios.

find_package(benchmark REQUIRED)
find_package(Threads REQUIRED)
find_library(GLEANER_BOEHM_LIBRARY gc REQUIRED)

add_custom_target(benchmarks)
add_dependencies(benchmarks gleaner)

# The level that most programs are built at, whatever the build type.
function(gleaner_benchmark name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE benchmark::benchmark_main Threads::Threads)
  target_compile_options(${name} PRIVATE -O2)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  add_dependencies(benchmarks ${name})
endfunction()

# The same sources on each memory manager.
file(GLOB workloads CONFIGURE_DEPENDS workloads/*.cpp)
foreach(heap gleaner boehm manual shared)
  string(TOUPPER HEAP_${heap} definition)
  gleaner_benchmark(bench_${heap} ${workloads} interfaces.cpp)
  target_compile_definitions(bench_${heap} PRIVATE ${definition} WITH_GOOGLE_BENCHMARK)
endforeach()
target_link_libraries(bench_gleaner PRIVATE gleaner)
target_link_libraries(bench_boehm PRIVATE ${GLEANER_BOEHM_LIBRARY})

# Classes with standard members. Boehm's build replaces operator new, so these are programs of their own.
file(GLOB ordinary CONFIGURE_DEPENDS ordinary/*.cpp)
function(gleaner_ordinary_benchmark name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "DEFINITIONS;LIBRARIES")
  gleaner_benchmark(ordinary_${name} ${ordinary})
  target_compile_definitions(ordinary_${name} PRIVATE ${arg_DEFINITIONS} WITH_GOOGLE_BENCHMARK WORKLOAD_GROUP="ordinary")
  target_link_libraries(ordinary_${name} PRIVATE ${arg_LIBRARIES})
endfunction()
gleaner_ordinary_benchmark(gleaner DEFINITIONS HEAP_GLEANER LIBRARIES gleaner)
gleaner_ordinary_benchmark(skipped DEFINITIONS HEAP_GLEANER SKIP_DESTRUCTORS LIBRARIES gleaner)
gleaner_ordinary_benchmark(aliases DEFINITIONS HEAP_GLEANER COLLECTED_CONTAINERS LIBRARIES gleaner)
gleaner_ordinary_benchmark(boehm DEFINITIONS HEAP_BOEHM LIBRARIES ${GLEANER_BOEHM_LIBRARY})
gleaner_ordinary_benchmark(manual DEFINITIONS HEAP_MANUAL)
gleaner_ordinary_benchmark(shared DEFINITIONS HEAP_SHARED)

add_executable(bench_goals goals.cpp)
target_link_libraries(bench_goals PRIVATE gleaner Threads::Threads)
target_compile_options(bench_goals PRIVATE -O1)
add_dependencies(benchmarks bench_goals)

# Each call of the embedding API. One of them is a GoogleTest assertion.
find_package(GTest REQUIRED)
gleaner_benchmark(bench_embedding embedding.cpp)
target_link_libraries(bench_embedding PRIVATE gleaner GTest::gtest)

# Linked with no allocator, so that each can be preloaded.
gleaner_benchmark(bench_malloc malloc.cpp)

if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING AND GLEANER_TOOLS)
  gleaner_test(bench.agree COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compare --build ${PROJECT_BINARY_DIR} --smoke)
endif()
