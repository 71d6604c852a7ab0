// What the tests of roots share: an object whose address is kept nowhere, and ways to make collections happen.
#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <thread>

#include "gleaner/gc.hpp"
#include "platform/x86_64/context.hpp"

namespace roots_test {

inline constexpr std::size_t kPage = 4096;
using Unaligned [[gnu::aligned(1)]] = std::uintptr_t;

[[gnu::always_inline]] inline void scrub_stack() { gleaner::platform::clear_dead_stack<16384>(); }

[[gnu::noinline]] inline void collect_and_check() {
  const std::uint64_t before = gleaner::stats().full_collections;
  gleaner::collect();
  ASSERT_GT(gleaner::stats().full_collections, before);
}

[[gnu::always_inline]] inline void collect_cleanly() {
  scrub_stack();
  collect_and_check();
}

/// Allocates garbage until `counter` has grown by `count`.
inline void churn_until(std::uint64_t gleaner::statistics::*counter, std::uint64_t count) {
  scrub_stack();
  const std::uint64_t goal = gleaner::stats().*counter + count;
  for (int round = 0; gleaner::stats().*counter < goal; ++round) {
    ASSERT_LT(round, 200000) << "the collections never came";
    for (int i = 0; i < 256; ++i) gleaner::keep_alive(gleaner::gc_new<std::array<void*, 16>>());
  }
}

/// A collected object. Only what a test stores keeps it.
class Probe {
 public:
  struct Target {
    std::uint64_t seal;
    Target* spare;
  };

  [[gnu::noinline]] Probe() {
    // Stale words may point at an earlier probe, or beside it if a byte of them was overwritten. Lasting neighbours
    // fill the slots that earlier probes left, and lie on both sides.
    static Target* neighbours = nullptr;
    const auto add_neighbours = [] {
      for (int i = 0; i < kNeighbours; ++i) neighbours = gleaner::gc_new<Target>(0, neighbours);
    };
    add_neighbours();
    auto* target = gleaner::gc_new<Target>(kSeal, nullptr);
    add_neighbours();
    weak_ = target;
    inverted_ = ~reinterpret_cast<std::uintptr_t>(target);
  }

  /// The address with every bit flipped.
  [[nodiscard]] std::uintptr_t inverted() const { return inverted_; }
  [[gnu::noinline]] void store_in(volatile void* slot) const { *static_cast<volatile Unaligned*>(slot) = ~inverted_; }
  [[nodiscard, gnu::noinline]] bool alive() const {
    const Target* target = weak_.get();
    return target != nullptr && target->seal == kSeal;
  }
  [[nodiscard, gnu::always_inline]] bool survives() const {
    collect_cleanly();
    const bool found = alive();
    scrub_stack();
    return found;
  }

 private:
  static constexpr int kNeighbours = 256 / sizeof(Target) + 1;
  static constexpr std::uint64_t kSeal = 0x5ea15ea15ea15ea1;
  gleaner::weak<Target> weak_;
  volatile std::uintptr_t inverted_;
};

inline void clear_slot(volatile void* slot) { *static_cast<volatile Unaligned*>(slot) = 0; }

template <class Hide, class Expose>
[[gnu::noinline]] void check_root(volatile void* slot, Hide hide, Expose expose) {
  const Probe probe;
  probe.store_in(slot);
  hide();
  EXPECT_TRUE(probe.survives());
  expose();
  clear_slot(slot);
  EXPECT_FALSE(probe.survives());
}

/// Shows that `slot` keeps an object, and that nothing else did. `hide` and `expose` run around the collection.
template <class Hide, class Expose>
[[gnu::always_inline]] inline void expect_root(volatile void* slot, Hide hide, Expose expose) {
  scrub_stack();
  check_root(slot, hide, expose);
}
[[gnu::always_inline]] inline void expect_root(volatile void* slot) {
  expect_root(
      slot, [] {}, [] {});
}

class Mapped {
 public:
  explicit Mapped(std::size_t size, int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, int file = -1)
      : bytes_(static_cast<char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, file, 0))), size_(size) {
    if (bytes_ == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  }
  Mapped(const Mapped&) = delete;
  Mapped& operator=(const Mapped&) = delete;
  ~Mapped() { munmap(bytes_, size_); }

  [[nodiscard]] char* at(std::size_t offset = 0) const { return bytes_ + offset; }
  void protect(int protection) const { ASSERT_EQ(mprotect(bytes_, size_, protection), 0); }

 private:
  char* bytes_;
  std::size_t size_;
};

/// Busy, so that a pause must interrupt the waiting thread.
template <class Condition>
void spin_until(Condition condition) {
  while (!condition()) std::this_thread::yield();
}

}  // namespace roots_test
