#include "collectors/phases/evacuator.hpp"

#include "collectors/phases/verifier.hpp"
#include "runtime/base/check.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/heap/blocks.hpp"
#include "runtime/references/references.hpp"

namespace gleaner::collectors {
namespace {

using platform::Locked;
using runtime::kNoBlock;
using runtime::SlotClass;
using runtime::Type;

constexpr Selection kSurvivors{{slot_state::kYoung | slot_state::kUnreached, slot_state::kYoung}};
constexpr Selection kDoomedYoung{
    {slot_state::kUnreached | slot_state::kDoomed, slot_state::kUnreached | slot_state::kDoomed}};
constexpr std::size_t kWordsPerTask = 256, kFewTasks = 16;

/// What moves out of a block.
constexpr std::uint8_t kYoungLeave = 1, kOldLeave = 2;

/// Where one worker puts the objects of one class and role.
struct Destination {
  Slots slots;
  unsigned next;
};

struct alignas(64) Worker {
  platform::OwnVector<Destination> destinations;
  platform::OwnVector<BlockIndex> filled;
  /// Declared fields of old objects that may need fixing.
  platform::OwnVector<Address> fields;
  Bytes moved;
  unsigned copies;
};

/// By Half, and then by block. All zero between evacuations.
constinit std::array<platform::OwnVector<std::uint8_t>, 2> leaving;
constinit std::array<Worker, kMostWorkers> workers{};

std::uint8_t* leaving_entry(BlockIndex block) {
  const BlockIndex second = heap.block_at(heap.range(runtime::Half::pointer_free).begin);
  auto& table = leaving[block < second ? 0 : 1];
  const BlockIndex index = block < second ? block : block - second;
  return index < table.size() ? &table[index] : nullptr;
}

/// The slot at `target`, if its block is being emptied.
Slot find_leaving(Address target) {
  const std::uint8_t* entry = heap.contains(target) ? leaving_entry(heap.block_at(target)) : nullptr;
  return entry != nullptr && *entry != 0 ? heap.find(target) : Slot{};
}

/// Reached, and of a generation that leaves its block.
bool would_move(const Slot& slot) {
  const SlotState state = slot_state::load(slot.state);
  const std::uint8_t leaves = *leaving_entry(slot.block);
  return slot_state::kIsOld.matches(state) ? (leaves & kOldLeave) != 0 : kSurvivors.pattern.matches(state);
}

void pin(Address target) {
  const Slot slot = find_leaving(target);
  if (slot && would_move(slot)) slot_state::store(*slot.state, slot_state::load(slot.state) | slot_state::kPinned);
}

bool is_declared(Address where) {
  const Slot slot = heap.find(where);
  const Type& type = runtime::type_of(slot);
  Bytes offset = where - slot.address;
  if (type.has(detail::array)) {
    // What follows the last element is zero, but for a trailer, which is too small to be a pointer.
    offset %= type.element_size;
  }
  return std::any_of(type.fields.begin(), type.fields.end(), [&](detail::field_run run) {
    return offset - run.offset < run.count * sizeof(Word) && (offset - run.offset) % sizeof(Word) == 0;
  });
}

/// A small object that cannot move has no spare byte, so the end of a block's last one is the start of the next block.
bool may_be_end_pointer(Address target) {
  if (target.value() % runtime::kBlockBytes != 0) return false;
  const BlockDescriptor before = heap.descriptor(heap.block_at(target) - 1);
  return before.has(BlockDescriptor::kSmall) &&
         !before.has(BlockDescriptor::kMovable | BlockDescriptor::kExplicit | BlockDescriptor::kDestructible) &&
         before.slot_size <= detail::largest_without_spare && runtime::kBlockBytes % before.slot_size == 0;
}

void fix(Worker* /*worker*/, Address where, Address target, bool declares) {
  const Slot slot = declares ? find_leaving(target) : Slot{};
  if (slot && *slot.state == slot_state::kMoved && is_declared(where))
    where.store(slot.address.load() + (target - slot.address));
}

void pin_around(Address target) {
  const Range reach = reach_of(target);
  for (Address near = reach.begin; near < reach.end; near += detail::smallest_slot) pin(near);
}

/// A thread may be halfway through copying the fields that a register points near, so none of them may change.
void pin_fields_near(Address target) {
  constexpr Bytes kNear = 256;
  const Slot slot = heap.find(target);
  if (!slot.in_use() || runtime::type_of(slot).fields.empty()) return;
  for_each_unaligned_pointer(slot.range().within({target - kNear, target + kNear}),
                             [](Address, Address field) { pin(field); });
}

void pin_from_roots(const Pause& pause, unsigned worker_count) {
  for_each_task(worker_count, pause.share_count(), kFewTasks, [&](unsigned, std::size_t share) {
    // Any mapping may hold a fiber's stack.
    pause.for_each_in_share(share, [](Range range) {
      for_each_unaligned_pointer(range, [](Address, Address target) { pin_around(target); });
    });
  });
  runtime::for_each_adopted_stack([](const Slot& stack) {
    for_each_unaligned_pointer(stack.range(), [](Address, Address target) { pin_around(target); });
  });
  for (const runtime::Root& root : pause.roots()) {
    if (root.kind == runtime::RootKind::registers)
      for_each_unaligned_pointer(root.range, [](Address, Address target) { pin_fields_near(target); });
  }
}

/// Where pointers to what moves may be.
struct Sources {
  /// Their old objects.
  std::span<const Pages> pages;
  /// In old objects.
  std::span<const Address> words;
  /// Their survivors.
  std::span<const BlockIndex> young;
  bool declared_only;
};

/// Calls `visit(where, target, declares)` for each pointer into a young block from the ranges of one block.
template <class ForEachRange, class Visit>
void scan_block(BlockIndex block, bool declared_only, ForEachRange for_each_range, Visit visit) {
  const BlockDescriptor descriptor = heap.descriptor(block);
  if (!descriptor.has(BlockDescriptor::kScanned)) return;
  const bool declares = !runtime::class_of(heap.slots_of(block).block).type->fields.empty();
  if (declared_only && !declares) return;
  for_each_range([&, stack = may_be_stack(descriptor)](Range range) {
    for_each_pointer(range, descriptor.has(BlockDescriptor::kUnaligned), [&](Address where, Address target) {
      if (stack ? reaches_young_block(target) : is_in_young_block(target)) visit(where, target, declares);
    });
  });
}

/// Calls `visit(worker, where, target, declares)`, with no worker for a word in a survivor.
template <class Visit>
void for_each_pointer_in(const Sources& sources, unsigned worker_count, Visit visit) {
  const std::size_t word_tasks = (sources.words.size() + kWordsPerTask - 1) / kWordsPerTask;
  const std::size_t count = word_tasks + sources.pages.size() + sources.young.size();
  for_each_task(worker_count, count, kFewTasks, [&](unsigned number, std::size_t task) {
    Worker* worker = &workers[number];
    const auto visit_word = [&](Address where, Address target, bool declares) {
      visit(worker, where, target, declares);
    };
    if (task < word_tasks) {
      const auto words = sources.words.subspan(task * kWordsPerTask,
                                               std::min(sources.words.size() - task * kWordsPerTask, kWordsPerTask));
      for (const Address where : words) __builtin_prefetch(where.as());
      for (const Address where : words) {
        const Slot slot = heap.find(where);
        if (!slot || !slot_state::kIsOld.matches(*slot.state) || where + sizeof(Word) > slot.range().end) continue;
        visit_word(where, Address(where.load() & runtime::kAddressMask), !runtime::type_of(slot).fields.empty());
      }
    } else if (task - word_tasks < sources.pages.size()) {
      const Pages pages = sources.pages[task - word_tasks];
      scan_block(
          pages.block, sources.declared_only, [&](auto scan) { for_each_stretch(pages, kOldObjects, scan); },
          visit_word);
    } else {
      const Slots slots = heap.slots_of(sources.young[task - word_tasks - sources.pages.size()]);
      const auto for_each_survivor = [&](auto scan) {
        for (const Selection selection : {kSurvivors, kDoomedYoung})
          slots.for_each(selection.pattern, [&](const Slot& slot) { scan(slot.range()); });
      };
      worker = nullptr;
      scan_block(slots.block, sources.declared_only, for_each_survivor, visit_word);
    }
  });
}

/// A free slot for a copy, or none if the heap is full.
Slot take_destination(Worker& worker, SlotClass& slot_class, bool old) {
  const std::size_t key = 2 * std::size_t{slot_class.id} + (old ? 1 : 0);
  if (key >= worker.destinations.size()) worker.destinations.resize(key + 1);
  Destination& destination = worker.destinations[key];
  while (true) {
    for (; destination.next < destination.slots.count; ++destination.next) {
      if (destination.slots.state[destination.next] == slot_state::kFree) return destination.slots[destination.next++];
    }
    const Locked guard(*slot_class.lock);
    BlockIndex block = old ? runtime::fullest_block(slot_class, runtime::kFillLevels) : kNoBlock;
    if (block == kNoBlock) block = runtime::add_block(slot_class);
    if (block == kNoBlock) return {};
    runtime::unlist(block);
    runtime::touch_block(block, runtime::block_flag::kYoung);
    worker.filled.push_back(block);
    destination = {heap.slots_of(block), 0};
  }
}

void copy_out(Worker& worker, BlockIndex block, unsigned tenuring_age) {
  SlotClass& slot_class = runtime::class_of(block);
  const auto copy = [&](const Slot& from) {
    const SlotState state = *from.state;
    *from.state = state & static_cast<SlotState>(~slot_state::kPinned);
    if ((state & slot_state::kPinned) != 0 || heap.has_note(from, runtime::note::kStack)) return;
    if (slot_state::kIsSpent.matches(state)) return;  // The destructor queue may hold its address.
    if (runtime::options.fault == runtime::Fault::evacuation && ++worker.copies % 3 == 0) return;
    const Slot to = take_destination(
        worker, slot_class, slot_state::kIsOld.matches(state) || (state & slot_state::kAgeMask) + 1U >= tenuring_age);
    if (!to) return;
    std::memcpy(to.address.as(), from.address.as(), from.size);
    *to.state = state;
    runtime::record_births(to.block, to.index, 1);
    if (heap.blocks[block].noted) runtime::move_references(from, to);
    from.address.store(to.address.value());
    *from.state = slot_state::kMoved;
    worker.moved += from.size;
  };
  const Slots slots = heap.slots_of(block);
  slots.for_each(kSurvivors.pattern, copy);
  if ((*leaving_entry(block) & kOldLeave) != 0) slots.for_each(slot_state::kIsOld, copy);
}

/// Gives the blocks that objects leave, none of which may then receive one.
void choose_blocks(const Evacuation& evacuation, platform::OwnVector<BlockIndex>& chosen) {
  for (const runtime::Half half : {runtime::Half::scanned, runtime::Half::pointer_free}) {
    leaving[static_cast<unsigned>(half)].resize(heap.used(half).end - heap.used(half).begin);
  }
  for (const BlockIndex block : evacuation.old) {
    *leaving_entry(block) = kOldLeave;
    if ((heap.block_flags[block] & runtime::block_flag::kYoung) == 0) evacuation.young.push_back(block);
    heap.block_flags[block] |= runtime::block_flag::kYoung;
  }
  for (const BlockIndex block : evacuation.young) {
    const BlockDescriptor descriptor = heap.descriptor(block);
    if (!descriptor.has(BlockDescriptor::kSmall) || !descriptor.has(BlockDescriptor::kMovable)) continue;
    runtime::unlist(block);
    std::uint8_t& entry = *leaving_entry(block);
    bool survivors = false;
    const Slots slots = heap.slots_of(block);
    for (unsigned at = 0; at < slots.count && !survivors; at += 64)
      survivors = kSurvivors.find(slots.state + at, slots.count - at) != 0;
    if (survivors) entry |= kYoungLeave;
    if (entry != 0) chosen.push_back(block);
  }
}

}  // namespace

constinit std::atomic<unsigned> sorting_threads{0};

bool may_move() {
  return runtime::has_declared_types() && hazards.unseen_writer == nullptr && sorting_threads == 0 &&
         runtime::embedder().allows_moving();
}

Bytes evacuate(const Pause& pause, const Evacuation& evacuation) {
  GLEANER_CHECK(runtime::is_in_pause(), "the world is stopped");
  platform::ScopedVector<BlockIndex> chosen;
  choose_blocks(evacuation, chosen);
  if (chosen.empty()) return 0;

  pin_from_roots(pause, evacuation.workers);
  // A list of the fields to fix spares a second scan of the pages, but for the whole heap it could be as big as a copy.
  const bool list_fields = evacuation.pages.size() < heap.used(runtime::Half::scanned).end;
  const Sources sources{evacuation.pages, evacuation.words, evacuation.young.span(), false};
  for_each_pointer_in(sources, evacuation.workers, [&](Worker* worker, Address where, Address target, bool declares) {
    if (!declares && runtime::options.fault == runtime::Fault::missed_pin) return;
    if (!declares && may_be_stack(heap.descriptor(heap.block_at(where)))) return pin_around(target);
    if (!find_leaving(target)) return;
    // A tagged value is not rewritten.
    if (!declares || where.load() != target.value() || !is_declared(where) || may_be_end_pointer(target))
      return pin(target);
    if (list_fields && worker != nullptr) worker->fields.push_back(where);
  });
  for_each_task(evacuation.workers, chosen.size(), kFewTasks, [&](unsigned worker, std::size_t index) {
    copy_out(workers[worker], chosen[index], evacuation.tenuring_age);
  });

  Bytes moved = 0;
  platform::ScopedVector<Pages> pages;
  platform::ScopedVector<Address> fields;
  if (!list_fields) pages.append(evacuation.pages);
  for (Worker& worker : std::span(workers.data(), evacuation.workers)) {
    moved += std::exchange(worker.moved, 0);
    evacuation.young.append(worker.filled.span());
    for (const BlockIndex block : worker.filled) {
      if (!evacuation.old.empty()) pages.push_back({block, kAllCards});
    }
    fields.append(worker.fields.span());
    worker.fields.clear();
    worker.filled.clear();
    worker.destinations.clear();
  }
  if (moved != 0)
    for_each_pointer_in({pages.span(), fields.span(), evacuation.young.span(), true}, evacuation.workers, fix);
  if (runtime::options.verify) verify_moves(pause);

  for (const BlockIndex block : chosen) *leaving_entry(block) = 0;
  runtime::ledger.used_bytes += moved;  // The sweep takes off the slots that they left.
  runtime::ledger.moved_bytes += moved;
  return moved;
}

}  // namespace gleaner::collectors
