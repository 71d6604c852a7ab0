#include "runtime/references/destructor_pacing.hpp"

#include "runtime/base/options.hpp"
#include "runtime/base/stall.hpp"
#include "runtime/references/destructor_pacer.hpp"
#include "runtime/references/destructors.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::runtime::destructor_pacing {
namespace {

constinit platform::Lock lock;
constinit DestructorPacer pacer;

DestructorPacer::Progress progress() {
  const std::uint64_t finished = destructor_queue::finished();
  return {platform::now(), destructor_queue::queued(), finished};
}

template <class Body>
void with_pacer(Body body) {
  const platform::Locked guard(lock);
  body();
  if (step != pacer.step()) step = pacer.step();
}

}  // namespace

alignas(64) constinit Relaxed<unsigned> step;

void begin_period(Bytes doomed) {
  with_pacer([&] { pacer.begin_period(progress(), doomed, pause_goal() / 8); });
}

void charge(unsigned count) {
  if (!may_wait_for_destructors()) return;
  const DestructorPacer::Progress before = progress();
  DestructorPacer::Wait wait;
  {
    const NoStop no_stop;
    with_pacer([&] { wait = pacer.charge(before, count); });
  }
  if (wait.longest == Duration::zero()) return;
  // Counting each object would halve the speed of the shortest destructors, and a long step spans several batches.
  constexpr unsigned kLongStep = 256;
  const bool may_be_slow = step < kLongStep;
  run_as_collector([&] {
    const Stall stall;
    wake_destructor_threads_if_owed();
    destructor_queue::wait_until(wait.finished, before.now + wait.longest, may_be_slow);
  });
  const NoStop no_stop;
  with_pacer([&] { pacer.end_wait(before, progress(), wait); });
}

platform::Lock& lock_for_fork() { return lock; }

}  // namespace gleaner::runtime::destructor_pacing
