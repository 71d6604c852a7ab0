// A hash table whose entries are replaced at random: old pages are written all over, and little dies young.
// Argument: keys.
#include "workload.hpp"

namespace bench::cache {

struct Entry {
  Ref<Entry> next;
  std::uint32_t key;
  std::uint32_t length;
  Array<char> value;
};

static std::uint64_t run(Run& run) {
  const std::uint32_t keys = run.argument(0, 1'000'000);
  const std::uint32_t buckets = keys / 2;
  const Array<Ref<Entry>> table = make_array<Ref<Entry>>(buckets);
  Random random;
  std::uint64_t sum = 0;
  for (long i = 0; i < 8L * keys; ++i) {
    const std::uint32_t key = random.below(keys);
    const std::uint32_t length = 16 + random.below(200);
    Ref<Entry>* link = &table[key % buckets];
    while (*link && (*link)->key != key) link = &(*link)->next;
    const Ref<Entry> old = std::move(*link);
    Array<char> value = make_array<char>(length);
    value[length - 1] = static_cast<char>(i & 127);
    *link = make<Entry>(old ? old->next : nullptr, key, length, std::move(value));
    if (!old) continue;
    sum += old->value[old->length - 1];
    drop_array(old->value);
    drop(old);
  }
  return sum;
}

}  // namespace bench::cache

WORKLOAD(cache, 10'000)
