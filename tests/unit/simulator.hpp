// A made-up program on a made-up machine, under a real collector and the real policy. Time is simulated, so a heap of
// hundreds of gigabytes takes milliseconds, and each run gives the same figures.
#pragma once

#include "collectors/collector.hpp"

namespace gleaner::collectors::simulation {

struct Program {
  /// It builds this much, and from then on each object that survives eden replaces an old one.
  Bytes live = 1_GiB;
  unsigned threads = 1;
  double bytes_per_ns_per_thread = 1;
  /// The share of what it allocates that outlives eden.
  double survival = 0.02;
  /// The number of old pages that it writes for each MiB that it allocates.
  double writes_per_mib = 4;
  /// What each pause takes to stop the threads and to scan the roots.
  Duration root_cost = std::chrono::microseconds(200);
};

struct Machine {
  unsigned processors = 2;
  bool tracks_writes = true;
  /// What one worker takes to rescan the old objects where writes are not tracked. Zero rules that out.
  double rescan_ns_per_byte = 0;
};

/// These are measured once the heap is built.
struct Figures {
  Duration elapsed{}, paused{}, waited{}, longest_pause{};
  Bytes peak = 0;
  unsigned young = 0, full = 0, cycles = 0, snapshots = 0;

  [[nodiscard]] double paused_share() const { return in_ns(paused) / in_ns(elapsed); }
  [[nodiscard]] double young_per_second() const { return young * 1e9 / in_ns(elapsed); }
};

class Simulator final : Collections {
 public:
  Simulator(runtime::CollectorKind kind, const Machine& machine, const Program& program, Goals goals = {})
      : machine_(machine), program_(program), collector_(make_collector(kind, *this, policy_)) {
    collector_.amend_goals(goals, false);
    goals.takes_snapshots = collector_.is_concurrent();
    policy_ = Policy(goals);
    notice_tracking();
  }

  /// Builds the heap, and then allocates `rounds` times its size twice over. Gives the figures of the second stretch.
  Figures run(unsigned rounds) {
    while (live_ < program_.live) step();
    for (int stretch = 0; stretch < 2; ++stretch) {
      figures_ = {};
      for (const Bytes end = allocated_ + rounds * std::max(program_.live, 1_GiB); allocated_ < end;) step();
    }
    return figures_;
  }

  Program& program() { return program_; }
  [[nodiscard]] const Policy& policy() const { return policy_; }

 private:
  /// One worker marks and sweeps at these rates.
  static constexpr double kMarkingNsPerByte = 0.25, kSweepingNsPerByte = 0.005;

  [[nodiscard]] Bytes occupancy() const { return old_ + eden_; }
  [[nodiscard]] Duration marking(Bytes size, unsigned workers) const {
    return from_ns(in_bytes(size) * kMarkingNsPerByte / workers);
  }
  [[nodiscard]] std::size_t pages_written(Bytes allocated) const {
    return std::min(scaled(allocated / 1_MiB + 1, program_.writes_per_mib), live_ / kPageBytes);
  }
  [[nodiscard]] HeapState state() const {
    return {.occupancy = occupancy(),
            .eden_used = eden_,
            .allocated_since_whole_heap = allocated_ - allocated_at_whole_,
            .young_is_possible = policy_.generational() && (machine_.tracks_writes || work_left_ <= Duration{}),
            .cycle_is_possible = true,
            .cycle_is_marking = work_left_ > Duration{},
            .mode = sample_.mode};
  }

  void notice_tracking() {
    if (machine_.tracks_writes || !policy_.generational()) return;
    machine_.rescan_ns_per_byte != 0 ? policy_.lack_tracking() : policy_.give_up_generations();
  }

  void pause(Duration length) {
    now_ += length;
    figures_.elapsed += length;
    figures_.paused += length;
    figures_.longest_pause = std::max(figures_.longest_pause, length);
    sample_.pause += length;
  }

  /// The program allocates a little, and the collector then gets its turn.
  void step() {
    const bool marking = work_left_ > Duration{};
    const Bytes size = std::max(state().young_is_possible ? policy_.eden() / 8 : policy_.heap_goal() / 256, 64_KiB);
    Duration took = from_ns(in_bytes(size) / program_.bytes_per_ns_per_thread / program_.threads);
    const Duration each_wait = marking ? policy_.pacing().delay(occupancy(), 64_KiB, program_.threads) : Duration{};
    const Duration waits = each_wait * static_cast<Duration::rep>(size / 64_KiB);
    sample_.waited += waits;
    figures_.waited += waits / program_.threads;
    took += waits / program_.threads;
    now_ += took;
    figures_.elapsed += took;

    const Bytes built = std::min(size, saturating_sub(program_.live, live_));
    live_ += built;
    surviving_ += built + scaled(size - built, program_.survival);
    eden_ += size;
    allocated_ += size;
    figures_.peak = std::max(figures_.peak, occupancy());
    // Threads that wait leave their processors to the marker.
    const unsigned workers = each_wait > Duration{} ? machine_.processors : std::max(machine_.processors / 4, 1U);
    if (marking && (work_left_ -= took * workers) <= Duration{}) return end_cycle();
    collector_.on_growth(state());
  }

