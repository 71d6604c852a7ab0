// Two threads answer queries over a table that never changes. Each query joins rows into short-lived tuples, sorts them
// by merging lists, and leaves a summary in a cache. Arguments: rows, threads. Reports the first thread's worst stall.
#include "workload.hpp"

namespace bench::queries {

struct Row {
  Ref<Row> parent;
  Array<char> name;
  std::uint32_t amount;
};

struct Tuple {
  Ref<Tuple> next;
  const Row* row;
  std::uint32_t key;
};

static Ref<Tuple> merge(Ref<Tuple> left, Ref<Tuple> right) {
  Ref<Tuple> first = nullptr;
  Ref<Tuple>* end = &first;
  while (left || right) {
    Ref<Tuple>& least = !right || (left && left->key <= right->key) ? left : right;
    *end = make<Tuple>(nullptr, least->row, least->key);
    end = &(*end)->next;
    drop(std::exchange(least, std::exchange(least->next, nullptr)));
  }
  return first;
}

static Ref<Tuple> select(const Array<Ref<Row>>& table, std::uint32_t first, std::uint32_t count) {
  if (count > 1) return merge(select(table, first, count / 2), select(table, first + count / 2, count - count / 2));
  const Row& row = *table[first];
  return make<Tuple>(nullptr, &row, row.amount + (row.parent ? row.parent->amount : 0));
}

static std::uint64_t consume(Ref<Tuple> tuples) {
  std::uint64_t sum = 0;
  while (tuples) {
    sum = sum * 3 + tuples->key + static_cast<std::uint64_t>(tuples->row->name[0]);
    drop(std::exchange(tuples, std::exchange(tuples->next, nullptr)));
  }
  return sum;
}

static std::uint64_t run(Run& run) {
  constexpr std::uint32_t kLongest = 200, kCached = 512;
  const std::uint32_t rows = run.argument(0, 1'000'000);
  const Array<Ref<Row>> table = make_array<Ref<Row>>(rows);
  Random random;
  for (std::uint32_t i = 0; i < rows; ++i) {
    table[i] = make<Row>(i % 16 != 0 ? table[i - i % 16] : nullptr, make_array<char>(8 + random.below(40)),
                         random.below(1000));
    table[i]->name[0] = static_cast<char>(i & 63);
  }
  return sum_on_threads(run.argument(1, 2), [&](long thread) {
    Random own{static_cast<std::uint64_t>(thread) + 1};
    const Array<Ref<Tuple>> cache = make_array<Ref<Tuple>>(kCached);
    std::uint64_t sum = 0;
    for (std::uint32_t query = 0; query < rows / 8; ++query) {
      const std::uint32_t first = own.below(rows - kLongest);
      Ref<Tuple> answer = select(table, first, 1 + own.below(kLongest));
      if (query % 8 == 0) std::swap(answer, cache[own.below(kCached)]);
      sum += consume(std::move(answer));
      if (thread == 0) run.tick();
    }
    return sum;
  });
}

}  // namespace bench::queries

WORKLOAD(queries, 2'000)
