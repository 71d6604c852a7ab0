// Each test shows that a pitfall of docs/pitfalls.md is real, and that its remedy works.

#include <csignal>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

#include "tests/support/collecting.hpp"
#include "tests/support/rerun.hpp"

namespace gleaner::test {
namespace {

template <class Vector>
void expect_removed_elements_to_stay() {
  std::atomic<int>& destroyed = new_counter();
  Vector jobs;
  leaving_no_trace([&] {
    jobs.reserve(100);
    for (int count = 0; count < 100; ++count) jobs.push_back(gc_new<Counted>(destroyed));
    explicit_bzero(&jobs.back(), sizeof(void*));
    jobs.pop_back();
    jobs.clear();
  });
  collect_fully();
  EXPECT_EQ(destroyed, 1);
  leaving_no_trace([&] { jobs.shrink_to_fit(); });
  collect_fully();
  EXPECT_EQ(destroyed, 100);
}

TEST(Pitfalls, AClearedVectorKeepsItsElementsUntilItsBufferGoes) {
  expect_removed_elements_to_stay<std::vector<Counted*>>();
  expect_removed_elements_to_stay<gleaner::vector<Counted*>>();
}

struct Node : Counted {
  using Counted::Counted;
  Node* next = nullptr;
};

/// Passes a thousand nodes through a queue while a stale word points at the first, and gives the number destroyed.
int nodes_destroyed(bool unlinks) {
  static Node* volatile stale;
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] {
    Node* head = gc_new<Node>(destroyed);
    stale = head;
    for (int count = 1; count < 1000; ++count) {
      head->next = gc_new<Node>(destroyed);
      head = unlinks ? std::exchange(head->next, nullptr) : head->next;
    }
  });
  collect_fully();
  EXPECT_TRUE(stale->intact());
  return destroyed;
}

TEST(Pitfalls, AStalePointerKeepsAQueueUnlessItsNodesAreUnlinked) {
  EXPECT_EQ(nodes_destroyed(false), 0);
  EXPECT_EQ(nodes_destroyed(true), 999);
}

TEST(Pitfalls, ADestructorThatWaitsForALockHoldsUpTheOthers) {
  static std::mutex mutex;
  struct Locking {
    ~Locking() { const std::lock_guard guard(mutex); }
  };
  std::atomic<int>& destroyed = new_counter();
  {
    const std::lock_guard guard(mutex);
    leaving_no_trace([] { gc_new<Locking>(); });
    collect_fully();
    leaving_no_trace([&] { gc_new<Counted>(destroyed); });
    collect_fully();
    EXPECT_EQ(destroyed, 0);
  }
  collect_fully();
  EXPECT_EQ(destroyed, 1);
}

TEST(Pitfalls, ManualDestructorsRunOnlyWhenAsked) {
  if (passes_alone("destructors=manual")) return;
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] { gc_new<Counted>(destroyed); });
  collect_fully();
  EXPECT_EQ(destroyed, 0);
  EXPECT_EQ(run_destructors(), 1U);
  EXPECT_EQ(destroyed, 1);
}

TEST(Pitfalls, AThrowingDestructorEndsTheProgram) {
  struct Throwing {
    ~Throwing() noexcept(false) { throw std::runtime_error("from a destructor"); }
  };
  if (is_rerun()) {
    leaving_no_trace([] { gc_new<Throwing>(); });
    return collect_fully();
  }
  const Outcome outcome = rerun("");
  EXPECT_EQ(outcome.status, -SIGABRT) << outcome;
  EXPECT_NE(outcome.err.find("terminate called"), std::string::npos) << outcome;
}

TEST(Pitfalls, AnOffsetKeepsItsTargetOnlyBesideAPlainPointer) {
  static volatile Word offset;
  std::vector<Counted*> targets(1);
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] {
    targets[0] = gc_new<Counted>(destroyed);
    offset = reinterpret_cast<Word>(targets[0]) - reinterpret_cast<Word>(&offset);
  });
  collect_fully();
  EXPECT_EQ(destroyed, 0);
  targets[0] = nullptr;
  keep_alive(targets.data());
  collect_fully();
  EXPECT_EQ(destroyed, 1);
}

}  // namespace
}  // namespace gleaner::test
