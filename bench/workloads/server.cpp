// A request loop over a large store of JSON-like documents; one request in fifty replaces a stored one.
// Arguments: documents stored (about 6 KiB each), requests. Reports its worst stall.
#include "workload.hpp"

namespace bench::server {

struct Value {
  Array<Ref<Value>> children;
  Array<char> text;
  std::uint32_t size;
};

static Ref<Value> compose(Random& random, int depth) {
  if (depth == 0 || random.below(4) == 0) {
    const std::uint32_t size = 4 + random.below(random.below(16) != 0 ? 40 : 600);
    Array<char> text = make_array<char>(size);
    text[size - 1] = static_cast<char>(size & 127);
    return make<Value>(nullptr, std::move(text), size);
  }
  const std::uint32_t size = 1 + random.below(9);
  Array<Ref<Value>> children = make_array<Ref<Value>>(size);
  for (std::uint32_t i = 0; i < size; ++i) children[i] = compose(random, depth - 1);
  return make<Value>(std::move(children), nullptr, size);
}

static std::uint64_t digest(Borrowed<Value> value) {
  if (value->text) return value->text[value->size - 1];
  std::uint64_t sum = 1;
  for (std::uint32_t i = 0; i < value->size; ++i) sum += digest(value->children[i]);
  return sum;
}

static void discard(Borrowed<Value> value) {
  if (!kManual) return;
  for (std::uint32_t i = 0; value->children && i < value->size; ++i) discard(value->children[i]);
  drop_array(value->children);
  drop_array(value->text);
  drop(value);
}

static std::uint64_t run(Run& run) {
  const std::uint32_t stored = run.argument(0, 20'000);
  const long requests = run.argument(1, 600'000);
  Random random;
  const Array<Ref<Value>> store = make_array<Ref<Value>>(stored);
  for (std::uint32_t i = 0; i < stored; ++i) store[i] = compose(random, 3);
  std::uint64_t sum = 0;
  for (long i = 0; i < requests; ++i) {
    Ref<Value> request = compose(random, 3);
    sum += digest(request);
    if (i % 50 == 0) std::swap(request, store[random.below(stored)]);
    discard(request);
    run.tick();
  }
  for (std::uint32_t i = 0; i < stored; ++i) sum += digest(store[i]);
  return sum;
}

}  // namespace bench::server

WORKLOAD(server, 2'000)
