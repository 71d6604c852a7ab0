#include "tools/inspect/description.hpp"

#include "tools/inspect/text.hpp"

namespace gleaner::tools::inspect {

Description::Description(const Capture& capture) : capture_(capture), names_(capture) {
  intern("");
  for (std::uint32_t label = 0; label < capture.labels.size(); ++label)
    label_names_.push_back(intern(names_.of_label(label)));
  std::unordered_map<std::uint32_t, std::size_t> by_name;
  for (const auto& batch : capture.roots) {
    for (const wire::Root& root : batch) {
      const Names::Place place = names_.of_root(root);
      // A stale word on a stack would rob the real holder of its retained size.
      if (root.thread != 0 && root.is_held_globally != 0 && place.reference.find(mark::kDoubtful) != std::string::npos)
        continue;
      const auto [known, is_new] = by_name.try_emplace(intern(place.root), roots_.size());
      if (is_new) roots_.push_back({known->first, {}});
      roots_[known->second].edges.push_back({root.node, intern(place.reference), Edge::property});
      ++root_edge_count_;
    }
  }
}

std::uint32_t Description::intern(const std::string& text) {
  const auto [known, is_new] = string_numbers_.try_emplace(text, strings_.size());
  if (is_new) strings_.push_back(text);
  return known->second;
}

void Description::for_each_node(FunctionRef<void(const Node&)> visit) const {
  visit({{}, 0, 0, static_cast<std::uint32_t>(roots_.size())});
  for (const Root& root : roots_) visit({{}, 0, root.name, static_cast<std::uint32_t>(root.edges.size())});
  for (const auto& batch : capture_.nodes) {
    for (const wire::Node& node : batch)
      visit({node.object.begin, node.object.size(), label_names_[node.label], node.edges});
  }
}

Edge Description::name_edge(std::uint32_t label, Bytes offset, std::uint32_t links, bool is_far) {
  if ((links & wire::link::kAttached) != 0)
    return {0, intern("its value in a weak_map " + std::string(mark::kDeclared)), Edge::property};
  // An unaligned word's offset is rounded, so the member there is not its own.
  const Field field = (links & wire::link::kUnaligned) != 0 ? Field{} : names_.field_of(label, offset);
  const std::string how = Names::mark_of(field, links);
  if (is_far && !how.starts_with(mark::kDoubtful))
    return {0, 0, how.ends_with(mark::kAmbiguous) ? Edge::hidden : Edge::element};
  const std::string where = is_far ? "[...]" : field.path.empty() ? format("+%zu", offset) : field.path;
  return {0, intern(where + " " + how), Edge::property};
}

Edge Description::describe_edge(std::uint32_t label_number, wire::Edge edge) {
  // Words further in are numbered, unless they are members. Names for them all would outgrow the heap.
  constexpr Bytes kNamedInArray = 256, kNamedInObject = 4_KiB;
  const Capture::Label& label = capture_.labels[label_number];
  const bool is_array = (label.flags & (wire::Label::kArray | wire::Label::kDynamic)) == wire::Label::kArray;
  Bytes offset = Bytes{edge.word} * sizeof(Word);
  const bool is_far = offset >= (is_array ? kNamedInArray : kNamedInObject);
  if (is_far) offset = is_array && label.element_size <= kNamedInObject ? offset % label.element_size : ~Bytes{0} >> 40;
  const std::uint64_t key = std::uint64_t{label_number} << 32 | offset << 7 | edge.links << 1 | (is_far ? 1 : 0);
  auto known = edge_names_.find(key);
  if (known == edge_names_.end())
    known = edge_names_.emplace(key, name_edge(label_number, offset, edge.links, is_far)).first;
  const Edge named = known->second;
  return {static_cast<NodeIndex>(1 + roots_.size() + edge.node),
          named.type == Edge::property ? named.name : std::uint32_t{edge.word}, named.type};
}

void Description::for_each_edge(FunctionRef<void(Edge)> visit) {
  const auto first_object = static_cast<NodeIndex>(1 + roots_.size());
  for (NodeIndex root = 1; root < first_object; ++root) visit({root, root, Edge::element});
  for (const Root& root : roots_) {
    for (const Edge edge : root.edges) visit({first_object + edge.to, edge.name, edge.type});
  }
  auto next_batch = capture_.edges.begin();
  std::span<const wire::Edge> rest;
  for (const auto& batch : capture_.nodes) {
    for (const wire::Node& node : batch) {
      for (std::uint32_t left = node.edges; left > 0; --left, rest = rest.subspan(1)) {
        while (rest.empty()) rest = *next_batch++;
        visit(describe_edge(node.label, rest.front()));
      }
    }
  }
}

Graph Description::to_graph() {
  Graph graph;
  graph.nodes.reserve(node_count());
  graph.edges.reserve(edge_count());
  for_each_node([&](const Node& node) { graph.nodes.push_back(node); });
  for_each_edge([&](Edge edge) { graph.edges.push_back(edge); });
  graph.strings = strings_;
  graph.index_edges();
  return graph;
}

}  // namespace gleaner::tools::inspect
