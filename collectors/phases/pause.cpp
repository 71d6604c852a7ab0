#include "collectors/phases/pause.hpp"

#include "collectors/phases/cards.hpp"
#include "platform/frames.hpp"
#include "runtime/allocation/leak_samples.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/heap/quarantine.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::collectors {
namespace {

constexpr Bytes kShareBytes = 64_KiB;

constinit platform::OwnVector<Range> pieces;
/// Where in `pieces` each share ends.
constinit platform::OwnVector<std::size_t> share_ends;

bool is_planted_as_missed(const runtime::Root& root) {
  return runtime::options.fault == runtime::Fault::missed_root && root.kind != runtime::RootKind::mapping;
}

bool may_reclaim(const Event& event, std::optional<runtime::RootScope> scope) {
  return event.kind != EventKind::skipped && event.kind != EventKind::inspection &&
         scope != runtime::RootScope::cycle_start;
}

bool announce_to_embedder() {
  if (runtime::embedder().refusal() != nullptr) return false;
  runtime::embedder().before_pause();
  return true;
}

}  // namespace

constinit Hazards hazards{};

Pause::Pause(Event& event, const char* name, std::optional<runtime::RootScope> scope)
    : event_(event),
      name_(name),
      announced_(may_reclaim(event, scope) && announce_to_embedder()),
      stall_(event.kind != EventKind::inspection ? std::optional<runtime::Stall>(std::in_place) : std::nullopt),
      start_(platform::now()),
      failure_(runtime::stop_world()),
      stopped_(failure_ == nullptr) {
  if (!stopped_) return;
  runtime::leak_samples::drop_freed();
  // Switches that are written in assembly pass by makecontext.
  for (const runtime::StoppedThread& thread : runtime::stopped_threads())
    runtime::adopt_stack(platform::stack_pointer(*thread.context));
  protection_keys_ = runtime::allow_protected_reads();
  if (may_reclaim(event, scope)) {
    failure_ = runtime::embedder().refusal();
    // The embedder has not prepared for this pause, and will not hear of its end.
    if (failure_ == nullptr && !announced_) failure_ = "the program had disabled collection when the pause began";
  }
  if (!scope || failure_ != nullptr) return;
  has_roots_ = true;
  const runtime::RootSet found = runtime::open_roots(*scope, heap.range());
  failure_ = found.failure;
  if (failure_ == nullptr && announced_) {
    runtime::embedder().before_trace(
        event.kind == EventKind::young || event.kind == EventKind::mixed ? Trace::young : Trace::whole,
        event.kind == EventKind::cycle);
  }
  roots_ = found.roots;
  if (found.uses_io_uring) hazards.io_uring = true;
  if (found.unseen_writer != nullptr) {
    hazards.unseen_writer = found.unseen_writer;
    cards::stop_tracking(found.unseen_writer);
  }
  if (found.has_guarded_heap) runtime::heap_has_guard_pages = hazards.guarded_heap = true;

  pieces.clear();
  share_ends.clear();
  Bytes in_share = 0;
  for (const runtime::Root& root : roots_) {
    if (is_planted_as_missed(root)) continue;
    root_bytes_ += root.range.size();
    for (Address at = root.range.begin; at < root.range.end; at += kShareBytes) {
      pieces.push_back({at, std::min(root.range.end, at + kShareBytes + sizeof(Word))});
      in_share += pieces.back().size();
      if (in_share < kShareBytes) continue;
      share_ends.push_back(pieces.size());
      in_share = 0;
    }
  }
  share_ends.push_back(pieces.size());
  hazards.large_roots |= root_bytes_ >= 64_MiB;
}

std::size_t Pause::share_count() const { return stopped_ && has_roots_ ? share_ends.size() : 0; }

void Pause::for_each_in_share(std::size_t share, FunctionRef<void(Range)> visit) const {
  if (!stopped_) return;
  for (std::size_t piece = share == 0 ? 0 : share_ends[share - 1]; piece < share_ends[share]; ++piece)
    visit(pieces[piece]);
}

void Pause::end() {
  if (std::exchange(stopped_, false)) {
    runtime::embedder().before_resume();
    runtime::close_roots();
    runtime::restore_protected_reads(protection_keys_);
    runtime::resume_world();
    event_.add_pause(name_, start_);
  }
  stall_.reset();
  if (std::exchange(announced_, false)) runtime::embedder().after_pause();
}

}  // namespace gleaner::collectors
