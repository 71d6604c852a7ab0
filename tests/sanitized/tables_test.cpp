// Threads allocate, free, make references and sweep lazily, and meet for a parallel trace. Every block is filled with
// its own address, so one that is handed out twice, or freed while it is held, shows.

#include <gtest/gtest.h>

#include <barrier>
#include <gleaner/detail/describe.hpp>
#include <random>
#include <thread>
#include <vector>

#include "collectors/phases/marker.hpp"
#include "runtime/allocation/explicit_blocks.hpp"
#include "runtime/base/check.hpp"
#include "runtime/heap/sweep.hpp"
#include "runtime/references/destructors.hpp"
#include "runtime/references/references.hpp"

namespace gleaner::runtime {
namespace {

constexpr unsigned kThreads = 4, kRounds = 8, kHeld = 2000;

struct Held {
  Address start;
  Bytes size = 0;
  bool collected = false;
  detail::weak_handle weak{};
};

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  void work(detail::weak_table& table) {
    for (unsigned step = 0; step < kHeld; ++step) {
      Held& entry = held[random_() % kHeld];
      if (entry.start) let_go(entry);
      make(entry);
      if (random_() % 8 == 0) {
        entry.weak = make_weak(entry.start);
        table_set(table, entry.start, entry.start);
      }
    }
    run_pending_destructors();
  }

  std::vector<Held> held = std::vector<Held>(kHeld);
  /// Weak references to what was let go in this round, and in the one before.
  std::vector<detail::weak_handle> dropped, dead;
  static inline std::atomic<unsigned> actions_wanted, actions_run;

 private:
  void make(Held& entry) {
    const Bytes size = 8 + 8 * (random_() % (random_() % 200 == 0 ? 10000 : 24));
    const bool collected = random_() % 2 == 0;
    const Type& words = *type_of(detail::described<Word, detail::shape::array>::type);
    entry = {collected ? allocate_collected(words, size, 8) : allocate_explicit(Kind::malloc, size, 16, true), size,
             collected};
    for (Word& word : std::span(entry.start.as<Word>(), size / 8))
      ASSERT_EQ(std::exchange(word, entry.start.value()), 0);
    if (random_() % 32 != 0) return;
    auto* action = allocate_explicit(Kind::uncollectable, sizeof(detail::action), 16, true).as<detail::action>();
    action->run = [](detail::action*) noexcept { ++actions_run; };
    ++actions_wanted;
    add_action(heap.find(entry.start), action);
  }

  void let_go(const Held& entry) {
    for (const Word word : std::span(entry.start.as<Word>(), entry.size / 8)) ASSERT_EQ(word, entry.start.value());
    if (entry.weak.entry != 0) {
      EXPECT_EQ(read_weak(entry.weak), entry.start);
      dropped.push_back(entry.weak);
    }
    if (!entry.collected && !give_cached(entry.start)) free_by_hand(entry.start, "free");
  }

  std::minstd_rand random_;
};

void trace(collectors::Marker& marker, std::span<Mutator> mutators) {
  finish_sweep();
  set_in_pause(true);
  const std::size_t per_task = 10;
  marker.run({.workers = 4}, mutators.size() * kHeld / per_task, [&](collectors::Tracer& tracer, std::size_t task) {
    const std::span held(mutators[task % kThreads].held);
    for (const Held& entry : held.subspan(task / kThreads * per_task, per_task)) tracer.mark(entry.start);
  });
  marker.seed(false, [](collectors::Tracer& tracer) {
    for_each_block([&](BlockIndex block, const SlotClass& slot_class) {
      if (slot_class.type->is_explicit())
        heap.slots_of(block).for_each_in_use([&](const Slot& slot) { tracer.mark(slot.address); });
    });
  });
  marker.drain({.workers = 4});
  drop_all_runs();
  drop_all_caches();
  begin_sweep();
  set_in_pause(false);
}

TEST(Tables, SurviveThreads) {
  ensure_started();
  collectors::start_workers();
  static collectors::Marker marker(Trace::whole);
  detail::weak_table* table = create_table();
  std::vector<Mutator> mutators;
  mutators.reserve(kThreads);
  for (unsigned seed = 1; seed <= kThreads; ++seed) mutators.emplace_back(seed);

  std::barrier pause(kThreads, [&]() noexcept { trace(marker, mutators); });
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (Mutator& mutator : mutators) {
    threads.emplace_back([&] {
      for (unsigned round = 0; round < kRounds; ++round) {
        mutator.work(*table);
        for (const detail::weak_handle weak : mutator.dead) EXPECT_FALSE(read_weak(weak));
        mutator.dead = std::exchange(mutator.dropped, {});
        pause.arrive_and_wait();
      }
    });
  }
  threads.clear();

  EXPECT_GT(finish_sweep().freed, 0);
  for (Mutator& mutator : mutators) {
    for (Held& entry : mutator.held) {
      if (entry.start && !entry.collected) free_by_hand(entry.start, "free");
      entry = {};
    }
  }
  trace(marker, mutators);
  finish_sweep();
  run_pending_destructors();
  EXPECT_EQ(table_size(*table), 0);
  EXPECT_EQ(Mutator::actions_run, Mutator::actions_wanted);
}

}  // namespace
}  // namespace gleaner::runtime
