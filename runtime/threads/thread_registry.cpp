#include "runtime/threads/thread_registry.hpp"

#include "platform/descriptor.hpp"
#include "platform/own_memory.hpp"
#include "platform/process_layout.hpp"
#include "platform/x86_64/valgrind.hpp"
#include "runtime/base/check.hpp"
#include "runtime/threads/program_signals.hpp"

namespace gleaner::runtime {
namespace {

// A handler that asks for an alternate stack runs on this one if the program has none, so it is generous.
constexpr Bytes kSignalStackBytes = 256_KiB;
constexpr std::size_t kFirstCensus = 16;
constexpr std::uint64_t kTicketsPerThread = std::uint64_t{1} << 36;

// Under `registry_lock`. The two atomics are also read without it, and stand for nothing but themselves.
constinit platform::Lock registry_lock;
constinit platform::OwnVector<ThreadRecord*> records;
constinit std::array<ThreadRecord*, 509> buckets{};
constinit ThreadRecord* spare_records = nullptr;
constinit std::size_t next_census = kFirstCensus;
constinit std::uint64_t first_ticket = 0;
constinit std::atomic<pid_t> process{0};
constinit std::atomic<std::uint64_t> generation{0};

ThreadRecord*& bucket(pid_t id) { return buckets[static_cast<std::size_t>(id) % buckets.size()]; }

void link(ThreadRecord& record, pid_t id) {
  record.id = id;
  record.next = std::exchange(bucket(id), &record);
  records.push_back(&record);
}

void unlink(const ThreadRecord& record) {
  ThreadRecord** place = &bucket(record.id);
  while (*place != &record) place = &(*place)->next;
  *place = record.next;
}

/// The stacks stay with the record, so threads that come and go cost no system calls for them.
void recycle(ThreadRecord& record) {
  const Range signal_stack = record.signal_stack;
  const Range collector_stack = record.collector_stack;
  new (&record) ThreadRecord;
  record.signal_stack = signal_stack;
  record.collector_stack = collector_stack;
  record.next = std::exchange(spare_records, &record);
}

void forget_parent() {
  ThreadRecord* own = this_thread;
  for (ThreadRecord* record : records) {
    if (record != own) recycle(*record);
  }
  records.clear();
  buckets.fill(nullptr);
  if (own == nullptr) return;
  link(*own, platform::current_thread_id());
  own->signal_in_flight = false;
  own->state = own->state == ThreadState::safe ? ThreadState::safe : ThreadState::running;
}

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

/// Empty unless glibc mapped it. The first thread's descriptor lies elsewhere, and is not taken for one.
Range libc_stack() {
  const Address end = (Address::of(__builtin_thread_pointer()) + 1).up(kPageBytes);
  const Range frames = platform::thread_stack_ending_at(end).frames_and_locals;
  return frames.empty() ? Range{} : Range{frames.begin, end};
}

void register_under_lock() {
  const pid_t owner = registry::check_process();
  if (owner == 0) return;
  if (records.size() >= next_census) {
    registry::remove_if([&](const ThreadRecord& record) { return !platform::thread_exists(owner, record.id); });
    next_census = 2 * records.size() + kFirstCensus;
  }
  const pid_t id = platform::current_thread_id();
  ThreadRecord* record = registry::find(id);
  if (record == nullptr) record = &registry::add(id);
  // It may be that of a dead thread with the same id.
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

constinit thread_local ThreadRecord* this_thread = nullptr;

void register_this_thread() {
  // Without a record there is nowhere to defer a signal to. For the same reason a pause stops this thread at once,
  // which is as it must be, since the pause holds the lock.
  const platform::SignalSet mask = platform::set_signal_mask(platform::kAllButStop);
  if (this_thread == nullptr) {
    const platform::Locked guard(registry_lock);
    register_under_lock();
  }
  platform::set_signal_mask(mask);
}

void set_own_role(ThreadRole role) {
  // In a NoStop this would wait for the lock while a pause held it and waited for this thread.
  const platform::Locked guard(registry_lock);
  this_thread->role = role;
  set_is_collector_thread(role == ThreadRole::collector);
}

bool is_borrowed_process() {
  return generation.load(std::memory_order_relaxed) == platform::process_generation() &&
         process.load(std::memory_order_relaxed) != platform::process_id();
}

bool is_unnoticed_fork() { return generation != platform::process_generation(); }

void notice_bare_fork() {
  if (!is_unnoticed_fork()) return;
  const Undisturbed undisturbed;
  const platform::Locked guard(registry_lock);
  registry::check_process();
}

namespace registry {

platform::Lock& lock() { return registry_lock; }

pid_t check_process() {
  const pid_t caller = platform::process_id();
  if (const std::uint64_t present = platform::process_generation(); generation != present) {
    process = caller;
    generation = present;
    forget_parent();
  }
  return caller == process ? caller : 0;
}

std::span<ThreadRecord* const> threads() { return records.span(); }

ThreadRecord* find(pid_t id) {
  ThreadRecord* record = bucket(id);
  while (record != nullptr && record->id != id) record = record->next;
  return record;
}

ThreadRecord& add(pid_t id) {
  ThreadRecord* record = spare_records;
  if (record != nullptr) {
    spare_records = record->next;
  } else {
    record = platform::own_new<ThreadRecord>();
    // After a handler on another stack, memcheck loses track of the thread's own.
    if (void* stack = platform::valgrind::is_running() ? nullptr : platform::try_own_allocate(kSignalStackBytes)) {
      record->signal_stack = Range::sized(Address::of(stack), kSignalStackBytes);
    }
  }
  record->ticket = first_ticket += kTicketsPerThread;
  link(*record, id);
  return *record;
}

void remove_if(FunctionRef<bool(ThreadRecord&)> is_gone) {
  for (std::size_t index = records.size(); index-- > 0;) {
    ThreadRecord& record = *records[index];
    if (!is_gone(record)) continue;
    records[index] = records.back();
    records.pop_back();
    unlink(record);
    recycle(record);
  }
}

}  // namespace registry
}  // namespace gleaner::runtime
