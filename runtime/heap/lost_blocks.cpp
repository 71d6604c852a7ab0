#include "runtime/heap/lost_blocks.hpp"

#include <bit>

#include "platform/pages.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/base/no_stop.hpp"
#include "runtime/heap/blocks.hpp"
#include "runtime/heap/quarantine.hpp"
#include "runtime/heap/swap_space.hpp"

namespace gleaner::runtime::lost_blocks {
namespace {

using platform::Locked;

/// What the sweeps have seen of a block that is in the tables. It lies in Block::checksum, and starts as zero.
struct Watch {
  std::uint16_t lost, live;
  /// Sweeps in all, and the latest in a row that saw the same two counts. Neither wraps.
  std::uint8_t sweeps, rests;
  std::uint16_t ready;
};

/// A slot that is not lost: its index, and kFree if it is not in use.
using Exception = std::uint16_t;
constexpr Exception kFree = 0x8000;

/// What a Record has no room for. Its exceptions follow it, ordered by index.
struct Detail {
  Handle** handles;
  Bytes large_size;
  std::uint32_t count;

  static Bytes size_for(std::size_t count) { return sizeof(Detail) + count * sizeof(Exception); }
  [[nodiscard]] std::span<Exception> exceptions() { return {Address::of(this + 1).as<Exception>(), count}; }
};

/// In place of a class's number, for the blocks of a large object after its first.
constexpr std::uint16_t kContinued = 0xffff;

struct Record {
  /// Zero unless the block is out, and then its class's place among malloc's, plus one. Set in a pause. Cleared under
  /// the class's lock, with release and after the tables are filled in, so whoever finds it zero finds the block.
  std::atomic<std::uint16_t> out_as;
  /// How often it has gone out since it was last released. A block that keeps coming back waits longer each time.
  std::uint8_t departures;
  /// Set in a pause, and cleared when the block is released.
  Relaxed<bool> held;
};

struct LostBlocks {
  /// By block of the scanned half. Pages that are never touched cost nothing. It is set after `details`, with release.
  std::atomic<Record*> records{nullptr};
  /// By block: null, a Detail, or the size of a large object plus one. The class's lock guards an entry.
  Word* details = nullptr;

