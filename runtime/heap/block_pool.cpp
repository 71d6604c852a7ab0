#include "runtime/heap/block_pool.hpp"

#include <iterator>

#include "platform/pages.hpp"
#include "platform/residency.hpp"
#include "runtime/base/beacon.hpp"
#include "runtime/base/check.hpp"
#include "runtime/base/ledger.hpp"

namespace gleaner::runtime::block_pool {
namespace {

using platform::Locked;

/// An object this big is given huge pages as the program touches it.
constexpr Bytes kHugeObject = 2 * kHugePageBytes;

constinit HeapArenas arenas;

Bytes chunk_size() { return std::clamp(std::bit_floor(heap.room / 32), kHugePageBytes, kLargestChunk); }
bool needs_extent(Bytes size) { return size > chunk_size() / 2; }
Half half_for(Use use) { return use == Use::pointer_free ? Half::pointer_free : Half::scanned; }

void prefer_huge_pages_if_fresh(Use use, const Run& run) {
  if (use != Use::bulk && run.dirty != run.range && run.range.size() >= kHugeObject)
    platform::prefer_huge_pages(run.range, true);
}

}  // namespace

constinit BlockPool pool(arenas, ledger.heap_bytes);

void BlockPool::count(Bytes more_in_use, Bytes more_spare) {
  in_use_ = in_use_ + more_in_use;
  spare_ = spare_ + more_spare;
  if (held_ != bytes_held()) held_ = bytes_held();
}

Chunk* BlockPool::chunk_at(Address address) const {
  Chunk** after = std::upper_bound(chunks_.begin(), chunks_.end(), address,
                                   [](Address sought, const Chunk* chunk) { return sought < chunk->range.begin; });
  return after != chunks_.begin() && after[-1]->range.contains(address) ? after[-1] : nullptr;
}

Chunk* BlockPool::add_chunk(Use use) {
  const Address start = arenas_.allocate(half_for(use), chunk_size(), kHugePageBytes);
  if (!start) return nullptr;
  auto* chunk = platform::own_new<Chunk>(Chunk{Range::sized(start, chunk_size()), use, 0, 0, 0, {}, {}});
  chunk->make_unused(0, chunk->block_count());
  chunks_.push_back(chunk);
  std::sort(chunks_.begin(), chunks_.end(),
            [](const Chunk* a, const Chunk* b) { return a->range.begin < b->range.begin; });
  return chunk;
}

/// The caller has counted the run's bytes as in use.
void BlockPool::count_taken(Range run) {
  peak_in_use_ = std::max<Bytes>(peak_in_use_, in_use_);
  std::atomic<BlockIndex>& top = heap.tops[static_cast<unsigned>(heap.half_of(run.begin))];
  // Every fast path reads the heap's map, so this is written only when it changes.
  if (heap.block_at(run.end) > top.load(std::memory_order_relaxed))
    top.store(heap.block_at(run.end), std::memory_order_release);
}

Run BlockPool::cut(Chunk& chunk, unsigned begin, unsigned end, Bytes limit) {
  GLEANER_CHECK_SLOW(chunk.unused.next(begin, false) >= end, "only unused blocks are handed out");
  const Range run = chunk.part(begin, end);
  const unsigned first_dirty = std::min(chunk.spare.next(begin, true), end);
  const unsigned dirty_end = std::min(chunk.spare.next(first_dirty, false), end);
  const Range dirty = chunk.part(first_dirty, chunk.spare.next(dirty_end, true) < end ? end : dirty_end);
  count(run.size(), -(chunk.remove(begin, end) * kBlockBytes));
  count_taken(run);
  return {run, dirty, huge_pages_.note_cut(chunk, begin, end, dirty != run, limit)};
}

/// Cuts from the first run of `least` blocks or more, and takes up to `most` of them.
Run BlockPool::cut_first(Use use, unsigned least, unsigned most, Bytes limit) {
  for (const bool resident : {true, false}) {
    for (Chunk* chunk : chunks_) {
      unsigned& too_long = resident ? chunk->too_long_spare : chunk->too_long;
      if (chunk->use != use || least >= too_long) continue;
      const BlockBitmap& blocks = resident ? chunk->spare : chunk->unused;
      const unsigned begin = blocks.find_run(least);
      if (begin != kNone) return cut(*chunk, begin, std::min(begin + most, blocks.next(begin, false)), limit);
      too_long = least;
    }
  }
  Chunk* chunk = add_chunk(use);
  return chunk != nullptr ? cut(*chunk, 0, most, limit) : Run{};
}

/// Zeroing resident pages is about three times as fast as having the kernel supply new ones.
Run BlockPool::reuse_extent(Half half, Bytes size, Bytes alignment) {
  Range* found = std::find_if(spare_extents_.begin(), spare_extents_.end(), [&](Range spare) {
    const Bytes usable = arenas_.of(spare.begin).usable_size(spare.begin);
    return heap.half_of(spare.begin) == half && spare.begin == spare.begin.down(alignment) && size <= usable &&
           size >= usable / 2;
  });
  if (found == spare_extents_.end()) return {};
  const Range resident = std::exchange(*found, spare_extents_.back());
  spare_extents_.pop_back();
  const Range run = Range::sized(resident.begin, size);
  count(size, -resident.size());
  count_taken(run);
  if (resident.end > run.end) {
    // extend() relies on the rest of an extent being zero.
    lock_.unlock();
    HeapArenas::release({run.end, resident.end});
    lock_.lock();
  }
  return {run, resident.within(run)};
}

Run BlockPool::take_extent(Use use, Bytes size, Bytes alignment) {
  if (const Run run = reuse_extent(half_for(use), size, alignment); !run.range.empty()) return run;
  // The size is counted first, so that others cannot pass the limit while the lock is dropped.
  count(size, 0);
  const auto allocate = [&] {
    return arenas_.allocate(half_for(use), std::max(size, 1_MiB), std::max(alignment, kBlockBytes));
  };
  Address start = allocate();
  if (!start) {
    release_spare(spare_);  // Empty chunks give their addresses back.
    start = allocate();
  }
  if (!start) {
    count(-size, 0);
    return {};
  }
  count_taken(Range::sized(start, size));
  return {Range::sized(start, size), {}};
}

Run BlockPool::take(Use use, Bytes size, Bytes alignment, Bytes limit) {
  GLEANER_CHECK(!can_be_stopped(), "the pool is used in a NoStop, or by a thread of the collector");
  const auto blocks = static_cast<unsigned>(size / kBlockBytes);
  Run run;
  bool is_extent = false;
  {
    const Locked guard(lock_);
    if (size > heap.size / 2 || alignment > heap.size / 2 || in_use_ + size > limit) return {};
    is_extent = needs_extent(size) || alignment > kBlockBytes;
    run = is_extent ? take_extent(use, size, alignment) : cut_first(use, blocks, blocks, limit);
    release_surplus(run);
  }
  // Write tracking may have protected the hole, which would cost a fault for each small page.
  if (is_extent && use == Use::scanned && run.dirty.empty()) platform::release(run.range);
  prefer_huge_pages_if_fresh(use, run);
  return run;
}

Run BlockPool::take_some(Use use, unsigned most, Bytes limit) {
  GLEANER_CHECK(!can_be_stopped(), "the pool is used in a NoStop, or by a thread of the collector");
  const Locked guard(lock_);
  if (in_use_ + kBlockBytes > limit) return {};
  // Near the limit, no thread may sit on blocks that another needs.
  const Run run = cut_first(use, 1, in_use_ + most * kBlockBytes <= limit / 2 ? most : 1, limit);
  release_surplus(run);
  return run;
}

Run BlockPool::extend(Range run, Bytes size, Bytes limit) {
  const Range more{run.end, run.begin + size};
  Run added{more, {}};
  Use use = Use::bulk;  // An extent keeps the kind of page that it has.
  {
    const Locked guard(lock_);
    if (size > heap.size / 2 || in_use_ + more.size() > limit) return {};
    if (Chunk* chunk = chunk_at(run.begin)) {
      const unsigned begin = chunk->index_of(more.begin);
      const unsigned end = chunk->index_of(more.end);
      if (more.end > chunk->range.end || chunk->unused.next(begin, false) < end) return {};
      use = chunk->use;
      added = cut(*chunk, begin, end, limit);
    } else {
      platform::Arena& arena = arenas_.of(run.begin);
      if (size > arena.usable_size(run.begin) && !arena.resize(run.begin, size)) return {};
      count(more.size(), 0);
      count_taken(more);
    }
    release_surplus(added);
  }
  prefer_huge_pages_if_fresh(use, added);
  return added;
}

bool BlockPool::can_shrink(Range run) {
  const Locked guard(lock_);
  return chunk_at(run.begin) != nullptr;
}

void BlockPool::give_back(std::span<const Range> runs) {
  GLEANER_CHECK(!can_be_stopped(), "the pool is used in a NoStop, or by a thread of the collector");
  for (const Range run : runs) {
    if (run.size() >= kHugeObject) platform::prefer_huge_pages(run, false);  // Or the mappings would multiply.
  }
  const Locked guard(lock_);
  for (const Range run : runs) {
    if (Chunk* chunk = chunk_at(run.begin)) {
      const unsigned begin = chunk->index_of(run.begin);
      GLEANER_CHECK_SLOW(chunk->unused.next(begin, true) >= chunk->index_of(run.end), "a block is given back once");
      chunk->make_spare(begin, chunk->index_of(run.end));
      count(-run.size(), run.size());
      continue;
    }
    // An extent is kept only for a heap that is expected to grow again. Zeroing one of which the program touched
    // little would bring all of it in.
    lock_.unlock();
    const bool is_worth_keeping = expected_ != 0 && run.size() >= kHugeObject && platform::is_mostly_resident(run);
    lock_.lock();
    count(-run.size(), is_worth_keeping ? run.size() : 0);
    is_worth_keeping ? spare_extents_.push_back(run) : release_extent(run);
  }
}

void BlockPool::take_back(Bytes size) {
  const Locked guard(lock_);
  count(size, 0);
}

/// The extent, or the empty chunk, is in none of the pool's lists.
void BlockPool::release_extent(Range extent) {
  lock_.unlock();
  HeapArenas::release(extent);
  lock_.lock();
  arenas_.of(extent.begin).free(extent.begin);
}

/// Releases some spare runs of the chunk, or the chunk itself once it holds nothing, and gives their size. The runs
/// count as taken while the lock is dropped, so that nobody cuts from them and the chunk stays.
Bytes BlockPool::release_from(Chunk& chunk, Bytes wanted) {
  struct Blocks {
    unsigned begin, end;
  };
  std::array<Blocks, 32> runs{};
  std::size_t run_count = 0;
  Bytes size = 0;
  chunk.spare.for_each_run([&](unsigned begin, unsigned end) {
    if (size >= wanted || run_count == runs.size()) return;
    begin = end - static_cast<unsigned>(std::min<Bytes>(end - begin, (wanted - size - 1) / kBlockBytes + 1));
    size += chunk.remove(begin, end) * kBlockBytes;
    chunk.ahead &= ~stretches_of(begin, end);
    chunk.joined &= ~stretches_of(begin, end);
    runs[run_count++] = {begin, end};
  });
  count(0, -size);
  lock_.unlock();
  for (const Blocks run : std::span(runs).first(run_count)) HeapArenas::release(chunk.part(run.begin, run.end));
  lock_.lock();
  for (const Blocks run : std::span(runs).first(run_count)) chunk.make_unused(run.begin, run.end);
  if (chunk.holds_nothing()) {
    chunks_.set_end(std::remove(chunks_.begin(), chunks_.end(), &chunk));
    release_extent(chunk.range);  // A huge object's pages may have brought in blocks that were never used.
    platform::own_free(&chunk, sizeof chunk);
  }
  return size;
}

/// Takes extents first, and then the highest chunks. It leaves `busy` alone, whose blocks are likely to be wanted
/// again.
void BlockPool::release_spare(Bytes wanted, const Chunk* busy) {
  while (wanted > 0 && !spare_extents_.empty()) {
    const Range extent = spare_extents_.pop_back();
    count(0, -extent.size());
    release_extent(extent);
    wanted = saturating_sub(wanted, extent.size());
  }
  while (wanted > 0) {
    // The list may change whenever the lock is dropped, so each search starts anew.
    const std::span<Chunk*> chunks = chunks_.span();
    const auto found = std::find_if(chunks.rbegin(), chunks.rend(), [&](const Chunk* chunk) {
      return chunk != busy && chunk->unused_count != 0 && chunk->spare.next(0, true) != kNone;
    });
    if (found == chunks.rend()) return;
    wanted = saturating_sub(wanted, release_from(**found, wanted));
  }
}

/// Spare blocks of the wrong kind or length must not add to the peak, so some go when fresh ones have been taken.
void BlockPool::release_surplus(const Run& taken) {
  if (taken.dirty == taken.range || spare_ == 0) return;
  const Bytes slack = expected_ != 0 ? std::min<Bytes>(expected_ / 8, 8_MiB) : 8_MiB;
  const Bytes allowed = std::max(bytes_expected(), peak_in_use_ + peak_in_use_ / 16) + slack;
  if (bytes_held() <= allowed) return;
  release_spare(std::min(bytes_held() - allowed, taken.range.size()) + 1_MiB, chunk_at(taken.range.begin));
}

bool BlockPool::trim(Bytes keep, Bytes most) {
  if (spare_ <= keep) return false;
  const Locked guard(lock_);
  huge_pages_.note_shrinking();
  release_spare(std::min(saturating_sub(spare_, keep), most));
  peak_in_use_ = bytes_held();
  return spare_ > keep;
}

void BlockPool::for_each_spare_run(FunctionRef<void(Range)> visit) {
  const Locked guard(lock_);
  for (const Chunk* chunk : chunks_) {
    if (chunk->use == Use::pointer_free) continue;
    chunk->spare.for_each_run([&](unsigned begin, unsigned end) { visit(chunk->part(begin, end)); });
  }
  for (const Range extent : spare_extents_) {
    if (heap.half_of(extent.begin) == Half::scanned) visit(extent);
  }
}

/// Cuts off the end of the scanned half's last chunk, where no block has ever been. Gives the new end, or null.
Address BlockPool::shorten_last_chunk() {
  const Address top = heap.range(heap.used(Half::scanned)).end;
  Chunk* chunk = chunk_at(top - 1);
  if (chunk == nullptr) return {};
  const Bytes size = std::bit_ceil(std::max(top - chunk->range.begin, kHugePageBytes));
  const unsigned end = chunk->index_of(chunk->range.begin + size);
  if (size >= chunk->range.size() || chunk->unused.next(end, false) < chunk->block_count() ||
      chunk->spare.next(end, true) != kNone || !arenas_.of(chunk->range.begin).shorten_last(chunk->range.begin, size))
    return {};
  chunk->remove(end, chunk->block_count());
  return chunk->range.end = chunk->range.begin + size;
}

void BlockPool::fit_within(Bytes limit, Bytes hard_limit) {
  const Locked guard(lock_);
  const bool is_tight = limit < 16 * kLargestChunk;
  if (is_tight) release_spare(spare_);
  heap.fit_within(limit, hard_limit, is_tight ? shorten_last_chunk() : Address());
}

bool trim(Bytes keep, Bytes most) {
  const Bytes before = bytes_held();
  const bool has_more = pool.trim(keep, most);
  if (bytes_held() != before) publish_counters();
  return has_more;
}

void lock_for_fork() {
  pool.lock_for_fork().lock();
  platform::Arena::lock_for_fork();
  HeapMap::lock_for_fork().lock();
}

void unlock_after_fork(bool in_child) {
  HeapMap::lock_for_fork().unlock();
  platform::Arena::unlock_after_fork(in_child);
  pool.lock_for_fork().unlock();
}

}  // namespace gleaner::runtime::block_pool
