// Runs the marker's scalar path with each of its purposes, while the verifier checks every trace.
#include <gtest/gtest.h>

#include <atomic>
#include <gleaner/gc.hpp>
#include <vector>

#include "platform/x86_64/word_filter.hpp"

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

class ScalarMarker : public testing::Test {
  void SetUp() override { ASSERT_FALSE(gleaner::platform::has_word_vectors()); }
};

TEST_F(ScalarMarker, KeepsWhatIsReachableAndNothingMore) {
  const auto before = gleaner::stats();
  const std::vector<Node*> in_large_block(5000, make_tree(14));
  for (int round = 0; round < 200; ++round) ASSERT_EQ(count(make_tree(10)), 1023);
  gleaner::collect();
  EXPECT_EQ(count(in_large_block.back()), 16383);
  EXPECT_GT(gleaner::stats().reclaimed_bytes - before.reclaimed_bytes, sizeof(Node) * 1023 * 180);
}

TEST_F(ScalarMarker, SparesWhatDestructorsRead) {
  for (int made = 0; made < 4000; ++made) gleaner::gc_new<Owner>();
  gleaner::collect();
  EXPECT_GT(destroyed, 3900);
  EXPECT_EQ(damaged, 0);
}

TEST_F(ScalarMarker, ReclaimsTheBlocksOfSkippedDestructors) {
  const auto before = gleaner::stats();
  for (int made = 0; made < 1000; ++made) gleaner::gc_new<Skipper>();
  gleaner::collect();
  EXPECT_GT(gleaner::stats().reclaimed_bytes - before.reclaimed_bytes, 900U * 4000);
}

}  // namespace
