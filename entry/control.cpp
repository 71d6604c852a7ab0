// The entry points by which a program decides when the collector works, and with which options.

#include <cstdio>

#include "collectors/control/driver.hpp"
#include "gleaner/control.hpp"
#include "inspect/occasions.hpp"
#include "platform/sanitizers.hpp"
#include "platform/x86_64/stale_words.hpp"
#include "runtime/allocation/allocation.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/base/option_parser.hpp"
#include "runtime/references/destructors.hpp"

using namespace gleaner;

namespace {

using runtime::Complaint;
using runtime::DestructorPolicy;
using runtime::Options;

static_assert(runtime::Phrase::kRoom <= GLEANER_MESSAGE_SIZE);

/// A deadline that is this far off still fits in an Instant.
Duration to_duration(std::int64_t nanoseconds) {
  return std::clamp<Duration>(Duration(nanoseconds), Duration::zero(), std::chrono::years(10));
}

/// The options as a text would leave them. Make it under the collector lock.
struct Proposal {
  Options present = runtime::options;
  Options wanted;
  Complaint complaint;

  explicit Proposal(std::string_view text) {
    runtime::embedder().withdraw_settings(present);
    if (runtime::are_destructors_manual()) present.destructors = DestructorPolicy::manual;
    complaint = runtime::parse_options(text, wanted = present);
    runtime::choose_leak_policy(wanted);
    if (!complaint) complaint = runtime::check_change(present, wanted);
    if (!complaint) complaint = runtime::check_options(wanted);
  }
};

Complaint configure(std::string_view text) {
  runtime::ensure_started();
  // A refusal must not disturb a cycle that is under way, so the text is tried first.
  Complaint complaint;
  collectors::with_collector_lock([&] { complaint = Proposal(text).complaint; });
  if (complaint) return complaint;

  std::optional<DestructorPolicy> new_policy;
  collectors::change_options([&] {
    Proposal proposal(text);  // Another thread may have changed the options meanwhile.
    auto& [present, wanted, refusal] = proposal;
    if ((complaint = refusal)) return;
    if (wanted.max_heap != present.max_heap)
      runtime::ledger.malloc_limit = wanted.max_heap != 0 ? wanted.max_heap : runtime::kUnlimited;
    runtime::embedder().restore_settings(wanted);
    runtime::copy_changes(wanted, runtime::options);
    if (wanted.dump_on_oom != present.dump_on_oom) collectors::prepare_dump();
    if (wanted.destructors != present.destructors || wanted.destructor_threads != present.destructor_threads) {
      new_policy = wanted.destructors;
      runtime::allow_destructor_threads(new_policy == DestructorPolicy::thread);
    }
  });
  if (new_policy) runtime::follow_destructor_policy();
  return complaint;
}

}  // namespace

void gleaner_collect() noexcept {
  runtime::ensure_started();
  platform::clear_dead_stack<1_KiB>();
  collectors::collect_everything();
}

bool gleaner_collect_for(std::int64_t nanoseconds) noexcept {
  platform::clear_dead_stack<1_KiB>();
  return collectors::collect_for(to_duration(nanoseconds));
}

void gleaner_begin_no_pause() noexcept {
  runtime::ensure_started();
  collectors::begin_no_pause();
}

void gleaner_end_no_pause() noexcept { collectors::end_no_pause(); }

std::size_t gleaner_run_destructors() noexcept {
  const platform::sanitizers::RacesUnchecked unchecked;
  return runtime::run_pending_destructors();
}

std::size_t gleaner_run_destructors_for(std::int64_t nanoseconds) noexcept {
  const platform::sanitizers::RacesUnchecked unchecked;
  return runtime::run_pending_destructors(to_duration(nanoseconds));
}

bool gleaner_stop_destructors(std::int64_t nanoseconds) noexcept {
  return runtime::make_destructors_manual(to_duration(nanoseconds));
}

void gleaner_add_external_bytes(std::ptrdiff_t change) noexcept { collectors::add_external_bytes(change); }

bool gleaner::detail::gleaner_configure_text(const char* text, std::size_t size, char* message,
                                             std::size_t message_size) noexcept {
  const Complaint complaint = configure({text, size});
  if (message != nullptr) std::snprintf(message, message_size, "%s", complaint ? complaint->c_str() : "");
  return !complaint;
}

bool gleaner_configure(const char* options, char* message, std::size_t message_size) noexcept {
  // A null text sets nothing, so the result of getenv may be passed as it is.
  return detail::gleaner_configure_text(options, options != nullptr ? std::strlen(options) : 0, message, message_size);
}

void gleaner_stats(gleaner_statistics* result, std::size_t size) noexcept {
  const statistics now = runtime::read_statistics();
  std::memcpy(result, &now, std::min(size, sizeof now));
}
