// Turns a capture into named nodes and edges, one at a time. It keeps only the roots and the names in memory, so a
// dump can be written where little is left.
#pragma once

#include "platform/function_ref.hpp"
#include "tools/inspect/graph.hpp"
#include "tools/inspect/names.hpp"

namespace gleaner::tools::inspect {

class Description {
 public:
  explicit Description(const Capture& capture);

  [[nodiscard]] std::uint64_t node_count() const { return 1 + roots_.size() + capture_.node_count; }
  [[nodiscard]] std::uint64_t edge_count() const { return roots_.size() + root_edge_count_ + capture_.edge_count; }
  void for_each_node(FunctionRef<void(const Node&)> visit) const;
  void for_each_edge(FunctionRef<void(Edge)> visit);
  /// Complete after for_each_edge().
  [[nodiscard]] const std::vector<std::string>& strings() const { return strings_; }
  Graph to_graph();

 private:
  struct Root {
    std::uint32_t name;
    std::vector<Edge> edges;
  };

  std::uint32_t intern(const std::string& text);
  Edge describe_edge(std::uint32_t label, wire::Edge edge);
  Edge name_edge(std::uint32_t label, Bytes offset, std::uint32_t links, bool is_far);

  const Capture& capture_;
  Names names_;
  std::vector<std::string> strings_;
  std::unordered_map<std::string, std::uint32_t> string_numbers_;
  std::vector<std::uint32_t> label_names_;
  /// By label, offset and links.
  std::unordered_map<std::uint64_t, Edge> edge_names_;
  std::vector<Root> roots_;
  std::uint64_t root_edge_count_ = 0;
};

}  // namespace gleaner::tools::inspect
