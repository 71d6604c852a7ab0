// Pauses and memory at full scale, each beside its target. `bench_goals [NAME...]` runs each scenario in a process of
// its own, and exits with 1 if a target is missed.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <gleaner/gc.hpp>
#include <latch>
#include <random>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;
using gleaner::gc_new;
using gleaner::gc_new_array;
using gleaner::stats;
using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr std::size_t kMiB = 1 << 20, kGiB = 1 << 30;
constexpr double kNoTarget = 1e18;
bool all_met = true;

void report(const char* what, double figure, double most = kNoTarget) {
  std::printf("  %-52s %8.2f", what, figure);
  if (most != kNoTarget) std::printf("   at most %.2f: %s", most, figure <= most ? "met" : "MISSED");
  std::printf("\n");
  all_met &= figure <= most;
}

double resident_mib() {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return static_cast<double>(pages) / 256;
}

double processor_ms() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return Milliseconds(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec)).count();
}

/// Call look() often enough that it sees pauses one at a time.
class Pauses {
 public:
  Pauses() { lengths_.reserve(1 << 18); }
  void look() {
    const gleaner::statistics now = stats();
    if (now.pauses != last_.pauses) lengths_.push_back(Milliseconds(now.total_pause - last_.total_pause).count());
    last_ = now;
  }
  [[nodiscard]] std::size_t count() const { return lengths_.size(); }
  double percentile(std::size_t percent) {
    std::sort(lengths_.begin(), lengths_.end());
    return lengths_.at((lengths_.size() - 1) * percent / 100);
  }

 private:
  gleaner::statistics last_ = stats();
  std::vector<double> lengths_;
};

struct Cell {
  Cell* next = nullptr;
  std::array<long, 6> data{};
  using gc_fields = gleaner::fields<&Cell::next>;
};
constexpr std::size_t kCellSlot = 64;

void make_garbage(std::size_t bytes) {
  for (std::size_t made = 0; made < bytes; made += 64) gleaner::keep_alive(gc_new<std::array<void*, 8>>());
}

/// 1 GiB of cells, of which a scattered twentieth stays. Gives the MiB kept.
double scatter(Cell*& kept) {
  std::size_t count = 0;
  std::thread([&] {
    for (std::size_t made = 0; made < kGiB; made += kCellSlot) kept = gc_new<Cell>(kept);
    std::minstd_rand random(1);
    for (Cell* cell = kept; cell != nullptr; cell = cell->next, ++count) {
      while (cell->next != nullptr && random() % 20 != 0) cell->next = std::exchange(cell->next->next, nullptr);
    }
  }).join();
  return static_cast<double>(count * sizeof(Cell)) / kMiB;
}

void compaction() {
  Cell* kept = nullptr;
  const double live = scatter(kept);
  const Clock::time_point start = Clock::now();
  gleaner::collect();
  report("collect(), ms", Milliseconds(Clock::now() - start).count());
  report("resident MiB", resident_mib(), 1.5 * live + 32);
  gleaner::keep_alive(kept);
}

void mixed() {
  Cell* kept = nullptr;
  const double live = scatter(kept);
  const gleaner::statistics before = stats();
  const Clock::time_point start = Clock::now();
  while (resident_mib() > 3 * live && Clock::now() < start + 60s) make_garbage(8 * kMiB);
  report("seconds", Milliseconds(Clock::now() - start).count() / 1000);
  report("resident MiB", resident_mib(), 3 * live);
  report("full collections", static_cast<double>(stats().full_collections - before.full_collections), 0);
  gleaner::keep_alive(kept);
}

/// 1 GiB live in short lists that are replaced at random, so that old blocks keep thinning out.
void fragmenting() {
  constexpr std::size_t kLength = 16, kLists = kGiB / kCellSlot / kLength;
  const auto make_list = [] {
    Cell* list = nullptr;
    for (std::size_t i = 0; i < kLength; ++i) list = gc_new<Cell>(list);
    return list;
  };
  Cell** lists = gc_new_array<Cell*>(kLists);
  std::generate_n(lists, kLists, make_list);
  const gleaner::statistics before = stats();
  const Clock::time_point start = Clock::now();
  Pauses pauses;
  std::minstd_rand random(2);
  for (std::size_t step = 0; step < 2 * kLists; ++step) {
    lists[random() % kLists] = make_list();
    make_garbage(4096);
    pauses.look();
  }
  report("seconds", Milliseconds(Clock::now() - start).count() / 1000);
  report("resident MiB", resident_mib());
  report("mixed pauses", static_cast<double>(stats().mixed_collections - before.mixed_collections));
  report("99th percentile pause, ms", pauses.percentile(99), gleaner::stats().concurrent_cycles != 0 ? 5 : kNoTarget);
  report("longest pause, ms", pauses.percentile(100));
}

