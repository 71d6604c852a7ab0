// Dominators by the Semi-NCA algorithm. Nothing recurses, since a list may be millions long.
#include "tools/inspect/graph.hpp"

#include <numeric>

namespace gleaner::tools::inspect {
namespace {

/// A node's place in the depth-first order.
using Rank = std::uint32_t;
constexpr Rank kUnranked = ~Rank{0};

struct SpanningTree {
  std::vector<Rank> rank;    // By node.
  std::vector<Rank> parent;  // By rank.
};

SpanningTree search_depth_first(const Graph& graph, std::vector<NodeIndex>& order) {
  SpanningTree tree{std::vector<Rank>(graph.nodes.size(), kUnranked), {0}};
  std::vector<std::uint32_t> followed(graph.nodes.size());
  order = {0};
  tree.rank[0] = 0;
  for (Rank at = 0;;) {
    const std::span<const Edge> edges = graph.edges_of(order[at]);
    if (followed[at] == edges.size()) {
      if (at == 0) return tree;
      at = tree.parent[at];
    } else if (const NodeIndex next = edges[followed[at]++].to; tree.rank[next] == kUnranked) {
      tree.parent.push_back(at);
      at = tree.rank[next] = static_cast<Rank>(order.size());
      order.push_back(next);
    }
  }
}

std::vector<Rank> find_semidominators(const Graph& graph, const std::vector<NodeIndex>& order,
                                      const SpanningTree& tree) {
  const auto count = static_cast<Rank>(order.size());
  const auto for_each_edge = [&](auto visit) {
    for (Rank from = 0; from < count; ++from) {
      for (const Edge& edge : graph.edges_of(order[from])) visit(from, tree.rank[edge.to]);
    }
  };
  std::vector<std::size_t> first(count + 1);
  for_each_edge([&](Rank, Rank to) { ++first[to]; });
  std::partial_sum(first.begin(), first.end(), first.begin());
  std::vector<Rank> sources(first.back());
  for_each_edge([&](Rank from, Rank to) { sources[--first[to]] = from; });

  // `least` is the lowest semidominator on the path from a node up to, and not including, its `ancestor`.
  std::vector<Rank> semi(count), least(count), ancestor = tree.parent, path;
  for (Rank at = count - 1; at > 0; --at) {
    semi[at] = tree.parent[at];
    for (const Rank source : std::span(sources).subspan(first[at], first[at + 1] - first[at])) {
      for (Rank step = source; step > at && ancestor[step] > at; step = ancestor[step]) path.push_back(step);
      for (; !path.empty(); path.pop_back()) {
        const Rank step = path.back();
        least[step] = std::min(least[step], least[ancestor[step]]);
        ancestor[step] = ancestor[ancestor[step]];
      }
      semi[at] = std::min(semi[at], source > at ? least[source] : source);
    }
    least[at] = semi[at];
  }
  return semi;
}

}  // namespace

void Graph::index_edges() {
  first_edge.assign(1, 0);
  first_edge.reserve(nodes.size() + 1);
  for (const Node& node : nodes) first_edge.push_back(first_edge.back() + node.edge_count);
}

Dominators::Dominators(const Graph& graph) : dominator(graph.nodes.size()), retained(graph.nodes.size()) {
  SpanningTree tree = search_depth_first(graph, order);
  const std::vector<Rank> semi = find_semidominators(graph, order, tree);
  std::vector<Rank>& above = tree.parent;
  for (Rank at = 1; at < order.size(); ++at) {
    while (above[at] > semi[at]) above[at] = above[above[at]];
    dominator[order[at]] = order[above[at]];
  }
  for (auto node = order.rbegin(); *node != 0; ++node)
    retained[dominator[*node]] += retained[*node] += graph.nodes[*node].size;
}

}  // namespace gleaner::tools::inspect
