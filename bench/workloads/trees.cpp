// Short-lived binary trees beside one long-lived tree. Arguments: depth, threads.
#include "workload.hpp"

namespace bench::trees {

struct Node {
  Ref<Node> left;
  Ref<Node> right;
};

static Ref<Node> grow(long depth) {
  if (depth == 0) return make<Node>(nullptr, nullptr);
  return make<Node>(grow(depth - 1), grow(depth - 1));
}

static std::uint64_t count(Borrowed<Node> node) { return node->left ? 1 + count(node->left) + count(node->right) : 1; }

static void fell(Borrowed<Node> node) {
  if (!kManual || !node) return;
  fell(node->left);
  fell(node->right);
  drop(node);
}

static std::uint64_t run(Run& run) {
  const long top = run.argument(0, 20);
  const long threads = run.argument(1, 1);
  const Ref<Node> keeper = grow(top);
  const std::uint64_t total = sum_on_threads(threads, [=](long /*index*/) {
    std::uint64_t sum = 0;
    for (long depth = 4; depth <= top - 2; depth += 4) {
      for (long i = (1L << (top - depth + 4)) / threads; i > 0; --i) {
        const Ref<Node> tree = grow(depth);
        sum += count(tree);
        fell(tree);
      }
    }
    return sum;
  });
  return total + count(keeper);
}

}  // namespace bench::trees

WORKLOAD(trees, 12)
