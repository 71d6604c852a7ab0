#include "tools/stress/node.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <functional>
#include <gleaner/gc.hpp>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

namespace gleaner::stress {
namespace {

std::uintptr_t inverted(const void* pointer) { return ~reinterpret_cast<std::uintptr_t>(pointer); }
char byte_at(Id id, std::uint32_t offset) { return static_cast<char>(id * 31 + offset); }

/// `Spread` pointers apart, so that a large node has edges on several pages.
template <std::size_t Spread, std::size_t Alignment = alignof(Node)>
struct alignas(Alignment) Plain : Node {
  explicit Plain(Id id, bool may_move = false) : Node(id, may_move) {}
  [[nodiscard]] Node* edge(unsigned index) const override { return edges[index * Spread]; }
  void set_edge(unsigned index, Node* target) override { edges[index * Spread] = target; }
  Node** raw_edge(unsigned index) override { return &edges[index * Spread]; }
  Node* edges[kEdges * Spread] = {};
};

template <std::size_t Spread>
struct Declared : Plain<Spread> {
  explicit Declared(Id id) : Plain<Spread>(id, true) {}
  using gc_fields = fields<&Plain<Spread>::edges, &Node::bytes>;
};

/// May move, though it leaves its edges undeclared.
struct Forgetful : Plain<1> {
  explicit Forgetful(Id id) : Plain(id, true) {}
  using gc_fields = fields<&Node::bytes>;
};

template <class Base>
struct Mortal final : Base {
  Mortal(Id id, Ticket ticket) : Base(id), obituary(ticket) {}
  Mortal(const Mortal&) = delete;
  Mortal& operator=(const Mortal&) = delete;
  /// What a dying object points to must still be readable.
  ~Mortal() {  // NOLINT(modernize-use-override): only one of the bases has a virtual destructor.
    this->check(this->id(), "dying");
    for (unsigned index = 0; index < kEdges; ++index) {
      if (const Node* target = this->edge(index); target != nullptr && target->id() == 0) {
        fail("a destructor found that its object's neighbour had been overwritten");
      }
    }
  }
  Obituary obituary;
};

/// Points into the middle of its targets.
struct Interior : Node {
  static constexpr std::size_t kStep = 9;
  static_assert(kEdges * kStep < sizeof(Node));
  explicit Interior(Id id, bool may_move = false) : Node(id, may_move) {}
  [[nodiscard]] Node* edge(unsigned index) const override {
    return inside[index] != nullptr ? reinterpret_cast<Node*>(inside[index] - (index + 1) * kStep) : nullptr;
  }
  void set_edge(unsigned index, Node* target) override {
    inside[index] = target != nullptr ? reinterpret_cast<char*>(target) + (index + 1) * kStep : nullptr;
  }
  std::array<char*, kEdges> inside{};
};

struct DeclaredInterior : Interior {
  explicit DeclaredInterior(Id id) : Interior(id, true) {}
  using gc_fields = fields<&Interior::inside, &Node::bytes>;
};

/// Keeps its edges spread over an array. An array of pointers to a declaring type may move, and is rewritten.
template <class Element>
struct Table : Node {
  Table(Id id, std::size_t spacing)
      : Node(id, true), slots(gc_new_array<Element*>(kEdges * spacing)), spread(spacing) {}
  [[nodiscard]] Node* edge(unsigned index) const override { return reinterpret_cast<Node*>(slots[index * spread]); }
  void set_edge(unsigned index, Node* target) override { slots[index * spread] = reinterpret_cast<Element*>(target); }
  Element** slots;
  std::size_t spread;
  using gc_fields = fields<&Table::slots, &Node::bytes>;
};

/// Keeps each edge only in malloc memory.
struct Containers : Node {
  explicit Containers(Id id) : Node(id, false) {}
  [[nodiscard]] Node* edge(unsigned index) const override {
    if (index == 0) return list.empty() ? nullptr : list.back();
    if (index == 1) return tree.empty() ? nullptr : tree.begin()->second;
    if (index == 2) return closure ? closure() : nullptr;
    if (!keys) return nullptr;
    Node* key = keys->begin()->first;
    if (keys->begin()->second != inverted(key)) fail("an object moved while it was the key of an unordered_map");
    return key;
  }
  void set_edge(unsigned index, Node* target) override {
    if (index == 0) list = std::vector<Node*>(1 + id() % 7, target);
    if (index == 1) tree[0] = target;
    if (index == 2) closure = [held = std::make_shared<Node*>(target)] { return *held; };
    if (index == 3) keys = std::make_unique<Keys>(Keys{{target, inverted(target)}});
  }
  using Keys = std::unordered_map<Node*, std::uintptr_t>;
  std::vector<Node*> list;
  std::map<int, Node*> tree;
  std::function<Node*()> closure;
  std::unique_ptr<Keys> keys;
};

/// Keeps its edges tagged or packed, in a buffer that is otherwise noise. None is both, since an edge may lead far into
/// an array.
struct Noisy : Node {
  explicit Noisy(Id id) : Node(id, false), buffer(kEdges * 16 + id * 37 % (id % 64 == 0 ? 40'000 : 400)) {
    Random random(id);
    for (char& byte : buffer) byte = static_cast<char>(random());
    for (unsigned index = 0; index < kEdges; ++index) Noisy::set_edge(index, nullptr);
  }
  [[nodiscard]] Node* edge(unsigned index) const override {
    std::uintptr_t word = 0;
    std::memcpy(&word, &buffer[place(index)], sizeof word);
    return reinterpret_cast<Node*>(word << 16 >> 16);
  }
  void set_edge(unsigned index, Node* target) override {
    const std::uintptr_t word = reinterpret_cast<std::uintptr_t>(target) | (index % 2 == 1 ? 0 : (id() | 1) << 48);
    std::memcpy(&buffer[place(index)], &word, sizeof word);
  }
  static std::size_t place(unsigned index) { return index * 16 + index % 2 * 3; }
  std::vector<char> buffer;
};

/// The collector reclaims its containers without running its destructor.
struct Skipped final : Containers {
  using Containers::Containers;
};

}  // namespace
}  // namespace gleaner::stress

template <>
struct gleaner::skip_destructor<gleaner::stress::Skipped> : std::true_type {};

namespace gleaner::stress {
namespace {

/// Made by plain `new`. Its Node is not its first base, so every edge to it is an interior pointer.
struct Adopted : collected, Node {
  explicit Adopted(Id id) : Node(id, false), edges(kEdges + id % 5) {}
  [[nodiscard]] Node* edge(unsigned index) const override { return edges[index]; }
  void set_edge(unsigned index, Node* target) override { edges[index] = target; }
  std::vector<Node*, allocator<Node*>> edges;
};

/// The last element of an array, all of whose elements have destructors.
struct Element final : Plain<1> {
  Element() : Plain(1) {}
  std::unique_ptr<Obituary> obituary;
};

Birth make_last_element(Id id, std::size_t count) {
  const Ticket ticket = Ticket::issue();
  auto* elements = gc_new_array<Element>(count);
  elements[0].obituary = std::make_unique<Obituary>(ticket);
  elements[count - 1].rename(id);
  return {&elements[count - 1], ticket};
}

template <class Base>
Birth make_mortal(Id id) {
  const Ticket ticket = Ticket::issue();
  if constexpr (std::is_base_of_v<collected, Base>) {
    return {new Mortal<Base>(id, ticket), ticket};
  } else {
    return {gc_new<Mortal<Base>>(id, ticket), ticket};
  }
}

Birth make_rare_kind(Id id, Random& random) {
  switch (random() % 64) {
    case 0:
      return {gc_new<Table<Declared<1>>>(id, 1 + random() % 50'000), {}};
    case 1 ... 4:
      return {gc_new<Plain<1200>>(id), {}};
    case 5 ... 8:
      return make_mortal<Declared<700>>(id);
    case 9 ... 12:
      return {gc_new<Plain<1, 4096>>(id), {}};
    default:
      return {gc_new<Table<Node>>(id, 1 + random() % 600), {}};
  }
}

Birth make_any_kind(Id id, Random& random) {
  if (random() % 256 == 0) return make_rare_kind(id, random);
  switch (random() % 24) {
    case 0 ... 2:
      return {gc_new<Plain<1>>(id), {}};
    case 3:
      return {gc_new<Plain<3, 64>>(id), {}};
    case 4:
      return {gc_new<Forgetful>(id), {}};
    case 5:
      return {gc_new<Interior>(id), {}};
    case 6 ... 7:
      return {gc_new<DeclaredInterior>(id), {}};
    case 8 ... 9:
      return {gc_new<Table<Declared<1>>>(id, 1 + random() % 12), {}};
    case 10:
      return {gc_new<Table<Node>>(id, 1 + random() % 12), {}};
    case 11:
      return make_mortal<Plain<1>>(id);
    case 12 ... 13:
      return make_mortal<Declared<1>>(id);
    case 14:
      return make_mortal<Containers>(id);
    case 15:
      return random() % 2 == 0 ? make_mortal<Adopted>(id) : make_last_element(id, 1 + random() % 4);
    case 16:
      return random() % 2 == 0 ? make_mortal<Noisy>(id) : Birth{gc_new<Skipped>(id), {}};
    default:
      return {gc_new<Declared<1>>(id), {}};
  }
}

}  // namespace

Node::Node(Id id, bool may_move) : id_(id), inverted_id_(~id), inverted_address_(inverted(this)), may_move_(may_move) {}

void Node::refill(std::uint32_t size) {
  // Another thread may fork at any point, and its child destroys this node if only our registers hold it. So the size
  // never covers a byte that has yet to be filled.
  size_ = 0;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  bytes = gc_new_array<char>(size);
  for (std::uint32_t offset = 0; offset < size; ++offset) bytes[offset] = byte_at(id_, offset);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  size_ = size;
}

bool Node::check(Id id, const char* condition) {
  const auto complain = [=](const char* what) { fail(condition + (" object " + std::to_string(id)) + what); };
  if (id_ != id || inverted_id_ != ~id) complain(" was lost: something else is in its place");
  for (std::uint32_t offset = 0; offset < size_; ++offset) {
    if (bytes[offset] != byte_at(id, offset)) complain(" was changed: its array holds other bytes");
  }
  if (inverted_address_ == inverted(this)) return false;
  if (!may_move_) complain(" moved, though its type declares no fields");
  inverted_address_ = inverted(this);
  return true;
}

Birth make_node(Id id, Random& random) {
  const Birth birth = make_any_kind(id, random);
  if (random() % 3 == 0) birth.node->refill(random() % (random() % 512 == 0 ? 70'000 : 120));
  return birth;
}

Node* make_plain_node(Id id, bool may_move) { return may_move ? gc_new<Declared<1>>(id) : gc_new<Plain<1>>(id); }

Node* make_chain(unsigned length) {
  Node* chain = nullptr;
  for (Id id = 1; id <= length; ++id) {
    Node* node = make_plain_node(id, id % 4 != 0);
    node->refill(id % 8 * 24);
    node->set_edge(0, std::exchange(chain, node));
  }
  return chain;
}

void check_chain(Node* chain) {
  for (Id id = std::max<Id>(chain->id(), 1); id > 0; --id) {
    if (chain == nullptr) fail("a reachable list was changed: it ends early");
    chain->check(id);
    chain = chain->edge(0);
  }
  if (chain != nullptr) fail("a reachable list was changed: it goes on past its end");
}

}  // namespace gleaner::stress
