#include "runtime/heap/block_pool.hpp"

#include "platform/arena.hpp"
#include "platform/own_memory.hpp"
#include "platform/pages.hpp"
#include "runtime/base/beacon.hpp"
#include "runtime/base/block_bitmap.hpp"
#include "runtime/base/collector.hpp"
#include "runtime/base/ledger.hpp"

namespace gleaner::runtime::block_pool {
namespace {

using platform::Locked;

constexpr Bytes kLargestChunk = BlockBitmap::kBits * kBlockBytes;
/// A heap this small stays in small pages, so that a small program stays small.
constexpr Bytes kHugePagesFrom = 2_MiB;
/// A stretch is the blocks of one huge page.
constexpr unsigned kStretch = kHugePageBytes / kBlockBytes;
/// An object this big is given huge pages as the program touches it.
constexpr Bytes kHugeObject = 2 * kHugePageBytes;
constexpr unsigned kNone = BlockBitmap::kBits;

/// One bit for each stretch of a chunk.
using Stretches = std::uint32_t;
static_assert(BlockBitmap::kBits / kStretch == 32);

Stretches stretches_of(unsigned begin, unsigned end) {
  return static_cast<Stretches>((std::uint64_t{2} << (end - 1) / kStretch) - (std::uint64_t{1} << begin / kStretch));
}

struct Chunk {
  Range range;
  Use use;
  unsigned unused_count;
  /// No run this long is in `unused`, or in `spare`.
  unsigned too_long, too_long_spare;
  BlockBitmap unused;
  /// Unused and resident.
  BlockBitmap spare;
  /// Brought in ahead of need, and not cut from since.
  Stretches ahead = 0;
  /// Asking for a huge page again would be of no use.
  Stretches joined = 0;

  [[nodiscard]] unsigned index_of(Address address) const {
    return static_cast<unsigned>((address - range.begin) / kBlockBytes);
  }
  [[nodiscard]] Range part(unsigned begin, unsigned end) const {
    return {range.begin + begin * kBlockBytes, range.begin + end * kBlockBytes};
  }
  [[nodiscard]] unsigned block_count() const { return index_of(range.end); }
  [[nodiscard]] bool is_resident(unsigned begin, unsigned end) const {
    for (unsigned at = unused.next(begin, true); at < end; at = unused.next(at + 1, true)) {
      if (spare.next(at, true) != at) return false;
    }
    return true;
  }

