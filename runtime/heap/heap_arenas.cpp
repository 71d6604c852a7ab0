#include "runtime/heap/heap_arenas.hpp"

#include "platform/pages.hpp"

namespace gleaner::runtime {

Address HeapArenas::allocate(Half half, Bytes size, Bytes alignment) {
  const auto index = static_cast<unsigned>(half);
  if (!is_created_[index]) {
    // The heap starts with a gap, so that a pointer just before its first block is still in its range.
    is_created_[index] =
        arenas_[index].create({heap.range(half).begin + kHugePageBytes, heap.range(half).end}, [](Range more) {
          // Nothing else below `more` is committed again, since the program may have protected its own pages there.
          const bool is_first = (more.begin - heap.base) % (heap.size / 2) == kHugePageBytes;
          return heap.commit({more.begin - (is_first ? kHugePageBytes : 0), more.end});
        });
  }
  return is_created_[index] ? arenas_[index].allocate(size, alignment) : Address();
}

void HeapArenas::release(Range blocks) {
  platform::prefer_huge_pages(blocks, false);  // Or the kernel would fill the hole again.
  platform::release(blocks);
  heap.for_each_slot_table({heap.block_at(blocks.begin), heap.block_at(blocks.end)}, [](Range entries) {
    platform::release({entries.begin.up(kPageBytes), entries.end.down(kPageBytes)});
  });
}

}  // namespace gleaner::runtime
