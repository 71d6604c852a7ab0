// A stopped world, with its roots listed. Needs the collector lock.
#pragma once

#include <optional>

#include "collectors/phases/event.hpp"
#include "collectors/phases/marker.hpp"
#include "runtime/base/stall.hpp"
#include "runtime/roots/roots.hpp"

namespace gleaner::collectors {

/// What pauses have found out about the program. Each, once set, stays so.
struct Hazards {
  /// Null, or why a device may write memory at any time. Then nothing is tracked, nothing moves, and no snapshot is
  /// taken.
  const char* unseen_writer;
  /// The kernel also holds pointers unseen, so no malloc block counts as a leak.
  bool io_uring;
  /// Part of the heap is unreadable between pauses.
  bool guarded_heap;
  /// Scanning all the roots takes many milliseconds, however small the heap.
  bool large_roots;
};
extern constinit Hazards hazards;

class Pause {
 public:
  /// For a pause that ends a trace which needs no second look at the roots.
  static constexpr std::nullopt_t kWithoutRoots = std::nullopt;

  Pause(Event& event, const char* name, std::optional<runtime::RootScope> scope);
  ~Pause() { end(); }
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;

  /// Null, or why nothing may be reclaimed.
  [[nodiscard]] const char* failure() const { return failure_; }
  [[nodiscard]] Instant start() const { return start_; }
  /// How long this thread has run since. Unlike the clock, that leaves out what other programs have taken.
  [[nodiscard]] Duration own_time() const { return platform::thread_time() - thread_time_at_start_; }
  [[nodiscard]] std::span<const runtime::Root> roots() const { return roots_; }
  [[nodiscard]] bool has_roots() const { return has_roots_; }
  [[nodiscard]] Bytes root_bytes() const { return root_bytes_; }

  /// The roots, in shares of similar size for the workers. Neighbouring ranges overlap by a word.
  [[nodiscard]] std::size_t share_count() const;
  void for_each_in_share(std::size_t share, FunctionRef<void(Range)> visit) const;
  /// A marker's task.
  void scan_share(Tracer& tracer, std::size_t share) const {
    const Instant start = platform::now();
    for_each_in_share(share, [&](Range range) { tracer.scan(range, true); });
    scanning_ns_ += (platform::now() - start).count();
  }
  /// The time that those tasks have taken, if `workers` shared them evenly.
  [[nodiscard]] Duration scanning_time(unsigned workers) const { return Duration(scanning_ns_) / workers; }

  /// Resumes the world, unless that is done.
  void end();

 private:
  Event& event_;
  const char* name_;
  /// It may find objects dead, and this thread has the right to, so the embedder has been told.
  bool announced_;
  std::optional<runtime::Stall> stall_;
  Instant start_;
  Duration thread_time_at_start_ = platform::thread_time();
  const char* failure_;
  bool stopped_;
  bool has_roots_ = false;
  std::uint32_t protection_keys_ = 0;
  std::span<const runtime::Root> roots_;
  Bytes root_bytes_ = 0;
  /// The workers add to it.
  mutable runtime::Relaxed<Duration::rep> scanning_ns_;
};

}  // namespace gleaner::collectors
