// What the program does to its objects between the fork and the hand-over.

#include "platform/function_ref.hpp"
#include "tests/snapshot/support.hpp"
#include "tests/support/single_step.hpp"

namespace gleaner::test {
namespace {

struct Box {
  Counted* prize;
};

std::array<Counted*, kPrizes> shelf;

/// Boxes that only weak references lead to.
std::vector<weak<Box>> make_weak_boxes(std::atomic<int>& destroyed, int count = kPrizes) {
  std::vector<weak<Box>> boxes(static_cast<std::size_t>(count));
  leaving_no_trace([&] {
    for (weak<Box>& box : boxes) box = gc_new<Box>(gc_new<Counted>(destroyed));
  });
  return boxes;
}

TEST(Objects, DieIfTheyWereDeadAtTheForkAndNotOtherwise) {
  const std::atomic<int>& dead = drop_prizes();
  const std::atomic<int>& dropped_later = put_prizes(shelf.data());
  ASSERT_TRUE(take_snapshot());
  shelf = {};
  const std::atomic<int>& made_later = drop_prizes();
  finish_cycle();
  EXPECT_GT(dead, kPrizes / 2);
  EXPECT_EQ(dropped_later, 0);
  EXPECT_EQ(made_later, 0);

  ASSERT_TRUE(take_snapshot());
  finish_cycle();
  EXPECT_GT(dropped_later, kPrizes / 2);
  EXPECT_GT(made_later, kPrizes / 2);
}

TEST(Objects, SurviveInTheRestOfARunThatWasCutBeforeTheFork) {
  std::atomic<int>& destroyed = new_counter();
  for (int i = 0; i < 500; ++i) keep_alive(gc_new<Counted>(new_counter()));
  ASSERT_TRUE(take_snapshot());
  for (Counted*& place : shelf) place = gc_new<Counted>(destroyed);
  finish_cycle();
  EXPECT_EQ(destroyed, 0);
}

TEST(Objects, AreClearedFromWeakReferencesThatWereNotRead) {
  std::atomic<int>& destroyed = new_counter();
  const std::vector<weak<Box>> boxes = make_weak_boxes(destroyed);
  ASSERT_TRUE(take_snapshot());
  hand_over();
  EXPECT_GT(std::ranges::count(boxes, nullptr, &weak<Box>::get), kPrizes / 2) << "even before their sweep";
  finish_cycle();
  EXPECT_GT(destroyed, kPrizes / 2);
}

/// Ends a cycle that has found objects dead, and calls `sweep` while the destructor thread sleeps. No other thread
/// sweeps, and the destructors must run with no further call.
void expect_destructors_after(FunctionRef<void(const std::vector<weak<Counted>>&)> sweep) {
  using namespace std::chrono_literals;
  drop_prizes();
  collect_fully();  // This starts that thread.
  std::atomic<int>& destroyed = new_counter();
  std::vector<weak<Counted>> dead(kPrizes);
  leaving_no_trace([&] { std::ranges::generate(dead, [&] { return gc_new<Counted>(destroyed); }); });
  ASSERT_TRUE(take_snapshot());
  hand_over();
  ASSERT_EQ(destroyed, 0);
  const no_pause guard;
  sweep(dead);
  for (int naps = 0; naps < 5000 && destroyed == 0; ++naps) std::this_thread::sleep_for(1ms);
  EXPECT_GT(destroyed, 0);
}

TEST(Objects, AreDestroyedThoughTheSweepGoesNoFurtherThanTheirBlock) {
  if (passes_alone("")) return;
  expect_destructors_after(
      [](const auto& dead) { EXPECT_GT(std::ranges::count(dead, nullptr, &weak<Counted>::get), 0); });
}

TEST(Objects, AreDestroyedThoughAGuardHoldsUpTheSwappingOfLeaks) {
  if (passes_alone("leaks=swap")) return;
  expect_destructors_after([](const auto& /*dead*/) { finish_collection(); });
}

TEST(Objects, SurviveWhenMovedOutOfARevivedObject) {
  for (const bool after_marking : {false, true}) {
    for (const bool deleted : {false, true}) {
      std::atomic<int>& destroyed = new_counter();
      const std::vector<weak<Box>> boxes = make_weak_boxes(destroyed);
      ASSERT_TRUE(take_snapshot());
      if (after_marking) await_marks();
      std::ranges::transform(boxes, shelf.begin(), [&](const weak<Box>& reference) {
        Box* box = reference.get();
        Counted* prize = std::exchange(box->prize, nullptr);
        if (deleted) gc_delete(box);
        return prize;
      });
      finish_cycle();
      EXPECT_EQ(destroyed, 0) << "after marking: " << after_marking << ", deleted: " << deleted;
      EXPECT_EQ(std::ranges::count(boxes, nullptr, &weak<Box>::get), deleted ? kPrizes : 0);
    }
  }
}

TEST(Objects, SurviveOrAreClearedWhereverTheHandOverInterruptsAWeakRead) {
  Stepper stepper(Stepper::Stop::at_instruction, finish_collection);
  int cleared = 0, revived = 0;
  for (bool was_stopped = true; was_stopped && !HasFailure();) {
    std::atomic<int>& destroyed = new_counter();
    const weak<Box> reference = make_weak_boxes(destroyed, 1)[0];
    ASSERT_TRUE(take_snapshot());
    await_marks();
    Box* box = nullptr;
    was_stopped = stepper.run_to_new_instruction([&] { box = reference.get(); }, 1);
    finish_cycle();
    EXPECT_EQ(reference.get(), box);
    EXPECT_FALSE(box != nullptr && destroyed != 0) << "what a revived object holds was destroyed";
    revived += box != nullptr ? 1 : 0;
    cleared += destroyed;
  }
  EXPECT_GT(cleared, 0);
  EXPECT_GT(revived, 30);
}

TEST(Objects, SurviveWhenMoreAreRevivedThanTheMailboxHolds) {
  std::atomic<int>& destroyed = new_counter();
  const std::vector<weak<Box>> boxes = make_weak_boxes(destroyed, 70000);
  ASSERT_TRUE(take_snapshot());
  await_marks();
  EXPECT_EQ(std::ranges::count(boxes, nullptr, &weak<Box>::get), 0);
  finish_cycle();
  EXPECT_EQ(destroyed, 0);
  collect_fully();
}

TEST(Objects, CostNoMemoryWhenReadAgainAndAgainWhileTheHandOverWaits) {
  const auto resident_pages = [] {
    long size = 0, resident = 0;
    std::ifstream("/proc/self/statm") >> size >> resident;
    return resident;
  };
  std::atomic<int>& destroyed = new_counter();
  const std::vector<weak<Box>> boxes = make_weak_boxes(destroyed);
  ASSERT_TRUE(take_snapshot());
  await_marks();
  const long before = resident_pages();
  for (int round = 0; round < 30000; ++round) ASSERT_EQ(std::ranges::count(boxes, nullptr, &weak<Box>::get), 0);
  EXPECT_LT(resident_pages() - before, 1000) << "a record of each read would take 7,500 pages";
  finish_cycle();
  EXPECT_EQ(destroyed, 0);
}

TEST(Objects, SurviveWhenTakenFromTheEntryOfARevivedKey) {
  static weak_map<Box, Counted> map;
  std::atomic<int>& destroyed = new_counter();
  const std::vector<weak<Box>> keys = make_weak_boxes(new_counter());
  leaving_no_trace([&] {
    for (const weak<Box>& key : keys) map.set(key.get(), gc_new<Counted>(destroyed));
  });
  ASSERT_TRUE(take_snapshot());
  await_marks();
  std::ranges::transform(keys, shelf.begin(), [](const weak<Box>& key) { return map.get(key.get()); });
  map.clear();
  finish_cycle();
  EXPECT_EQ(destroyed, 0);
}

TEST(Objects, KeepASlotThatWasDeadInTheSnapshotAndHasBeenReused) {
  constexpr Word kHidden = 0x5555555555555555;
  for (const Bytes size : {Bytes{48}, 40_KiB}) {
    // The child finds these held only by dead objects, so it dooms them.
    struct Owner {
      ~Owner() { keep_alive(block); }
      void* block;
    };
    std::vector<Word> hidden(kPrizes);
    leaving_no_trace([&] {
      for (Word& word : hidden) word = reinterpret_cast<Word>(gc_new<Owner>(std::malloc(size))->block) ^ kHidden;
    });
    ASSERT_TRUE(take_snapshot());
    std::vector<char*> reused(kPrizes);
    for (const Word word : hidden) std::free(Address(word ^ kHidden).as());
    for (char*& block : reused) block = static_cast<char*>(std::memset(std::malloc(size), 7, size));
    EXPECT_TRUE(std::ranges::any_of(
        reused, [&](char* block) { return std::ranges::count(hidden, reinterpret_cast<Word>(block) ^ kHidden) != 0; }));
    finish_cycle();
    for (int i = 0; i < kPrizes; ++i) keep_alive(std::memset(std::malloc(size), 0, size));
    for (char* block : reused) EXPECT_EQ(std::count(block, block + size, 7), static_cast<std::ptrdiff_t>(size));
    for (char* block : reused) std::free(block);
  }
}

TEST(Objects, SurviveWhenAWaitingDestructorStoresThem) {
  if (passes_alone("destructors=manual")) return;
  static std::array<Box*, kPrizes> saved;
  struct Saver {
    ~Saver() { *place = box; }
    Box** place;
    Box* box;
  };
  leaving_no_trace([] {
    for (Box*& place : saved) keep_alive(gc_new<Saver>(&place, gc_new<Box>(Address(1).as<Counted>())));
  });
  collect_fully();
  ASSERT_TRUE(take_snapshot());
  EXPECT_GT(run_destructors(), kPrizes / 2U);
  finish_cycle();
  for (int i = 0; i < 100000; ++i) keep_alive(gc_new<Box>(nullptr));
  for (const Box* box : saved) EXPECT_TRUE(box == nullptr || box->prize != nullptr);
}

TEST(Objects, SurviveInAMallocBlockThatOnlyAHiddenPointerLeadsTo) {
  static Word hidden;
  std::atomic<int>* destroyed = nullptr;
  leaving_no_trace([&] {
    auto* block = static_cast<Counted**>(std::malloc(sizeof shelf));
    destroyed = &put_prizes(block);
    hidden = ~reinterpret_cast<Word>(block);
  });
  ASSERT_TRUE(take_snapshot());
  std::copy_n(Address(~hidden).as<Counted*>(), kPrizes, shelf.begin());
  std::free(Address(~hidden).as());
  finish_cycle();
  EXPECT_EQ(*destroyed, 0);
}

TEST(Objects, AreNotPlacedWhereTheChildSawAFalsePointer) {
  struct Rare {
    std::array<Rare*, 37> words;
  };
  static Rare* first;
  static volatile Word false_pointer;
  first = gc_new<Rare>();
  const Word size = reinterpret_cast<Word>(gc_new<Rare>()) - reinterpret_cast<Word>(first);
  false_pointer = reinterpret_cast<Word>(first) + 50 * size;
  ASSERT_TRUE(take_snapshot());
  finish_cycle();
  bool has_passed = false;
  for (int i = 0; i < 100; ++i) {
    const auto made = reinterpret_cast<Word>(gc_new<Rare>());
    EXPECT_NE(made, false_pointer);
    has_passed |= made == false_pointer + size;
  }
  EXPECT_TRUE(has_passed);
}

}  // namespace
}  // namespace gleaner::test
