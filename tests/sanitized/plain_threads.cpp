// Stands in for the parts of the runtime that a sanitizer cannot follow: signals, stacks of our own, and the schedule.

#include <unistd.h>

#include <thread>

#include "runtime/allocation/sites.hpp"
#include "runtime/base/collector.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/base/options.hpp"
#include "runtime/heap/lost_blocks.hpp"
#include "runtime/heap/swap_space.hpp"
#include "runtime/roots/roots.hpp"
#include "runtime/threads/safepoint.hpp"
#include "runtime/threads/service_thread.hpp"

namespace gleaner::runtime {

constinit Options options;
void load_options() {
  options.leaks = LeakPolicy::keep;
  options.workers = 4;
}

// No thread is ever stopped here, so each counts as being in a NoStop.
constinit thread_local Gate gate{1, 0};
void attend_on_entry() {}
void attend_on_exit() {}
void run_as_collector(FunctionRef<void()> body) { body(); }
std::uint32_t allow_protected_reads() { return 0; }
void restore_protected_reads(std::uint32_t /*saved*/) {}

bool ServiceThread::start() {
  std::thread([this] {
    id_ = gettid();
    body_(*this);
  }).detach();
  return true;
}
bool ServiceThread::running() const { return id_ != 0; }
bool ServiceThread::is_current() const { return id_ == gettid(); }
void ServiceThread::wake() {
  wake_state_ = 1;
  platform::futex_wake(wake_state_);
}
bool ServiceThread::wait(Duration timeout) {
  platform::futex_wait(wake_state_, 0, timeout);
  wake_state_ = 0;
  return true;
}

void publish_counters() {}
void publish_progress(Bytes /*total*/, Bytes /*added*/) {}

namespace sites {
void sample(Address /*object*/, Bytes /*growth*/) {}
Bytes most_credit(ThreadHeap& /*thread*/) { return kUnlimited; }
std::uint16_t unaliased(std::uint16_t run_length, unsigned /*slots_per_block*/) { return run_length; }
}  // namespace sites

// Under `leaks=keep` no block is ever swapped out.
namespace lost_blocks {
Bytes spare(const Slots& /*slots*/) { return {}; }
void disqualify(BlockIndex /*block*/) {}
void forget(BlockIndex /*block*/) {}
bool recall(Address /*address*/) { return false; }
}  // namespace lost_blocks

namespace swap_space {
bool is_backed(BlockIndex /*block*/) { return false; }
bool vacate(BlockSpan /*span*/) { return false; }
}  // namespace swap_space

namespace collector {
void start() {}
void on_first_type() {}
void on_fresh_memory() {}
void checkpoint(Bytes /*upcoming*/) {}
bool recover(Bytes /*wanted*/, unsigned /*failures*/) { return false; }
}  // namespace collector

}  // namespace gleaner::runtime
