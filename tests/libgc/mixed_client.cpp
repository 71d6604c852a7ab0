// A program half way through its migration: objects from gc_new and from GC_malloc hold each other.
#include <gc/gc.h>

#include <cstdio>
#include <gleaner/gc.hpp>

namespace {

struct Cell {
  Cell** next;
  long value;
  using gc_fields = gleaner::fields<&Cell::next>;
};

}  // namespace

int main() {
  constexpr long kLength = 10000;
  Cell* head = nullptr;
  for (long value = 0; value < kLength; ++value) {
    auto* box = static_cast<Cell**>(GC_MALLOC(sizeof head));
    *box = head;
    head = gleaner::gc_new<Cell>(box, value);
  }
  // A setter of Boehm's must not undo a limit from configure(), even one that was in force already.
  GC_set_max_heap_size(64 << 20);
  GC_gcollect();
  gleaner::configure("max_heap=64m");
  GC_set_max_heap_size(1 << 30);
  GC_gcollect();
  GC_set_warn_proc(GC_ignore_warn_proc);
  if (GC_MALLOC_ATOMIC(100 << 20) != nullptr) return 1;
  // From here on only gc_new allocates, and that must still lead to collections.
  const GC_word before = GC_get_gc_no();
  for (long made = 0; made < 2'000'000; ++made) gleaner::keep_alive(gleaner::gc_new<Cell>(nullptr, -1));
  const bool collected = GC_get_gc_no() > before;
  gleaner::collect();
  long expected = kLength;
  for (; head != nullptr && head->value == expected - 1; head = *head->next) --expected;
  std::puts(!collected ? "not collected" : expected == 0 ? "intact" : "broken");
}
