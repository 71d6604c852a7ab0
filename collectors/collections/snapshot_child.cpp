#include "collectors/collections/snapshot_child.hpp"

#include "collectors/phases/verifier.hpp"
#include "platform/process_copy.hpp"
#include "runtime/heap/blacklist.hpp"
#include "runtime/references/destructor_queue.hpp"

namespace gleaner::collectors {
namespace {

using namespace std::chrono_literals;
using Stage = SnapshotMailbox::Stage;

/// After this long the child looks again at how many workers it should use.
constexpr Duration kSlice = 2ms;
/// A child that has waited this long for the parent gives up, so that it cannot outlast an exec.
constexpr Duration kPatience = 10s;
constexpr Bytes kStackBytes = 256_KiB;

Bytes count_marked_bytes() {
  Bytes marked = 0;
  runtime::for_each_block([&](BlockIndex block, const runtime::SlotClass&) {
    const Slots slots = heap.slots_of(block);
    platform::LaneCounter count;
    for (unsigned at = 0; at < slots.count; at += platform::kVectorBytes)
      count.add(platform::load_bytes(slots.state + at) > platform::each(slot_state::kCached));  // White is negative.
    marked += count.total() * slots.size;
  });
  return marked;
}

/// A mapping keeps its file open, with any lock on it.
void unmap_shared_memory() {
  for (const platform::Mapping& mapping : runtime::open_mappings().all()) {
    if (mapping.shared && !mapping.is_shared_anonymous() && (mapping.protection & PROT_EXEC) == 0)
      platform::unmap_pages(mapping.range);
  }
}

}  // namespace

Marker::Job SnapshotChild::next_job() {
  const bool has_processors = mailbox_.allocators_wait.load(std::memory_order_relaxed);
  const unsigned workers = std::max(has_processors ? pause_workers() : 1, concurrent_workers());
  for (; threads_ < workers; ++threads_) {
    if (void* stack = platform::try_own_allocate(kStackBytes))
      platform::start_bare_thread(Range::sized(Address::of(stack), kStackBytes), serve_as_worker, threads_);
  }
  return {.workers = workers, .limit = {platform::now() + kSlice}};
}

bool SnapshotChild::finish(FunctionRef<bool(const Marker::Job&)> work) {
  while (!mailbox_.is_dismissed) {
    if (work(next_job())) return true;
  }
  return false;
}

bool SnapshotChild::trace_revived() {
  Marker& marker = whole_heap_.marker;
  const std::uint32_t end = mailbox_.sent;
  marker.seed(false, [&](Tracer& tracer) {
    for (std::uint32_t next = mailbox_.traced; next != end; ++next) {
      // An object that is newer than the snapshot must not pass for a false pointer.
      const Address object = mailbox_.revived[next % mailbox_.revived.size()];
      if (heap.find(object).in_use()) tracer.mark(object);
    }
  });
  if (!finish([&](const Marker::Job& job) { return marker.drain(job); })) return false;
  mailbox_.traced = end;
  return true;
}

bool SnapshotChild::mark(const Pause& pause) {
  Marker& marker = whole_heap_.marker;
  const Duration start = platform::process_time();
  // The queue is a root, since its destructors run meanwhile, and may store what they reach.
  marker.seed(false, [](Tracer& tracer) {
    runtime::destructor_queue::for_each_waiting(Trace::whole, [&](Address object) { tracer.mark(object); });
  });
  const std::span<const Range> roots = coverage_.roots();
  marker.run({.workers = next_job().workers, .follow = false}, roots.size(),
             [&](Tracer& tracer, std::size_t index) { tracer.scan(roots[index], true); });
  // The second round takes what was revived during the first, before anything treats it as dead.
  if (!trace_revived() || !trace_revived()) return false;
  const Duration marked = platform::process_time();

  whole_heap_.unreached.begin(pause, nullptr, Unreached::Queue::marked);
  if (!finish([&](const Marker::Job& job) { return whole_heap_.unreached.run(job); })) return false;
  report(marked - start, platform::process_time() - marked);
  if (runtime::options.verify) {
    platform::ScopedVector<Range> copied;
    copied.append(roots);
    for (const runtime::Root& root : pause.roots())
      coverage_.absent().for_each_outside(root.range, [&](Range part) { copied.push_back(part); });
    verify_snapshot(copied.span());
  }
  return true;
}

void SnapshotChild::report(Duration marking, Duration for_dead) {
  SnapshotMailbox::Findings& findings = mailbox_.findings;
  findings.marking = marking;
  findings.for_dead = for_dead;
  findings.marked = count_marked_bytes();
  findings.orphaned = whole_heap_.unreached.orphaned_bytes();
  findings.narrow = whole_heap_.marker.was_narrow();
  runtime::blacklist::for_each_new([&](Address address) {
    if (findings.false_pointer_count < findings.false_pointers.size())
      findings.false_pointers[findings.false_pointer_count++] = address;
  });
}

void SnapshotChild::announce(Stage stage) {
  mailbox_.stage = stage;
  ++mailbox_.news;
  platform::wake_across_processes(mailbox_.news);
}

void SnapshotChild::run(const Pause& pause) {
  for (const Instant deadline = platform::now() + kPatience; mailbox_.may_begin == 0;) {
    if (mailbox_.is_dismissed || platform::now() > deadline) return;
    platform::wait_across_processes(mailbox_.may_begin, 0, kSlice);
  }
  if (!coverage_.is_complete()) return announce(Stage::lacks_memory);
  unmap_shared_memory();
  if (!marks_.replace_state_tables() || !mark(pause)) return;
  for (Instant deadline = platform::now() + kPatience; trace_revived(); deadline = platform::now() + kPatience) {
    announce(Stage::marked);
    while (mailbox_.sent == mailbox_.traced) {
      if (mailbox_.is_dismissed || platform::now() > deadline) return;
      platform::wait_across_processes(mailbox_.sent, mailbox_.traced, 100ms);
    }
  }
}

}  // namespace gleaner::collectors
