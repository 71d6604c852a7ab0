#include "runtime/heap/huge_pages.hpp"

#include "platform/pages.hpp"
#include "runtime/heap/block_pool.hpp"

namespace gleaner::runtime::block_pool {
namespace {

using platform::Locked;

/// A heap this small stays in small pages, so that a small program stays small.
constexpr Bytes kHugePagesFrom = 2_MiB;

}  // namespace

unsigned HugePages::count_ahead(Use use) const {
  unsigned count = 0;
  for (const Chunk* chunk : pool_.chunks_) count += chunk->use == use ? std::popcount(chunk->ahead) : 0;
  return count;
}

bool HugePages::may_grow_ahead() const {
  const Bytes goal = pool_.bytes_expected();
  const Bytes most = goal != 0 ? std::min(goal + goal / 8, growth_limit_) : growth_limit_;
  return pool_.bytes_in_use() >= kHugePagesFrom && pool_.bytes_held() + kHugePageBytes <= most;
}

bool HugePages::note_cut(Chunk& chunk, unsigned begin, unsigned end, bool is_fresh, Bytes limit) {
  if (chunk.use == Use::bulk) return false;
  bool& growing = growing_[static_cast<unsigned>(chunk.use)];
  if (is_fresh || (chunk.ahead & stretches_of(begin, end)) != 0) {
    chunk.ahead &= ~stretches_of(begin, end);
    growth_limit_ = limit;
    growing = may_grow_ahead() && count_ahead(chunk.use) < kMostAhead;
  }
  return growing;
}

/// Calls `visit(chunk, begin)` for the first stretch that `wanted` holds for. False if there is none.
template <class Wanted, class Visit>
bool HugePages::with_stretch(Wanted wanted, Visit visit) {
  for (Chunk* chunk : pool_.chunks_) {
    for (unsigned begin = 0; chunk->use != Use::bulk && begin < chunk->block_count(); begin += kStretch) {
      if (!wanted(*chunk, begin)) continue;
      visit(*chunk, begin);
      return true;
    }
  }
  return false;
}

/// The stretch is out of the pool while the lock is dropped, so no allocator waits for its page and its chunk stays.
void HugePages::bring_in(Chunk& chunk, unsigned begin) {
  chunk.remove(begin, begin + kStretch);
  pool_.lock_.unlock();
  platform::populate_huge(chunk.part(begin, begin + kStretch));
  pool_.lock_.lock();
  chunk.make_spare(begin, begin + kStretch);
  pool_.count(0, kHugePageBytes);
  chunk.ahead |= stretches_of(begin, begin + kStretch);
  chunk.joined |= stretches_of(begin, begin + kStretch);
}

void HugePages::populate_ahead(unsigned stretches) {
  const Locked guard(pool_.lock_);
  for (const Use use : {Use::scanned, Use::pointer_free}) {
    const auto is_untouched = [use](const Chunk& chunk, unsigned begin) {
      const unsigned end = begin + kStretch;
      return chunk.use == use && chunk.unused.next(begin, false) >= end && chunk.spare.next(begin, true) >= end;
    };
    if (!std::exchange(growing_[static_cast<unsigned>(use)], false)) continue;
    for (unsigned count = count_ahead(use); count < stretches && may_grow_ahead(); ++count) {
      if (!with_stretch(is_untouched, [this](Chunk& chunk, unsigned begin) { bring_in(chunk, begin); }) &&
          pool_.add_chunk(use) == nullptr)
        break;
    }
  }
}

void HugePages::set_joining(bool wanted) {
  const Locked guard(pool_.lock_);
  joining_ = wanted;
}

void HugePages::note_split_pages() {
  const Locked guard(pool_.lock_);
  joining_ = false;
  for (Chunk* chunk : pool_.chunks_) chunk->joined = chunk->use == Use::scanned ? 0 : chunk->joined;
}

void HugePages::join_one() {
  if (!is_joining()) return;
  Range stretch;
  {
    const Locked guard(pool_.lock_);
    const auto is_split = [](const Chunk& chunk, unsigned begin) {
      return (chunk.joined & stretches_of(begin, begin + kStretch)) == 0 && chunk.is_resident(begin, begin + kStretch);
    };
    joining_ = joining_ && with_stretch(is_split, [&](Chunk& chunk, unsigned begin) {
                 chunk.joined |= stretches_of(begin, begin + kStretch);
                 stretch = chunk.part(begin, begin + kStretch);
               });
  }
  if (!stretch.empty()) platform::join_into_huge(stretch);
}

}  // namespace gleaner::runtime::block_pool
