// A cost that is measured again and again. A busy machine stretches single measurements and never shortens one, so of
// the last two, the lesser counts.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>

namespace gleaner::collectors {

template <class Cost>
class LesserOfTwo {
 public:
  constexpr LesserOfTwo() = default;
  /// A guess stands until the first measurement.
  constexpr explicit LesserOfTwo(Cost likely) : value_(likely) {}

  void guess(Cost likely) { value_ = last_ ? value_ : likely; }
  void note(Cost latest) { value_ = std::min(latest, std::exchange(last_, latest).value_or(latest)); }
  operator Cost() const { return value_; }  // NOLINT(google-explicit-constructor): it reads as the cost itself.

 private:
  Cost value_{};
  std::optional<Cost> last_;
};

}  // namespace gleaner::collectors
