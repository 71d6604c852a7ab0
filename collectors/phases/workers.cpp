#include "collectors/phases/workers.hpp"

#include <array>
#include <utility>

#include "platform/machine.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/base/options.hpp"
#include "runtime/roots/roots.hpp"
#include "runtime/threads/service_thread.hpp"

namespace gleaner::collectors {
namespace {

using runtime::ServiceThread;

/// Marking is bound by memory, so more than this rarely pay.
constexpr unsigned kMostByDefault = 16;
constexpr std::uint32_t kOpen = 1U << 31;

void serve(ServiceThread& self);

constinit auto helpers =
    ServiceThread::array_of<kMostWorkers - 1>("gleaner-worker", ServiceThread::Role::collector, serve);

// The leader writes these two before it opens the gate with release, and they stand until all have left.
constinit const FunctionRef<void(unsigned)>* current_job = nullptr;
constinit unsigned wanted = 0;
/// kOpen, plus the helpers that are inside.
constinit std::atomic<std::uint32_t> work_gate{0};
constinit runtime::Relaxed<unsigned> known_processors;

void serve(ServiceThread& self) {
  const auto number = static_cast<unsigned>(&self - helpers.data()) + 1;
  while (self.wait()) {
    std::uint32_t seen = work_gate.load(std::memory_order_relaxed);
    while ((seen & kOpen) != 0 && !work_gate.compare_exchange_weak(seen, seen + 1, std::memory_order_acquire)) {
    }
    if ((seen & kOpen) == 0) continue;
    if (number < wanted) {
      const runtime::ProtectedReads reads;
      (*current_job)(number);
    }
    if (work_gate.fetch_sub(1, std::memory_order_release) == 1) platform::futex_wake(work_gate);
  }
}

}  // namespace

unsigned processors() {
  if (known_processors == 0) known_processors = platform::usable_processors();
  return known_processors;
}

unsigned pause_workers() {
  if (runtime::options.workers != 0) return std::min(runtime::options.workers, kMostWorkers);
  return std::min(processors(), kMostByDefault);
}

unsigned concurrent_workers() {
  const unsigned chosen = runtime::options.concurrent_workers;
  return chosen != 0 ? std::min(chosen, kMostWorkers) : (pause_workers() + 3) / 4;
}

void start_workers() {
  for (unsigned index = 0; index + 1 < std::max(pause_workers(), concurrent_workers()); ++index) helpers[index].start();
}

void serve_as_worker(unsigned number) { serve(helpers[number - 1]); }

void run_together(unsigned workers, FunctionRef<void(unsigned)> job) {
  current_job = &job;
  wanted = workers;
  job(0);
  if (work_gate.load(std::memory_order_relaxed) == 0) return;
  work_gate.fetch_and(~kOpen, std::memory_order_relaxed);
  // Sleeps rather than yields: on a busy machine a yield gives another program a whole time slice.
  for (std::uint32_t inside = 0, spins = 0; (inside = work_gate.load(std::memory_order_acquire)) != 0; ++spins) {
    spins < 2000 ? platform::spin_pause() : platform::futex_wait(work_gate, inside);
  }
}

void recruit() {
  if ((work_gate.load(std::memory_order_relaxed) & ~kOpen) + 1 >= wanted) return;
  work_gate.fetch_or(kOpen, std::memory_order_release);
  for (unsigned index = 0; index + 1 < wanted; ++index) helpers[index].wake();
}

void for_each_task(unsigned workers, std::size_t count, std::size_t few,
                   FunctionRef<void(unsigned, std::size_t)> task) {
  std::atomic<std::size_t> next{0};
  run_together(workers, [&](unsigned worker) {
    if (worker == 0 && count > few) recruit();
    for (std::size_t index = 0; (index = next.fetch_add(1, std::memory_order_relaxed)) < count;) task(worker, index);
  });
}

}  // namespace gleaner::collectors
