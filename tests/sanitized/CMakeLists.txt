# The runtime's own queues and tables under ThreadSanitizer and UBSan. Signals and roots are replaced by plain threads.

set(patterns runtime/allocation/* runtime/base/cursors runtime/base/ledger runtime/base/stall runtime/heap/* runtime/references/*
             collectors/phases/marker collectors/phases/tracer* collectors/phases/workers platform/sync platform/own_memory
             platform/x86_64/vector_width platform/arena)
list(TRANSFORM patterns REPLACE ".+" "${PROJECT_SOURCE_DIR}/\\0.cpp")
file(GLOB parts CONFIGURE_DEPENDS ${patterns})
# plain_threads.cpp stands in for these.
list(FILTER parts EXCLUDE REGEX "/(sites|leak_samples|stack_memo|lost_blocks|swap_space|adopted_stacks)\\.cpp$")
file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
gleaner_test_program(sanitized_tests SOURCES ${tests} plain_threads.cpp ${parts} LIBRARIES gleaner_platform)
# The check of virtual tables opens a pipe, which ThreadSanitizer reports as a race between two sanitizers.
target_compile_options(sanitized_tests PRIVATE -O1 -g1 -fsanitize=thread,undefined -fno-sanitize=vptr -fno-sanitize-recover=all
                                               $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
target_link_options(sanitized_tests PRIVATE -fsanitize=thread,undefined)
# ThreadSanitizer cannot lay out its shadow under the kernel's widest randomisation.
gleaner_test(sanitized COMMAND setarch -R $<TARGET_FILE:sanitized_tests>)
