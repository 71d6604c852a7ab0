// A set of addresses, kept as runs in own memory.
#pragma once

#include <algorithm>
#include <span>

#include "platform/own_memory.hpp"
#include "platform/units.hpp"

namespace gleaner::runtime {

/// Adding in ascending order is cheapest. Like OwnVector it has no destructor. A visitor must not change the set.
class RangeSet {
 public:
  void clear() {
    runs_.clear();
    sorted_ = true;
  }
  void add(Range range) {
    if (range.empty()) return;
    if (!runs_.empty() && range.begin <= runs_.back().end) {
      if (range.begin >= runs_.back().begin) {
        runs_.back().end = std::max(runs_.back().end, range.end);
        return;
      }
      sorted_ = false;
    }
    runs_.push_back(range);
  }
  void add(RangeSet& other) {
    for (const Range run : other.runs()) add(run);
  }
  void remove(RangeSet& other) {
    if (!other.runs().empty()) rebuild([&](Range run, auto keep) { other.for_each_outside(run, keep); });
  }
  void keep_only(RangeSet& other) {
    rebuild([&](Range run, auto keep) { other.for_each_inside(run, keep); });
  }
  void assign(RangeSet& other) {
    clear();
    add(other);
  }

  /// Ascending, and no two touch.
  std::span<const Range> runs() {
    if (!sorted_) {
      std::sort(runs_.begin(), runs_.end(), [](Range a, Range b) { return a.begin < b.begin; });
      rebuild_from_sorted([](Range run, auto keep) { keep(run); });
    }
    return runs_.span();
  }
  /// Visits the parts of `range` that are in the set.
  template <class Visit>
  void for_each_inside(Range range, Visit visit) {
    if (range.empty()) return;
    const std::span<const Range> all = runs();
    auto run = std::partition_point(all.begin(), all.end(), [&](Range r) { return r.end <= range.begin; });
    for (; run != all.end() && run->begin < range.end; ++run) visit(run->within(range));
  }
  template <class Visit>
  void for_each_outside(Range range, Visit visit) {
    Range rest = range;
    for_each_inside(range, [&](Range inside) {
      if (rest.begin < inside.begin) visit(Range{rest.begin, inside.begin});
      rest.begin = inside.end;
    });
    if (!rest.empty()) visit(rest);
  }
  bool overlaps(Range range) {
    bool any = false;
    for_each_inside(range, [&](Range /*part*/) { any = true; });
    return any;
  }
  bool covers(Range range) {
    bool covered = true;
    for_each_outside(range, [&](Range /*gap*/) { covered = false; });
    return covered;
  }

 private:
  /// Replaces each run by what `filter` keeps of it.
  template <class Filter>
  void rebuild(Filter filter) {
    runs();
    rebuild_from_sorted(filter);
  }
  template <class Filter>
  void rebuild_from_sorted(Filter filter) {
    runs_.swap(previous_);
    clear();
    for (const Range run : previous_) filter(run, [this](Range kept) { add(kept); });
  }

  platform::OwnVector<Range> runs_;
  platform::OwnVector<Range> previous_;
  bool sorted_ = true;
};

}  // namespace gleaner::runtime
