// A splay tree of records that come and go. Every access rewrites pointers in old nodes. Argument: records held.
// Reports its worst stall.
#include "workload.hpp"

namespace bench::splay {

/// A small tree with text at its leaves.
struct Payload {
  Ref<Payload> left;
  Ref<Payload> right;
  Array<char> text;
};

struct Node {
  std::array<Ref<Node>, 2> child;
  Ref<Payload> payload;
  std::uint32_t key;
};

static Ref<Payload> make_payload(int depth, std::uint32_t key) {
  if (depth > 0) return make<Payload>(make_payload(depth - 1, key), make_payload(depth - 1, key / 3), nullptr);
  Array<char> text = make_array<char>(12 + key % 32);
  text[0] = static_cast<char>(key & 127);
  return make<Payload>(nullptr, nullptr, std::move(text));
}

static std::uint64_t consume(Borrowed<Payload> payload) {
  const std::uint64_t sum = payload->text ? payload->text[0] : consume(payload->left) + consume(payload->right);
  drop_array(payload->text);
  drop(payload);
  return sum;
}

/// Brings `key`, or a neighbour of it, to the root, from the top down.
static Ref<Node> splay(Ref<Node> root, std::uint32_t key) {
  std::array<Ref<Node>, 2> sides{};
  std::array<Ref<Node>*, 2> ends{&sides[0], &sides[1]};
  while (key != root->key) {
    const std::size_t way = key > root->key ? 1 : 0;
    Ref<Node>& next = root->child[way];
    if (next && key != next->key && (key > next->key) == (way == 1)) {
      Ref<Node> raised = std::exchange(next, std::exchange(next->child[1 - way], nullptr));
      raised->child[1 - way] = std::move(root);
      root = std::move(raised);
    }
    if (!root->child[way]) break;
    Ref<Node> below = std::exchange(root->child[way], nullptr);
    *ends[1 - way] = std::exchange(root, std::move(below));
    ends[1 - way] = &(*ends[1 - way])->child[way];
  }
  for (const std::size_t side : {0, 1}) {
    *ends[side] = std::move(root->child[side]);
    root->child[side] = std::move(sides[side]);
  }
  return root;
}

/// False if `key` was there already.
static bool insert(Ref<Node>& root, std::uint32_t key) {
  std::array<Ref<Node>, 2> child{};
  if (root) {
    root = splay(std::move(root), key);
    if (root->key == key) return false;
    const std::size_t way = key > root->key ? 1 : 0;
    child[way] = std::exchange(root->child[way], nullptr);
    child[1 - way] = std::move(root);
  }
  root = make<Node>(std::move(child), make_payload(3, key), key);
  return true;
}

static std::uint64_t remove_near(Ref<Node>& root, std::uint32_t key) {
  const Ref<Node> gone = splay(std::move(root), key);
  root = std::exchange(gone->child[1], nullptr);
  if (gone->child[0]) {
    Ref<Node> lower = splay(std::exchange(gone->child[0], nullptr), gone->key);
    lower->child[1] = std::move(root);
    root = std::move(lower);
  }
  const std::uint64_t sum = consume(gone->payload);
  drop(gone);
  return sum;
}

static std::uint64_t run(Run& run) {
  const long held = run.argument(0, 60'000);
  Random random;
  Ref<Node> root = nullptr;
  for (long size = 0; size < held;) size += insert(root, random.next()) ? 1 : 0;
  std::uint64_t sum = 0;
  for (long i = 0; i < 15 * held; ++i) {
    if (insert(root, random.next())) sum += remove_near(root, random.next());
    if (i % 16 == 0) run.tick();
  }
  return sum;
}

}  // namespace bench::splay

WORKLOAD(splay, 1'000)
