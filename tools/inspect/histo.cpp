// gleaner histo: live objects and bytes by type, and by allocation site where the process takes samples.
#include <cmath>
#include <iostream>

#include "tools/inspect/actions.hpp"
#include "tools/inspect/snapshot.hpp"
#include "tools/inspect/target.hpp"
#include "tools/inspect/text.hpp"

namespace gleaner::tools::inspect {
namespace {

class Tally {
 public:
  void add(const std::string& name, std::uint64_t objects, Bytes bytes) {
    if (objects == 0) return;
    for (Row* row : {&rows_[name], &total_}) *row = {row->objects + objects, row->bytes + bytes};
  }
  [[nodiscard]] bool empty() const { return rows_.empty(); }

  void print(const char* heading, unsigned top) const {
    const auto print_row = [](Row row, const std::string& name) {
      std::cout << format("%12lu %14zu  ", row.objects, row.bytes) << printable(name) << '\n';
    };
    std::cout << format("%12s %14s  %s\n", "objects", "bytes", heading);
    for (const auto& [name, row] : largest(top)) print_row(row, name);
    print_row(total_, "total, " + size_text(total_.bytes));
  }

  [[nodiscard]] std::string to_json(unsigned top) const {
    std::string list;
    for (const auto& [name, row] : largest(top)) {
      list += format(R"(%s{"name":%s,"objects":%lu,"bytes":%zu})", list.empty() ? "" : ",", json_string(name).c_str(),
                     row.objects, row.bytes);
    }
    return "[" + list + "]";
  }

 private:
  struct Row {
    std::uint64_t objects;
    Bytes bytes;
  };

  [[nodiscard]] std::vector<std::pair<std::string, Row>> largest(unsigned top) const {
    std::vector<std::pair<std::string, Row>> sorted(rows_.begin(), rows_.end());
    std::ranges::stable_sort(sorted, std::greater(), [](const auto& row) { return row.second.bytes; });
    if (top != 0 && top < sorted.size()) sorted.resize(top);
    return sorted;
  }

  std::map<std::string, Row> rows_;
  Row total_{};
};

void tally_capture(const Capture& capture, Tally& types, Tally& sites) {
  Names names(capture);
  for (std::uint32_t label = 0; label < capture.labels.size(); ++label)
    types.add(names.of_label(label), capture.labels[label].objects, capture.labels[label].bytes);
  for (std::uint32_t site = 0; site < capture.sites.size(); ++site) {
    const wire::Amount live = capture.sites[site].live;
    if (live.bytes != 0) sites.add(names.of_site(site), std::max(std::llround(live.objects), 1LL), live.bytes);
  }
}

void tally_graph(const Graph& graph, Tally& types) {
  std::vector<std::pair<std::uint64_t, Bytes>> by_name(graph.strings.size());
  for (const Node& node : graph.nodes) {
    by_name[node.name].first += node.address ? 1 : 0;
    by_name[node.name].second += node.size;
  }
  for (std::size_t name = 0; name < by_name.size(); ++name)
    types.add(graph.strings[name], by_name[name].first, by_name[name].second);
}

}  // namespace

void show_histogram(const std::string& source, unsigned top, bool as_json) {
  const Source found(source, wire::Request::histogram);
  Tally types, sites;
  found.capture ? tally_capture(*found.capture, types, sites) : tally_graph(read_snapshot(*found.snapshot), types);
  if (as_json) {
    std::cout << R"({"types":)" << types.to_json(top) << R"(,"sampled_sites":)" << sites.to_json(top) << "}\n";
    return;
  }
  types.print("type", top);
  if (sites.empty()) return;
  std::cout << '\n';
  sites.print("allocation site, estimated from samples", top);
}

}  // namespace gleaner::tools::inspect
