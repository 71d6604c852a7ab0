#include "runtime/threads/service_thread.hpp"

#include <dlfcn.h>

#include <bit>
#include <cerrno>
#include <cstdlib>

#include "platform/descriptor.hpp"
#include "platform/message.hpp"
#include "platform/own_memory.hpp"
#include "platform/sanitizers.hpp"
#include "platform/seccomp.hpp"
#include "platform/x86_64/float_mode.hpp"
#include "runtime/base/check.hpp"
#include "runtime/threads/program_signals.hpp"
#include "runtime/threads/safe_region.hpp"
#include "runtime/threads/thread_registry.hpp"

namespace gleaner::runtime {
namespace {

using namespace std::chrono_literals;

constexpr Bytes kFrameBytes = 1_MiB;
/// A destructor may be waiting for the very thread that wants it gone.
constexpr Duration kLeavingPatience = 2s;
/// These are the values of `wake_state_`.
constexpr std::uint32_t kAwake = 0, kWakePending = 1, kAsleep = 2;
constexpr unsigned kPhaseBits = 8;

/// Without glibc's count of threads, an idle thread checks this often whether the program still has a thread.
constexpr Duration kBetweenThreadCounts = 200ms;

/// What all service threads share.
struct Services {
  /// This lists each thread that has ever started. Nothing is removed from it.
  std::atomic<ServiceThread*> first{nullptr};
  /// This is the process generation in which a thread is in without_any(), or zero.
  std::atomic<std::uint64_t> forbidden_in{0};
};
constinit Services services;

/// What the calling thread has to do with service threads.
struct Caller {
  const ServiceThread* self = nullptr;
  /// The caller is in start(). No handler of the program's runs while this is set.
  bool is_starting_one = false;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Caller caller;

/// Two facts that glibc gives only through private symbols, with no promise to go on doing so.
struct LibcInternals {
  /// The thread that takes this count to zero calls exit.
  std::atomic<unsigned*> thread_count{nullptr};
  /// glibc takes this much from each stack for the program's static thread-locals.
  std::atomic<Bytes> stack_share{0};
  std::atomic<bool> are_looked_up{false};
  std::atomic<bool> has_warned{false};
};
constinit LibcInternals libc;

/// This runs at load time, since dlsym waits for the loader's lock and resets dlerror. No thread starts before it.
[[gnu::constructor]] void look_up_libc_internals() {
  using LeastStack = Bytes (*)(const pthread_attr_t*);
  if (const auto least_stack = reinterpret_cast<LeastStack>(dlsym(RTLD_DEFAULT, "__pthread_get_minstack"))) {
    libc.stack_share = least_stack(nullptr);
  }
  libc.thread_count = static_cast<unsigned*>(dlsym(RTLD_DEFAULT, "__nptl_nthreads"));
  libc.are_looked_up = true;
}

void warn_of_missing_symbols() {
  if (libc.has_warned.exchange(true)) return;
  if (libc.thread_count == nullptr) {
    platform::warn("this glibc lacks __nptl_nthreads: a process whose threads all call pthread_exit will end late");
  }
  if (libc.stack_share == 0) {
    platform::warn(
        "this glibc lacks __pthread_get_minstack: with large thread-locals, collector threads will not start");
  }
}

Range allocate_stack() {
  const Bytes size = std::bit_ceil(kFrameBytes + libc.stack_share);
  const NoStop no_stop;
  void* memory = platform::try_own_allocate(size);
  return Range::sized(Address::of(memory), memory != nullptr ? size : 0);
}

void sleep_briefly() { platform::futex_wait(platform::Futex{0}, 0, 20us); }

bool is_forbidden() { return services.forbidden_in == platform::process_generation(); }

}  // namespace

ServiceThread::Phase ServiceThread::phase() const {
  const std::uint64_t status = status_;
  const bool is_ours = status >> kPhaseBits == platform::process_generation() << kPhaseBits >> kPhaseBits;
  return is_ours ? static_cast<Phase>(status & ((1U << kPhaseBits) - 1)) : Phase::absent;
}

void ServiceThread::set_phase(Phase phase) {
  status_ = platform::process_generation() << kPhaseBits | static_cast<std::uint64_t>(phase);
}

bool ServiceThread::change_phase(Phase from, Phase to) {
  std::uint64_t status = status_;
  return phase() == from && status_.compare_exchange_strong(
                                status, platform::process_generation() << kPhaseBits | static_cast<std::uint64_t>(to));
}

bool ServiceThread::running() const { return phase() == Phase::running; }
bool ServiceThread::is_current() const { return caller.self == this; }
bool ServiceThread::is_starting_one() { return caller.is_starting_one; }

void ServiceThread::wake() {
  if (wake_state_.exchange(kWakePending) == kAsleep) platform::futex_wake(wake_state_);
}

bool ServiceThread::are_all_that_is_left() {
  const std::size_t all = platform::count_threads_by_path();
  std::size_t ours = 0;
  for (const ServiceThread* thread = services.first; thread != nullptr; thread = thread->next_)
    ours += thread->running();
  // The first thread stays as a zombie.
  return all == ours + 1 && platform::thread_is_zombie(platform::process_id()) &&
         platform::count_threads_by_path() == all;
}

bool ServiceThread::wait(Duration timeout) {
  std::uint32_t awake = kAwake;
  if (!must_leave_ && wake_state_.compare_exchange_strong(awake, kAsleep)) {
    const auto sleep = [&] {
      const Instant start = platform::now();
      for (Duration left = timeout; wake_state_ == kAsleep && !must_leave_ && left > Duration::zero();) {
        platform::futex_wait(wake_state_, kAsleep,
                             libc.thread_count != nullptr ? left : std::min(left, kBetweenThreadCounts));
        if (libc.thread_count == nullptr && are_all_that_is_left()) must_leave_ = true;
        if (timeout != platform::kForever) left = timeout - (platform::now() - start);
      }
    };
    role_ == Role::program ? in_safe_region(sleep) : sleep();
  }
  wake_state_.exchange(kAwake);  // This reads the last wake(), so the body sees what came before that.
  return !must_leave_;
}

void* ServiceThread::main(void* self) {
  auto& thread = *static_cast<ServiceThread*>(self);
  platform::set_signal_mask(platform::kAllButStop);
  platform::name_current_thread(thread.name_);
  caller.self = &thread;
  { const NoStop registers_the_thread; }
  if (thread.role_ == Role::collector) set_own_role(ThreadRole::collector);
  const std::uint64_t generation = platform::process_generation();
  thread.id_ = thread.last_id_ = platform::current_thread_id();
  while (thread.phase() == Phase::changing) platform::yield_processor();

  {
    const platform::sanitizers::RacesUnchecked unchecked;
    const platform::DefaultFloatMode float_mode;  // The thread has inherited its creator's.
    thread.body_(thread);
  }

  if (thread.role_ == Role::collector) set_own_role(ThreadRole::program);
  // If a destructor forked, this is the child's first thread, and glibc counts it.
  if (generation != platform::process_generation()) return nullptr;
  if (libc.thread_count != nullptr) std::atomic_ref(*libc.thread_count)++;
  thread.id_ = 0;
  thread.set_phase(Phase::finished);
  return nullptr;
}

void ServiceThread::create() {
  warn_of_missing_symbols();
  must_leave_ = false;
  id_ = 0;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  int error = EINVAL;
  if (role_ == Role::program) {
    error = pthread_create(&handle_, &attributes, main, this);
  } else {
    if (stack_.empty()) stack_ = allocate_stack();
    if (pthread_attr_setstack(&attributes, stack_.begin.as(), stack_.size()) == 0) {
      error = pthread_create(&handle_, &attributes, main, this);
    }
  }
  pthread_attr_destroy(&attributes);
  keep_stop_signal();
  if (error == 0) {
    // A sanitizer's start-up code takes locks, which no pause may find a collector thread waiting for.
    while (id_ == 0) sleep_briefly();
    // Zero means that one service thread started another while the program's last thread ended.
    if (libc.thread_count != nullptr && --std::atomic_ref(*libc.thread_count) == 0) std::exit(0);
  }
  set_phase(error == 0 ? Phase::running : Phase::absent);
}

void ServiceThread::join() {
  pthread_join(handle_, nullptr);
  // That returns a moment before the kernel has removed the thread.
  const Instant deadline = platform::now() + kLeavingPatience;
  while (platform::thread_exists(platform::process_id(), last_id_) && platform::now() < deadline) sleep_briefly();
}

bool ServiceThread::start() {
  if (running()) return true;
  // pthread_create takes locks that the interrupted code may hold.
  if (gate.depth != 0 || is_in_program_handler() || is_borrowed_process()) return false;
  GLEANER_CHECK(!holds_collector_lock(), "starting a thread allocates, which may need the collector lock");
  const Undisturbed undisturbed;  // The new thread inherits its mask.
  const bool outer = std::exchange(caller.is_starting_one, true);
  notice_bare_fork();
  const bool has_finished = change_phase(Phase::finished, Phase::changing);
  if (has_finished || change_phase(Phase::absent, Phase::changing)) {
    if (!std::exchange(listed_, true)) {
      next_ = services.first;
      while (!services.first.compare_exchange_weak(next_, this)) {
      }
    }
    if (has_finished) join();
    // Either without_any() sees this thread changing, or this sees that it is forbidden.
    if (is_forbidden() || !libc.are_looked_up || !platform::seccomp::permits_threads()) {
      set_phase(Phase::absent);
    } else {
      create();
    }
  }
  caller.is_starting_one = outer;
  return running();
}

void ServiceThread::dismiss(Instant deadline) {
  for (; phase() != Phase::absent && platform::now() < deadline; sleep_briefly()) {
    if (phase() == Phase::running && !must_leave_.exchange(true)) {
      comes_back_ = true;
      wake();
    }
    if (change_phase(Phase::finished, Phase::changing)) {
      join();
      return set_phase(Phase::absent);
    }
  }
}

void ServiceThread::without_any(bool restart, FunctionRef<void()> action) {
  const std::uint64_t generation = platform::process_generation();
  if (gate.depth != 0 || is_borrowed_process()) return action();
  Undisturbed undisturbed;  // A handler that jumped away would leave our threads forbidden for good.
  if (services.forbidden_in.exchange(generation) == generation) return undisturbed.run_with_errno(action);
  const Instant deadline = platform::now() + kLeavingPatience;
  for (ServiceThread* thread = services.first; thread != nullptr; thread = thread->next_) {
    thread->comes_back_ = false;
    if (!thread->is_current()) thread->dismiss(deadline);
  }
  undisturbed.run_with_errno(action);
  services.forbidden_in = 0;
  for (ServiceThread* thread = services.first; thread != nullptr; thread = thread->next_) {
    if (!restart || generation != platform::process_generation() || !thread->comes_back_) continue;
    thread->must_leave_ = false;  // It may have been too busy to leave.
    thread->start();
  }
}

void ServiceThread::for_each_descriptor(FunctionRef<void(Range)> visit) {
  GLEANER_CHECK(is_in_pause(), "the descriptors are listed in a pause");
  // The descriptor lies at the top of the stack, from the first step of pthread_create to the last of pthread_join.
  constexpr Bytes kReach = 2560;
  for (const ServiceThread* thread = services.first; thread != nullptr; thread = thread->next_) {
    if (thread->stack_.empty() || thread->phase() == Phase::absent) continue;
    const Address handle(thread->handle_);
    const Address end = thread->stack_.end;
    visit(thread->stack_.contains(handle) ? Range{handle, std::min(handle + kReach, end)} : Range{end - kReach, end});
  }
}

}  // namespace gleaner::runtime
