#include "tools/inspect/capture.hpp"

#include "tools/inspect/text.hpp"

namespace gleaner::tools::inspect {
namespace {

template <class Item>
std::span<const Item> items_in(std::string_view bytes) {
  return {reinterpret_cast<const Item*>(bytes.data()), bytes.size() / sizeof(Item)};
}

/// Removes and gives the first item. If it is cut short, the rest of it is zero.
template <class Item>
Item take_item(std::string_view& bytes) {
  Item item{};
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&item), sizeof item));
  return item;
}

}  // namespace

bool Capture::recognises(std::string_view text) {
  return text.size() >= sizeof(wire::Identity) && take_item<wire::Identity>(text).magic == wire::Identity{}.magic;
}

Capture::Capture(MappedFile file, ProcessFiles process_files)
    : files(std::move(process_files)), file_(std::move(file)) {
  std::string_view rest = file_.text();
  const bool is_whole = rest.size() >= sizeof(wire::Identity);
  const auto identity = take_item<wire::Identity>(rest);
  const bool is_readable = identity == wire::Identity{} || text_in(identity.version) == "0.1.0";
  if (!is_readable && is_whole)
    throw std::runtime_error(file_.name() + " is of another version of Gleaner than this command, " GLEANER_VERSION);
  while (rest.size() >= sizeof(wire::ChunkHead)) {
    const auto head = take_item<wire::ChunkHead>(rest);
    if (round_up(head.size, sizeof(Word)) > rest.size()) break;
    const std::string_view payload = rest.substr(0, head.size);
    rest.remove_prefix(round_up(head.size, sizeof(Word)));
    if (head.kind == wire::Chunk::failure)
      throw std::runtime_error(file_.name() + " cannot be inspected: " + printable(payload));
    if (head.kind == wire::Chunk::end) {
      check();
      appendix = rest;
      return;
    }
    add(head.kind, payload);
  }
  throw std::runtime_error(file_.name() +
                           (!files.root ? " is cut short" : " ended, or broke off, before it had answered"));
}

void Capture::add(wire::Chunk kind, std::string_view payload) {
  using wire::Chunk;
  if (kind == Chunk::header) header = take_item<wire::Header>(payload);
  if (kind == Chunk::thread) threads.push_back(take_item<wire::Thread>(payload));
  // The items of a braced list are evaluated in order.
  if (kind == Chunk::mapping) mappings.push_back({take_item<wire::Mapping>(payload), payload});
  if (kind == Chunk::memory) stacks.push_back({take_item<Address>(payload), payload});
  if (kind == Chunk::label) labels.push_back({take_item<wire::Label>(payload), payload});
  if (kind == Chunk::site) sites.push_back({take_item<wire::Site>(payload), items_in<Address>(payload)});
  if (kind == Chunk::roots) roots.push_back(items_in<wire::Root>(payload));
  if (kind == Chunk::nodes) node_count += nodes.emplace_back(items_in<wire::Node>(payload)).size();
  if (kind == Chunk::edges) edge_count += edges.emplace_back(items_in<wire::Edge>(payload)).size();
}

void Capture::require(bool condition) const {
  if (!condition) throw std::runtime_error(file_.name() + " is damaged");
}

void Capture::check() const {
  std::uint64_t owned = 0;
  for (const Label& label : labels) require(label.site < sites.size() && label.element_size != 0);
  for (const auto& batch : roots) {
    for (const wire::Root& root : batch)
      require(root.label < labels.size() && (root.node < node_count || header.request != wire::Request::graph));
  }
  for (const auto& batch : nodes) {
    for (const wire::Node& node : batch) {
      require(node.label < labels.size());
      owned += node.edges;
    }
  }
  for (const auto& batch : edges) {
    for (const wire::Edge& edge : batch) require(edge.node < node_count);
  }
  require(owned == edge_count);
}

const Capture::Mapping* Capture::mapping_at(Address address) const {
  const auto found = std::ranges::partition_point(mappings, [&](const Mapping& at) { return at.range.end <= address; });
  return found != mappings.end() && found->range.contains(address) ? &*found : nullptr;
}

std::string Capture::title() const {
  return format("%s (%d)", printable(text_in(header.name)).c_str(), header.process);
}

}  // namespace gleaner::tools::inspect
