// The verdict, and the record of destructors and when_reclaimed actions that are still owed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace gleaner::stress {

/// Prints the reason and ends the process at once.
[[noreturn]] void fail(const std::string& reason);

/// Stands for one call that must come exactly once. It holds no address. The ledger takes no lock, so destructors
/// and forked children can always use it.
class Ticket {
 public:
  /// No call is owed.
  Ticket() = default;
  static Ticket issue();
  /// Fails the test if it was redeemed before.
  void redeem() const;
  [[nodiscard]] bool issued() const { return serial_ != 0; }
  [[nodiscard]] bool outstanding() const;

  static void open_ledger();
  static std::size_t count_outstanding();

 private:
  explicit Ticket(std::uint32_t serial) : serial_(serial) {}
  std::uint32_t serial_ = 0;
};

/// A member that redeems its ticket when its owner is destroyed.
class Obituary {
 public:
  explicit Obituary(Ticket ticket) : ticket_(ticket) {}
  Obituary(const Obituary&) = delete;
  Obituary& operator=(const Obituary&) = delete;
  ~Obituary() { ticket_.redeem(); }

 private:
  Ticket ticket_;
};

/// Collects, and runs the destructors here if they have no thread.
void collect_and_destroy();

}  // namespace gleaner::stress
