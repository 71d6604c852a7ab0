#include "runtime/base/ledger.hpp"

namespace gleaner::runtime {

constinit Ledger ledger;

statistics read_statistics() {
  return {.young_collections = ledger.young_collections,
          .concurrent_cycles = ledger.concurrent_cycles,
          .full_collections = ledger.full_collections,
          .live_bytes = ledger.live_bytes,
          .heap_bytes = ledger.heap_bytes,
          .moved_bytes = ledger.moved_bytes,
          .mixed_collections = ledger.mixed_collections,
          .skipped_collections = ledger.skipped_collections,
          .allocated_bytes = ledger.allocated_bytes,
          .reclaimed_bytes = ledger.reclaimed_bytes,
          .promoted_bytes = ledger.promoted_bytes,
          .destructors_run = ledger.destructors_run,
          .pauses = ledger.pauses,
          .total_pause = ledger.total_pause,
          .longest_pause = ledger.longest_pause,
          .total_stall = ledger.total_stall,
          .longest_stall = ledger.longest_stall};
}

}  // namespace gleaner::runtime
