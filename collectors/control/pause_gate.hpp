// Lets the program say when it can bear a pause: not while it holds a `no_pause`, and rather inside collect_for().
#pragma once

#include <atomic>

#include "platform/sync.hpp"
#include "runtime/base/relaxed.hpp"

namespace gleaner::collectors {

/// A holder adds itself and then reads `pausing_`. The collector sets that and then reads `holders_`. All four accesses
/// are sequentially consistent, so at least one side sees the other. The same goes for a holder that leaves and
/// `postponed_`, so a pause that was put off is never forgotten.
class PauseGate {
 public:
  /// Closes the gate. If it gives false, a pause has already passed, and the caller must wait for the collector lock.
  [[nodiscard]] bool hold() {
    ++holders_;
    return !pausing_;
  }
  /// Gives true if the gate is now open, and a pause was put off meanwhile.
  [[nodiscard]] bool release() { return --holders_ == 0 && postponed_ && postponed_.exchange(false); }
  /// In the child of a fork only the calling thread is left, which is `own` deep in guards.
  void forget_other_threads(int own) { holders_ = own; }

  /// The program has lent time to the collector, and is expected to do so again before `deadline`.
  void expect_loan_by(Instant deadline) { loan_expected_by_ = deadline; }
  /// How much longer pauses should wait for such a loan.
  [[nodiscard]] Duration wait_for_loan() const {
    const Instant deadline = loan_expected_by_;
    return deadline == Instant{} ? Duration{} : std::max(deadline - platform::now(), Duration{});
  }
  [[nodiscard]] bool is_held() const { return holders_ != 0; }

  /// Runs `pause` unless the gate is held, and says whether it did. The caller holds the collector lock.
  template <class Pause>
  bool pass(Pause pause) {
    pausing_ = true;
    const bool open = !postpone_if_held();
    if (open) pause();
    pausing_ = false;
    return open;
  }
  /// Gives true if the gate is held. Its last holder then learns that a pause is waiting.
  bool postpone_if_held() {
    if (!is_held()) return false;
    postponed_ = true;
    return is_held();
  }

 private:
  std::atomic<int> holders_{0};
  std::atomic<bool> pausing_{false}, postponed_{false};
  /// The holder of the collector lock writes it, and allocators read it to see whether they should be paced.
  runtime::Relaxed<Instant> loan_expected_by_;
};

}  // namespace gleaner::collectors
