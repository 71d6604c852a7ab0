// Descriptions of the heap and the tables, on standard output, for a person who is debugging.

#include "compat/layer.hpp"

namespace gleaner::libgc {
namespace {

/// The objects of one block, or one large object.
struct Region {
  Object first;
  std::size_t objects, marked;

  void print() const {
    if (objects == 0) return;
    GC_printf("  %p: kind %u, %zu objects of %zu bytes, %zu marked\n", first.start.down(detail::block_bytes).as(),
              number_of(first.kind), objects, Bytes{first.size}, marked);
  }
};

void print_table(abi::Table table, const char* title, const char* key, const char* other) {
  GC_printf("%s:\n", title);
  abi::TableEntry entry;
  for (std::size_t index = 0; (entry = gleaner_libgc_table_entry(table, index)).key; ++index)
    GC_printf("  %s %p, %s %p\n", key, entry.key.as(), other, entry.other.as());
}

}  // namespace

GLEANER_EXPORT void GC_dump_regions() {
  ensure_started();
  GC_printf("Blocks in use:\n");
  Region region{};
  for_each_object([&](Object object) {
    if (object.start.down(detail::block_bytes) != region.first.start.down(detail::block_bytes))
      std::exchange(region, {object, 0, 0}).print();
    ++region.objects;
    region.marked += gleaner_libgc_is_marked(object) ? 1 : 0;
  });
  region.print();
}

GLEANER_EXPORT void GC_dump_finalization() {
  print_table(abi::Table::short_links, "Disappearing links", "link", "object");
  print_table(abi::Table::long_links, "Long links", "link", "object");
  print_table(abi::Table::finalizers, "Finalizers", "object", "data");
}

}  // namespace gleaner::libgc
