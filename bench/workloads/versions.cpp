// A persistent search tree, updated by path copying, with a window of old versions kept. Argument: keys.
// The versions share nodes, so there is no form with new and delete.
#include "workload.hpp"

#ifndef HEAP_MANUAL
namespace bench::versions {

struct Node {
  Ref<Node> left;
  Ref<Node> right;
  std::uint32_t key;
  std::uint32_t value;
};

static Ref<Node> put(Borrowed<Node> node, std::uint32_t key, std::uint32_t value) {
  if (!node) return make<Node>(nullptr, nullptr, key, value);
  if (key < node->key) return make<Node>(put(node->left, key, value), node->right, node->key, node->value);
  if (key > node->key) return make<Node>(node->left, put(node->right, key, value), node->key, node->value);
  return make<Node>(node->left, node->right, key, value);
}

static std::uint64_t total(Borrowed<Node> node) {
  return node ? node->value + total(node->left) + total(node->right) : 0;
}

static std::uint64_t run(Run& run) {
  constexpr long kWindow = 16;
  const std::uint32_t keys = run.argument(0, 200'000);
  const Array<Ref<Node>> window = make_array<Ref<Node>>(kWindow);
  Ref<Node> root = nullptr;
  Random random;
  for (long i = 0; i < 12L * keys; ++i) {
    root = put(root, random.below(keys), i);
    if (i % 4096 == 0) window[i / 4096 % kWindow] = root;
  }
  std::uint64_t sum = total(root);
  for (long i = 0; i < kWindow; ++i) sum += total(window[i]);
  return sum;
}

}  // namespace bench::versions

WORKLOAD(versions, 2'000)
#endif
