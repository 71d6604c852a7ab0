#include "collectors/collections/snapshot_cycle.hpp"

#include "collectors/collections/snapshot_child.hpp"
#include "runtime/allocation/thread_heap.hpp"
#include "runtime/base/check.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/heap/blacklist.hpp"
#include "runtime/heap/block_pool.hpp"
#include "runtime/references/references.hpp"

namespace gleaner::collectors {
namespace {

using namespace std::chrono_literals;
using platform::ProcessCopy;
using runtime::ReferenceBarrier;
using Stage = SnapshotMailbox::Stage;
namespace block_pool = runtime::block_pool;

/// The waiting thread holds the collector lock, so it wakes this often to see if another wants it.
constexpr Duration kNap = 500us;
constexpr Duration kFirstBackoff = 1s;
constexpr unsigned kMostDoublings = 8;
constexpr const char* kNoRoom = "too little memory is free for a snapshot";

}  // namespace

const char* SnapshotCycle::obstacle() {
  if (!runtime::options.snapshots) return "snapshots=off";
  if (runtime::has_embedder()) return "the program uses libgc's interface";
  if (platform::now() < retry_at_) return "the last snapshot failed";
  if (const char* reason = coverage_.obstacle()) return reason;
  if (const char* reason = ProcessCopy::obstacle()) return reason;
  return room_.allows_start(platform::now(), block_pool::bytes_held(), pause_workers()) ? nullptr : kNoRoom;
}

void SnapshotCycle::start(const CycleRequest& request) {
  step_ = Step::survey;
  last_pause_name_ = request.last_pause_name;
  overruns_ = 0;
}

void SnapshotCycle::tidy_up() {
  if (child_.reap(kNap)) marks_.unmap();
}

const char* SnapshotCycle::survey() {
  tidy_up();
  if (marks_.is_mapped()) return nullptr;  // The last cycle's child has yet to go.
  block_pool::set_joining(false);          // That would copy the pages that the child shares.
  coverage_.survey();
  whole_heap_.event.end_phase("survey", false);
  step_ = Step::snapshot;
  return coverage_.obstacle();
}

const char* SnapshotCycle::take_snapshot() {
  if (ProcessCopy::would_change_namespace()) return "this thread's children start in another PID namespace";
  Pause pause(whole_heap_.event, "snapshot", runtime::RootScope::all);
  if (pause.failure() != nullptr) return pause.failure();
  if (const char* refusal = coverage_.prepare(pause)) return refusal;
  is_protecting_ = whole_heap_.policy.generational();
  if (is_protecting_) runtime::plan_root_protection();
  whole_heap_.sample.fixed = std::min(whole_heap_.event.end_phase("roots"), pause.own_time());
  if (!marks_.map()) return "no address space is left for a snapshot's marks";

  runtime::drop_all_runs();  // Their slots are unmarked.
  bool started = false;
  coverage_.without_unread_pages([&] {
    // This is the one lock that the child needs and that a running thread, the background thread, may hold.
    platform::own_memory_lock().lock();
    started = child_.start(runtime::options.verify, [&] {
      platform::own_memory_lock().unlock();
      SnapshotChild(whole_heap_, coverage_, marks_).run(pause);
    });
    platform::own_memory_lock().unlock();
  });
  whole_heap_.event.end_phase("fork");
  if (!started) return "the process cannot fork";

  heap.new_state = slot_state::kNew & ~slot_state::kWhite;
  runtime::set_reference_barrier(ReferenceBarrier::first_reads);
  root_bytes_ = pause.root_bytes();
  faults_at_fork_ = platform::minor_faults();
  step_ = Step::mark;
  pause.end();
  marks_.mailbox().may_begin = 1;
  platform::wake_across_processes(marks_.mailbox().may_begin);
  return nullptr;
}

bool SnapshotCycle::send_revived() {
  runtime::take_barrier_roots([&](Range objects) {
    unsent_.append(std::span<const Address>(objects.begin.as<Address>(), objects.end.as<Address>()));
  });
  SnapshotMailbox& mailbox = marks_.mailbox();
  std::uint32_t sent = mailbox.sent;
  for (const std::uint32_t traced = mailbox.traced; !unsent_.empty() && sent - traced < mailbox.revived.size(); ++sent)
    mailbox.revived[sent % mailbox.revived.size()] = unsent_.pop_back();
  if (mailbox.sent.exchange(sent) != sent) platform::wake_across_processes(mailbox.sent);
  return unsent_.empty() && mailbox.traced == sent;
}

const char* SnapshotCycle::check_child() {
  const ProcessCopy::Status status = child_.status();
  if (status == ProcessCopy::Status::running)
    return room_.has_run_out(platform::now(), block_pool::bytes_held(), pause_workers()) ? kNoRoom : nullptr;
  if (status == ProcessCopy::Status::aborted && runtime::options.verify)
    platform::fatal("verify: the trace of a snapshot failed its checks");
  note_fork_advice();  // It may have read memory that it lacked.
  return marks_.mailbox().stage == Stage::lacks_memory ? "part of the snapshot was wiped"
                                                       : "the snapshot's process ended";
}

const char* SnapshotCycle::await_marks(const Limit& limit) {
  SnapshotMailbox& mailbox = marks_.mailbox();
  const char* failure = nullptr;
  // A call with no deadline must return too, so that its caller can count steps.
  const Limit until{std::min(limit.deadline, platform::now() + 4 * kNap), limit.waiters};
  do {
    const std::uint32_t news = mailbox.news;
    // The hand-over is tried once the child has caught up with what it had, even if the program has revived more since.
    const bool has_caught_up = mailbox.stage == Stage::marked && mailbox.traced == mailbox.sent && unsent_.empty();
    send_revived();
    is_protecting_ = is_protecting_ && runtime::protect_roots_ahead();
    if (has_caught_up && !is_protecting_) {
      take_findings();
      step_ = Step::hand_over;
    } else if ((failure = check_child()) == nullptr && !is_protecting_) {
      platform::wait_across_processes(mailbox.news, news, std::clamp(until.deadline - platform::now(), {}, kNap));
    }
  } while (step_ == Step::mark && failure == nullptr && !until.reached());
  whole_heap_.event.end_phase("concurrent mark", false);
  return failure;
}

void SnapshotCycle::take_findings() {
  const SnapshotMailbox::Findings& findings = marks_.mailbox().findings;
  WholeSample& sample = whole_heap_.sample;
  // The policy wants the times that a pause would take.
  const unsigned speedup = std::min(pause_workers(), processors());
  sample.narrow = findings.narrow;
  sample.marking = findings.marking / (findings.narrow ? 1 : speedup);
  sample.for_dead = findings.for_dead / speedup;
  sample.first_marked = std::max<Bytes>(findings.marked, 1);
  sample.faults = platform::minor_faults() - faults_at_fork_;
  whole_heap_.unreached.set_orphaned_bytes(findings.orphaned);
  for (const Address address : std::span(findings.false_pointers).first(findings.false_pointer_count))
    runtime::blacklist::add(address);
}

const char* SnapshotCycle::hand_over() {
  Pause pause(whole_heap_.event, last_pause_name_, Pause::kWithoutRoots);
  if (pause.failure() != nullptr) return pause.failure();
  // Each overrun doubles the time, so that a program that revives objects without end still gets its collection.
  const Instant deadline = platform::now() + runtime::pause_goal() / 8 * (1U << std::min(overruns_, kMostDoublings));
  const SnapshotMailbox& mailbox = marks_.mailbox();
  bool is_complete = false;
  for (std::uint32_t news = mailbox.news; !(is_complete = send_revived()) && platform::now() < deadline;
       news = mailbox.news)
    platform::wait_across_processes(mailbox.news, news, std::max(deadline - platform::now(), {}));

  if (is_complete) {
    end_marking();
    failures_ = 0;
    runtime::take_marks_from(marks_);
    whole_heap_.end_trace(pause, false);
    whole_heap_.sample.root_bytes = root_bytes_;
    // All that was allocated meanwhile is old now, and the next young collection would give up over so many written
    // pages. Protecting them takes long in a large heap, so that is left undone unless generations spare vast roots.
    if (hazards.large_roots) whole_heap_.protect_for_young();
  } else {
    ++overruns_;
    step_ = Step::mark;
  }
  whole_heap_.event.end_phase(last_pause_name_);
  pause.end();
  if (is_complete) child_.kill();  // This wakes it, so it might take a processor from the pause.
  return nullptr;
}

void SnapshotCycle::end_marking() {
  heap.new_state = slot_state::kNew;
  runtime::set_reference_barrier(ReferenceBarrier::none);
  unsent_.reset();
  // In a child of the program, the mailbox is still that of the parent's cycle.
  if (child_.exists()) marks_.mailbox().is_dismissed = true;
  step_ = Step::idle;
}

Cycle::Outcome SnapshotCycle::step(const Limit& limit, bool allocators_wait) {
  GLEANER_CHECK(runtime::holds_collector_lock(), "the caller holds the collector lock");
  const char* failure = nullptr;
  whole_heap_.event.begin_phase();
  if (step_ == Step::survey) {
    failure = survey();
  } else if (step_ == Step::snapshot) {
    failure = take_snapshot();
  } else if (!child_.is_from_this_process()) {
    return {.failure = "the process has forked"};  // A bare fork runs no handler that would have told the scheduler.
  } else if (step_ == Step::mark) {
    marks_.mailbox().allocators_wait.store(allocators_wait, std::memory_order_relaxed);
    failure = await_marks(limit);
  } else {
    failure = hand_over();
  }
  // The first failure is often one that the next survey mends, and a known obstacle needs no waiting.
  if (failure != nullptr && coverage_.obstacle() == nullptr && failures_++ != 0)
    retry_at_ = platform::now() + kFirstBackoff * (1U << std::min(failures_ - 2, kMostDoublings));
  return {step_ == Step::idle, failure};
}

bool SnapshotCycle::keep_watch() {
  if (step_ != Step::hand_over || !child_.exists()) return false;
  send_revived();
  // The marks outlast the child. The cycle then fails only if the program revives another object.
  if (check_child() == nullptr) return true;
  child_.kill();
  return false;
}

bool SnapshotCycle::abandon() {
  const bool has_marked = step_ >= Step::mark;
  end_marking();
  child_.kill();
  return has_marked;
}

Cycle::Next SnapshotCycle::next() const {
  return step_ == Step::snapshot || step_ == Step::hand_over ? Next::pauses : Next::runs_beside;
}

}  // namespace gleaner::collectors
