#include "collectors/phases/verifier.hpp"

#include "platform/message.hpp"
#include "runtime/heap/quarantine.hpp"
#include "runtime/heap/swap_space.hpp"
#include "runtime/heap/types.hpp"
#include "runtime/references/destructors.hpp"
#include "runtime/references/references.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::collectors {
namespace {

struct PageRecord {
  std::uint64_t checksum;
  /// Zero if it was never protected.
  std::uint32_t stamp;
};
constinit platform::OwnVector<PageRecord> page_records;

std::uint64_t checksum(Address page) {
  std::uint64_t sum = 0;
  for (Bytes at = 0; at < kPageBytes; at += sizeof(Word)) sum = (sum ^ (page + at).load()) * 0x9e3779b97f4a7c15 + 1;
  return sum;
}

/// A dangling or false word on a page that has not changed since it was scanned may point at an object made later.
/// A trace that skips such pages is right to miss it.
bool is_stale(Address where, const Slot& target) {
  const std::uint32_t* births = heap.blocks[target.block].births;
  const Bytes page = (where - heap.base) / kPageBytes;
  if (!heap.contains(where) || page >= page_records.size() || page_records[page].stamp == 0) return false;
  if (runtime::heap_has_guard_pages) return true;
  return births[target.index] >= page_records[page].stamp &&
         page_records[page].checksum == checksum(where.down(kPageBytes));
}

/// Depth first, a byte or a word at a time, sharing no code with the marker.
class SimpleTrace {
 public:
  /// Says whether to go on into the target.
  using Check = FunctionRef<bool(Address where, const Slot& target)>;

  explicit SimpleTrace(Check check) : check_(check) {
    visited_.resize((heap.used(runtime::Half::scanned).end + high_.end - high_.begin) * Bytes{runtime::kMostSlots} /
                    64);
  }

  void from(const Pause& pause) {
    for (const runtime::Root& root : pause.roots()) from(root.range, true);
  }

  void from_destructor_queue() {
    runtime::destructor_queue::for_each_waiting(Trace::whole, [&](Address object) { visit({}, object); });
    finish();
  }

  void from(Range range, bool unaligned) {
    scan(range, unaligned);
    finish();
  }

 private:
  void scan(Range range, bool unaligned) {
    for (Address where = range.begin; where + sizeof(Word) <= range.end; where += unaligned ? 1 : sizeof(Word)) {
      const Address target(where.load() & runtime::kAddressMask);
      if (heap.contains(target) && (where.load() == target.value() || tagged_word_counts(where, target)))
        visit(where, target);
    }
  }

  void visit(Address where, Address target) {
    const Slot slot = heap.find(target);
    if (!slot || *slot.state == slot_state::kFree) return;
    const BlockIndex packed =
        slot.block < high_.begin ? slot.block : slot.block - high_.begin + heap.used(runtime::Half::scanned).end;
    const Bytes bit = Bytes{packed} * runtime::kMostSlots + slot.index;
    if ((visited_[bit / 64] >> bit % 64 & 1) != 0 || !check_(where, slot)) return;
    visited_[bit / 64] |= std::uint64_t{1} << bit % 64;
    pending_.push_back(slot.address);
  }

  void finish() {
    while (!pending_.empty()) {
      const Slot slot = heap.find(pending_.pop_back());
      const BlockDescriptor descriptor = descriptor_to_scan(slot);
      if (descriptor.has(BlockDescriptor::kScanned)) scan(slot.range(), descriptor.has(BlockDescriptor::kUnaligned));
      // A doomed key's entries go before any destructor runs.
      if (!descriptor.has(BlockDescriptor::kAttached) || (*slot.state & slot_state::kDoomed) != 0) continue;
      runtime::for_each_attached(slot, [&](Address value) { visit({}, value); });
    }
  }

