// The entry points behind live_count() and <gleaner/gtest.hpp>.

#include <cstdio>

#include "collectors/control/driver.hpp"
#include "gleaner/live_count.hpp"
#include "inspect/capture.hpp"
#include "inspect/census.hpp"
#include "inspect/labels.hpp"
#include "platform/plain_file.hpp"
#include "platform/tool_link.hpp"
#include "platform/x86_64/stale_words.hpp"
#include "runtime/allocation/allocation.hpp"

/// It holds the objects weakly, so that they may die or move as they would without it.
struct gleaner::detail::baseline {
  platform::ScopedVector<type_filter> filters;
  platform::ScopedVector<weak_handle> objects;
};

namespace gleaner::collectors {
namespace {

using detail::type_filter;

/// Whether a signature such as "... [with T = Node]" ends in this name.
bool names(std::string_view signature, std::string_view name) {
  signature.remove_suffix(1);
  if (!signature.ends_with(name)) return false;
  signature.remove_suffix(name.size());
  return signature.ends_with("T = ");
}

bool selects(const type_filter& filter, const Labels::Entry& entry) {
  std::string_view name = entry.name;
  if ((entry.label.flags & wire::Label::kDynamic) != 0 && entry.slot_class->type->has(detail::self_arming)) {
    if (name.starts_with('*')) name.remove_prefix(1);  // GCC marks a type without linkage in this way.
    return !filter.arrays && filter.mangled != nullptr && name == filter.mangled;
  }
  return filter.arrays == ((entry.label.flags & wire::Label::kArray) != 0) && filter.size == entry.label.element_size &&
         names(filter.signature, name);
}

/// In one pause, passes the collected objects that are reachable and that a filter selects. Gives null, or why it could
/// not. Call it in with_quiet_heap().
const char* for_each_live(std::span<const type_filter> filters, FunctionRef<void(Address)> visit) {
  Event event(EventKind::inspection, "inspection", "live count");
  Pause pause(event, "inspection", runtime::RootScope::all);
  if (pause.failure() == nullptr) {
    Census census(pause, false);
    census.trace(Census::Waiting::dead);
    Labels labels(runtime::open_mappings());
    platform::ScopedVector<bool> is_selected;  // It is indexed by label.
    census.for_each_kept([&](const Slot& slot) {
      if (runtime::type_of(slot).is_explicit() || slot.is_spent()) return;
      const std::uint32_t label = labels.number_of(slot);
      if (label == is_selected.size()) {
        const auto selects_it = [&](const type_filter& filter) { return selects(filter, labels.all()[label]); };
        is_selected.push_back(filters.empty() || std::ranges::any_of(filters, selects_it));
      }
      if (is_selected[label]) visit(slot.address);
    });
  }
  pause.end();
  event.finish();
  return pause.failure();
}

/// Has the command say what holds `objects`. It finds their addresses after the end of a capture.
void explain(std::span<const Address> objects, std::span<char> report) {
  const platform::PlainFile file = platform::PlainFile::in_memory();
  const Captured captured = capture(wire::Request::graph, file.descriptor(), Occasion::running);
  const platform::PlainFile output = platform::PlainFile::in_memory();
  const CommandPath command = command_path(captured);
  if (const char* failure = captured.failure != nullptr ? captured.failure : output.failure()) {
    std::snprintf(report.data(), report.size(), "What holds them is unknown: %s", failure);
  } else if (!platform::is_executable(command.data())) {
    std::snprintf(report.data(), report.size(), "To say what holds them, this needs the command %s", command.data());
  } else {
    platform::write_fully(file.descriptor(), Range::sized(Address::of(objects.data()), objects.size_bytes()));
    const std::array<const char*, 4> arguments{command.data(), "render", "--holders", nullptr};
    platform::run_unnoticed(arguments.data(), file.descriptor(), output.descriptor());
    report[output.read_start(report.first(report.size() - 1)).size()] = '\0';
  }
}

/// Call it in with_quiet_heap(), within which nothing moves, so the addresses hold for the capture too.
const char* compare(const detail::baseline& before, std::size_t& count, std::span<char> report) {
  platform::ScopedVector<Address> known, added;
  for (const detail::weak_handle object : before.objects) known.push_back(runtime::read_weak(object));
  std::sort(known.begin(), known.end());
  const char* failure = for_each_live(before.filters.span(), [&](Address object) {
    if (!std::binary_search(known.begin(), known.end(), object)) added.push_back(object);
  });
  count = added.size();
  if (count != 0) explain(added.span(), report);
  return failure;
}

/// Runs `body` on a quiet heap. Its frames are no roots, and neither is what earlier calls left below the caller's.
[[gnu::always_inline]] inline const char* inspect(FunctionRef<const char*()> body) {
  runtime::ensure_started();
  platform::clear_dead_stack<1_KiB>();
  const char* failure = nullptr;
  with_quiet_heap([&] { failure = body(); });
  return failure;
}

}  // namespace
}  // namespace gleaner::collectors

namespace gleaner::detail {

const char* gleaner_count_live(const type_filter* filter, std::size_t* count) noexcept {
  return collectors::inspect([&] { return collectors::for_each_live({filter, 1}, [&](Address) { ++*count; }); });
}

const char* gleaner_baseline_take(const type_filter* filters, std::size_t filter_count, baseline** result) noexcept {
  return collectors::inspect([&] {
    baseline* taken = *result = platform::own_new<baseline>();
    taken->filters.append({filters, filter_count});
    return collectors::for_each_live(taken->filters.span(),
                                     [&](Address object) { taken->objects.push_back(runtime::make_weak(object)); });
  });
}

const char* gleaner_baseline_compare(const baseline* before, std::size_t* count, char* report,
                                     std::size_t report_size) noexcept {
  return collectors::inspect([&] { return collectors::compare(*before, *count, {report, report_size}); });
}

void gleaner_baseline_free(baseline* before) noexcept {
  const runtime::NoStop no_stop;
  before->~baseline();
  platform::own_free(before, sizeof *before);
}

}  // namespace gleaner::detail
