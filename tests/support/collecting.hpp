// For tests that run on the collector: making objects truly unreachable, and proving that a collection happened.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <fstream>
#include <gleaner/gc.hpp>
#include <thread>

#include "platform/units.hpp"

namespace gleaner::test {

/// Runs `work` on a thread that then ends, so that no stale word of its stack or registers keeps anything.
/// glibc gives the stack to a later thread, so it is wiped first.
template <class Work>
void leaving_no_trace(Work work) {
  std::thread([&work] {
    [&work]() __attribute__((noinline)) { work(); }
    ();
    []() __attribute__((noinline)) {
      std::array<char, 64_KiB> frames;
      explicit_bzero(frames.data(), frames.size());
    }
    ();
  }).join();
}

/// Fails the test unless a whole-heap collection really took place.
inline void collect_fully() {
  const auto before = stats().full_collections;
  collect();
  EXPECT_GT(stats().full_collections, before) << "collect() did not collect";
}

inline std::uint64_t collections() {
  const statistics now = stats();
  return now.young_collections + now.concurrent_cycles + now.full_collections;
}

/// Allocates and scribbles over scannable garbage of many sizes, which overwrites any slot that was wrongly freed.
inline void make_garbage(Bytes total) {
  for (Bytes made = 0, size = 8; made < total; made += size, size = size % 256 + 8) {
    keep_alive(std::memset(gc_new_array<std::uint64_t>(size / 8), 0x5a, size));
  }
}

/// Makes garbage until `done()`. Fails the test if 8 GiB were not enough.
template <class Done>
void make_garbage_until(Done done) {
  for (Bytes made = 0; !done(); made += 64_KiB) {
    ASSERT_LT(made, 8_GiB) << "the awaited collection never came";
    make_garbage(64_KiB);
  }
}

/// Makes garbage until `counter`, such as &statistics::young_collections, has gone up by `count`.
inline void provoke(std::uint64_t statistics::*counter, unsigned count = 1) {
  const std::uint64_t goal = stats().*counter + count;
  make_garbage_until([&] { return stats().*counter >= goal; });
}

/// Counts its destructions in a place that outlives it. A destroyed or overwritten one is not intact().
class Counted {
 public:
  explicit Counted(std::atomic<int>& destroyed) : destroyed_(&destroyed) {}
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted() {
    seal_ = 0;
    ++*destroyed_;
  }
  [[nodiscard]] bool intact() const { return seal_ == kSeal; }

 private:
  static constexpr std::uint64_t kSeal = 0xfeedfacecafebeef;
  volatile std::uint64_t seal_ = kSeal;
  std::atomic<int>* destroyed_;
};

/// A counter that is never freed, since a destructor may outlive the test that made its object.
/// It is no malloc block: a destructor waits while a stack points into a block that only its object holds.
inline std::atomic<int>& new_counter() {
  static std::array<std::atomic<int>, 4096> counters;
  static std::atomic<std::size_t> used;
  return counters.at(used++);
}

/// A line of /proc/self/status, such as "VmRSS:" or "VmHWM:".
inline Bytes status_bytes(std::string_view label) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != label) {
  }
  Bytes kibibytes = 0;
  EXPECT_TRUE(status >> kibibytes);
  return kibibytes * 1_KiB;
}

}  // namespace gleaner::test
