// The time of each call that an embedding program makes. Run `bench_embedding` from the build's bench folder.
#include <benchmark/benchmark.h>

#include <array>
#include <gleaner/gtest.hpp>

namespace {

using namespace gleaner;
using namespace std::chrono_literals;
using benchmark::DoNotOptimize;
using benchmark::State;

struct Item {
  Item* next;
  long value;
};

struct Base {
  long tag;
};
struct Derived : Item, Base {};

/// Registers a benchmark that repeats `call`. The time is that on the clock, so it includes the collections.
template <class Call>
auto* time_call(const char* name, Call call) {
  return benchmark::RegisterBenchmark(name,
                                      [call](State& state) {
                                        for ([[maybe_unused]] auto iteration : state) call(state);
                                      })
      ->UseRealTime();
}

/// The compiler does not know this size, which is the usual case for an array.
std::size_t size_of(State& state) { return static_cast<std::size_t>(state.range(0)); }

void time_allocation() {
  const auto with_sizes = [](const char* name, auto allocate) {
    time_call(name, [allocate](State& state) { DoNotOptimize(allocate(size_of(state))); })
        ->Arg(24)
        ->Arg(200)
        ->Arg(2000);
  };
  with_sizes("gc_new_array<void*>", [](std::size_t size) { return gc_new_array<void*>(size / sizeof(void*)); });
  with_sizes("gleaner_malloc", [](std::size_t size) { return gleaner_malloc(size); });
  with_sizes("gc_new_array<char>", [](std::size_t size) { return gc_new_array<char>(size); });
  with_sizes("gleaner_malloc_pointer_free", [](std::size_t size) { return gleaner_malloc_pointer_free(size); });
  with_sizes("gc_new_trailing",
             [](std::size_t size) { return gc_new_trailing<Item, void*>((size - sizeof(Item)) / sizeof(void*)); });
  time_call("gleaner_realloc/24_to_200", [](State&) { DoNotOptimize(gleaner_realloc(gleaner_malloc(24), 200)); });
  time_call("gleaner_free/with_malloc", [](State&) { gleaner_free(gleaner_malloc(24)); });
}

void time_references() {
  static Derived* const target = gc_new<Derived>();
  static weak<Derived> reference(target), twin(target);
  time_call("gleaner_weak_make/new_object", [](State&) { DoNotOptimize(gleaner_weak_make(gleaner_malloc(24))); });
  time_call("gleaner_weak_make/again", [](State&) { DoNotOptimize(gleaner_weak_make(target)); });
  time_call("gleaner_weak_get", [](State&) { DoNotOptimize(reference.get()); });
  time_call("gleaner_weak_equal", [](State&) { DoNotOptimize(reference == twin); });
  time_call("gleaner_weak_hash", [](State&) { DoNotOptimize(reference.hash()); });
  time_call("weak/to_base", [](State&) { DoNotOptimize(weak<Base>(reference)); });
  time_call("gleaner_keep_alive", [](State&) { gleaner_keep_alive(target); });

  static weak_map<Item, Item> map;
  static std::array<Item*, 1000> keys;
  for (Item*& key : keys) map.set(key = gc_new<Item>(), target);
  time_call("weak_map/contains", [](State&) { DoNotOptimize(map.contains(keys[500])); });
  time_call("weak_map/iterate_1000", [](State&) {
    for (const auto& entry : map) DoNotOptimize(entry.second);
  });
}

void time_control() {
  time_call("no_pause", [](State&) { const no_pause guard; });
  time_call("add_external_bytes/add_and_remove", [](State&) {
    add_external_bytes(64);
    add_external_bytes(-64);
  });
  time_call("stats", [](State&) { DoNotOptimize(stats()); });
  time_call("configure", [](State&) { configure("time_ratio=19"); });
  time_call("run_destructors/none_pending", [](State&) { DoNotOptimize(run_destructors()); });
  time_call("run_destructors_for/none_pending", [](State&) { DoNotOptimize(run_destructors(1ms)); });
  time_call("collect/small_heap", [](State&) { collect(); });
}

/// These change how the collector works for the rest of the run, so they come last.
void time_destructors_and_loans() {
  time_call("gleaner_set_finalizer/with_malloc_and_call", [](State&) {
    gleaner_set_finalizer(
        gleaner_malloc(24), [](void*, void*) {}, nullptr);
  });
  time_call("stop_destructors/none_running", [](State&) { DoNotOptimize(stop_destructors()); });
  time_call("collect_for/nothing_due", [](State&) { DoNotOptimize(collect_for(3ms)); });
}

template <class Call>
void time_with_live_items(const char* name, Call call) {
  benchmark::RegisterBenchmark(name,
                               [call](State& state) {
                                 Item* list = nullptr;
                                 for (long i = 0; i < state.range(0); ++i) list = gc_new<Item>(list, i);
                                 for ([[maybe_unused]] auto iteration : state) call();
                                 keep_alive(list);
                               })
      ->Arg(1000)
      ->Arg(1'000'000)
      ->UseRealTime()
      ->Unit(benchmark::kMillisecond);
}

}  // namespace

int main(int argc, char** argv) {
  time_allocation();
  time_references();
  time_control();
  time_with_live_items("live_count", [] { DoNotOptimize(live_count<Item>()); });
  time_with_live_items("leaves_nothing", [] { DoNotOptimize(static_cast<bool>(leaves_nothing([] {}))); });
  time_destructors_and_loans();
  benchmark::Initialize(&argc, argv);
  return benchmark::RunSpecifiedBenchmarks() != 0 ? 0 : 1;
}
