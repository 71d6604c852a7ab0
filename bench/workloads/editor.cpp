// A text held as a persistent rope, edited around a wandering cursor, with a history for undo. Argument: leaves.
// Reports its worst stall. The versions share nodes, so there is no form with new and delete.
#include <cstring>

#include "workload.hpp"

#ifndef HEAP_MANUAL
namespace bench::editor {

struct Rope {
  Ref<Rope> left;
  Ref<Rope> right;
  Array<char> text;
  std::size_t length;
};

static Ref<Rope> leaf(std::size_t length, char fill) {
  Array<char> text = make_array<char>(length);
  std::memset(&text[0], fill, length);
  return make<Rope>(nullptr, nullptr, std::move(text), length);
}

static Ref<Rope> join(Borrowed<Rope> left, Borrowed<Rope> right) {
  return make<Rope>(left, right, nullptr, left->length + right->length);
}

static Ref<Rope> build(long leaves, Random& random) {
  if (leaves == 1) return leaf(40 + random.below(120), 'a');
  const Ref<Rope> left = build(leaves / 2, random);
  return join(left, build(leaves - leaves / 2, random));
}

/// Types a character at `position`. A leaf that has grown long loses its end instead, so the rope keeps its shape.
static Ref<Rope> type(Borrowed<Rope> rope, std::size_t position, char key) {
  if (rope->text) {
    const std::size_t length = rope->length < 200 ? rope->length + 1 : position + 1;
    Array<char> text = make_array<char>(length);
    std::memcpy(&text[0], &rope->text[0], position);
    text[position] = key;
    std::memcpy(&text[0] + position + 1, &rope->text[0] + position, length - position - 1);
    return make<Rope>(nullptr, nullptr, std::move(text), length);
  }
  if (position < rope->left->length) return join(type(rope->left, position, key), rope->right);
  return join(rope->left, type(rope->right, position - rope->left->length, key));
}

static std::uint64_t run(Run& run) {
  constexpr long kUndoLevels = 1000;
  const long leaves = run.argument(0, 400'000);
  Random random;
  Ref<Rope> text = build(leaves, random);
  const Array<Ref<Rope>> history = make_array<Ref<Rope>>(kUndoLevels);
  std::uint64_t sum = 0;
  for (long word = 0, cursor = 0; word < leaves / 2; ++word) {
    cursor += random.below(16) == 0 ? random.next() : random.below(80);
    history[word % kUndoLevels] = text;
    for (std::uint32_t left = 2 + random.below(8); left > 0; --left)
      text = type(text, ++cursor % text->length, static_cast<char>('a' + left));
    if (random.below(50) == 0) text = history[(word - std::min<long>(word, random.below(5))) % kUndoLevels];
    sum += text->length;
    if (word % 16 == 0) run.tick();
  }
  return sum;
}

}  // namespace bench::editor

WORKLOAD(editor, 1'000)
#endif
