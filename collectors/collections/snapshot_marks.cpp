#include "collectors/collections/snapshot_marks.hpp"

#include "platform/process_copy.hpp"

namespace gleaner::collectors {

using platform::ByteVector;
using platform::each;
using runtime::kLowestTier;

bool SnapshotMarks::map() {
  // Searches read this far past a block's states.
  constexpr Bytes kOverread = 64;
  Bytes size = round_up(sizeof(SnapshotMailbox), kPageBytes);
  for (unsigned half = 0; half < used_.size(); ++half) {
    const runtime::BlockSpan used = used_[half] = heap.used(static_cast<runtime::Half>(half));
    for (unsigned tier = kLowestTier; tier <= runtime::kHighestTier; ++tier) {
      const auto states_of = [tier](BlockIndex block) {
        return Address::of(heap.states_of(block, {0, 0, static_cast<std::uint8_t>(tier), 0}));
      };
      const Range states{states_of(used.begin).down(kPageBytes), (states_of(used.end) + kOverread).up(kPageBytes)};
      tables_[half][tier - kLowestTier] = {states, Address(size)};
      size += states.size();
    }
  }
  // Only the pages that are touched take memory.
  const Range pages = platform::map_shared_pages(size);
  for (auto& half : tables_) {
    for (Table& table : half) table.shared += pages.begin.value();
  }
  mailbox_ = pages.begin.as<SnapshotMailbox>();
  return is_mapped();
}

void SnapshotMarks::unmap() {
  mailbox_ = nullptr;
  platform::unmap_shared_pages();
}

SlotState* SnapshotMarks::shared_states_of(const Slots& slots) const {
  const unsigned half = slots.block < used_[1].begin ? 0 : 1;
  // A fork of the program can leave a block with no descriptor, and so with no slots.
  if (slots.block >= used_[half].end || slots.count == 0) return nullptr;
  const Table& table = tables_[half][heap.descriptor(slots.block).tier - kLowestTier];
  return (table.shared + (Address::of(slots.state) - table.states.begin)).as<SlotState>();
}

bool SnapshotMarks::replace_state_tables() const {
  runtime::for_each_block([&](BlockIndex block, const runtime::SlotClass&) {
    const Slots slots = heap.slots_of(block);
    if (SlotState* shared = shared_states_of(slots)) std::memcpy(shared, slots.state, slots.count);
  });
  return std::ranges::all_of(tables_, [](const auto& half) {
    return std::ranges::all_of(half, [](const Table& table) {
      return platform::move_pages(Range::sized(table.shared, table.states.size()), table.states.begin);
    });
  });
}

void SnapshotMarks::copy_marks(const Slots& slots) const {
  const ByteVector white = each(slot_state::kWhite);
  const ByteVector verdict = white | each(slot_state::kDoomed);
  // A white slot that the child saw as free is a malloc block that has come back from the swap file. It ends up marked.
  const SlotState* theirs = shared_states_of(slots);
  for (unsigned at = 0; at < slots.count; at += platform::kVectorBytes) {
    const ByteVector ours = platform::load_bytes(slots.state + at);
    const ByteVector is_white = (ours & white) == white;
    if (platform::lanes(is_white) == 0) continue;
    const ByteVector found = theirs != nullptr ? platform::load_bytes(theirs + at) : ByteVector{};
    // A slot that has become spent since the fork stays spent.
    const ByteVector is_disowned = (found & each(slot_state::kAgeMask)) == each(slot_state::kDisowned);
    const ByteVector disowned = (ours & ~each(slot_state::kAgeMask)) | each(slot_state::kDisowned);
    const ByteVector staged = is_disowned & ~slot_state::kIsSpent.matches(ours) ? disowned : ours;
    platform::store_bytes(slots.state + at, is_white ? (staged & ~verdict) | (found & verdict) : ours);
  }
}

}  // namespace gleaner::collectors
