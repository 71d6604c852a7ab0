#include "collectors/inspect/census.hpp"

#include "platform/process_layout.hpp"
#include "platform/threads.hpp"
#include "runtime/destructors.hpp"
#include "runtime/types.hpp"

namespace gleaner::collectors {
namespace {

using runtime::Kind;
using runtime::RootKind;
using runtime::SlotClass;
using wire::Keeper;

/// A large array is scanned a piece at a time, which keeps the work list short when memory is.
constexpr Bytes kPiece = 16_KiB;
constexpr std::size_t kPrefetched = 16;

template <class Wanted, class Visit>
void for_each_object(Wanted wanted, Visit visit) {
  runtime::for_each_block([&](BlockIndex block, const SlotClass& slot_class) {
    if (wanted(slot_class)) heap.slots_of(block).for_each_in_use(visit);
  });
}

bool is_freed(const Slot& slot) { return heap.has_note(slot, runtime::note::kDeferred); }

}  // namespace

void Census::make_room() {
  std::uint32_t words = 0;
  first_word_.reserve(blocks_.size() + 1);
  for (std::size_t position = 0; position < blocks_.size(); ++position) {
    first_word_.push_back(words);
    if (const Slots slots = heap.slots_of(blocks_[position]); slots.block == blocks_[position])
      words += (slots.count + 63) / 64;
  }
  first_word_.push_back(words);
  for (Bits* bits : {&kept_, &doomed_, &orphans_}) bits->resize(words);
}

inline void Census::mark(Bits& bits, const Slot& slot) {
  const std::size_t word = word_of(slot);
  if (((bits[word] | kept_[word]) & bit_of(slot)) != 0) return;
  bits[word] |= bit_of(slot);
  if (heap.shape(slot.block).has(Shape::kScanned | Shape::kAttached)) pending_.push_back(slot.address);
}

inline void Census::scan_from(Address start, Bits& bits) {
  const auto reach = [&](Address, const Slot& target, std::uint32_t) { mark(bits, target); };
  const Slot slot = heap.find(start);
  const Shape shape = heap.shape(slot.block);
  if (slot.size <= kPiece || !shape.has(Shape::kScanned)) return for_each_link(slot, reach);
  if (start == slot.address && shape.has(Shape::kAttached)) return for_each_link(slot, reach);
  if (start + kPiece < slot.range().end) pending_.push_back(start + kPiece);
  for_each_link(Range::sized(start, kPiece + sizeof(Word)).within(slot.range()), shape.has(Shape::kUnaligned), reach);
}

void Census::drain(Bits& bits) {
  std::array<Address, kPrefetched> batch;
  while (!pending_.empty()) {
    const std::span<Address> taken = std::span(batch).first(std::min(pending_.size(), kPrefetched));
    for (Address& start : taken) __builtin_prefetch((start = pending_.pop_back()).as());
    for (const Address start : taken) scan_from(start, bits);
  }
}

void Census::keep_anyway(const Slot& slot) {
  if (is_kept(slot) || is_freed(slot)) return;
  orphans_[word_of(slot)] |= bit_of(slot);
  mark(kept_, slot);
  drain(kept_);
}

void Census::trace(FunctionRef<void(const Slot&)> leaked) {
  make_room();
  for_each_root([&](wire::Root, const Slot& slot) { mark(kept_, slot); });
  drain(kept_);
  for_each_object([](const SlotClass& slot_class) { return slot_class.type->kind == Kind::uncollectable; },
                  [&](const Slot& slot) { keep_anyway(slot); });

  for_each_object([](const SlotClass& slot_class) { return slot_class.type->destroy != nullptr; },
                  [&](const Slot& slot) {
                    if (is_kept(slot) || slot.trailer() == 0) return;
                    mark(doomed_, slot);
                    drain(doomed_);
                  });

  const auto is_malloc = [](const SlotClass& slot_class) { return slot_class.type->kind == Kind::malloc; };
  for_each_object(is_malloc, [&](const Slot& slot) {
    if (!is_kept(slot) && !test(doomed_, slot) && !is_freed(slot)) leaked(slot);
  });
  const bool keeps_all = runtime::options.leaks != runtime::LeakPolicy::reclaim || hazards.io_uring;
  for_each_object(
      [&](const SlotClass& slot_class) { return is_malloc(slot_class) && (keeps_all || slot_class.hides_pointers); },
      [&](const Slot& slot) {
        if (!test(doomed_, slot)) keep_anyway(slot);
      });

  std::uint32_t count = 0;
  kept_before_.reserve(kept_.size());
  for (const std::uint64_t word : kept_)
    kept_before_.push_back(std::exchange(count, count + static_cast<std::uint32_t>(std::popcount(word))));
}

void Census::for_each_root(RootVisit visit) const {
  const auto visit_range = [&](Range range, Keeper keeper, RootKind kind, pid_t thread) {
    for_each_link(range, keeper == Keeper::root, [&](Address where, const Slot& slot, std::uint32_t links) {
      visit({where, where.load(), slot.range(), 0, 0, thread, static_cast<std::uint8_t>(links), keeper, kind, 0}, slot);
    });
  };
  const pid_t finished = main_returned_ ? platform::current_thread_id() : -1;
  for (runtime::Root root : pause_.roots()) {
    if (root.thread == finished && root.kind == RootKind::registers) continue;
    if (root.thread == finished) root.range.begin = std::max(root.range.begin, platform::initial_stack());
    if (!root.range.empty()) visit_range(root.range, Keeper::root, root.kind, root.thread);
  }
  runtime::for_each_destructor_root(Trace::whole,
                                    [&](Range queue) { visit_range(queue, Keeper::destructor_queue, {}, 0); });
  for_each_in(orphans_, [&](const Slot& slot) {
    const Keeper keeper =
        runtime::type_of(slot).kind == Kind::malloc ? Keeper::unreachable_malloc : Keeper::uncollectable;
    visit({{}, 0, slot.range(), 0, 0, 0, 0, keeper, {}, 0}, slot);
  });
}

}  // namespace gleaner::collectors
