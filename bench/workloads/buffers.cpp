// Text buffers and pointer vectors that grow by doubling, from a few bytes to several megabytes, and start over.
// Argument: buffers filled.
#include <cstring>

#include "workload.hpp"

namespace bench::buffers {

template <class T>
struct Buffer {
  Array<T> items;
  std::size_t size;
  std::size_t capacity;

  /// Makes room for `count` more items, and gives the first.
  T* extend(std::size_t count) {
    if (size + count > capacity) {
      capacity = std::max(2 * capacity, size + count);
      Array<T> larger = make_array<T>(capacity);
      if (items) std::move(&items[0], &items[0] + size, &larger[0]);
      drop_array(std::exchange(items, std::move(larger)));
    }
    return &items[std::exchange(size, size + count)];
  }
};

struct Line {
  std::size_t start;
  std::size_t length;
};

struct Document {
  Buffer<char> text;
  Buffer<Ref<Line>> lines;
  std::size_t wanted_lines;
};

/// Most are short, and a few are thousands of times longer.
static Ref<Document> begin_document(Random& random) {
  const std::uint32_t longest = random.below(8) != 0 ? 64 : random.below(16) != 0 ? 2'000 : 60'000;
  return make<Document>(Buffer<char>{}, Buffer<Ref<Line>>{}, std::size_t{1} + random.below(longest));
}

static std::uint64_t finish(Borrowed<Document> document) {
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < document->lines.size; ++i) {
    Borrowed<Line> line = document->lines.items[i];
    sum += document->text.items[line->start + line->length - 1];
    drop(line);
  }
  drop_array(document->text.items);
  drop_array(document->lines.items);
  drop(document);
  return sum;
}

static std::uint64_t run(Run& run) {
  constexpr std::uint32_t kOpen = 32;
  Random random;
  const Array<Ref<Document>> open = make_array<Ref<Document>>(kOpen);
  for (std::uint32_t i = 0; i < kOpen; ++i) open[i] = begin_document(random);
  std::uint64_t sum = 0;
  for (long left = run.argument(0, 50'000); left > 0;) {
    Ref<Document>& document = open[random.below(kOpen)];
    for (int burst = 0; burst < 16; ++burst) {
      const std::size_t length = 1 + random.below(120);
      *document->lines.extend(1) = make<Line>(document->text.size, length);
      std::memset(document->text.extend(length), static_cast<int>(length), length);
    }
    if (document->lines.size < document->wanted_lines) continue;
    sum += finish(std::exchange(document, begin_document(random)));
    --left;
  }
  return sum;
}

}  // namespace bench::buffers

WORKLOAD(buffers, 500)
