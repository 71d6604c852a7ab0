// The program behind `gleaner stress`. It runs in rounds: threads change the graphs, and then, with none running, a
// collection must leave no garbage. The main thread never handles a node, so its stack keeps none by accident.
#include <algorithm>
#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <deque>
#include <optional>
#include <thread>

#include "platform/machine.hpp"
#include "runtime/base/option_parser.hpp"
#include "tools/stress/disturbances.hpp"
#include "tools/stress/plan.hpp"
#include "tools/stress/swap_trial.hpp"

namespace gleaner::stress {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr unsigned kBatch = 200;
constexpr unsigned kFewestRounds = 6;
constexpr Seconds kLongestRound = 10s;

template <class Work>
void on_new_thread(Work work) {
  std::thread(std::move(work)).join();
}

std::uint64_t collections_so_far() {
  const statistics now = stats();
  return now.young_collections + now.concurrent_cycles + now.full_collections;
}

std::string in_mebibytes(Bytes size) { return std::to_string(size / 1_MiB) + " MiB"; }

class Trial {
 public:
  Trial(const Plan& plan, const runtime::Options& options) : plan_(plan), options_(options) {}

  void run() {
    Ticket::open_ledger();
    collect_and_destroy();
    const Bytes empty_heap = stats().heap_bytes;
    if (plan_.signals) start_signals();
    on_new_thread([&] {
      const unsigned count = std::min(plan_.threads + 1, 64U);
      for (unsigned index = 0; index < count; ++index)
        graphs_.emplace_back(plan_.seed * 64 + index, plan_.objects / count);
    });
    const unsigned rounds = std::max(kFewestRounds, static_cast<unsigned>(Seconds(plan_.seconds) / kLongestRound));
    for (unsigned round = 0; round < rounds; ++round) {
      run_round(Seconds(plan_.seconds) / rounds, round % 4 == 1);
      check_garbage();
      resident_.push_back(platform::resident_bytes());
    }
    check_activity();
    check_trend();
    check_emptied(empty_heap);
    report();
    std::printf("PASSED: nothing live was lost, and nothing dead was kept\n");
  }

 private:
  void take_turn(Random& random) {
    Graph& graph = graphs_[random() % graphs_.size()];
    const std::lock_guard guard(graph.turn());
    graph.mutate(kBatch);
    trade_chain();
    if (options_.destructors == runtime::DestructorPolicy::manual) run_destructors();
    operations_ += kBatch;
  }

  /// Worker 0 also forks, and the last one also loads the plugin.
  void work(unsigned worker) {
    Random random(plan_.seed + operations_ + worker);
    ThreadRoots roots;
    Clock::time_point next_fork = Clock::now() + 20ms;
    for (unsigned turn = 0; turn == 0 || !resting_; ++turn) {
      if (plan_.churn && turn % 2 == 0) {
        on_new_thread([&] {
          const ThreadRoots passing;
          take_turn(random);
        });
      } else {
        take_turn(random);
      }
      roots.renew();
      if (plan_.dlopen && worker == plan_.threads - 1 && turn % 16 == 0) visit_plugin();
      if (plan_.fork && worker == 0 && Clock::now() >= next_fork) {
        Graph& graph = graphs_[random() % graphs_.size()];
        const std::lock_guard guard(graph.turn());
        fork_and_audit(graph);
        next_fork = Clock::now() + 300ms;
      }
    }
  }

  void run_round(Seconds length, bool collect_midway) {
    const std::uint64_t before = collections_so_far();
    resting_ = false;
    std::vector<std::thread> workers;
    workers.reserve(plan_.threads);
    for (unsigned worker = 0; worker < plan_.threads; ++worker) workers.emplace_back([=, this] { work(worker); });
    for (const auto start = Clock::now(); Clock::now() < start + length;) {
      std::this_thread::sleep_for(std::min<Seconds>(length / 4, 100ms));
      if (Clock::now() > start + length / 2 && std::exchange(collect_midway, false)) on_new_thread(collect);
      if (Clock::now() >= last_report_ + 1s && operations_ != reported_operations_) report();
    }
    busy_collections_ += collections_so_far() - before;
    resting_ = true;
    for (std::thread& worker : workers) worker.join();
  }

