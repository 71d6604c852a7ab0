// What each collector orders, given a made-up state of the heap.
#include <gtest/gtest.h>

#include <string>

#include "collectors/collector.hpp"

namespace gleaner::collectors {
namespace {

using runtime::CollectorKind;

/// A collector over a heap of 1 GiB, whose orders are written down and not carried out.
class Orders final : Collections {
 public:
  explicit Orders(CollectorKind kind, const Goals& goals = {})
      : policy(goals), collector(make_collector(kind, *this, policy)) {
    for (int i = 0; i < 2; ++i) {
      policy.after_whole({.before = 1_GiB,
                          .live = 1_GiB,
                          .marking = std::chrono::milliseconds(100),
                          .running = std::chrono::seconds(1)});
    }
  }

  /// These three are the heap with nothing due, with eden full, and with the old generation at its goal.
  [[nodiscard]] static HeapState calm() {
    return {.occupancy = 1_GiB, .young_is_possible = true, .cycle_is_possible = true};
  }
  [[nodiscard]] HeapState eden_full() const {
    HeapState heap = calm();
    heap.eden_used = policy.eden();
    return heap;
  }
  [[nodiscard]] HeapState at_goal() const {
    HeapState heap = calm();
    heap.occupancy = policy.heap_goal();
    return heap;
  }

  std::string on_growth(const HeapState& heap) {
    collector.on_growth(heap);
    return take();
  }
  std::string take() { return std::exchange(orders_, {}); }

  Policy policy;
  Collector& collector;
  bool tracks_writes = true, can_fork = true;

 private:
  static std::string by(Workers workers) { return workers == Workers::one ? " by one" : " by all"; }

  void young(const YoungRequest& request) override { orders_ += "young" + by(request.workers); }
  void mixed(const YoungRequest& request, Duration budget) override {
    EXPECT_LT(budget, policy.goals().max_pause);
    orders_ += "mixed" + by(request.workers);
  }
  void full(const char* /*name*/, Workers workers, const FullRequest& request) override {
    orders_ += (request.compact ? "compact" : "full") + by(workers);
  }
  bool start_cycle(Mode mode, const CycleRequest& /*request*/) override {
    if (!(mode == Mode::snapshot ? can_fork : tracks_writes)) return false;
    orders_ += mode == Mode::snapshot ? "snapshot" : "cycle";
    return true;
  }
  void choose_candidates() override { orders_ += "candidates"; }

  std::string orders_;
};

TEST(Decisions, EachCollectorHasItsOwnAnswers) {
  const struct {
    CollectorKind kind;
    const char *for_eden, *for_old;
  } cases[] = {{CollectorKind::serial, "young by one", "compact by one"},
               {CollectorKind::parnew, "young by all", "compact by one"},
               {CollectorKind::parallel, "young by all", "compact by all"},
               {CollectorKind::cms, "young by all", "cycle"},
               {CollectorKind::g1, "young by all", "cycle"}};
  for (const auto& [kind, for_eden, for_old] : cases) {
    Orders orders(kind);
    EXPECT_EQ(orders.on_growth(Orders::calm()), "");
    EXPECT_EQ(orders.on_growth(orders.eden_full()), for_eden);
    EXPECT_EQ(orders.on_growth(orders.at_goal()), for_old);

    HeapState heap = orders.eden_full();
    heap.young_is_possible = false;
    EXPECT_EQ(orders.on_growth(heap), "");
    heap = Orders::calm();
    heap.allocated_since_whole_heap = orders.policy.patience();
    EXPECT_EQ(orders.on_growth(heap), for_old) << "old objects also die while nothing is promoted";
  }
}

TEST(Decisions, ConcurrentCollectorsFallBackToASnapshotAndThenToAPause) {
  for (const CollectorKind kind : {CollectorKind::cms, CollectorKind::g1}) {
    Orders orders(kind);
    orders.tracks_writes = false;
    EXPECT_EQ(orders.on_growth(orders.at_goal()), "snapshot");
    orders.can_fork = false;
    EXPECT_EQ(orders.on_growth(orders.at_goal()), "compact by all");
  }
}

TEST(Decisions, ACycleStartsBeforeTheGoalAndIsGivenUpOnlyAtTheFailureLine) {
  for (const CollectorKind kind : {CollectorKind::cms, CollectorKind::g1}) {
    Orders orders(kind);
    HeapState heap = Orders::calm();
    heap.occupancy = orders.policy.cycle_start();
    EXPECT_EQ(orders.on_growth(heap), "cycle");
    heap.cycle_is_marking = true;
    heap.mode = Mode::incremental_update;
    heap.occupancy = orders.policy.failure_line() - 1;
    EXPECT_EQ(orders.on_growth(heap), "");
    heap.occupancy += 1;
    EXPECT_EQ(orders.on_growth(heap), "compact by all");
  }
}

TEST(Decisions, CmsCompactsAsOftenAsItIsAsked) {
  Orders orders(CollectorKind::cms, {.compact_every = 2});
  for (const char* expected : {"full by all", "full by all", "compact by all", "full by all"}) {
    orders.collector.collect_full({"test"});
    EXPECT_EQ(orders.take(), expected);
  }
}

TEST(Decisions, G1GoesRoundItsStages) {
  Orders orders(CollectorKind::g1);
  HeapState heap = orders.eden_full();
  orders.collector.on_cycle_end(heap);
  EXPECT_EQ(orders.take(), "") << "nothing may move";
  heap.may_move = true;
  orders.collector.on_cycle_end(heap);
  EXPECT_EQ(orders.take(), "candidates");

  heap.candidates = Candidates::awaiting_remembered_sets;
  EXPECT_EQ(orders.on_growth(heap), "young by all");
  heap.candidates = Candidates::ready;
  heap.eden_used /= 2;
  EXPECT_EQ(orders.on_growth(heap), "mixed by all");
  heap.candidates = Candidates::none;
  EXPECT_EQ(orders.on_growth(heap), "");
}

}  // namespace
}  // namespace gleaner::collectors
