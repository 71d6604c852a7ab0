// Whether young collections pay, and which way of collecting the whole heap costs the program least.
//
// Both depend on what the program does, so both are measured. A mode that has lost is tried again once the winner has
// cost so much that another lost trial would add little to it: see tuning::kTrialShare.
#pragma once

#include <algorithm>

#include "collectors/policy/goals.hpp"
#include "collectors/policy/tuning.hpp"

namespace gleaner::collectors {

class GenerationChooser {
 public:
  /// `gain` is the work on the whole heap that a young collection has spared the program, and `cost` is its own price.
  /// Generations are given up once their recent losses pass `bearable`.
  void weigh(Duration gain, Duration cost, Duration bearable) {
    // Old gains count for little, so that a change in the program's habits is soon noticed.
    balance_ = std::min(balance_ + gain - cost, 2 * bearable);
    if (balance_ < -bearable) give_up(-balance_);
  }
  /// `loss` is what another trial would cost, if it failed again.
  void give_up(Duration loss) {
    is_on_ = false;
    debt_ = loss_ = std::max(debt_, loss);
  }
  /// A collection of the whole heap has cost the program this much.
  void note_whole_heap(Duration cost) {
    debt_ -= std::min(debt_, std::max(from_ns(in_ns(cost) * tuning::kTrialShare), loss_ / tuning::kMostBetweenTrials));
  }
  /// Turns generations on if it is time for another trial, or if they are `needed`.
  void reconsider(bool needed) {
    if (is_on_ || (debt_ > Duration{} && !needed)) return;
    *this = {};
  }

  [[nodiscard]] bool is_on() const { return is_on_; }
  [[nodiscard]] bool is_on_or_due() const { return is_on_ || debt_ == Duration{}; }

 private:
  bool is_on_ = true;
  Duration balance_{};
  /// What the last trial lost, and the part of that which has yet to be made up for.
  Duration loss_{}, debt_{};
};

class ModeChooser {
 public:
  /// A collection in this mode has cost the program `cost`, where one pause would have taken `in_one_pause`.
  void learn(Mode mode, Duration cost, Duration in_one_pause) {
    const double relative = in_ns(cost) / std::max(in_ns(in_one_pause), 1.0);
    // The other modes look a little better each time, until one of them gets its trial.
    for (double& estimate : costs_) estimate = std::max(estimate - relative * tuning::kTrialShare, 0.0);
    costs_[static_cast<unsigned>(mode)] = relative;
  }
  /// The program has outrun a cycle in this mode, so it cost all that a pause does, and more.
  void note_failure(Mode mode) { costs_[static_cast<unsigned>(mode)] = std::max(cost(mode), 2.0) + 1; }

  /// What the mode is expected to cost, in units of one pause.
  [[nodiscard]] double cost(Mode mode) const { return costs_[static_cast<unsigned>(mode)]; }

 private:
  /// These are in the order of Mode. The first values decide which cycle is tried first, and how costly it must prove
  /// for the next to be tried.
  std::array<double, 4> costs_{1, 0, 0.75, 2};
};

}  // namespace gleaner::collectors
