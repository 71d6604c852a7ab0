#include "runtime/threads/thread_registry.hpp"

#include "platform/descriptor.hpp"
#include "platform/process_layout.hpp"
#include "platform/x86_64/valgrind.hpp"
#include "runtime/base/check.hpp"
#include "runtime/threads/program_signals.hpp"

namespace gleaner::runtime {
namespace {

// A handler that asks for an alternate stack runs on this one if the program has none, so it is generous.
constexpr Bytes kSignalStackBytes = 256_KiB;
constexpr std::size_t kFewestToPrune = 16;
constexpr std::uint64_t kTicketsPerThread = std::uint64_t{1} << 36;

void install_signal_stack(ThreadRecord& record) {
  stack_t present{};
  if (platform::change_signal_stack(nullptr, &present) != 0) return;
  if ((present.ss_flags & SS_DISABLE) != 0) {
    if (record.signal_stack.empty()) return;
    const stack_t ours = platform::as_signal_stack(record.signal_stack);
    platform::change_signal_stack(&ours, nullptr);
  } else if (platform::range_of(present) != record.signal_stack) {
    record.program_signal_stack = present;
  }
}

/// Gives the caller's stack if glibc mapped it, and otherwise an empty range. glibc puts the thread's descriptor at the
/// top of such a stack. The first thread's descriptor lies elsewhere.
Range libc_stack() {
  const Address end = (Address::of(__builtin_thread_pointer()) + 1).up(kPageBytes);
  const Range frames = platform::thread_stack_ending_at(end).frames_and_locals;
  return frames.empty() ? Range{} : Range{frames.begin, end};
}

void register_under_lock() {
  if (registry.check_process() == 0) return;
  registry.prune();
  const pid_t id = platform::current_thread_id();
  ThreadRecord* record = registry.find(id);
  if (record == nullptr) record = &registry.add(id);
  // The record may be that of a dead thread with the same id.
  record->role = ThreadRole::program;
  record->state = ThreadState::running;
  record->stack = libc_stack();
  record->program_signal_stack = {nullptr, SS_DISABLE, 0};
  record->handler_stack = {};
  install_signal_stack(*record);
  this_thread = record;
  record->registered = true;
}

}  // namespace

constinit ThreadRegistry registry;
constinit thread_local ThreadRecord* this_thread = nullptr;

void register_this_thread() {
  GLEANER_CHECK(is_in_no_stop(), "a thread registers in a NoStop");
  // Without a record there is nowhere to defer a signal to. For the same reason a pause stops this thread at once,
  // which is as it must be, since the pause holds the lock.
  const platform::SignalSet mask = platform::set_signal_mask(platform::kAllButStop);
  if (this_thread == nullptr) {
    const platform::Locked guard(registry.lock());
    register_under_lock();
  }
  platform::set_signal_mask(mask);
}

void set_own_role(ThreadRole role) {
  // In a NoStop this would wait for the lock while a pause held it and waited for this thread.
  GLEANER_CHECK(this_thread != nullptr && !is_in_no_stop(), "a thread changes its role once registered, in no NoStop");
  const platform::Locked guard(registry.lock());
  this_thread->role = role;
  set_is_collector_thread(role == ThreadRole::collector);
}

void notice_bare_fork() {
  if (!registry.is_stale()) return;
  const Undisturbed undisturbed;
  const platform::Locked guard(registry.lock());
  registry.check_process();
}

void ThreadRegistry::link(ThreadRecord& record, pid_t id) {
  record.id = id;
  record.next = std::exchange(bucket(id), &record);
  records_.push_back(&record);
}

void ThreadRegistry::unlink(const ThreadRecord& record) {
  ThreadRecord** place = &bucket(record.id);
  while (*place != &record) place = &(*place)->next;
  *place = record.next;
}

/// The stacks stay with the record, so threads that come and go cost no system calls for them.
void ThreadRegistry::recycle(ThreadRecord& record) {
  const Range signal_stack = record.signal_stack;
  const Range collector_stack = record.collector_stack;
  new (&record) ThreadRecord;
  record.signal_stack = signal_stack;
  record.collector_stack = collector_stack;
  record.next = std::exchange(spare_records_, &record);
}

void ThreadRegistry::forget_parent() {
  ThreadRecord* own = this_thread;
  for (ThreadRecord* record : records_) {
    if (record != own) recycle(*record);
  }
  records_.clear();
  buckets_.fill(nullptr);
  if (own == nullptr) return;
  link(*own, platform::current_thread_id());
  own->signal_in_flight = false;
  own->state = own->state == ThreadState::safe ? ThreadState::safe : ThreadState::running;
}

pid_t ThreadRegistry::check_process() {
  const pid_t caller = platform::process_id();
  if (const std::uint64_t present = platform::process_generation(); generation_ != present) {
    process_ = caller;
    generation_ = present;
    forget_parent();
  }
  return caller == process_ ? caller : 0;
}

ThreadRecord* ThreadRegistry::find(pid_t id) {
  ThreadRecord* record = bucket(id);
  while (record != nullptr && record->id != id) record = record->next;
  return record;
}

ThreadRecord& ThreadRegistry::add(pid_t id) {
  GLEANER_CHECK_SLOW(find(id) == nullptr, "a thread has one record");
  ThreadRecord* record = spare_records_;
  if (record != nullptr) {
    spare_records_ = record->next;
  } else {
    record = platform::own_new<ThreadRecord>();
    // After a handler on another stack, memcheck loses track of the thread's own.
    if (void* stack = platform::valgrind::is_running() ? nullptr : platform::try_own_allocate(kSignalStackBytes)) {
      record->signal_stack = Range::sized(Address::of(stack), kSignalStackBytes);
    }
  }
  record->ticket = first_ticket_ += kTicketsPerThread;
  link(*record, id);
  return *record;
}

void ThreadRegistry::remove_if(FunctionRef<bool(ThreadRecord&)> is_gone) {
  for (std::size_t index = records_.size(); index-- > 0;) {
    ThreadRecord& record = *records_[index];
    if (!is_gone(record)) continue;
    records_[index] = records_.back();
    records_.pop_back();
    unlink(record);
    recycle(record);
  }
}

void ThreadRegistry::prune() {
  if (records_.size() < 2 * size_after_pruning_ + kFewestToPrune) return;
  remove_if([&](const ThreadRecord& record) { return !platform::thread_exists(process_, record.id); });
  size_after_pruning_ = records_.size();
}

bool ThreadRegistry::is_borrowed() const {
  return generation_.load(std::memory_order_relaxed) == platform::process_generation() &&
         process_.load(std::memory_order_relaxed) != platform::process_id();
}

bool ThreadRegistry::is_stale() const { return generation_ != platform::process_generation(); }

}  // namespace gleaner::runtime
