// The heap as V8's snapshots have it: node 0 leads to the named roots, and they to the objects.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "platform/units.hpp"

namespace gleaner::tools::inspect {

using NodeIndex = std::uint32_t;

struct Node {
  /// Null for a root.
  Address address;
  Bytes size;
  std::uint32_t name;
  std::uint32_t edge_count;
};

struct Edge {
  /// V8's numbers.
  enum Type : std::uint32_t {
    element = 1,   // `name` is the index of a word that is known to be a pointer.
    property = 2,  // `name` is a string.
    hidden = 4,    // `name` is the index of an ambiguous word.
  };
  NodeIndex to;
  std::uint32_t name : 29;
  Type type : 3;
};

struct Graph {
  std::vector<std::string> strings;
  std::vector<Node> nodes;
  /// In the order of the nodes that they leave.
  std::vector<Edge> edges;
  /// For each node, and one more. Made by index_edges().
  std::vector<std::size_t> first_edge;

  void index_edges();
  [[nodiscard]] std::span<const Edge> edges_of(NodeIndex node) const {
    return std::span(edges).subspan(first_edge[node], nodes[node].edge_count);
  }
};

/// An object dominates those to which every path from the roots leads through it. They would die with it.
struct Dominators {
  explicit Dominators(const Graph& graph);

  /// The nodes that node 0 reaches, each after its dominator.
  std::vector<NodeIndex> order;
  std::vector<NodeIndex> dominator;
  /// A node's size and that of all that it dominates.
  std::vector<Bytes> retained;
};

}  // namespace gleaner::tools::inspect
