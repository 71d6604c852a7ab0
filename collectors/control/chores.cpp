#include "collectors/control/chores.hpp"

#include "collectors/phases/cards.hpp"
#include "runtime/heap/block_pool.hpp"

namespace gleaner::collectors {

namespace block_pool = runtime::block_pool;

void Chores::note_protection() {
  if (!std::exchange(maybe_protected_, true)) block_pool::note_split_pages();
}

void Chores::unprotect_everything() {
  if (std::exchange(maybe_protected_, false)) to_unprotect_.push_back(heap.range(heap.used(runtime::Half::scanned)));
}

void Chores::unprotect_spare_blocks() {
  block_pool::for_each_spare_run([&](Range run) { to_unprotect_.push_back(run); });
}

void Chores::trim(Bytes keep) { spare_to_keep_ = block_pool::pool.bytes_spare() > keep ? keep : runtime::kUnlimited; }

void Chores::work() {
  // Each of these takes a few hundred microseconds, for which an allocator may have to wait.
  constexpr Bytes kUnprotectedAtOnce = 16_MiB, kTrimmedAtOnce = 4_MiB;
  if (must_unprotect()) {
    Range& last = to_unprotect_.back();
    const Range part{last.begin, std::min(last.end, last.begin + kUnprotectedAtOnce)};
    cards::unprotect(part);
    last.begin = part.end;
    if (last.empty()) to_unprotect_.pop_back();
  } else if (std::exchange(join_pages_, false)) {
    block_pool::set_joining(!maybe_protected_);
  } else if (spare_to_keep_ != runtime::kUnlimited && !block_pool::trim(spare_to_keep_, kTrimmedAtOnce)) {
    spare_to_keep_ = runtime::kUnlimited;
  }
}

}  // namespace gleaner::collectors