  // The collector lock guards the rest.
  /// The pointers that blocks held when they went out, and in parallel the block that held each.
  platform::OwnVector<Address> held_words;
  platform::OwnVector<BlockIndex> holders;
  /// Working space for release_idle_pages().
  RangeSet idle;
};
constinit LostBlocks tables;

Record* record_of(BlockIndex block) {
  Record* all = tables.records.load(std::memory_order_acquire);
  return all != nullptr && block < swap_space::capacity() ? all + block : nullptr;
}

Watch watch_of(BlockIndex block) {
  return std::bit_cast<Watch>(__atomic_load_n(&heap.blocks[block].checksum, __ATOMIC_RELAXED));
}
void set_watch(BlockIndex block, Watch watch) {
  __atomic_store_n(&heap.blocks[block].checksum, std::bit_cast<std::uint64_t>(watch), __ATOMIC_RELAXED);
}

Detail* detail_of(BlockIndex block) {
  return tables.details[block] % 2 == 0 ? Address(tables.details[block]).as<Detail>() : nullptr;
}

std::span<Exception> exceptions_of(BlockIndex block) {
  return detail_of(block) != nullptr ? detail_of(block)->exceptions() : std::span<Exception>();
}

Detail& add_detail(BlockIndex block, unsigned exceptions) {
  auto* detail = new (platform::own_allocate(Detail::size_for(exceptions))) Detail{nullptr, 0, exceptions};
  tables.details[block] = Address::of(detail).value();
  return *detail;
}

void drop_detail(BlockIndex block) {
  if (tables.details[block] == 0) return;
  if (Detail* detail = detail_of(block)) platform::own_free(detail, Detail::size_for(detail->count));
  tables.details[block] = 0;
}

/// Null for a slot that is lost.
const Exception* find_exception(BlockIndex block, unsigned index) {
  const std::span<Exception> all = exceptions_of(block);
  const auto found = std::ranges::lower_bound(all, index, {}, [](Exception each) { return unsigned{each} % kFree; });
  return found != all.end() && *found % kFree == index ? &*found : nullptr;
}

SlotClass& class_named(std::uint16_t out_as) { return explicit_type(Kind::malloc).classes[out_as - 1]; }

Bytes size_when_out(BlockIndex block, const SlotClass& slot_class) {
  if (!slot_class.is_large()) return slot_class.slot_size;
  return detail_of(block) != nullptr ? detail_of(block)->large_size : tables.details[block] - 1;
}

unsigned count_matches(const Slots& slots, platform::BytePattern pattern) {
  unsigned count = 0;
  for (unsigned at = 0; at < slots.count; at += 64)
    count += static_cast<unsigned>(std::popcount(slots.find(pattern, at)));
  return count;
}

bool has_notes(const Slots& slots) {
  return heap.blocks[slots.block].noted &&
         std::ranges::any_of(std::span(&heap.notes_of(slots[0]), slots.count), [](Notes notes) { return notes != 0; });
}

/// Marks the unreached slots, but for those that dead objects have freed or disowned. Says how many.
unsigned mark_lost(const Slots& slots) {
  unsigned lost = 0;
  platform::rewrite_bytes(slots.state, slots.count, [&](platform::ByteVector states) {
    const platform::ByteVector is_lost =
        dead_after(Trace::whole).matches(states) & ~slot_state::kIsReclaimable.matches(states);
    lost += static_cast<unsigned>(std::popcount(platform::lanes(is_lost)));
    return states & ~(is_lost & platform::each(slot_state::kWhite));
  });
  return lost;
}

/// Whether its slots have no state but being lost, live or free.
bool is_ordinary(const Slots& slots) {
  return !has_notes(slots) && !heap.descriptor(slots.block).has(BlockDescriptor::kAttached) &&
         count_matches(slots, {slot_state::kDoomed, slot_state::kDoomed}) +
                 count_matches(slots, slot_state::kIsReclaimable) ==
             0;
}

/// A block that is lost throughout goes at once. Any other first gets a collection's time in which its holes may fill
/// and its live slots die, since the allocator fills the fullest blocks first, and that makes leaks gather.
bool deserves_leaving(const Slots& slots, Watch watch, const Record& record) {
  constexpr unsigned kLostPerLive = 3, kLongestBackoff = 7;
  if (record.departures != 0 && watch.rests < 1U << std::min<unsigned>(record.departures, kLongestBackoff))
    return false;
  if (watch.lost == slots.count) return true;
  // A slot of a page or more may be a stack, or the target of madvise.
  return watch.rests != 0 && 2U * watch.lost >= slots.count && watch.lost >= kLostPerLive * watch.live &&
         (watch.live == 0 || slots.size < kPageBytes);
}

void list_exceptions(const Slots& slots, unsigned count) {
  Exception* next = add_detail(slots.block, count).exceptions().data();
  for (unsigned index = 0; index < slots.count; ++index) {
    const SlotState state = slots.state[index];
    if (!dead_after(Trace::whole).matches(state))
      *next++ = static_cast<Exception>(index | (slot_state::in_use(state) ? 0 : kFree));
  }
}

void put_back(BlockIndex block, SlotClass& slot_class) {
  const Bytes size = size_when_out(block, slot_class);
  heap.blocks[block].handles = detail_of(block) != nullptr ? detail_of(block)->handles : nullptr;
  heap.blocks[block].noted = heap.blocks[block].handles != nullptr;
  const std::span<Exception> exceptions = exceptions_of(block);
  const Slots slots = restore_block(block, slot_class, size, [&](SlotState* states) {
    // A marker may have passed over the pointers to them while they were out. What they hold is among the roots.
    const bool marked = heap.is_marked_concurrently.load(std::memory_order_relaxed);
    std::fill_n(states, slot_class.slots_per_block, marked ? slot_state::kOld : slot_state::kOld | slot_state::kWhite);
    for (const Exception exception : exceptions) {
      if (exception >= kFree) states[exception - kFree] = slot_state::kFree;
    }
  });
  ledger.used_bytes += (slots.count - heap.blocks[block].free_slots) * size;
  const Bytes lost = (slots.count - exceptions.size()) * size;
  ledger.swapped_bytes -= lost;
  ledger.leaked_bytes -= lost;
  drop_detail(block);
  for (BlockIndex part = heap.block_at(slots[0].range().end - 1) + 1; part-- > block;)
    record_of(part)->out_as.store(0, std::memory_order_release);
}

/// Releases the pages of a table that hold the entries of `span` and only entries for which `is_idle` holds.
template <class Entry>
void release_idle_pages(Entry* table, Bytes first, Bytes end, FunctionRef<bool(Bytes first, Bytes count)> is_idle) {
  constexpr Bytes kPerPage = kPageBytes / sizeof(Entry);
  tables.idle.clear();
  for (Bytes at = round_down(first, kPerPage); at < end; at += kPerPage) {
    if (is_idle(at, kPerPage)) tables.idle.add(Range::sized(Address::of(table + at), kPageBytes));
  }
  for (const Range pages : tables.idle.runs()) platform::release(pages);
}

}  // namespace

bool activate() {
  if (tables.records != nullptr) return true;
  if (!swap_space::activate()) return false;
  const Bytes count = swap_space::capacity();
  if (tables.details == nullptr)
    tables.details = static_cast<Word*>(platform::try_own_allocate_forever(count * sizeof(Word), kPageBytes));
  if (tables.details == nullptr) return false;
  tables.records.store(static_cast<Record*>(platform::try_own_allocate_forever(count * sizeof(Record), kPageBytes)),
                       std::memory_order_release);
  return tables.records != nullptr;
}

Bytes spare(const Slots& slots) {
  const Watch before = watch_of(slots.block);
  const auto saturating = [](std::uint8_t count) { return static_cast<std::uint8_t>(std::min(count + 1, 255)); };
  Watch watch{.lost = static_cast<std::uint16_t>(count_matches(slots, dead_after(Trace::whole))),
              .live = 0,
              .sweeps = saturating(before.sweeps),
              .rests = 0,
              .ready = 0};
  if (before.ready != 0) drop_detail(slots.block);
  if (watch.lost == 0) {
    set_watch(slots.block, watch);
    return 0;
  }
  watch.live = static_cast<std::uint16_t>(slots.count - count_matches(slots, slot_state::kIsVacant) - watch.lost);
  if (watch.lost == before.lost && watch.live == before.live) watch.rests = saturating(before.rests);
  const Record* record = record_of(slots.block);
  if (record != nullptr && deserves_leaving(slots, watch, *record) && is_ordinary(slots)) {
    watch.ready = 1;
    if (watch.lost != slots.count) list_exceptions(slots, slots.count - watch.lost);
  }
  set_watch(slots.block, watch);
  return mark_lost(slots) * slots.size;
}

void disqualify(BlockIndex block) {
  if (record_of(block) == nullptr) return;
  Watch watch = watch_of(block);
  if (std::exchange(watch.ready, 0) != 0) drop_detail(block);
  set_watch(block, watch);
}

void forget(BlockIndex block) {
  Record* record = record_of(block);
  if (record == nullptr) return;
  disqualify(block);
  // Without touching the table's page unless it is in use.
  if (record->departures != 0) record->departures = 0;
  if (record->held) record->held = false;
}

bool recall(Address address) {
  if (!heap.contains(address) || !swap_space::is_backed(heap.block_at(address))) return false;
  const NoStop no_stop;
  BlockIndex block = heap.block_at(address);
  std::uint16_t out_as = 0;
  while ((out_as = record_of(block)->out_as.load(std::memory_order_acquire)) == kContinued) --block;
  if (out_as == 0) return true;
  const Locked guard(*class_named(out_as).lock);
  // Blocks go out only in pauses, so if it is still out, then as the same class.
  if (record_of(block)->out_as.load(std::memory_order_relaxed) != 0) put_back(block, class_named(out_as));
  return true;
}

bool is_out(Address address) {
  const Record* record = heap.contains(address) ? record_of(heap.block_at(address)) : nullptr;
  return record != nullptr && record->out_as.load(std::memory_order_acquire) != 0;
}

Range find_lost_and_out(Address address) {
  if (!is_out(address)) return {};
  const BlockIndex block = heap.block_at(address);
  const std::uint16_t out_as = record_of(block)->out_as.load(std::memory_order_relaxed);
  if (out_as == kContinued) return {};
  const SlotClass& slot_class = class_named(out_as);
  const Bytes size = size_when_out(block, slot_class);
  const Bytes offset = address - heap.start_of(block);
  const auto index = static_cast<unsigned>(offset / size);
  const bool lost = offset % size == 0 && index < slot_class.slots_per_block && find_exception(block, index) == nullptr;
  return lost ? Range::sized(address, size) : Range{};
}

void for_each_out(FunctionRef<void(Bytes, unsigned)> visit) {
  for (BlockIndex block = 0; block < heap.used(Half::scanned).end && record_of(block) != nullptr; ++block) {
    const std::uint16_t out_as = record_of(block)->out_as.load(std::memory_order_relaxed);
    if (out_as == 0 || out_as == kContinued) continue;
    const SlotClass& slot_class = class_named(out_as);
    visit(size_when_out(block, slot_class),
          slot_class.slots_per_block - static_cast<unsigned>(exceptions_of(block).size()));
  }
}

bool is_held(BlockIndex block) { return record_of(block) != nullptr && record_of(block)->held; }

Range held_pointers() { return {Address::of(tables.held_words.begin()), Address::of(tables.held_words.end())}; }

bool is_ready(BlockIndex block) {
  // Every allocation in a block, and every free that does not release it, sets one of the block's flags.
  if (!heap.descriptor(block).has(BlockDescriptor::kExplicit) || watch_of(block).ready == 0 ||
      heap.block_flags[block] != 0)
    return false;
  const Slots slots = heap.slots_of(block);
  const Watch watch = watch_of(block);
  return slots.block == block && slots.count != 0 && is_ordinary(slots) &&
         count_matches(slots, slot_state::kIsOld) == watch.lost + watch.live &&
         count_matches(slots, slot_state::kIsFree) == slots.count - watch.lost - watch.live;
}

bool has_live_slots(BlockIndex block) { return watch_of(block).live != 0; }

void hold(BlockIndex owner, Address where, Address target) {
  constexpr std::size_t kCompared = 8;
  if (heap.block_at(target) == owner) return;
  const Slot slot = heap.find(target);
  if (!slot.in_use() && !is_out(target) && !heap.find(target + sizeof(Word)).in_use()) return;
  const Exception* exception = detail_of(owner) != nullptr ? find_exception(owner, heap.find(where).index) : nullptr;
  if (exception != nullptr && *exception >= kFree) return;
  // As a root, a pointer from one lost block to another would make that one look live.
  if (exception == nullptr && (!slot || type_of(slot).is_explicit())) {
    if (Record* record = record_of(slot ? slot.block : heap.block_at(target))) record->held = true;
    return;
  }
  for (std::size_t index = tables.held_words.size(); index-- > saturating_sub(tables.held_words.size(), kCompared);) {
    if (tables.held_words[index] == target && tables.holders[index] == owner) return;
  }
  tables.held_words.push_back(target);
  tables.holders.push_back(owner);
}

Bytes take_out(BlockIndex block) {
  const Slots slots = heap.slots_of(block);
  const Watch watch = watch_of(block);
  SlotClass& slot_class = class_of(block);
  if (Handle** handles = std::exchange(heap.blocks[block].handles, nullptr)) {
    Detail& detail = detail_of(block) != nullptr ? *detail_of(block) : add_detail(block, 0);
    detail.handles = handles;
    detail.large_size = slots.size;
  } else if (slot_class.is_large()) {
    tables.details[block] = slots.size + 1;
  }
  Record& record = *record_of(block);
  record.out_as = static_cast<std::uint16_t>(&slot_class - slot_class.type->classes.data() + 1);
  record.departures = static_cast<std::uint8_t>(std::min(record.departures + 1, 255));
  for (BlockIndex part = block + 1; heap.start_of(part) < slots[0].range().end; ++part)
    record_of(part)->out_as = kContinued;
  set_block_aside(block);

  note_swapped(watch.lost * slots.size);
  const Bytes in_use = (watch.lost + watch.live) * slots.size;
  ledger.used_bytes -= in_use;
  return in_use;
}

void release_tables(BlockSpan span) {
  const auto are_unused = [](Bytes first, Bytes count) {
    for (Bytes block = first; block < first + count; ++block) {
      if (heap.descriptor(static_cast<BlockIndex>(block)).flags != 0) return false;
    }
    return true;
  };
  release_idle_pages(heap.blocks, span.begin, span.end, are_unused);
  release_idle_pages(heap.descriptors, span.begin, span.end, are_unused);
  heap.for_each_slot_table(span, [](Range entries) {
    if (entries.empty()) return;
    const Address table = entries.begin.down(kPageBytes);
    release_idle_pages(table.as<char>(), 0, entries.end - table, [&](Bytes first, Bytes count) {
      return platform::is_all_zero(Range::sized(table + first, count));
    });
  });
}

void prune_held_pointers() {
  // The trace before its second sweep began after it came back.
  constexpr unsigned kTraced = 2;
  std::size_t kept = 0;
  for (std::size_t index = 0; index < tables.holders.size(); ++index) {
    const BlockIndex holder = tables.holders[index];
    const bool is_needed = record_of(holder)->out_as.load(std::memory_order_acquire) != 0 ||
                           (heap.descriptor(holder).flags != 0 && watch_of(holder).sweeps < kTraced);
    if (!is_needed) continue;
    tables.held_words[kept] = tables.held_words[index];
    tables.holders[kept++] = holder;
  }
  tables.held_words.resize(kept);
  tables.holders.resize(kept);
}

}  // namespace gleaner::runtime::lost_blocks
