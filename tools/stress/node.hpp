// The objects of the graph. Every kind has the same edges, and keeps them in its own way.
#pragma once

#include <cstdint>
#include <random>

#include "tools/stress/ledger.hpp"

namespace gleaner::stress {

using Random = std::mt19937_64;
/// Counts up from 1, so it never looks like an address. Zero stands for a null pointer.
using Id = std::uint64_t;

inline constexpr unsigned kEdges = 4;

class Node {
 public:
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  [[nodiscard]] virtual Node* edge(unsigned index) const = 0;
  virtual void set_edge(unsigned index, Node* target) = 0;
  /// Where the edge is kept as a plain pointer that the kernel could write, or null.
  virtual Node** raw_edge(unsigned /*index*/) { return nullptr; }

  [[nodiscard]] Id id() const { return id_; }
  /// Fails the test unless this is still object `id`, with its contents, and where it was unless it may move.
  /// Says whether it has moved since the last call.
  bool check(Id id, const char* condition = "reachable");
  void rename(Id id) { inverted_id_ = ~(id_ = id); }
  /// Gives it a new array of bytes, filled from its id.
  void refill(std::uint32_t size);

  char* bytes = nullptr;

 protected:
  Node(Id id, bool may_move);
  ~Node() = default;

 private:
  Id id_;
  Id inverted_id_;
  std::uintptr_t inverted_address_;
  std::uint32_t size_ = 0;
  bool may_move_;
};

struct Birth {
  Node* node;
  /// Issued if the kind has a destructor.
  Ticket destruction;
};

/// A node of a random kind, with null edges.
Birth make_node(Id id, Random& random);
/// A small node with no destructor, which may move or not.
Node* make_plain_node(Id id, bool may_move);

/// A short list that needs no shadow: each node's id is one more than the next one's. `length` is at least 1.
Node* make_chain(unsigned length);
void check_chain(Node* chain);

}  // namespace gleaner::stress
