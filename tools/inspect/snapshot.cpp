#include "tools/inspect/snapshot.hpp"

#include <nlohmann/json.hpp>

#include "tools/inspect/text.hpp"

namespace gleaner::tools::inspect {
namespace {

constexpr std::uint64_t kNodeFields = 7, kObjectNode = 3, kSyntheticNode = 9;
constexpr const char* kMeta =
    R"({"node_fields":["type","name","id","self_size","edge_count","trace_node_id","detachedness"],)"
    R"("node_types":[["hidden","array","string","object","code","closure","regexp","number","native","synthetic",)"
    R"("concatenated string","sliced string","symbol","bigint","object shape"],)"
    R"("string","number","number","number","number","number"],)"
    R"("edge_fields":["type","name_or_index","to_node"],)"
    R"("edge_types":[["context","element","property","internal","hidden","shortcut","weak"],"string_or_number","node"],)"
    R"("trace_function_info_fields":["function_id","name","script_name","script_id","line","column"],)"
    R"("trace_node_fields":["id","function_info_index","count","size","children"],)"
    R"("sample_fields":["timestamp_us","last_assigned_id"],)"
    R"("location_fields":["object_index","script_id","line","column"]})";

/// An object's id comes from its address, so DevTools can compare two dumps of a process. It keeps 32 bits of an id,
/// so the heap's two halves are interleaved. Lower ids are the roots'.
struct ObjectIds {
  static constexpr std::uint64_t kFirst = 1 << 24;
  Range heap;

  [[nodiscard]] std::uint64_t of(Address object) const {
    const Bytes offset = object - heap.begin, half = heap.size() / 2;
    return kFirst + (offset >= half ? offset - half : offset) / sizeof(Word) * 2 + (offset >= half ? 1 : 0);
  }
  [[nodiscard]] Address address_of(std::uint64_t id) const {
    return heap.begin + (id - kFirst) / 2 * sizeof(Word) + id % 2 * (heap.size() / 2);
  }
};

/// The arrays of numbers are nearly all of a snapshot, and too large for a JSON library's tree.
class SnapshotReader {
 public:
  explicit SnapshotReader(const MappedFile& file) : name_(file.name()), rest_(file.text()) {}

  Graph read() {
    const bool is_ours = rest_.substr(0, 64).find("\"snapshot\"") != std::string_view::npos &&
                         rest_.substr(0, 64_KiB).find("\"gleaner\"") != std::string_view::npos;
    if (!is_ours) throw std::runtime_error(name_ + " is not a heap snapshot that Gleaner wrote");
    try {
      std::string opening(take_before("\"nodes\""));
      const nlohmann::json header = nlohmann::json::parse(opening + "\"nodes\":0}").at("snapshot");
      const nlohmann::json& ours = header.at("gleaner");
      read_nodes(header.at("node_count"), {Range::sized(Address(ours.at("heap_start")), ours.at("heap_size"))});
      read_edges(header.at("edge_count"));
      take_before("\"strings\"");
      nlohmann::json::parse("{\"strings\"" + std::string(rest_)).at("strings").get_to(graph_.strings);
    } catch (const nlohmann::json::exception&) {
      require(false);
    }
    graph_.index_edges();
    require(!graph_.nodes.empty() && graph_.first_edge.back() == graph_.edges.size());
    for (const Node& node : graph_.nodes) require(node.name < graph_.strings.size());
    for (const Edge& edge : graph_.edges) require(edge.type != Edge::property || edge.name < graph_.strings.size());
    return std::move(graph_);
  }

 private:
  void require(bool condition) const {
    if (!condition) throw std::runtime_error(name_ + " is damaged or cut short");
  }

  std::string_view take_before(std::string_view token) {
    const std::size_t at = rest_.find(token);
    require(at != std::string_view::npos);
    return std::exchange(rest_, rest_.substr(at + token.size())).substr(0, at);
  }

  template <std::size_t Count>
  std::array<std::uint64_t, Count> take_numbers() {
    std::array<std::uint64_t, Count> numbers{};
    const char* next = rest_.begin();
    for (std::uint64_t& number : numbers) {
      while (next != rest_.end() && (*next == ',' || static_cast<unsigned char>(*next) <= ' ')) ++next;
      const std::from_chars_result result = std::from_chars(next, rest_.end(), number);
      require(result.ec == std::errc());
      next = result.ptr;
    }
    rest_ = {next, rest_.end()};
    return numbers;
  }

  void read_nodes(std::uint64_t count, ObjectIds ids) {
    take_before("[");
    require(count <= rest_.size() / (2 * kNodeFields));
    for (graph_.nodes.reserve(count); count > 0; --count) {
      const auto [type, name, id, size, edges, trace, detached] = take_numbers<kNodeFields>();
      graph_.nodes.push_back({type == kObjectNode ? ids.address_of(id) : Address(), size,
                              static_cast<std::uint32_t>(name), static_cast<std::uint32_t>(edges)});
    }
  }

  void read_edges(std::uint64_t count) {
    take_before("\"edges\"");
    take_before("[");
    require(count <= rest_.size() / 6);
    for (graph_.edges.reserve(count); count > 0; --count) {
      const auto [type, name, to] = take_numbers<3>();
      require(to / kNodeFields < graph_.nodes.size() && to != 0);
      graph_.edges.push_back({static_cast<NodeIndex>(to / kNodeFields), static_cast<std::uint32_t>(name),
                              static_cast<Edge::Type>(type & 7)});
    }
  }

  std::string name_;
  std::string_view rest_;
  Graph graph_;
};

}  // namespace

void write_snapshot(const Capture& capture, OutputFile& file) {
  Description description(capture);
  const ObjectIds ids{capture.header.heap};
  file.write(format(R"({"snapshot":{"gleaner":{"version":"%s","heap_start":%lu,"heap_size":%zu},"meta":%s,)"
                    R"("node_count":%lu,"edge_count":%lu,"trace_function_count":0},)"
                    "\n\"nodes\":[",
                    GLEANER_VERSION, ids.heap.begin.value(), ids.heap.size(), kMeta, description.node_count(),
                    description.edge_count()));
  std::uint64_t written = 0;
  description.for_each_node([&](const Node& node) {
    if (written++ != 0) file.write(",");
    file.write(node.address ? kObjectNode : kSyntheticNode, ',');
    file.write(node.name, ',');
    file.write(node.address ? ids.of(node.address) : written, ',');
    file.write(node.size, ',');
    file.write(node.edge_count, ',');
    file.write("0,0\n");
  });
  file.write("],\n\"edges\":[");
  written = 0;
  description.for_each_edge([&](Edge edge) {
    if (written++ != 0) file.write(",");
    file.write(edge.type, ',');
    file.write(edge.name, ',');
    file.write(edge.to * kNodeFields, '\n');
  });
  file.write(
      "],\n"
      R"("trace_function_infos":[],"trace_tree":[],"samples":[],"locations":[],)"
      "\n\"strings\":[");
  for (const std::string& text : description.strings())
    file.write(json_string(text) + (&text != &description.strings().back() ? ",\n" : "]}\n"));
  file.commit();
}

Graph read_snapshot(const MappedFile& file) { return SnapshotReader(file).read(); }

}  // namespace gleaner::tools::inspect
