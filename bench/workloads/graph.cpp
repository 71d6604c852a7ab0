// Cyclic graphs that are built, rewired, walked and dropped whole. Arguments: graphs kept, replacements per graph kept.
// Reports its worst stall.
#include "workload.hpp"

namespace bench::graph {

struct Vertex;

struct Edge {
  Ref<Vertex> target;
  Ref<Edge> next;
};

struct Vertex {
  Ref<Vertex> ring;
  Ref<Edge> edges;
  std::uint32_t weight;
};

static void connect(Borrowed<Vertex> from, Borrowed<Vertex> to) {
  from->edges = make<Edge>(to, std::move(from->edges));
}

/// A ring with two-way chords.
static Ref<Vertex> build(Random& random) {
  const std::uint32_t size = 8 + random.below(random.below(32) != 0 ? 100 : 3000);
  const Array<Ref<Vertex>> all = make_array<Ref<Vertex>>(size);
  for (std::uint32_t i = 0; i < size; ++i) all[i] = make<Vertex>(nullptr, nullptr, random.below(1000));
  for (std::uint32_t i = 0; i < size; ++i) {
    Borrowed<Vertex> other = all[random.below(size)];
    all[i]->ring = all[(i + 1) % size];
    connect(all[i], other);
    connect(other, all[i]);
  }
  Ref<Vertex> first = all[0];
  drop_array(all);
  return first;
}

/// A random walk that leaves a shortcut behind.
static std::uint64_t wander(Borrowed<Vertex> start, Random& random) {
  const Ref<Vertex>* at = &start;
  std::uint64_t sum = 0;
  for (int step = 0; step < 24; ++step) {
    at = random.below(3) == 0 ? &(*at)->ring : &(*at)->edges->target;
    sum += (*at)->weight;
  }
  connect(Ref<Vertex>(*at), start);
  return sum;
}

/// Without a collector, every cycle must be cut by hand.
static void dismantle(Borrowed<Vertex> first) {
  if (kCollected) return;
  for (Ref<Vertex> vertex = std::exchange(first->ring, nullptr); vertex;) {
    while (vertex->edges) drop(std::exchange(vertex->edges, std::exchange(vertex->edges->next, nullptr)));
    drop(std::exchange(vertex, std::exchange(vertex->ring, nullptr)));
  }
}

static std::uint64_t run(Run& run) {
  const std::uint32_t kept = run.argument(0, 5'000);
  const Array<Ref<Vertex>> graphs = make_array<Ref<Vertex>>(kept);
  Random random;
  for (std::uint32_t i = 0; i < kept; ++i) graphs[i] = build(random);
  std::uint64_t sum = 0;
  for (long i = run.argument(1, 40) * kept; i > 0; --i) {
    Ref<Vertex> fresh = build(random);
    sum += wander(fresh, random);
    sum += wander(graphs[random.below(kept)], random);
    if (i % 8 == 0) std::swap(fresh, graphs[random.below(kept)]);
    dismantle(fresh);
    run.tick();
  }
  return sum;
}

}  // namespace bench::graph

WORKLOAD(graph, 300)