double median_young_pause() {
  Pauses pauses;
  for (; pauses.count() < 300; pauses.look()) make_garbage(64 << 10);
  return pauses.percentile(50);
}

void idle_threads() {
  const double alone = median_young_pause();
  std::latch done(1);
  std::vector<std::jthread> threads(200);
  for (std::jthread& thread : threads) thread = std::jthread([&] { done.wait(); });
  report("young pause alone, ms", alone);
  report("added by 200 idle threads, ms", median_young_pause() - alone, 1);
  done.count_down();
}

/// Keeps a million things alive and replaces them in turn, so that a million die in each old cycle.
template <class Make>
void million(Make make) {
  constexpr std::size_t kMillion = 1'000'000;
  auto* all = gc_new_array<decltype(make())>(kMillion);
  Pauses pauses;
  const Clock::time_point start = Clock::now();
  for (std::size_t step = 0; step < 6 * kMillion; ++step) {
    all[step % kMillion] = make();
    if (step % 64 == 0) pauses.look();
  }
  report("ns each", Milliseconds(Clock::now() - start).count() / 6);
  report("99th percentile pause, ms", pauses.percentile(99));
  report("longest pause, ms", pauses.percentile(100), 7);
}

void weak_references() {
  million([] {
    auto* target = gc_new<std::array<void*, 4>>();
    return std::pair(target, gleaner::weak(target));
  });
}

void destructors() {
  million([] { return gc_new<std::string>("long enough to need a block from malloc"); });
}

void quiet() {
  Cell* kept = nullptr;
  scatter(kept);
  const Clock::time_point start = Clock::now();
  while (resident_mib() > 200 && Clock::now() < start + 20s) std::this_thread::sleep_for(100ms);
  report("seconds until the memory is back", Milliseconds(Clock::now() - start).count() / 1000, 10);
  std::this_thread::sleep_for(3s);
  const double before = processor_ms();
  std::this_thread::sleep_for(3s);
  report("processor ms in 3 idle seconds", processor_ms() - before, 1);
  gleaner::keep_alive(kept);
}

template <std::size_t Index>
struct Tagged {
  void* value;
};

void many_types() {
  const double before = resident_mib();
  gleaner::keep_alive(gc_new<Tagged<1000>>());
  make_garbage(kMiB);
  report("MiB added by a small program", resident_mib() - before, 4);
  std::latch used(8);
  double peak = 0;
  {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        []<std::size_t... Index>(std::index_sequence<Index...>) {
          for (const void* object : std::array<const void*, sizeof...(Index)>{gc_new<Tagged<Index>>()...})
            gleaner::keep_alive(object);
        }
        (std::make_index_sequence<1000>());
        used.arrive_and_wait();
        if (&thread == threads.data()) peak = resident_mib();
      });
    }
  }
  report("MiB added by 1,000 types on 8 threads", peak - before, 64);
}

struct Scenario {
  const char* name;
  const char* options;
  void (*run)();
};

constexpr std::array<Scenario, 14> kScenarios{{
    {"compaction", "collector=serial", compaction},
    {"compaction", "collector=parnew", compaction},
    {"compaction", "collector=parallel", compaction},
    {"compaction", "collector=cms", compaction},
    {"compaction", "collector=g1", compaction},
    {"mixed", "collector=g1", mixed},
    {"fragmenting", "collector=g1,max_pause=5ms", fragmenting},
    {"fragmenting", "collector=cms,max_pause=5ms", fragmenting},
    {"fragmenting", "collector=parallel", fragmenting},
    {"idle_threads", "young_size=8m", idle_threads},
    {"weak", "", weak_references},
    {"destructors", "", destructors},
    {"quiet", "", quiet},
    {"types", "", many_types},
}};

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> wanted(argv + 1, argv + argc);
  if (wanted.size() == 2 && wanted[0] == "--scenario") {
    kScenarios.at(std::stoul(wanted[1])).run();
    return all_met ? 0 : 1;
  }
  const char* inherited = std::getenv("GLEANER_OPTIONS");
  const std::string further = inherited != nullptr ? inherited : "";
  std::size_t runs = 0;
  for (std::size_t index = 0; index < kScenarios.size(); ++index) {
    const Scenario& scenario = kScenarios[index];
    if (!wanted.empty() && std::find(wanted.begin(), wanted.end(), scenario.name) == wanted.end()) continue;
    std::printf("%s %s\n", scenario.name, scenario.options);
    std::fflush(stdout);
    setenv("GLEANER_OPTIONS", (std::string(scenario.options) + "," + further).c_str(), 1);
    if (fork() == 0) _exit(execl("/proc/self/exe", argv[0], "--scenario", std::to_string(index).c_str(), nullptr));
    int status = 0;
    wait(&status);
    all_met &= status == 0;
    ++runs;
  }
  if (runs == 0) std::fprintf(stderr, "no scenario has that name\n");
  return all_met && runs != 0 ? 0 : 1;
}
