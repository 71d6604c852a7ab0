#include "tools/inspect/history.hpp"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "tools/inspect/text.hpp"

namespace gleaner::tools::inspect {
namespace {

using nlohmann::json;

constexpr unsigned kNewestFormat = 2;

Duration from_microseconds(double count) {
  constexpr double kLongest = 1e15;  // Thirty years.
  return Duration(std::llround(std::clamp(count, 0.0, kLongest) * 1000));
}

/// Until normalize_times(), times are those of the trace.
void add_event(const json& event, History& history) {
  const std::string category = event.value("cat", ""), name = event.value("name", "");
  const json arguments = event.value("args", json::object());
  const auto size = [&](const char* key) { return arguments.at(key).get<Bytes>(); };
  const Duration start = from_microseconds(event.value("ts", 0.0)), length = from_microseconds(event.value("dur", 0.0));
  if (name == "process_name") history.program = arguments.at("name");
  if (category == "pause") history.pauses.push_back({start, length, name});
  if (category == "heap") history.sizes.push_back({start, size("old"), size("young"), size("unused")});
  if (category == "collection") {
    history.collections.push_back({start + length, name, arguments.at("cause"), arguments.at("remarks"), size("after"),
                                   size("live"), size("eden"), size("limit"), arguments.value("leaks_stay", "")});
  }
  const auto time = [&](const char* key) { return from_microseconds(arguments.at(key).get<double>() * 1000); };
  if (category == "process" && name == "start") history.format = arguments.value("format", 1U);
  if (history.format > kNewestFormat)
    throw std::runtime_error(format("the trace is of format %u, from a later version of Gleaner", history.format));
  if (category == "collection" || category == "process") {
    history.totals.push_back({start + length, size("allocated_bytes"), size("promoted_bytes")});
    History::Totals& totals = history.totals.back();
    if (history.format >= 2) {
      totals = {totals.time,          totals.allocated,      totals.promoted,        size("reclaimed_bytes"),
                size("leaked_bytes"), size("swapped_bytes"), time("total_stall_ms"), time("longest_stall_ms")};
    }
  }
  if (category == "process" && name == "start") {
    history.collector = arguments.at("collector");
    history.pause_goal = time("max_pause_ms");
  }
  history.has_exited |= category == "process" && name == "exit";
}

void normalize_times(History& history) {
  Duration origin = history.totals.front().time;
  for (const History::Pause& pause : history.pauses) origin = std::min(origin, pause.start);
  const auto order = [&](auto& items, auto time) {
    std::ranges::stable_sort(items, {}, time);
    for (auto& item : items)
      history.length = std::max(history.length, item.*time = std::max(item.*time - origin, Duration::zero()));
  };
  order(history.collections, &History::Collection::end);
  order(history.pauses, &History::Pause::start);
  order(history.sizes, &History::Sizes::time);
  order(history.totals, &History::Totals::time);
  history.length = std::max<Duration>(history.length, std::chrono::microseconds(1));
}

}  // namespace

History read_history(const MappedFile& trace, int process) {
  std::map<int, History> histories;
  // Each event is dropped once it is read, so a long trace needs little memory.
  const auto take_event = [&](int depth, json::parse_event_t step, json& parsed) {
    if (depth != 2 || step != json::parse_event_t::object_end) return true;
    if (parsed.contains("ph")) add_event(parsed, histories[parsed.at("pid")]);
    return false;
  };
  try {
    const json rest = json::parse(trace.text(), take_event);
  } catch (const json::exception&) {
    if (!histories.empty()) throw std::runtime_error(trace.name() + " is damaged or cut short");
  }
  std::erase_if(histories, [](const auto& entry) { return entry.second.collector.empty(); });
  if (histories.empty()) throw std::runtime_error(trace.name() + " is not a trace that Gleaner's trace option wrote");
  const auto chosen =
      process != 0
          ? histories.find(process)
          : std::ranges::max_element(histories, {}, [](const auto& entry) { return entry.second.collections.size(); });
  if (chosen == histories.end())
    throw std::runtime_error(format("%s has no process %d", trace.name().c_str(), process));
  History history = std::move(chosen->second);
  history.process = chosen->first;
  history.others = histories.size() - 1;
  normalize_times(history);
  return history;
}

std::vector<History::Outage> History::outages() const {
  std::vector<Outage> found;
  for (const Collection& one : collections) {
    const bool is_skipped = one.kind == "skipped";
    const std::string& reason = is_skipped ? one.remarks : one.leaks_stay;
    if (!found.empty() && found.back().lasts) {
      if (found.back().reason == reason) continue;
      found.back().end = one.end;
      found.back().lasts = false;
    }
    if (!reason.empty()) found.push_back({one.end, length, is_skipped, true, reason});
  }
  return found;
}

Duration History::total_pause() const {
  Duration total{};
  for (const Pause& pause : pauses) total += pause.length;
  return total;
}

std::vector<Duration> History::pause_lengths(const std::string& name) const {
  std::vector<Duration> lengths;
  for (const Pause& pause : pauses) {
    if (name.empty() || pause.name == name) lengths.push_back(pause.length);
  }
  std::ranges::sort(lengths);
  return lengths;
}

Duration percentile(const std::vector<Duration>& sorted, double percent) {
  const auto rank = static_cast<std::size_t>(std::ceil(percent * static_cast<double>(sorted.size()) / 100));
  return sorted.empty() ? Duration::zero() : sorted[std::clamp<std::size_t>(rank, 1, sorted.size()) - 1];
}

std::string time_text(Duration time) {
  const double milliseconds = to_milliseconds(time);
  if (milliseconds >= 1000) return format("%.1f s", milliseconds / 1000);
  return format("%.*f ms", milliseconds < 10 ? 2 : milliseconds < 100 ? 1 : 0, milliseconds);
}

}  // namespace gleaner::tools::inspect