  void young(const YoungRequest& request) override {
    const unsigned workers = request.workers == Workers::all ? machine_.processors : 1;
    const std::size_t pages = machine_.tracks_writes ? pages_written(eden_) : 0;
    const Duration rescan = from_ns(in_bytes(old_) * machine_.rescan_ns_per_byte / workers);
    const Duration length = program_.root_cost + rescan + marking(surviving_ + pages * kPageBytes, workers) +
                            from_ns(in_bytes(eden_) * kSweepingNsPerByte / workers);
    const YoungSample sample{.pause = length,
                             .fixed = program_.root_cost,
                             .rescan = rescan,
                             .running = now_ - last_collection_,
                             .threads = program_.threads,
                             .live = old_ + surviving_,
                             .freed = eden_ - surviving_,
                             .faults = pages,
                             .by_age = {surviving_}};
    const Duration in_cycle = sample_.pause;
    pause(length);
    sample_.pause = in_cycle;
    old_ += std::exchange(surviving_, 0);
    eden_ = 0;
    last_collection_ = now_;
    ++figures_.young;
    policy_.after_young(sample);
    notice_tracking();
  }

  void mixed(const YoungRequest& request, Duration /*budget*/) override { young(request); }
  void choose_candidates() override {}

  void begin_whole_heap(Mode mode, unsigned workers) {
    sample_ = {.mode = mode,
               .before = occupancy(),
               .marking = marking(live_, workers),
               .fixed = program_.root_cost,
               .threads = program_.threads,
               .first_marked = live_};
    started_ = now_;
    allocated_at_start_ = allocated_;
  }

  void end_whole_heap(Bytes kept) {
    sample_.live = kept;
    sample_.freed = saturating_sub(occupancy(), kept);
    sample_.running = now_ - std::exchange(last_whole_heap_, now_);
    old_ = kept;
    eden_ = surviving_ = 0;
    work_left_ = {};
    last_collection_ = now_;
    allocated_at_whole_ = allocated_;
    if (machine_.tracks_writes) policy_.try_generations();
    policy_.after_whole(sample_);
    if (!machine_.tracks_writes && policy_.try_generations()) notice_tracking();
  }

  void full(const char* /*name*/, Workers workers, const FullRequest& /*request*/) override {
    begin_whole_heap(Mode::pause, workers == Workers::all ? machine_.processors : 1);
    pause(program_.root_cost + sample_.marking);
    ++figures_.full;
    end_whole_heap(live_);
  }

  bool start_cycle(Mode mode, const CycleRequest& /*request*/) override {
    if (mode != Mode::snapshot && !machine_.tracks_writes) return false;
    begin_whole_heap(mode, machine_.processors);
    pause(program_.root_cost);
    work_left_ = marking(live_ + 1_MiB, 1);
    return true;
  }

  void end_cycle() {
    const bool is_snapshot = sample_.mode == Mode::snapshot;
    pause(program_.root_cost);
    sample_.length = now_ - started_;
    sample_.growth = saturating_sub(occupancy(), sample_.before);
    sample_.allocated = allocated_ - allocated_at_start_;
    sample_.faults = policy_.generational() ? 0 : pages_written(allocated_ - allocated_at_start_);
    ++figures_.cycles;
    figures_.snapshots += is_snapshot ? 1 : 0;
    // A snapshot keeps all that is new. Incremental update keeps what was alive at some time during the cycle.
    const Bytes floating = is_snapshot ? sample_.growth : scaled(allocated_ - allocated_at_start_, program_.survival);
    end_whole_heap(std::min(std::max(live_, sample_.first_marked + floating), occupancy()));
  }

  Machine machine_;
  Program program_;
  Policy policy_;
  Collector& collector_;
  Figures figures_;

  Bytes live_ = 0, old_ = 0, eden_ = 0, surviving_ = 0;
  Bytes allocated_ = 0, allocated_at_whole_ = 0, allocated_at_start_ = 0;
  Duration now_{}, last_collection_{}, last_whole_heap_{}, started_{};
  /// What one worker would need to finish the cycle.
  Duration work_left_{};
  WholeSample sample_;
};

}  // namespace gleaner::collectors::simulation
