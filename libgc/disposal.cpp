#include "libgc/disposal.hpp"

namespace gleaner::libgc {
namespace {

static_assert(kMostKinds <= 64);
constexpr std::uint64_t bit_for(Kind kind) { return kind == Kind::foreign ? 0 : std::uint64_t{1} << number_of(kind); }

template <class Visit>
void for_each_dead(std::uint64_t kinds, Trace trace, Visit visit) {
  if (kinds == 0) return;
  for_each_block([&](BlockIndex block, const SlotClass& slot_class) {
    if (trace == Trace::young && (heap.block_flags[block] & block_flag::kYoung) == 0) return;
    if ((kinds & bit_for(client.kind_of(&slot_class))) == 0) return;
    heap.slots_of(block).for_each(dead_after(trace), [&](const Slot& slot) {
      if (is_allocated(slot)) visit(slot);
    });
  });
}

}  // namespace

void Disposal::disclaim_kind(Kind kind, bool marks_children) {
  disclaimed_kinds_ = disclaimed_kinds_ | bit_for(kind);
  kinds_that_mark_children_ = (kinds_that_mark_children_ & ~bit_for(kind)) | (marks_children ? bit_for(kind) : 0);
}

bool Disposal::disclaims(Kind kind) const { return (disclaimed_kinds_ & bit_for(kind)) != 0; }

void Disposal::mark_children(ClientTrace& tracing) const {
  if (kinds_that_mark_children_ == 0) return;
  tracing.run([&] {
    for_each_dead(kinds_that_mark_children_, tracing.trace(),
                  [&](const Slot& slot) { tracing.mark_children(slot, false); });
  });
}

void Disposal::find_dead(ClientTrace& tracing) {
  const Trace trace = tracing.trace();
  const std::size_t before = waiting_.size();
  if (client.connection().finds_leaks) {
    watched_.erase_if(trace, [&](const ObjectEntry& entry) {
      const bool is_leak = matches(dead_after(trace), entry.key);
      if (is_leak) waiting_.push_back(entry.key);
      return is_leak;
    });
    watched_.age(trace);
  } else {
    for_each_dead(disclaimed_kinds_, trace, [&](const Slot& slot) { waiting_.push_back(slot.address); });
  }
  if (waiting_.size() == before) return;
  tracing.run([&] {
    for (const Address object : waiting().subspan(before)) tracing.mark(object);
  });
}

void Disposal::hand_over() {
  if (waiting_.empty()) return;
  client.hooks().dispose(waiting_.begin(), waiting_.size());
  waiting_.clear();
}

}  // namespace gleaner::libgc