  Check check_;
  runtime::BlockSpan high_ = heap.used(runtime::Half::pointer_free);
  platform::ScopedVector<std::uint64_t> visited_;
  platform::ScopedVector<Address> pending_;
};

[[noreturn]] void fail(const char* what, Address where, const Slot& target) {
  const std::string_view name = runtime::type_of(target).name;
  const Slot source = heap.find(where);
  const std::string_view holder = source ? runtime::type_of(source).name : "root";
  platform::fatal("verify: %s: the %.*s at %p (state %#x), held by the word at %p in a %.*s (state %#x)", what,
                  static_cast<int>(name.size()), name.data(), target.address.as(), *target.state, where.as(),
                  static_cast<int>(holder.size()), holder.data(), source ? *source.state : 0);
}

void verify(FunctionRef<void(SimpleTrace&)> trace_roots, Trace trace, bool exact) {
  platform::BytePattern lost = unreached_by(trace);
  const char* what = "a reachable object was not marked";
  const auto check = [&](Address where, const Slot& target) {
    if (!slot_state::in_use(*target.state)) return false;
    // No trace goes on from a dead object that was never constructed.
    if (doomed_by(trace).matches(*target.state) && runtime::type_of(target).is_finalizable() &&
        !runtime::destructor_queue::awaits_destructor(target))
      return false;
    if (!lost.matches(*target.state)) return true;
    // A malloc block that comes back from the swap file during a cycle is marked, and need not be scanned in it.
    const bool recalled = heap.contains(where) && runtime::swap_space::is_backed(heap.block_at(where));
    if (!exact && recalled && heap.descriptor(target.block).has(BlockDescriptor::kExplicit)) return false;
    if ((exact || !is_stale(where, target)) && !runtime::is_room_for_signal_frames(where)) fail(what, where, target);
    return false;
  };
  SimpleTrace simple(check);
  trace_roots(simple);

  lost = dead_after(trace);
  what = "an object that a destructor or a malloc block needs would be freed";
  simple.from_destructor_queue();
  runtime::for_each_block([&](BlockIndex block, const runtime::SlotClass& slot_class) {
    const runtime::Type& type = *slot_class.type;
    const bool kept = type.is_explicit() && runtime::options.leaks == runtime::LeakPolicy::keep;
    if (!heap.descriptor(block).has(BlockDescriptor::kScanned) || (!kept && !type.is_finalizable())) return;
    heap.slots_of(block).for_each_in_use([&](const Slot& slot) {
      if (kept ? slot_state::kIsReclaimable.matches(*slot.state) : !runtime::destructor_queue::awaits_destructor(slot))
        return;
      if (lost.matches(*slot.state)) fail(what, {}, slot);
      simple.from(slot.range(), type.has(detail::unaligned));
    });
  });
}

}  // namespace

void verify_trace(const Pause& pause, Trace trace, bool exact) {
  if (pause.has_roots()) verify([&](SimpleTrace& simple) { simple.from(pause); }, trace, exact);
}

void verify_snapshot(std::span<const Range> roots) {
  const auto trace_roots = [&](SimpleTrace& simple) {
    for (const Range root : roots) simple.from(root, true);
  };
  verify(trace_roots, Trace::whole, true);
}

void verify_moves(const Pause& pause) {
  const auto check = [](Address where, const Slot& target) {
    const bool moved =
        *target.state == slot_state::kMoved && !heap.descriptor(target.block).has(BlockDescriptor::kExplicit);
    if (moved && !is_stale(where, target) && !runtime::is_room_for_signal_frames(where))
      fail("a word still points at where an object was", where, target);
    return slot_state::in_use(*target.state) && (*target.state & slot_state::kUnreached) == 0;
  };
  SimpleTrace simple(check);
  simple.from(pause);
  simple.from_destructor_queue();
}

void note_protected(Range pages, std::uint32_t stamp) {
  page_records.resize(std::max(page_records.size(), (pages.end - heap.base) / kPageBytes));
  for (Address page = pages.begin; page < pages.end; page += kPageBytes) {
    const bool readable = heap.descriptor(heap.block_at(page)).flags != 0 && !runtime::heap_has_guard_pages;
    page_records[(page - heap.base) / kPageBytes] = {readable ? checksum(page) : 0, stamp};
  }
}

}  // namespace gleaner::collectors
