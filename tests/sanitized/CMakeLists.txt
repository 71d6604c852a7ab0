# The runtime's own queues and tables under ThreadSanitizer and UBSan. Signals and roots are replaced by plain threads.

set(parts allocation/allocation allocation/explicit_blocks allocation/malloc_cache allocation/thread_heap base/cursors base/ledger base/stall
          heap/blacklist heap/block_pool heap/blocks heap/heap_map heap/quarantine heap/sweep heap/types
          references/destructor_pacer references/destructor_pacing references/destructor_queue references/destructors
          references/early_release references/heap_hooks references/references)
list(TRANSFORM parts PREPEND runtime/)
list(APPEND parts collectors/phases/marker collectors/phases/workers platform/sync platform/own_memory
     platform/x86_64/word_filter platform/arena)
list(TRANSFORM parts REPLACE ".+" "${PROJECT_SOURCE_DIR}/\\0.cpp")
gleaner_test_program(sanitized_tests SOURCES tables_test.cpp plain_threads.cpp ${parts} LIBRARIES gleaner_platform)
target_compile_options(sanitized_tests PRIVATE -O1 -g1 -fsanitize=thread,undefined -fno-sanitize-recover=all
                                               $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
target_link_options(sanitized_tests PRIVATE -fsanitize=thread,undefined)
# ThreadSanitizer cannot lay out its shadow under the kernel's widest randomisation.
gleaner_test(sanitized COMMAND setarch -R $<TARGET_FILE:sanitized_tests>)
