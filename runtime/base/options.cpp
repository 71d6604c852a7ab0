#include "runtime/base/options.hpp"

#include <atomic>

#include "platform/launch.hpp"
#include "platform/message.hpp"
#include "runtime/base/option_parser.hpp"

namespace gleaner::runtime {

constinit Options options;

void choose_leak_policy(Options& parsed) {
  const LeakPolicy usual = is_preloaded() ? LeakPolicy::swap : LeakPolicy::keep;
  if (parsed.leaks == LeakPolicy::automatic) parsed.leaks = parsed.fail_on_leaks ? LeakPolicy::report : usual;
}

void load_options() {
  constexpr std::string_view kVariable = "GLEANER_OPTIONS";
  Complaint complaint = parse_options(platform::trusted_variable(kVariable), options);
  if (!complaint) complaint = check_options(options);
  if (complaint) {
    platform::warn("GLEANER_OPTIONS: %s", complaint->c_str());
    platform::exit_at_once(kBadOptionsStatus);
  }
  choose_leak_policy(options);
  if (!options.children) {
    platform::stop_preloading_library();
    platform::remove_variable(kVariable);
  }
}

bool is_preloaded() {
  enum class Answer : std::uint8_t { unknown, no, yes };
  // Decided by load_options(), before the program can dlopen anything. Racing callers would store the same value.
  static constinit std::atomic<Answer> answer = Answer::unknown;
  if (answer.load(std::memory_order_relaxed) == Answer::unknown) {
    answer.store(platform::library_is_preloaded() ? Answer::yes : Answer::no, std::memory_order_relaxed);
  }
  return answer.load(std::memory_order_relaxed) == Answer::yes;
}

}  // namespace gleaner::runtime
