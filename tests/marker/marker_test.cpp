// Runs the marker's loops with each of its purposes, in one width of vector, while the verifier checks every trace.
#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <gleaner/gc.hpp>
#include <span>
#include <vector>

#include "platform/x86_64/vector_width.hpp"
#include "tests/support/collecting.hpp"

namespace {

struct Node {
  Node* left;
  Node* right;
};

Node* make_tree(int depth) {
  return depth == 0 ? nullptr : gleaner::gc_new<Node>(Node{make_tree(depth - 1), make_tree(depth - 1)});
}
int count(const Node* tree) { return tree == nullptr ? 0 : 1 + count(tree->left) + count(tree->right); }

std::atomic<int> destroyed{0}, damaged{0};

/// Its trees are reached only through a malloc block.
struct Owner {
  std::vector<Node*> trees{make_tree(4), make_tree(4)};
  ~Owner() {
    ++destroyed;
    if (count(trees[0]) + count(trees[1]) != 30) ++damaged;
  }
};

struct Skipper {
  std::vector<char> buffer = std::vector<char>(4000);
};

}  // namespace

template <>
struct gleaner::skip_destructor<Skipper> : std::true_type {};

namespace {

using gleaner::Bytes;
using gleaner::Word;
using gleaner::test::collect_fully;
using gleaner::test::leaving_no_trace;

TEST(Marker, UsesNoVectorsThatAreHidden) {
  using gleaner::platform::VectorWidth;
  const std::string_view tunables = std::getenv("GLIBC_TUNABLES");
  const VectorWidth widest = tunables.ends_with("-AVX2")      ? VectorWidth::sse2
                             : tunables.ends_with("-AVX512F") ? VectorWidth::avx2
                                                              : VectorWidth::avx512;
  EXPECT_LE(gleaner::platform::best_vector_width(), widest);
}

std::size_t count_live(const std::vector<gleaner::weak<Node>>& nodes) {
  return static_cast<std::size_t>(std::ranges::count_if(nodes, [](const auto& node) { return bool(node); }));
}

// The sizes cover blocks that are cut into lines, those too long for that, and large ones.
TEST(Marker, FindsAPointerAtEveryByteOfAMallocBlock) {
  for (const Word tag : {Word{0}, Word{0xfff9} << 48}) {
    std::vector<std::vector<char>> blocks;
    std::vector<gleaner::weak<Node>> nodes;
    leaving_no_trace([&] {
      for (const Bytes size : {15, 31, 47, 111, 207, 447, 511, 575, 2303, 4095, 40'000}) {
        for (Bytes at = 0; at + sizeof(Word) <= size;
             at += at % 2048 < 80 || at % 2048 > 2030 || at + 80 > size ? 1 : 29) {
          if (at > 4200 && at + 20 < size) continue;
          auto* node = gleaner::gc_new<Node>();
          nodes.emplace_back(node);
          const Word word = reinterpret_cast<Word>(node) | tag;
          std::memcpy(&blocks.emplace_back(size)[at], &word, sizeof word);
        }
      }
    });
    collect_fully();
    EXPECT_EQ(count_live(nodes), nodes.size());
    for (std::vector<char>& block : blocks) std::ranges::fill(block, 0);
    collect_fully();
    EXPECT_LT(count_live(nodes), 4U);
  }
}

// Every other array is dead, and shares its first and last line with live ones.
TEST(Marker, ScansEveryWordOfAnObjectAndNoneOfItsNeighbours) {
  std::vector<Node**> arrays;
  std::vector<gleaner::weak<Node>> kept, dropped;
  leaving_no_trace([&] {
    for (std::size_t length = 1; length < 80; ++length) {
      for (int made = 0; made < 16; ++made) {
        Node** array = gleaner::gc_new_array<Node*>(length);
        for (Node*& element : std::span(array, length))
          (made % 2 == 0 ? kept : dropped).emplace_back(element = gleaner::gc_new<Node>());
        if (made % 2 == 0) arrays.push_back(array);
      }
    }
  });
  collect_fully();
  EXPECT_EQ(count_live(kept), kept.size());
  EXPECT_LT(count_live(dropped), 100U);
  gleaner::keep_alive(arrays.data());
}

TEST(Marker, KeepsWhatIsReachableAndNothingMore) {
  const auto before = gleaner::stats();
  const std::vector<Node*> in_large_block(5000, make_tree(14));
  for (int round = 0; round < 200; ++round) ASSERT_EQ(count(make_tree(10)), 1023);
  gleaner::collect();
  EXPECT_EQ(count(in_large_block.back()), 16383);
  EXPECT_GT(gleaner::stats().reclaimed_bytes - before.reclaimed_bytes, sizeof(Node) * 1023 * 180);
}

TEST(Marker, SparesWhatDestructorsRead) {
  for (int made = 0; made < 4000; ++made) gleaner::gc_new<Owner>();
  gleaner::collect();
  EXPECT_GT(destroyed, 3900);
  EXPECT_EQ(damaged, 0);
}

TEST(Marker, ReclaimsTheBlocksOfSkippedDestructors) {
  const auto before = gleaner::stats();
  for (int made = 0; made < 1000; ++made) gleaner::gc_new<Skipper>();
  gleaner::collect();
  EXPECT_GT(gleaner::stats().reclaimed_bytes - before.reclaimed_bytes, 900U * 4000);
}

}  // namespace
