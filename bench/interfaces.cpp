// Each way to allocate, over sizes and threads. A window of recent objects stays alive, and the rest is garbage.
#include <map>
#include <vector>

#include "workloads/workload.hpp"

#ifdef HEAP_BOEHM
#include <gc/gc_allocator.h>
#endif

namespace bench::interfaces {

constexpr std::size_t kMebibyte = 1 << 20;

#if defined(HEAP_GLEANER)
template <class T>
using Allocator = gleaner::allocator<T>;
#elif defined(HEAP_BOEHM)
template <class T>
using Allocator = gc_allocator<T>;
#else
template <class T>
using Allocator = std::allocator<T>;
#endif

struct Shape {
  std::size_t size;
  std::size_t live_bytes;
  long threads;
};

/// Each thread calls replace(slot) round its share of the window, until all together have allocated `volume` bytes.
template <class Slot, class Replace>
void churn(benchmark::State& state, Shape shape, std::size_t volume, Replace replace) {
  start_heap();
  const std::size_t window = std::max<std::size_t>(1, shape.live_bytes / shape.size / shape.threads);
  const std::size_t steps = std::max(3 * window, volume / shape.size / shape.threads);
  for ([[maybe_unused]] auto iteration : state) {
    sum_on_threads(shape.threads, [&](long /*index*/) {
      const Array<Slot> slots = make_array<Slot>(window);
      for (std::size_t step = 0, at = 0; step < steps; ++step, at = at + 1 == window ? 0 : at + 1) {
        replace(slots[at]);
        benchmark::ClobberMemory();
      }
      benchmark::DoNotOptimize(&slots[0]);
      return std::uint64_t{0};
    });
  }
  state.SetItemsProcessed(static_cast<long>(steps) * shape.threads);
}

/// Small objects cost by their number, and large ones by their bytes.
static std::size_t volume_for(std::size_t size) { return std::min(size * 20'000'000, 2048 * kMebibyte); }

template <std::size_t Size>
struct Object {
  std::array<void*, Size / sizeof(void*)> words;
};

template <std::size_t Size>
void objects(benchmark::State& state) {
  const Shape shape{Size, state.range(1) * kMebibyte, state.range(0)};
  churn<Ref<Object<Size>>>(state, shape, volume_for(Size), [](Ref<Object<Size>>& slot) {
    drop(std::exchange(slot, make<Object<Size>>(std::array<void*, Size / sizeof(void*)>{})));
  });
}

/// Writes to every page, so that memory that is merely reserved does not pass for allocated.
template <class Element>
void arrays(benchmark::State& state) {
  const Shape shape{static_cast<std::size_t>(state.range(0)), 16 * kMebibyte, state.range(1)};
  const std::size_t count = shape.size / sizeof(Element);
  churn<Array<Element>>(state, shape, volume_for(shape.size), [count](Array<Element>& slot) {
    drop_array(std::exchange(slot, make_array<Element>(count)));
    for (std::size_t i = 0; i < count; i += 4096 / sizeof(Element)) benchmark::DoNotOptimize(slot[i] = Element{});
  });
}

template <class Container>
void containers(benchmark::State& state) {
  const long items = state.range(0);
  start_heap();
  for ([[maybe_unused]] auto iteration : state) {
    sum_on_threads(state.range(1), [&](long /*index*/) {
      for (long round = std::max(1L, 8'000'000 / items / state.range(1)); round > 0; --round) {
        Container container;
        for (long i = 0; i < items; ++i) container.insert(container.end(), {i, nullptr});
        benchmark::DoNotOptimize(&*container.begin());
      }
      return std::uint64_t{0};
    });
  }
}

static void once(benchmark::internal::Benchmark* benchmark) {
  benchmark->Iterations(1)->UseRealTime()->Unit(benchmark::kMillisecond);
}
static void by_threads(benchmark::internal::Benchmark* benchmark) {
  once(benchmark->ArgNames({"threads", "live_mib"})->ArgsProduct({{1, 2, 16}, {1}}));
}
static void by_size(benchmark::internal::Benchmark* benchmark) {
  once(benchmark->ArgNames({"bytes", "threads"})
           ->ArgsProduct({{16, 256, 4096, 64 << 10, 1 << 20, 64 << 20}, {1, 2, 16}}));
}
static void by_items(benchmark::internal::Benchmark* benchmark) {
  once(benchmark->ArgNames({"items", "threads"})->ArgsProduct({{8, 100'000}, {1, 2, 16}}));
}

using Vector = std::vector<std::pair<long, void*>, Allocator<std::pair<long, void*>>>;
using Map = std::map<long, void*, std::less<>, Allocator<std::pair<const long, void*>>>;

BENCHMARK(objects<16>)->Name("interface/object_16")->Apply(by_threads);
BENCHMARK(objects<64>)->Name("interface/object_64")->Apply(by_threads)->Args({1, 64})->Args({1, 640});
BENCHMARK(objects<1024>)->Name("interface/object_1024")->Apply(by_threads);
BENCHMARK(objects<1024>)->Name("huge/object_1024")->Apply(once)->Args({2, 820})->Args({2, 8192});
BENCHMARK(arrays<char>)->Name("interface/char_array")->Apply(by_size);
BENCHMARK(arrays<void*>)->Name("interface/pointer_array")->Apply(by_size);
BENCHMARK(containers<Vector>)->Name("interface/allocator_vector")->Apply(by_items);
BENCHMARK(containers<Map>)->Name("interface/allocator_map")->Apply(by_items);

/// Makes two million small objects, with `replace` doing something more for each.
template <class Slot, class Replace>
void enrol_extra(const char* name, Replace replace) {
  const auto run = [replace](benchmark::State& state) {
    churn<Slot>(state, {64, state.range(1) * kMebibyte, state.range(0)}, 64 * 2'000'000, replace);
  };
  benchmark::RegisterBenchmark(name, run)->Apply(by_threads)->Args({1, 64});
}

struct Mortal {
  long value = 0;
  ~Mortal() { benchmark::DoNotOptimize(value); }
};

[[maybe_unused]] const bool kExtrasEnrolled = [] {
  enrol_extra<Ref<Mortal>>("interface/destructor", [](Ref<Mortal>& slot) {
    drop(std::exchange(slot, make<Mortal>()));
#ifdef HEAP_BOEHM
    const auto destroy = [](void* object, void* /*data*/) { static_cast<Mortal*>(object)->~Mortal(); };
    GC_register_finalizer_no_order(slot, destroy, nullptr, nullptr, nullptr);
#endif
  });
  using Small [[maybe_unused]] = Object<32>;
#if defined(HEAP_GLEANER)
  enrol_extra<gleaner::weak<Small>>("interface/weak", [](gleaner::weak<Small>& slot) {
    benchmark::DoNotOptimize(std::exchange(slot, make<Small>()).get());
  });
  enrol_extra<gleaner::soft<Small>>("interface/soft", [](gleaner::soft<Small>& slot) {
    benchmark::DoNotOptimize(std::exchange(slot, make<Small>()).get());
  });
  enrol_extra<Small*>("interface/when_reclaimed",
                      [](Small*& slot) { gleaner::when_reclaimed(slot = make<Small>(), [] {}); });
  enrol_extra<Small*>("interface/weak_map", [](Small*& slot) {
    static gleaner::weak_map<Small, Small> map;
    if (slot != nullptr) benchmark::DoNotOptimize(map.get(slot));
    map.set(slot = make<Small>(), make<Small>());
  });
#elif defined(HEAP_BOEHM)
  enrol_extra<GC_hidden_pointer>("interface/weak", [](GC_hidden_pointer& slot) {
    const auto reveal = [](void* link) { return GC_REVEAL_POINTER(*static_cast<GC_hidden_pointer*>(link)); };
    benchmark::DoNotOptimize(GC_call_with_alloc_lock(reveal, &slot));
    GC_unregister_disappearing_link(reinterpret_cast<void**>(&slot));
    Small* object = make<Small>();
    slot = GC_HIDE_POINTER(object);
    GC_general_register_disappearing_link(reinterpret_cast<void**>(&slot), object);
  });
#elif defined(HEAP_SHARED)
  enrol_extra<std::weak_ptr<Small>>("interface/weak", [](std::weak_ptr<Small>& slot) {
    benchmark::DoNotOptimize(std::exchange(slot, make<Small>()).lock());
  });
#endif
  return true;
}();

}  // namespace bench::interfaces
