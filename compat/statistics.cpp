// The heap's figures, under Boehm's names.

#include "compat/layer.hpp"

namespace gleaner::libgc {
namespace {

/// Boehm's GC_prof_stats_s.
struct Profile {
  Bytes heap, free, unmapped, allocated_since, allocated_before, uncollectable;
  Word collections, helpers;
  Bytes reclaimed_since, reclaimed_before, freed_since, obtained;
};

struct Totals {
  std::atomic<Bytes> freed_by_hand{0}, reused_by_hand{0};
  /// The totals as they were at the last collection.
  std::atomic<Bytes> allocated_then{0}, reclaimed_then{0}, freed_then{0};
  /// The runtime takes back slots that it had counted and the program never got, but these must not fall.
  std::atomic<Bytes> most_allocated{0}, most_held{0};
};
constinit Totals totals;

Bytes raise_to(std::atomic<Bytes>& most, Bytes value) {
  Bytes seen = most;
  while (seen < value && !most.compare_exchange_weak(seen, value)) {
  }
  return std::max(seen, value);
}

/// What GC_expand_hp promised counts as free heap, though no page of it is touched before it is needed.
Bytes size_of(const abi::Usage& usage) { return std::max(usage.held, settings.initial_heap); }

Profile profile() {
  ensure_started();
  flush_counts();
  const Bytes allocated_before = totals.allocated_then, reclaimed_before = totals.reclaimed_then,
              freed_before = totals.freed_then;
  const abi::Usage usage = abi::gleaner_libgc_usage();
  const Bytes size = size_of(usage);
  const Bytes obtained = raise_to(totals.most_held, size);
  const Bytes unmapped = obtained - size;
  return {
      .heap = obtained,
      .free = saturating_sub(size, usage.used) + unmapped,
      .unmapped = unmapped,
      .allocated_since = raise_to(totals.most_allocated, usage.allocated + totals.reused_by_hand) - allocated_before,
      .allocated_before = allocated_before,
      .uncollectable = GC_non_gc_bytes,
      .collections = GC_gc_no,
      .helpers = static_cast<Word>(GC_parallel),
      .reclaimed_since = saturating_sub(usage.reclaimed, reclaimed_before),
      .reclaimed_before = reclaimed_before,
      .freed_since = totals.freed_by_hand - freed_before,
      .obtained = obtained};
}

}  // namespace

Bytes heap_size() {
  ensure_started();
  return size_of(abi::gleaner_libgc_usage());
}

void count_by_hand(Bytes freed, Bytes reused, Bytes uncollectable_change) {
  if (uncollectable_change != 0) __atomic_fetch_add(&GC_non_gc_bytes, uncollectable_change, __ATOMIC_RELAXED);
  if (freed != 0) totals.freed_by_hand.fetch_add(freed, std::memory_order_relaxed);
  if (reused != 0) totals.reused_by_hand.fetch_add(reused, std::memory_order_relaxed);
}

void note_collection_start() { totals.reclaimed_then = abi::gleaner_libgc_usage().reclaimed; }

void note_collection_end() {
  const Profile now = profile();
  totals.allocated_then = now.allocated_before + now.allocated_since;
  totals.freed_then = totals.freed_by_hand.load();
}

GLEANER_EXPORT void GC_get_heap_usage_safe(Bytes* heap, Bytes* free, Bytes* unmapped, Bytes* since, Bytes* total) {
  const Profile now = profile();
  if (heap != nullptr) *heap = now.heap - now.unmapped;
  if (free != nullptr) *free = now.free - now.unmapped;
  if (unmapped != nullptr) *unmapped = now.unmapped;
  if (since != nullptr) *since = now.allocated_since;
  if (total != nullptr) *total = now.allocated_before + now.allocated_since;
}

GLEANER_EXPORT Bytes GC_get_heap_size() {
  const Profile now = profile();
  return now.heap - now.unmapped;
}
GLEANER_EXPORT Bytes GC_get_free_bytes() {
  const Profile now = profile();
  return now.free - now.unmapped;
}
GLEANER_EXPORT Bytes GC_get_memory_use() {
  const Profile now = profile();
  return now.heap - now.free;
}
GLEANER_EXPORT Bytes GC_get_total_bytes() {
  const Profile now = profile();
  return now.allocated_before + now.allocated_since;
}
GLEANER_EXPORT Bytes GC_get_non_gc_bytes() {
  flush_counts();
  return GC_non_gc_bytes;
}
GLEANER_EXPORT void GC_set_non_gc_bytes(Bytes bytes) {
  flush_counts();
  GC_non_gc_bytes = bytes;
}
GLEANER_EXPORT Bytes GC_get_unmapped_bytes() { return profile().unmapped; }
GLEANER_EXPORT Bytes GC_get_bytes_since_gc() { return profile().allocated_since; }
GLEANER_EXPORT Bytes GC_get_expl_freed_bytes_since_gc() { return profile().freed_since; }
GLEANER_EXPORT Bytes GC_get_obtained_from_os_bytes() { return profile().obtained; }

GLEANER_EXPORT void GC_incr_bytes_allocd(Bytes bytes) {
  ensure_started();
  count_by_hand(0, bytes, 0);
  abi::gleaner_libgc_add_weight(bytes);
}
GLEANER_EXPORT void GC_incr_bytes_freed(Bytes bytes) { count_by_hand(bytes, 0, 0); }

/// Fields that a newer header has added read as -1.
GLEANER_EXPORT Bytes GC_get_prof_stats(void* result, Bytes size) {
  const Profile now = profile();
  std::memset(result, 0xff, size);
  std::memcpy(result, &now, std::min(size, sizeof now));
  return std::min(size, sizeof now);
}
GLEANER_EXPORT_ALIAS("GC_get_prof_stats") Bytes GC_get_prof_stats_unsafe(void*, Bytes);

GLEANER_EXPORT void GC_dump_named(const char* name) {
  const Profile now = profile();
  GC_printf("Heap%s%s after %lu collections: %zu bytes, %zu free, %zu uncollectable; %zu allocated since the last\n",
            name != nullptr ? " " : "", name != nullptr ? name : "", now.collections, now.heap - now.unmapped,
            now.free - now.unmapped, now.uncollectable, now.allocated_since);
}
GLEANER_EXPORT void GC_dump() { GC_dump_named(nullptr); }

}  // namespace gleaner::libgc
