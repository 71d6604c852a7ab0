#include "tools/inspect/advice.hpp"

#include <functional>

#include "tools/inspect/text.hpp"

namespace gleaner::tools::inspect {
namespace {

using Collection = History::Collection;
using Finding = std::optional<Advice>;

template <class Wanted>
std::vector<Collection> collections_where(const History& history, Wanted wanted) {
  std::vector<Collection> found;
  std::ranges::copy_if(history.collections, std::back_inserter(found), wanted);
  return found;
}

std::vector<Collection> caused_by(const History& history, std::string_view cause) {
  return collections_where(history, [&](const Collection& one) { return one.cause == cause; });
}

double share(double part, double whole) { return whole > 0 ? 100 * part / whole : 0; }

Finding on_skipped(const History& history) {
  const auto skipped = collections_where(history, [](const Collection& one) { return one.kind == "skipped"; });
  if (skipped.empty()) return {};
  return Advice{true, "Some collections were skipped, and the heap grew instead.",
                counted(skipped.size(), "collection") +
                    " could not be shown safe. The last reason: " + skipped.back().remarks + "."};
}

Finding on_leaks(const History& history) {
  const Bytes leaked = history.totals.back().leaked;
  if (leaked < 1_MiB) return {};
  return Advice{true, "The program leaks.",
                "No pointer leads to " + size_text(leaked) +
                    " of its malloc blocks. While it runs, gleaner leaks shows where they were allocated."};
}

Finding on_limit(const History& history) {
  const auto failures = caused_by(history, "allocation failure");
  if (failures.empty()) return {};
  return Advice{true, "The heap reached its limit.",
                counted(failures.size(), "full collection") + " ran because an allocation had failed, the last with " +
                    size_text(failures.back().live) + " live of " + size_text(failures.back().limit) +
                    ". Raise max_heap, or see what is live with gleaner histo."};
}

/// A heap that fills up and levels off is no leak, so each third of the run must end higher than the one before.
Finding on_growth(const History& history) {
  const auto least_after = [&](double from) {
    std::optional<Bytes> least;
    for (const Collection& one : history.collections) {
      if (one.kind != "skipped" && one.end >= from * history.length)
        least = std::min(least.value_or(one.live), one.live);
    }
    return least.value_or(0);
  };
  const Bytes early = least_after(0.3), middle = least_after(0.6), late = least_after(0.9);
  if (middle < early + early / 8 + 1_MiB || late < middle + middle / 8 + 1_MiB) return {};
  // After a young collection, old garbage counts as live. Whole-heap ones must agree.
  const auto whole = collections_where(history, std::mem_fn(&Collection::is_whole));
  if (whole.size() < 2 || whole.back().live < whole.end()[-2].live + whole.end()[-2].live / 16) return {};
  return Advice{
      true, "Live data keeps growing, which may be a leak.",
      "It rose from " + size_text(early) + " to " + size_text(late) +
          " and did not level off. Run gleaner histo to see which type grows, and gleaner why to see what holds it."};
}

Finding on_young_size(const History& history) {
  constexpr double kHighPromotion = 10;
  const auto young = collections_where(history, std::mem_fn(&Collection::is_young));
  const auto whole =
      collections_where(history, [](const Collection& one) { return one.is_whole() && one.cause != "collect()"; });
  if (young.empty() || whole.size() < 3) return {};
  const double promoted = share(static_cast<double>(history.promoted()), static_cast<double>(history.allocated()));
  // What is promoted and stays is no fault of the young generation's.
  if (promoted < kHighPromotion || history.promoted() < 3 * whole.back().live) return {};
  return Advice{true, "Full collections are frequent because the young generation is too small.",
                format("%.0f%% of what was allocated was promoted and then died, which took %s of the whole heap. "
                       "Eden was %s: raise young_size, so that objects have time to die young.",
                       promoted, counted(whole.size(), "collection").c_str(), size_text(young.back().eden).c_str())};
}

Finding on_outrun(const History& history) {
  const auto failures = caused_by(history, "concurrent mode failure");
  if (failures.empty()) return {};
  return Advice{true, "The program outran concurrent marking.",
                counted(failures.size(), "cycle") +
                    " ended in a full pause. Lower start_occupancy, or raise concurrent_workers or min_heap."};
}

Finding on_tracking(const History& history) {
  constexpr std::string_view kRemark = "no write tracking: ";
  const auto untracked =
      collections_where(history, [&](const Collection& one) { return one.remarks.starts_with(kRemark); });
  if (untracked.empty()) return {};
  return Advice{true, "Without write tracking, collections take longer.",
                "Each one must read all the old objects, since the kernel does not report "
                "written pages (" +
                    untracked.back().remarks.substr(kRemark.size()) + "). gleaner doctor says more."};
}

Finding on_long_pauses(const History& history) {
  const std::vector<Duration> lengths = history.pause_lengths();
  if (percentile(lengths, 99) <= history.pause_goal * 3 / 2) return {};
  const History::Pause& longest = *std::ranges::max_element(history.pauses, {}, &History::Pause::length);
  const bool is_concurrent = history.collector == "cms" || history.collector == "g1";
  const char* remedy = longest.name == "young" || longest.name == "mixed"
                           ? "A smaller young_size, or more workers, shortens those."
                       : !is_concurrent         ? "collector=cms and collector=g1 mark while the program runs."
                       : longest.name == "full" ? "The log option gives the cause of each."
                                                : "Those grow with the roots: threads, globals and mapped memory.";
  return Advice{true, "Pauses are over their goal of " + time_text(history.pause_goal) + ".",
                "The 99th percentile is " + time_text(percentile(lengths, 99)) + ", and the longest, of kind " +
                    longest.name + ", took " + time_text(longest.length) + ". " + remedy};
}

Finding on_overhead(const History& history) {
  constexpr double kHighOverhead = 15;
  const double paused = share(to_milliseconds(history.total_pause()), to_milliseconds(history.length));
  if (paused < kHighOverhead) return {};
  const bool asked = 2 * caused_by(history, "collect()").size() > history.collections.size();
  return Advice{true, format("The program was paused for %.0f%% of its time.", paused),
                asked
                    ? "Most collections were its own calls of collect(), which it seldom needs."
                    : "More room makes collections rarer: raise min_heap or young_size, or allocate less. The profile "
                      "option shows what allocates."};
}

}  // namespace

std::vector<Advice> advise(const History& history) {
  if (history.collections.empty())
    return {{false, "There was no collection.", "The heap never grew enough to need one."}};
  std::vector<Advice> all;
  for (const auto rule : {on_skipped, on_leaks, on_limit, on_growth, on_young_size, on_outrun, on_tracking,
                          on_long_pauses, on_overhead}) {
    if (Finding finding = rule(history)) all.push_back(*std::move(finding));
  }
  if (all.empty())
    all.push_back(
        {false, "Nothing needs tuning.",
         "Pauses kept near their goal and took a small share of the time, and live data did not keep growing."});
  return all;
}

}  // namespace gleaner::tools::inspect
