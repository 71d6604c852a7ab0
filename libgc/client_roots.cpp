#include "libgc/client_roots.hpp"

#include "platform/frames.hpp"
#include "platform/pagemap.hpp"

namespace gleaner::libgc {
namespace {

/// A mapping may reach past the end of its file.
void list_readable(Range range, const platform::Mapping& mapping, platform::OwnVector<Root>& roots) {
  const auto list = [&](Range part) { roots.push_back({part, RootKind::mapping, 0, mapping.name}); };
  range = {range.begin.down(sizeof(Word)), range.end.up(sizeof(Word))};
  const Range pages{range.begin.down(kPageBytes), range.end.up(kPageBytes)};
  if (platform::pagemap::bring_in(pages)) return list(range);
  for (Address page = pages.begin; page < pages.end; page += kPageBytes) {
    if (platform::pagemap::can_read(page)) list(Range::sized(page, kPageBytes).within(range));
  }
}

}  // namespace

void ClientRoots::add(Range range) {
  if (!range.empty() && std::find(added_.begin(), added_.end(), range) == added_.end()) added_.push_back(range);
}

void ClientRoots::remove(Range range) {
  added_.set_end(
      std::remove_if(added_.begin(), added_.end(), [&](Range added) { return added.within(range) == added; }));
}

bool ClientRoots::was_added(Address address) const {
  return std::any_of(added_.begin(), added_.end(), [&](Range range) { return range.contains(address); });
}

void ClientRoots::prepare_for_pause() {
  skipped_.clear();
  for (ToggleReference& toggle : toggles_)
    toggle.state = was_freed(toggle.object) ? Toggle::drop : client.hooks().toggle(toggle.object.as());
  toggles_.set_end(std::remove_if(toggles_.begin(), toggles_.end(),
                                  [](const ToggleReference& toggle) { return toggle.state == Toggle::drop; }));
}

void ClientRoots::take_out_exclusions(platform::OwnVector<Root>& roots) {
  if (excluded_.runs().empty() && skipped_.empty()) return;
  // Programs exclude their fibers' stacks, and count on the running ones being scanned as stacks.
  const auto leave_out = [&](Range range) {
    const auto runs_on_it = [&](const StoppedThread& thread) {
      return range.contains(platform::stack_pointer(*thread.context));
    };
    if (std::ranges::none_of(stopped_threads(), runs_on_it)) left_out_.add(range);
  };
  left_out_.clear();
  // The filter says only what not to find by itself, so what the program has added there still counts.
  added_set_.clear();
  for (const Range range : added_) added_set_.add(range);
  for (const Range range : skipped_) leave_out(range);
  left_out_.remove(added_set_);
  for (const Range range : excluded_.runs()) leave_out(range);

  platform::ScopedVector<Root> listed;
  listed.swap(roots);
  for (Root root : listed) {
    if (root.kind != RootKind::mapping) {
      roots.push_back(root);
      continue;
    }
    left_out_.for_each_outside(root.range, [&](Range part) {
      root.range = part;
      roots.push_back(root);
    });
  }
}

// Anonymous memory is listed already, but for pages that cannot hold a pointer which this trace needs.
void ClientRoots::list_added_files(platform::OwnVector<Root>& roots) {
  listed_.clear();
  for (const Range range : added_) {
    for (const platform::Mapping& mapping : open_mappings().overlapping(range)) {
      if (mapping.inode == 0 || mapping.is_shared_anonymous() || !mapping.readable()) continue;
      if (listed_.runs().empty()) {
        for (const Root& root : roots) listed_.add(root.range);
      }
      listed_.for_each_outside(range.within(mapping.range), [&](Range part) { list_readable(part, mapping, roots); });
    }
  }
}

void ClientRoots::amend(Trace trace, platform::OwnVector<Root>& roots) {
  list_added_files(roots);
  take_out_exclusions(roots);

  for (const Range range : added_) {
    const Slot slot = heap.find(range.begin);
    if (slot.in_use()) roots.push_back({range.within(slot.range()), RootKind::kernel, 0, "GC_add_roots"});
  }
  // A coroutine may run on a stack that it allocated as pointer-free.
  for (const StoppedThread& thread : stopped_threads()) {
    const Slot slot = heap.find(platform::stack_pointer(*thread.context));
    if (slot.in_use() && !heap.descriptor(slot.block).has(BlockDescriptor::kScanned))
      roots.push_back({slot.range(), RootKind::stack, thread.id, {}});
  }

  kept_.for_each(trace, [&](const ObjectEntry& entry) { hold(entry.key); });
  for (const ToggleReference& toggle : toggles_) {
    if (toggle.state == Toggle::strong) hold(toggle.object);
  }
  if (!held_.empty())
    roots.push_back({{Address::of(held_.begin()), Address::of(held_.end())}, RootKind::kernel, 0, "libgc"});
}

void ClientRoots::end_trace(Trace trace) {
  kept_.age(trace);
  toggles_.set_end(std::remove_if(toggles_.begin(), toggles_.end(),
                                  [&](const ToggleReference& toggle) { return is_lost(toggle.object, trace); }));
}

}  // namespace gleaner::libgc