  void make_spare(unsigned begin, unsigned end) {
    unused_count += unused.fill(begin, end, true);
    spare.fill(begin, end, true);
    too_long = too_long_spare = kNone + 1;
  }
};

// All written under `lock`. The atomic counters are also read without it.
constinit platform::Lock lock;
constinit std::array<platform::Arena, 2> arenas{};
constinit std::array<bool, 2> arena_created{};
constinit platform::OwnVector<Chunk*> chunks;  // In address order.
constinit std::atomic<Bytes> in_use{0}, spare_bytes{0}, expected{0};
constinit Bytes peak_in_use = 0;
/// By Use: the heap is growing, and fewer than kMostAhead stretches are ready for it.
constinit std::array<bool, 2> growing{};
constinit Bytes growth_limit = 0;
constinit std::atomic<bool> joining{false};

void add(std::atomic<Bytes>& counter, Bytes delta) {
  counter.store(counter.load(std::memory_order_relaxed) + delta, std::memory_order_relaxed);
  ledger.heap_bytes = bytes_held();
}

Bytes chunk_size() { return std::clamp(std::bit_floor(heap.room / 32), kHugePageBytes, kLargestChunk); }
unsigned half_of(Address address) { return heap.range(Half::scanned).contains(address) ? 0 : 1; }

Address allocate_from_arena(Use use, Bytes size, Bytes alignment) {
  const Half half = use == Use::pointer_free ? Half::pointer_free : Half::scanned;
  const auto index = static_cast<unsigned>(half);
  if (!arena_created[index]) {
    // The heap starts with a gap, so that a pointer just before its first block is still in its range.
    arena_created[index] =
        arenas[index].create({heap.range(half).begin + kHugePageBytes, heap.range(half).end}, [](Range more) {
          // Only the gap, since the program may have changed the protection of its own pages below `more`.
          const bool is_first = (more.begin - heap.base) % (heap.size / 2) == kHugePageBytes;
          return heap.commit({more.begin - (is_first ? kHugePageBytes : 0), more.end});
        });
  }
  return arena_created[index] ? arenas[index].allocate(size, alignment) : Address();
}

Chunk* chunk_at(Address address) {
  Chunk** after = std::upper_bound(chunks.begin(), chunks.end(), address,
                                   [](Address sought, const Chunk* chunk) { return sought < chunk->range.begin; });
  return after != chunks.begin() && after[-1]->range.contains(address) ? after[-1] : nullptr;
}

void release_with_tables(Range range) {
  platform::prefer_huge_pages(range, false);  // Or the kernel would fill the hole again.
  platform::release(range);
  heap.for_each_slot_table({heap.block_at(range.begin), heap.block_at(range.end)}, [](Range entries) {
    platform::release({entries.begin.up(kPageBytes), entries.end.down(kPageBytes)});
  });
}

unsigned count_ahead(Use use) {
  unsigned count = 0;
  for (const Chunk* chunk : chunks) count += chunk->use == use ? std::popcount(chunk->ahead) : 0;
  return count;
}

bool may_grow_ahead() {
  const Bytes goal = bytes_expected();
  const Bytes most = goal != 0 ? std::min(goal + goal / 8, growth_limit) : growth_limit;
  return in_use >= kHugePagesFrom && bytes_held() + kHugePageBytes <= most;
}

Chunk* add_chunk(Use use) {
  const Address start = allocate_from_arena(use, chunk_size(), kHugePageBytes);
  if (!start) return nullptr;
  auto* chunk = platform::own_new<Chunk>(Chunk{Range::sized(start, chunk_size()), use, 0, kNone + 1, 0, {}, {}});
  chunk->unused_count = chunk->unused.fill(0, chunk->block_count(), true);
  chunks.push_back(chunk);
  std::sort(chunks.begin(), chunks.end(),
            [](const Chunk* a, const Chunk* b) { return a->range.begin < b->range.begin; });
  return chunk;
}

/// Leaves `busy` alone, where spare blocks are likely to be wanted again.
void release_spare(Bytes wanted, const Chunk* busy = nullptr) {
  for (std::size_t position = chunks.size(); position-- > 0 && wanted > 0;) {
    Chunk& chunk = *chunks[position];
    if (&chunk == busy) continue;
    chunk.spare.for_each_run([&](unsigned begin, unsigned end) {
      if (wanted == 0) return;
      begin = end - static_cast<unsigned>(std::min<Bytes>(end - begin, (wanted - 1) / kBlockBytes + 1));
      const Bytes size = chunk.spare.fill(begin, end, false) * kBlockBytes;
      chunk.ahead &= ~stretches_of(begin, end);
      chunk.joined &= ~stretches_of(begin, end);
      release_with_tables(chunk.part(begin, end));
      add(spare_bytes, -size);
      wanted = saturating_sub(wanted, size);
    });
    if (chunk.unused_count * kBlockBytes == chunk.range.size() && chunk.spare.next(0, true) == kNone) {
      release_with_tables(chunk.range);  // A huge object's pages may have brought in blocks that were never used.
      arenas[half_of(chunk.range.begin)].free(chunk.range.begin);
      platform::own_free(&chunk, sizeof chunk);
      std::copy(chunks.begin() + position + 1, chunks.end(), chunks.begin() + position);
      chunks.pop_back();
    }
  }
}

Run account(Run run) {
  add(in_use, run.range.size());
  peak_in_use = std::max<Bytes>(peak_in_use, in_use);
  std::atomic<BlockIndex>& top = heap.tops[half_of(run.range.begin)];
  top.store(std::max(top.load(std::memory_order_relaxed), heap.block_at(run.range.end)), std::memory_order_release);
  // Spare blocks of the wrong kind or length must not add to the peak.
  const Bytes allowed = std::max(bytes_expected(), peak_in_use + peak_in_use / 16) + 8_MiB;
  if (run.dirty != run.range && spare_bytes > 0 && bytes_held() > allowed) {
    release_spare(std::min(bytes_held() - allowed, run.range.size()) + 1_MiB, chunk_at(run.range.begin));
  }
  if (run.dirty != run.range) publish_counters();  // Otherwise the heap holds no more than before.
  return run;
}

Run cut(Chunk& chunk, unsigned begin, unsigned end) {
  const unsigned first_dirty = std::min(chunk.spare.next(begin, true), end);
  const unsigned dirty_end = std::min(chunk.spare.next(first_dirty, false), end);
  const Range dirty = chunk.part(first_dirty, chunk.spare.next(dirty_end, true) < end ? end : dirty_end);
  chunk.unused_count -= chunk.unused.fill(begin, end, false);
  add(spare_bytes, -(chunk.spare.fill(begin, end, false) * kBlockBytes));
  const bool fresh = dirty != chunk.part(begin, end);
  if (chunk.use != Use::bulk && (fresh || (chunk.ahead & stretches_of(begin, end)) != 0)) {
    chunk.ahead &= ~stretches_of(begin, end);
    growing[static_cast<unsigned>(chunk.use)] = may_grow_ahead() && count_ahead(chunk.use) < kMostAhead;
    if (fresh && (end - begin) * kBlockBytes >= kHugeObject) platform::prefer_huge_pages(chunk.part(begin, end), true);
  }
  return account({chunk.part(begin, end), dirty});
}

Run take_from_chunks(Use use, unsigned count) {
  for (const bool resident : {true, false}) {
    for (Chunk* chunk : chunks) {
      unsigned& too_long = resident ? chunk->too_long_spare : chunk->too_long;
      if (chunk->use != use || count >= too_long) continue;
      const unsigned begin = (resident ? chunk->spare : chunk->unused).find_run(count);
      if (begin != kNone) return cut(*chunk, begin, begin + count);
      too_long = count;
    }
  }
  Chunk* chunk = add_chunk(use);
  return chunk != nullptr ? cut(*chunk, 0, count) : Run{};
}

Run take_locked(Use use, Bytes size, Bytes alignment, Bytes limit) {
  growth_limit = limit;
  if (size > heap.size / 2 || alignment > heap.size / 2 || in_use + size > limit) return {};
  if (size <= chunk_size() / 2 && alignment <= kBlockBytes) {
    return take_from_chunks(use, static_cast<unsigned>(size / kBlockBytes));
  }
  const auto allocate = [&] {
    return allocate_from_arena(use, std::max(size, 1_MiB), std::max(alignment, kBlockBytes));
  };
  Address start = allocate();
  if (!start) {
    release_spare(spare_bytes);  // Empty chunks give their addresses back.
    start = allocate();
  }
  if (!start) return {};
  // Write tracking may have protected the hole, which would cost a fault for each small page.
  if (use == Use::scanned) platform::release(Range::sized(start, size));
  if (use != Use::bulk) platform::prefer_huge_pages(Range::sized(start, size), true);
  return account({Range::sized(start, size), {}});
}

/// Calls `visit(chunk, begin)` for the first stretch that `wanted` holds for. False if there is none.
template <class Wanted, class Visit>
bool with_stretch(Wanted wanted, Visit visit) {
  for (Chunk* chunk : chunks) {
    for (unsigned begin = 0; chunk->use != Use::bulk && begin < chunk->block_count(); begin += kStretch) {
      if (!wanted(*chunk, begin)) continue;
      visit(*chunk, begin);
      return true;
    }
  }
  return false;
}

/// The stretch is out of the pool while the lock is dropped, so no allocator waits for its page and its chunk stays.
void bring_in(Chunk& chunk, unsigned begin) {
  chunk.unused_count -= chunk.unused.fill(begin, begin + kStretch, false);
  lock.unlock();
  platform::populate_huge(chunk.part(begin, begin + kStretch));
  lock.lock();
  chunk.make_spare(begin, begin + kStretch);
  add(spare_bytes, kHugePageBytes);
  chunk.ahead |= stretches_of(begin, begin + kStretch);
  chunk.joined |= stretches_of(begin, begin + kStretch);
}

/// Cuts off the end of the scanned half's last chunk, where no block has ever been. Gives the new end, or null.
Address shorten_last_chunk() {
  const Address top = heap.range(heap.used(Half::scanned)).end;
  Chunk* chunk = chunk_at(top - 1);
  if (chunk == nullptr) return {};
  const Bytes size = std::bit_ceil(std::max(top - chunk->range.begin, kHugePageBytes));
  const unsigned end = chunk->index_of(chunk->range.begin + size);
  if (size >= chunk->range.size() || chunk->unused.next(end, false) < chunk->block_count() ||
      chunk->spare.next(end, true) != kNone || !arenas[0].shorten_last(chunk->range.begin, size))
    return {};
  chunk->unused_count -= chunk->unused.fill(end, chunk->block_count(), false);
  return chunk->range.end = chunk->range.begin + size;
}

}  // namespace

Run take(Use use, Bytes size, Bytes alignment, Bytes limit) {
  lock.lock();
  const Run run = take_locked(use, size, alignment, limit);
  const bool wants_ahead = use != Use::bulk && growing[static_cast<unsigned>(use)];
  lock.unlock();
  if (wants_ahead) collector::on_fresh_memory();
  return run;
}

Run extend(Range run, Bytes size, Bytes limit) {
  const Locked guard(lock);
  const Range more{run.end, run.begin + size};
  if (size > heap.size / 2 || in_use + more.size() > limit) return {};
  if (Chunk* chunk = chunk_at(run.begin)) {
    const unsigned begin = chunk->index_of(more.begin);
    const unsigned end = chunk->index_of(more.end);
    return more.end <= chunk->range.end && chunk->unused.next(begin, false) >= end ? cut(*chunk, begin, end) : Run{};
  }
  platform::Arena& arena = arenas[half_of(run.begin)];
  return size <= arena.usable_size(run.begin) || arena.resize(run.begin, size) ? account({more, {}}) : Run{};
}

bool can_shrink(Range run) {
  const Locked guard(lock);
  return chunk_at(run.begin) != nullptr;
}

void give_back(std::span<const Range> runs) {
  const Locked guard(lock);
  for (const Range run : runs) {
    add(in_use, -run.size());
    if (Chunk* chunk = chunk_at(run.begin)) {
      chunk->make_spare(chunk->index_of(run.begin), chunk->index_of(run.end));
      add(spare_bytes, run.size());
      if (run.size() >= kHugeObject) platform::prefer_huge_pages(run, false);  // Or the mappings would multiply.
    } else {
      release_with_tables(run);
      arenas[half_of(run.begin)].free(run.begin);
    }
  }
}

void set_aside(Bytes size) {
  const Locked guard(lock);
  add(in_use, -size);
}

void take_back(Bytes size) {
  const Locked guard(lock);
  add(in_use, size);
}

bool trim(Bytes keep, Bytes most) {
  if (spare_bytes.load(std::memory_order_relaxed) <= keep) return false;
  const Locked guard(lock);
  growing = {};
  release_spare(std::min(saturating_sub(spare_bytes, keep), most));
  peak_in_use = bytes_held();
  publish_counters();
  return spare_bytes > keep;
}

void populate_ahead(unsigned stretches) {
  const Locked guard(lock);
  for (const Use use : {Use::scanned, Use::pointer_free}) {
    const auto is_untouched = [use](const Chunk& chunk, unsigned begin) {
      const unsigned end = begin + kStretch;
      return chunk.use == use && chunk.unused.next(begin, false) >= end && chunk.spare.next(begin, true) >= end;
    };
    if (!std::exchange(growing[static_cast<unsigned>(use)], false)) continue;
    for (unsigned count = count_ahead(use); count < stretches && may_grow_ahead(); ++count) {
      if (!with_stretch(is_untouched, bring_in) && add_chunk(use) == nullptr) break;
    }
  }
}

void set_joining(bool wanted) {
  const Locked guard(lock);
  joining = wanted;
}

void note_split_pages() {
  const Locked guard(lock);
  joining = false;
  for (Chunk* chunk : chunks) chunk->joined = chunk->use == Use::scanned ? 0 : chunk->joined;
}

bool is_joining() { return joining.load(std::memory_order_relaxed); }

void join_pages() {
  if (!is_joining()) return;
  Range stretch;
  {
    const Locked guard(lock);
    const auto is_split = [](const Chunk& chunk, unsigned begin) {
      return (chunk.joined & stretches_of(begin, begin + kStretch)) == 0 && chunk.is_resident(begin, begin + kStretch);
    };
    joining = joining && with_stretch(is_split, [&](Chunk& chunk, unsigned begin) {
                chunk.joined |= stretches_of(begin, begin + kStretch);
                stretch = chunk.part(begin, begin + kStretch);
              });
  }
  if (!stretch.empty()) platform::join_into_huge(stretch);
}

void for_each_spare_run(FunctionRef<void(Range)> visit) {
  const Locked guard(lock);
  for (const Chunk* chunk : chunks) {
    if (chunk->use == Use::pointer_free) continue;
    chunk->spare.for_each_run([&](unsigned begin, unsigned end) { visit(chunk->part(begin, end)); });
  }
}

Bytes bytes_in_use() { return in_use.load(std::memory_order_relaxed); }
Bytes bytes_held() { return bytes_in_use() + spare_bytes.load(std::memory_order_relaxed); }

void expect(Bytes size) { expected.store(size, std::memory_order_relaxed); }
Bytes bytes_expected() { return expected.load(std::memory_order_relaxed); }

void fit_within(Bytes limit, Bytes hard_limit) {
  const Locked guard(lock);
  const bool is_tight = limit < 16 * kLargestChunk;
  if (is_tight) release_spare(spare_bytes);
  heap.fit_within(limit, hard_limit, is_tight ? shorten_last_chunk() : Address());
}

void lock_for_fork() {
  lock.lock();
  platform::Arena::lock_for_fork();
}

void unlock_after_fork(bool in_child) {
  platform::Arena::unlock_after_fork(in_child);
  lock.unlock();
}

}  // namespace gleaner::runtime::block_pool
