#include "inspect/census.hpp"

#include "platform/process_layout.hpp"
#include "platform/threads.hpp"
#include "runtime/heap/quarantine.hpp"
#include "runtime/heap/types.hpp"
#include "runtime/references/destructors.hpp"

namespace gleaner::collectors {
namespace {

using runtime::Kind;
using runtime::RootKind;
using runtime::SlotClass;
using wire::Keeper;

/// A large array is scanned a piece at a time, which keeps the work list short when memory is.
constexpr Bytes kPiece = 16_KiB;
constexpr std::size_t kPrefetched = 16;
constexpr auto is_malloc = [](const SlotClass& slot_class) { return slot_class.type->kind == Kind::malloc; };

bool is_freed(const Slot& slot) { return slot_state::kIsReclaimable.matches(*slot.state); }

}  // namespace

void Census::list_slots_in_use() {
  first_word_.reserve(blocks_.size() + 1);
  for (std::size_t position = 0; position < blocks_.size(); ++position) {
    first_word_.push_back(static_cast<std::uint32_t>(kept_.size()));
    const Slots slots = heap.slots_of(blocks_[position]);
    if (slots.block != blocks_[position] || slots.count == 0) continue;
    // One bit more, for a pointer into the space after the last slot.
    for (unsigned at = 0; at <= slots.count; at += 64)
      kept_.push_back(at < slots.count ? kAllObjects.find(slots.state + at, slots.count - at) : 0);
  }
  first_word_.push_back(static_cast<std::uint32_t>(kept_.size()));
}

[[gnu::always_inline]] inline void Census::mark(Bits& unseen, Address target) {
  if (!heap.contains(target)) return;
  BlockIndex block = heap.block_at(target);
  BlockDescriptor descriptor = heap.descriptor(block);
  unsigned index = 0;
  if (descriptor.has(BlockDescriptor::kSmall)) [[likely]] {
    index = descriptor.slot_at(target - heap.base);
  } else if (descriptor.has(BlockDescriptor::kLarge)) {
    descriptor = heap.descriptor(block -= descriptor.reciprocal);
  } else {
    return;
  }
  std::uint64_t& word = unseen[word_of(block, index)];
  if ((word >> index % 64 & 1) == 0) return;
  word ^= std::uint64_t{1} << index % 64;
  if (descriptor.has(BlockDescriptor::kScanned | BlockDescriptor::kAttached))
    pending_.push_back(heap.start_of(block) + Bytes{index} * descriptor.slot_size);
}

[[gnu::always_inline]] inline void Census::scan(Range range, BlockDescriptor descriptor, Bits& unseen) {
  const Bytes lead = descriptor.has(BlockDescriptor::kUnaligned) ? lead_in() : 0;
  for_each_pointer(range, descriptor.has(BlockDescriptor::kUnaligned), [&](Address, Address target) {
    mark(unseen, target);
    if (lead != 0) mark(unseen, target + lead);
  });
}

[[gnu::noinline]] void Census::scan_unusual(Address start, Bits& unseen) {
  const Slot slot = heap.find(start);
  const BlockDescriptor descriptor = descriptor_to_scan(slot);
  if (start == slot.address && descriptor.has(BlockDescriptor::kAttached))
    runtime::for_each_attached(slot, [&](Address value) { mark(unseen, value); });
  if (!descriptor.has(BlockDescriptor::kScanned)) return;
  if (start + kPiece < slot.range().end) pending_.push_back(start + kPiece);
  scan(Range::sized(start, kPiece + sizeof(Word)).within(slot.range()), descriptor, unseen);
}

[[gnu::flatten]] void Census::drain(Bits& unseen) {
  std::array<Address, kPrefetched> batch;
  while (!pending_.empty()) {
    const std::span<Address> taken = std::span(batch).first(std::min(pending_.size(), kPrefetched));
    for (Address& start : taken) __builtin_prefetch((start = pending_.pop_back()).as());
    for (const Address start : taken) {
      const BlockDescriptor descriptor = heap.descriptor(heap.block_at(start));
      const bool is_plain =
          (descriptor.flags & (BlockDescriptor::kSmall | BlockDescriptor::kAttached)) == BlockDescriptor::kSmall;
      is_plain ? scan(Range::sized(start, descriptor.slot_size), descriptor, unseen) : scan_unusual(start, unseen);
    }
  }
}

void Census::keep_anyway(Bits& unseen, const Slot& slot) {
  if (!test(unseen, slot) || is_freed(slot)) return;
  orphans_[word_of(slot.block, slot.index)] |= bit_of(slot);
  mark(unseen, slot.address);
  drain(unseen);
}

void Census::trace_from_roots(Bits& unseen, Bits& undoomed) {
  list_slots_in_use();
  unseen.append(kept_.span());
  platform::ScopedVector<Address> held_by_threads;
  for_each_root([&](const wire::Root& root, const Slot& slot) {
    root.thread == 0 ? mark(unseen, slot.address) : held_by_threads.push_back(slot.address);
  });
  drain(unseen);
  not_global_.append(unseen.span());
  for (const Address object : held_by_threads) mark(unseen, object);
  drain(unseen);

  // What only the destructor queue holds has not been lost.
  if (waiting_ == Waiting::kept) runtime::check_never_lost([&](const Slot& slot) { return !test(unseen, slot); });

  orphans_.resize(kept_.size());
  for_each_in(
      unseen, [](const SlotClass& slot_class) { return slot_class.type->kind == Kind::uncollectable; },
      [&](const Slot& slot) { keep_anyway(unseen, slot); });

  undoomed.append(unseen.span());
  const auto is_destructible = [](const SlotClass& slot_class) { return slot_class.type->destroy != nullptr; };
  for_each_in(unseen, is_destructible, [&](const Slot& slot) {
    if (runtime::destructor_queue::awaits_destructor(slot)) mark(undoomed, slot.address);
    drain(undoomed);
  });
}

void Census::find_leaks(FunctionRef<void(const Slot&)> leaked) {
  Bits unseen, undoomed;
  trace_from_roots(unseen, undoomed);
  for_each_in(undoomed, is_malloc, [&](const Slot& slot) {
    if (!is_freed(slot)) leaked(slot);
  });
}

void Census::trace(Waiting waiting) {
  waiting_ = waiting;
  Bits unseen, undoomed;
  trace_from_roots(unseen, undoomed);
  const bool keeps_all = runtime::options.leaks != runtime::LeakPolicy::reclaim || hazards.io_uring;
  const auto is_spared = [&](const SlotClass& slot_class) {
    return is_malloc(slot_class) && (keeps_all || slot_class.hides_pointers);
  };
  for_each_in(undoomed, is_spared, [&](const Slot& slot) { keep_anyway(unseen, slot); });

  for (std::size_t word = 0; word < kept_.size(); ++word) kept_[word] &= ~unseen[word];
  std::uint32_t count = 0;
  kept_before_.reserve(kept_.size());
  for (const std::uint64_t word : kept_)
    kept_before_.push_back(std::exchange(count, count + static_cast<std::uint32_t>(std::popcount(word))));
}

void Census::for_each_root(RootVisit visit) const {
  const auto visit_range = [&](Range range, Keeper keeper, RootKind kind, pid_t thread) {
    for_each_link(range, keeper == Keeper::root, [&](Address where, const Slot& slot, std::uint32_t links) {
      visit({where, where.load(), slot.range(), 0, 0, thread, static_cast<std::uint8_t>(links), keeper, kind,
             !not_global_.empty() && !test(not_global_, slot)},
            slot);
    });
  };
  const pid_t finished = main_returned_ ? platform::current_thread_id() : -1;
  for (runtime::Root root : pause_.roots()) {
    if (root.thread == finished && root.kind == RootKind::registers) continue;
    if (root.thread == finished) root.range.begin = std::max(root.range.begin, platform::initial_stack());
    if (!root.range.empty()) visit_range(root.range, Keeper::root, root.kind, root.thread);
  }
  if (waiting_ == Waiting::kept) {
    runtime::destructor_queue::for_each_waiting(
        Trace::whole, [&](Address object) { visit_range(Range::of(object), Keeper::destructor_queue, {}, 0); });
  }
  if (orphans_.empty()) return;
  for_each_in(orphans_, kAnyClass, [&](const Slot& slot) {
    const Keeper keeper =
        runtime::type_of(slot).kind == Kind::malloc ? Keeper::unreachable_malloc : Keeper::uncollectable;
    visit({{}, 0, slot.range(), 0, 0, 0, 0, keeper, {}, 0}, slot);
  });
}

}  // namespace gleaner::collectors
