#include "tools/stress/ledger.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <gleaner/gc.hpp>

namespace gleaner::stress {
namespace {

constexpr std::uint32_t kLedgerSlots = 1 << 20;

/// A slot holds the serial of its outstanding ticket, or zero. The array is pointer-free, so it is never scanned.
std::uint32_t* ledger = nullptr;
std::atomic<std::uint32_t> next_serial = 1;

std::atomic_ref<std::uint32_t> ledger_slot(std::uint32_t serial) {
  return std::atomic_ref<std::uint32_t>(ledger[serial % kLedgerSlots]);
}

}  // namespace

void fail(const std::string& reason) {
  static std::atomic_flag failing;
  while (failing.test_and_set()) pause();  // The first reason is the one that matters.
  const std::string line = "FAILED: " + reason + "\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
  _exit(1);
}

void collect_and_destroy() {
  collect();
  run_destructors();
}

void Ticket::open_ledger() {
  ledger = gc_new_array<std::uint32_t>(kLedgerSlots);
  // Touch every page now, or the ledger would look like a leak as it fills.
  for (std::uint32_t serial = 0; serial < kLedgerSlots; ++serial) ledger_slot(serial) = 0;
}

Ticket Ticket::issue() {
  for (int attempt = 0; attempt < 3; ++attempt) {
    for (std::uint32_t tried = 0; tried < kLedgerSlots; ++tried) {
      const std::uint32_t serial = next_serial++;
      std::uint32_t vacant = 0;
      if (serial != 0 && ledger_slot(serial).compare_exchange_strong(vacant, serial)) return Ticket(serial);
    }
    collect_and_destroy();
  }
  fail("garbage stays: a million objects await their destructors");
}

void Ticket::redeem() const {
  std::uint32_t expected = serial_;
  if (!issued() || !ledger_slot(serial_).compare_exchange_strong(expected, 0)) {
    fail("a destructor or when_reclaimed action ran twice, or on an overwritten object");
  }
}

bool Ticket::outstanding() const { return issued() && ledger_slot(serial_) == serial_; }

std::size_t Ticket::count_outstanding() {
  std::size_t count = 0;
  for (std::uint32_t serial = 0; serial < kLedgerSlots; ++serial) count += ledger_slot(serial) != 0 ? 1 : 0;
  return count;
}

}  // namespace gleaner::stress
