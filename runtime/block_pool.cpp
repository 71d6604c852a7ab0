#include "runtime/block_pool.hpp"

#include "platform/arena.hpp"
#include "platform/own_memory.hpp"
#include "platform/pages.hpp"
#include "runtime/block_bitmap.hpp"
#include "runtime/collector.hpp"
#include "runtime/inspect/beacon.hpp"

namespace gleaner::runtime::block_pool {
namespace {

using platform::Locked;

constexpr Bytes kLargestChunk = BlockBitmap::kBits * kBlockBytes;
/// A heap this small stays in small pages, so that a small program stays small.
constexpr Bytes kHugePagesFrom = 2_MiB;
constexpr Bytes kPopulatedAhead = 2 * kHugePageBytes;
constexpr unsigned kNone = BlockBitmap::kBits;

struct Chunk {
  Range range;
  Use use;
  bool huge_pages;
  unsigned unused_count;
  /// No run this long is in `unused`, or in `spare`.
  unsigned too_long, too_long_spare;
  BlockBitmap unused;
  /// Unused and resident.
  BlockBitmap spare;
  /// Taking blocks below this asks for no more pages to be brought in ahead.
  Address populated{};

  [[nodiscard]] unsigned index_of(Address address) const {
    return static_cast<unsigned>((address - range.begin) / kBlockBytes);
  }
  [[nodiscard]] Range part(unsigned begin, unsigned end) const {
    return {range.begin + begin * kBlockBytes, range.begin + end * kBlockBytes};
  }
};

// All written under `lock`. The atomic counters are also read without it.
constinit platform::Lock lock;
constinit std::array<platform::Arena, 2> arenas{};
constinit std::array<bool, 2> arena_created{};
constinit platform::OwnVector<Chunk*> chunks;  // In address order.
constinit std::atomic<Bytes> in_use{0}, spare_bytes{0}, expected{0};
constinit Bytes peak_in_use = 0;
constinit std::array<Range, 2> wanted_ahead{};

void add(std::atomic<Bytes>& counter, Bytes delta) {
  counter.store(counter.load(std::memory_order_relaxed) + delta, std::memory_order_relaxed);
}

Bytes chunk_size() { return std::clamp(std::bit_floor(heap.size / 64), kHugePageBytes, kLargestChunk); }
unsigned half_of(Address address) { return heap.range(Half::scanned).contains(address) ? 0 : 1; }

Address allocate_from_arena(Use use, Bytes size, Bytes alignment) {
  const Half half = use == Use::pointer_free ? Half::pointer_free : Half::scanned;
  const auto index = static_cast<unsigned>(half);
  if (!arena_created[index]) {
    // The heap starts with a gap, so that a pointer just before its first block is still in its range.
    arena_created[index] =
        arenas[index].create({heap.range(half).begin + kHugePageBytes, heap.range(half).end}, [](Range more) {
          return heap.commit({more.begin - kHugePageBytes, more.end});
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
  platform::release(range);
  heap.for_each_slot_table({heap.block_at(range.begin), heap.block_at(range.end)}, [](Range entries) {
    platform::release({entries.begin.up(kPageBytes), entries.end.down(kPageBytes)});
  });
}

/// Off after a release, or the kernel would fill the holes again to make huge pages of them.
void set_huge_pages(Chunk& chunk, bool wanted) {
  if (std::exchange(chunk.huge_pages, wanted) == wanted) return;
  platform::prefer_huge_pages(chunk.range, wanted);
}

Chunk* add_chunk(Use use) {
  const Address start = allocate_from_arena(use, chunk_size(), kHugePageBytes);
  if (!start) return nullptr;
  auto* chunk = platform::own_new<Chunk>(Chunk{Range::sized(start, chunk_size()), use, false, 0, kNone + 1, 0, {}, {}});
  chunk->unused_count = chunk->unused.fill(0, chunk->index_of(chunk->range.end), true);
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
      set_huge_pages(chunk, false);
      release_with_tables(chunk.part(begin, end));
      add(spare_bytes, -size);
      wanted = saturating_sub(wanted, size);
    });
    if (chunk.unused_count * kBlockBytes == chunk.range.size() && chunk.spare.next(0, true) == kNone) {
      release_with_tables(chunk.range);  // Huge pages may have brought in blocks that were never used.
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
  // Only for a block that starts a stretch of unused ones: a huge page among holes would fill them all.
  constexpr unsigned kStretch = kHugePageBytes / kBlockBytes;
  if (!chunk.huge_pages && chunk.use != Use::bulk && dirty.empty() && in_use >= kHugePagesFrom &&
      chunk.unused.next(end, false) >= end + kStretch) {
    set_huge_pages(chunk, true);
  }
  if (chunk.huge_pages && dirty.empty() && chunk.part(begin, end).end > chunk.populated) {
    // Half way through what is being populated, ask for the next part.
    const Address next = chunk.part(begin, end).end.up(kHugePageBytes);
    chunk.populated = next + kPopulatedAhead / 2;
    wanted_ahead[half_of(chunk.range.begin)] = Range::sized(next, kPopulatedAhead).within(chunk.range);
    collector::on_fresh_memory();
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

}  // namespace

Run take(Use use, Bytes size, Bytes alignment, Bytes limit) {
  const Locked guard(lock);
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
  if (use != Use::bulk) platform::prefer_huge_pages(Range::sized(start, size), true);
  return account({Range::sized(start, size), {}});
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

void give_back(Range run) {
  const Locked guard(lock);
  add(in_use, -run.size());
  if (Chunk* chunk = chunk_at(run.begin)) {
    chunk->unused_count += chunk->unused.fill(chunk->index_of(run.begin), chunk->index_of(run.end), true);
    chunk->spare.fill(chunk->index_of(run.begin), chunk->index_of(run.end), true);
    chunk->too_long = chunk->too_long_spare = kNone + 1;
    add(spare_bytes, run.size());
  } else {
    platform::prefer_huge_pages(run, false);
    release_with_tables(run);
    arenas[half_of(run.begin)].free(run.begin);
  }
}

bool trim(Bytes keep, Bytes most) {
  if (spare_bytes.load(std::memory_order_relaxed) <= keep) return false;
  const Locked guard(lock);
  release_spare(std::min(saturating_sub(spare_bytes, keep), most));
  peak_in_use = bytes_held();
  publish_counters();
  return spare_bytes > keep;
}

void populate_ahead() {
  for (Range& wanted : wanted_ahead) {
    lock.lock();
    const Range range = std::exchange(wanted, {});
    lock.unlock();
    platform::populate(range);
  }
}

void release_untouched() {
  const Locked guard(lock);
  wanted_ahead = {};
  for (Chunk* chunk : chunks) {
    if (!std::exchange(chunk->populated, {})) continue;
    set_huge_pages(*chunk, false);
    chunk->unused.for_each_run([&](unsigned begin, unsigned end) { platform::release(chunk->part(begin, end)); });
  }
}

void release_pages(Range pages) {
  const Locked guard(lock);
  set_huge_pages(*chunk_at(pages.begin), false);
  platform::release(pages);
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

void lock_for_fork() {
  lock.lock();
  platform::Arena::lock_for_fork();
}

void unlock_after_fork(bool in_child) {
  platform::Arena::unlock_after_fork(in_child);
  lock.unlock();
}

}  // namespace gleaner::runtime::block_pool
