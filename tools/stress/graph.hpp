// A random object graph beside its shadow model.
//
// The shadow knows objects only by id, so it keeps none alive and does not mind when they move. Every pointer that is
// followed is checked against it. Threads take turns at a graph, whose operations depend on its seed alone.
#pragma once

#include <array>
#include <gleaner/gc.hpp>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "tools/stress/node.hpp"

namespace gleaner::stress {

class Graph {
 public:
  /// `size` is about how many objects it keeps reachable.
  Graph(std::uint64_t seed, std::size_t size);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  /// Held for every call below.
  std::mutex& turn() { return turn_; }
  void mutate(unsigned operations);
  /// Checks every reachable object, forgets the others, and cuts the graph back to its size.
  /// Gives the number of tickets that reachable objects hold.
  std::size_t audit();
  /// After an audit and a whole-heap collection: how many of the unreachable objects that it watched still exist.
  [[nodiscard]] std::size_t lingering() const;
  [[nodiscard]] std::uint64_t moves_seen() const { return moves_seen_; }

 private:
  static constexpr unsigned kRoots = 64;
  static constexpr unsigned kRing = 64;
  /// One more edge, which is the node's entry in a weak_map.
  static constexpr unsigned kAttached = kEdges;

  struct Shadow {
    std::array<Id, kEdges + 1> edges{};
    Ticket destruction;
    Ticket reclamation;
    weak<Node> watcher;
    bool watched = false;
    std::uint32_t last_audit = 0;
  };
  /// An edge of `owner`, or a root if that is null.
  struct Place {
    Node* owner;
    unsigned index;
  };
  struct Owned {
    Birth birth;
    weak<Node> watcher;
  };

  Node*& root(unsigned index);
  Id& shadow_of(Place place);
  Node* read(Place place);
  void write(Place place, Node* target);
  Place pick_place();
  Node* create();
  std::size_t check_lifetime(Node* node, const Shadow& shadow);

  void insert();
  void transfer();
  void hold_on_stack();
  void write_through_kernel();
  void replace_owned();
  void watch();
  void use_references();

  std::mutex turn_;
  Random random_;
  std::size_t size_;
  Id last_id_ = 0;
  Id last_audited_id_ = 0;
  std::uint32_t audits_ = 0;
  std::uint64_t moves_seen_ = 0;
  std::unordered_map<Id, Shadow> shadows_;
  std::array<Id, kRoots> root_ids_{};

  // The roots lie in three kinds of memory.
  std::vector<Node*> roots_in_malloc_;
  Node** roots_in_array_;
  Node** roots_in_mapping_;

  weak_map<Node, Node> attached_;
  /// Objects that nothing else points to, which end by gc_delete.
  std::array<Owned, kRing> owned_{};
  /// References to lists that nothing else holds, and what was rescued from them.
  std::array<weak<Node>, kRing> weak_chains_{};
  std::array<soft<Node>, kRing> soft_chains_{};
  Node** rescued_;
  /// Watched objects that the last audit found unreachable.
  std::vector<weak<Node>> departed_;
  std::array<int, 2> pipe_{};
};

}  // namespace gleaner::stress