  /// Stale words may keep a little, which a later collection usually frees.
  template <class Count>
  static void expect_no_garbage(Count count_garbage) {
    constexpr std::size_t kTolerated = 50;
    std::size_t garbage = 0;
    for (int attempt = 0; attempt < 4; ++attempt) {
      collect_and_destroy();
      on_new_thread([&] { garbage = count_garbage(); });
      if (garbage <= kTolerated) return;
    }
    if (stats().full_collections == 0) fail("no collection happened; the `log` option says why");
    fail("garbage stays: " + std::to_string(garbage) + " unreachable objects outlived four collections");
  }

  void check_garbage() {
    std::size_t held = 0;
    on_new_thread([&] {
      for (Graph& graph : graphs_) held += graph.audit();
    });
    expect_no_garbage([&] {
      const std::size_t outstanding = Ticket::count_outstanding();
      if (outstanding < held) fail("a reachable object was lost: its destructor or when_reclaimed action ran");
      std::size_t garbage = outstanding - held;
      for (const Graph& graph : graphs_) garbage += graph.lingering();
      return garbage;
    });
  }

  void check_activity() const {
    if (busy_collections_ == 0) fail("no collection happened while the threads ran; the `log` option says why");
    if (plan_.signals && signals_taken() == 0) fail("no signal arrived");
    const bool seen = std::any_of(graphs_.begin(), graphs_.end(), [](const Graph& g) { return g.moves_seen() > 0; });
    if (options_.collector != runtime::CollectorKind::cms && (!seen || stats().moved_bytes == 0)) {
      fail("this collector should move objects, and moved none");
    }
  }

  /// The graphs fill up during the first third. After that, even the lowest of the last rounds must not stand out.
  void check_trend() const {
    const auto third = std::ssize(resident_) / 3;
    const Bytes middle = *std::max_element(resident_.begin() + third, resident_.end() - third);
    const Bytes late = *std::min_element(resident_.end() - third, resident_.end());
    if (late > middle + middle / 4 + 16_MiB) {
      fail("memory trends upward: from " + in_mebibytes(middle) + " to " + in_mebibytes(late) + " after collections");
    }
  }

  void check_emptied(Bytes empty_heap) {
    on_new_thread([&] { std::deque<Graph>().swap(graphs_); });  // clear() would leave their bytes in place.
    expect_no_garbage(Ticket::count_outstanding);
    collect_and_destroy();
    if (const Bytes left = stats().heap_bytes; left > empty_heap + 16_MiB) {
      fail("garbage stays: with nothing reachable, the heap still holds " + in_mebibytes(left));
    }
  }

  void report() {
    last_report_ = Clock::now();
    reported_operations_ = operations_;
    const statistics now = stats();
    std::printf("%4.0f s  %9" PRIu64 " operations  %" PRIu64 " young, %" PRIu64 " concurrent, %" PRIu64
                " full collections  heap %.0f MiB  moved %.0f MiB  longest pause %.1f ms\n",
                Seconds(last_report_ - start_).count(), reported_operations_, now.young_collections,
                now.concurrent_cycles, now.full_collections, to_mebibytes(now.heap_bytes),
                to_mebibytes(now.moved_bytes), to_milliseconds(now.longest_pause));
    std::fflush(stdout);
  }

  const Plan& plan_;
  const runtime::Options& options_;
  std::deque<Graph> graphs_;
  std::atomic<bool> resting_ = false;
  std::atomic<std::uint64_t> operations_ = 0;
  // The rest is the main thread's.
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_report_ = start_;
  std::uint64_t reported_operations_ = 0;
  std::uint64_t busy_collections_ = 0;
  std::vector<Bytes> resident_;
};

[[noreturn]] void fail_on_exception() {
  try {
    if (const std::exception_ptr current = std::current_exception()) std::rethrow_exception(current);
  } catch (const std::bad_alloc&) {
    fail("memory ran out: garbage stays, or max_heap is too small for --objects");
  } catch (const std::out_of_range&) {
    fail("a reachable object was lost: the shadow does not know what is in its place");
  } catch (const std::exception& error) {
    fail(error.what());
  }
  std::abort();
}

}  // namespace
}  // namespace gleaner::stress

int main(int argc, char** argv) {
  using namespace gleaner;
  const auto plan = stress::decode(argc == 2 ? argv[1] : "");
  const char* typed = std::getenv("GLEANER_OPTIONS");
  runtime::Options options;
  if (!plan || runtime::parse_options(typed != nullptr ? typed : "", options)) {
    std::fputs("Run this program through `gleaner stress`.\n", stderr);
    return runtime::kBadOptionsStatus;
  }
  std::set_terminate(stress::fail_on_exception);
  plan->swap ? stress::run_swap_trial(*plan) : stress::Trial(*plan, options).run();
}
