// gleaner why: the roots that hold objects of a type, each with its shortest path.
#include <deque>
#include <iostream>

#include "platform/function_ref.hpp"
#include "runtime/base/option_words.hpp"
#include "tools/inspect/actions.hpp"
#include "tools/inspect/snapshot.hpp"
#include "tools/inspect/target.hpp"
#include "tools/inspect/text.hpp"

namespace gleaner::tools::inspect {
namespace {

constexpr NodeIndex kUnreached = ~NodeIndex{0};

std::string without_spaces(std::string text) {
  std::erase_if(text, [](char letter) { return letter == ' ' || letter == '\t' || letter == '\n'; });
  return text;
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

/// The strings that name the wanted type: by its whole name if any has it, or less its namespaces, or by any part.
std::vector<bool> match_type(const Graph& graph, std::string typed) {
  std::vector<bool> is_type(graph.strings.size());
  for (const Node& node : graph.nodes) is_type[node.name] = is_type[node.name] || static_cast<bool>(node.address);
  for (const std::string_view keyword : {"struct ", "class "}) {
    if (typed.starts_with(keyword)) typed.erase(0, keyword.size());
  }
  const std::string wanted = without_spaces(typed);
  if (wanted.empty()) throw std::runtime_error("name a type, as `gleaner histo` lists them");
  const std::array<std::function<bool(const std::string&)>, 3> tests{
      [&](const std::string& name) { return name == wanted; },
      [&](const std::string& name) { return name.ends_with("::" + wanted); },
      [&](const std::string& name) { return lower_case(name).find(lower_case(wanted)) != std::string::npos; }};
  std::vector<bool> matches(is_type.size());
  for (const auto& test : tests) {
    for (std::size_t name = 0; name < matches.size(); ++name)
      matches[name] = is_type[name] && test(without_spaces(graph.strings[name]));
    if (std::find(matches.begin(), matches.end(), true) != matches.end()) return matches;
  }
  std::pair<std::size_t, std::string> nearest{SIZE_MAX, ""};
  for (std::size_t name = 0; name < is_type.size(); ++name) {
    if (is_type[name])
      nearest = std::min(nearest, {runtime::words::distance(typed, graph.strings[name]), graph.strings[name]});
  }
  throw std::runtime_error("no live object is of type '" + printable(typed) + "'" +
                           (nearest.second.empty() ? "" : "; the nearest is '" + printable(nearest.second) + "'"));
}

std::vector<bool> match_objects(const Graph& graph, const std::string& typed) {
  std::vector<bool> wanted(graph.nodes.size());
  Word address = 0;
  if (lower_case(typed).starts_with("0x") &&
      std::from_chars(&typed[2], &typed[typed.size()], address, 16).ptr == &typed[typed.size()]) {
    const auto found = std::ranges::find_if(
        graph.nodes, [&](const Node& node) { return Address(address) - node.address < node.size; });
    if (found == graph.nodes.end()) throw std::runtime_error("no live object is at " + typed);
    wanted[found - graph.nodes.begin()] = true;
    return wanted;
  }
  const std::vector<bool> names = match_type(graph, typed);
  for (NodeIndex node = 0; node < wanted.size(); ++node)
    wanted[node] = graph.nodes[node].address && names[graph.nodes[node].name];
  return wanted;
}

/// Shortest paths, by a breadth-first search that can be continued from more roots.
class Paths {
 public:
  explicit Paths(const Graph& graph) : graph_(graph), steps_(graph.nodes.size()) {
    for (const std::string& text : graph.strings)
      is_doubtful_.push_back(text.find(mark::kDoubtful) != std::string::npos);
  }

  /// Goes on from the roots whose names pass. Doubtful words are put off until follow_doubtful().
  template <class Wanted>
  void search_from(Wanted wanted) {
    const std::size_t start = order.size();
    for (const Edge& edge : graph_.edges_of(0)) {
      if (wanted(graph_.strings[graph_.nodes[edge.to].name])) reach(0, edge);
    }
    search(start, false);
  }
  void follow_doubtful() {
    const std::size_t start = order.size();
    for (const auto& [from, edge] : put_off_) reach(from, *edge);
    search(start, true);
  }

  [[nodiscard]] NodeIndex root_of(NodeIndex node) const { return steps_[node].root; }
  /// From the root's edge on.
  [[nodiscard]] std::deque<const Edge*> path_to(NodeIndex node) const {
    std::deque<const Edge*> path;
    for (; steps_[node].from != 0; node = steps_[node].from) path.push_front(steps_[node].edge);
    return path;
  }

  /// Nearest first, within each search.
  std::vector<NodeIndex> order;

 private:
  struct Step {
    NodeIndex from = kUnreached;
    NodeIndex root = 0;
    const Edge* edge = nullptr;
  };

  void reach(NodeIndex from, const Edge& edge) {
    if (steps_[edge.to].from != kUnreached) return;
    steps_[edge.to] = {from, from == 0 ? edge.to : steps_[from].root, &edge};
    order.push_back(edge.to);
  }
  void search(std::size_t next, bool trusting) {
    for (; next < order.size(); ++next) {
      const NodeIndex from = order[next];
      for (const Edge& edge : graph_.edges_of(from)) {
        if (!trusting && edge.type == Edge::property && is_doubtful_[edge.name]) {
          put_off_.emplace_back(from, &edge);
        } else {
          reach(from, edge);
        }
      }
    }
  }

  const Graph& graph_;
  std::vector<bool> is_doubtful_;
  std::vector<Step> steps_;
  std::vector<std::pair<NodeIndex, const Edge*>> put_off_;
};

struct Holding {
  NodeIndex root;
  NodeIndex nearest;
  std::uint64_t objects;
};

/// Most objects first.
std::vector<Holding> group_by_root(const Paths& paths, FunctionRef<bool(NodeIndex)> is_wanted) {
  std::vector<Holding> holdings;
  std::unordered_map<NodeIndex, std::size_t> by_root;
  for (const NodeIndex node : paths.order) {
    if (!is_wanted(node)) continue;
    const auto [known, is_new] = by_root.try_emplace(paths.root_of(node), holdings.size());
    if (is_new) holdings.push_back({known->first, node, 0});
    ++holdings[known->second].objects;
  }
  std::ranges::stable_sort(holdings, std::greater(), &Holding::objects);
  return holdings;
}

class Explanation {
 public:
  Explanation(const Graph& graph, std::vector<bool> wanted)
      : graph_(graph), wanted_(std::move(wanted)), dominators_(graph) {}

  void print(unsigned most_paths) {
    print_totals();
    // A thread that is merely using a global's contents must not hide the global. Nor must a doubtful word hide either.
    const auto is_thread = [](const std::string& root) { return root.starts_with(kThreadRoot); };
    Paths paths(graph_);
    paths.search_from([](const std::string& root) { return root.starts_with(kGlobalRoot); });
    paths.search_from([&](const std::string& root) { return !is_thread(root) && !root.starts_with(kKeptRoot); });
    paths.search_from(is_thread);
    paths.follow_doubtful();
    paths.search_from([](const std::string& /*root*/) { return true; });
    paths.follow_doubtful();
    const std::vector<Holding> holdings = group_by_root(paths, [&](NodeIndex node) { return wanted_[node]; });
    print_holdings(paths, holdings, most_paths, "held by");

    // Another root may be nearer, or would still hold the objects if those above let go.
    Paths others(graph_);
    others.search_from([&](const std::string& root) {
      return !root.starts_with(kKeptRoot) &&
             std::ranges::none_of(holdings, [&](const Holding& shown) { return &name_of(shown.root) == &root; });
    });
    print_holdings(others, group_by_root(others, [&](NodeIndex node) { return wanted_[node]; }),
                   static_cast<unsigned>(saturating_sub(most_paths, holdings.size())), "also reached from");
    if (std::ranges::any_of(holdings, [&](const Holding& holding) { return looks_like_old_queue(holding); })) {
      std::cout
          << "\nA thread holds a long chain of these. If they have left a queue, one stale word keeps them all: unlink "
             "each node as it leaves.\n";
    }
    if (saw_ambiguous_) std::cout << "\nAn ambiguous word looks like a pointer, and may be a number or a stale copy.\n";
  }

 private:
  [[nodiscard]] const std::string& name_of(NodeIndex node) const { return graph_.strings[graph_.nodes[node].name]; }

  [[nodiscard]] bool looks_like_old_queue(const Holding& holding) const {
    constexpr std::uint64_t kLongChain = 10'000;
    const auto leads_on = [&](const Edge& edge) { return edge.to != holding.nearest && wanted_[edge.to]; };
    return holding.objects >= kLongChain && name_of(holding.root).starts_with(kThreadRoot) &&
           std::ranges::count_if(graph_.edges_of(holding.nearest), leads_on) == 1;
  }

  void print_totals() const {
    std::vector<bool> is_inside(wanted_.size());  // Dominated by a wanted object, and so counted already.
    std::uint64_t objects = 0;
    Bytes own = 0, retained = 0;
    std::map<std::uint32_t, NodeIndex> types;
    for (const NodeIndex node : dominators_.order) {
      is_inside[node] = wanted_[dominators_.dominator[node]] || is_inside[dominators_.dominator[node]];
      if (!wanted_[node]) continue;
      ++objects;
      own += graph_.nodes[node].size;
      retained += is_inside[node] ? 0 : dominators_.retained[node];
      types.emplace(graph_.nodes[node].name, node);
    }
    std::cout << (types.size() == 1 ? printable(name_of(types.begin()->second)) : counted(types.size(), "type")) << ": "
              << counted(objects, "object") << " of " << size_text(own) << ", retaining " << size_text(retained)
              << '\n';
  }

  void print_holdings(const Paths& paths, const std::vector<Holding>& holdings, unsigned most, const char* verb) {
    for (const Holding& holding : std::span(holdings).first(std::min<std::size_t>(most, holdings.size()))) {
      std::cout << '\n'
                << grouped(holding.objects) << ' ' << verb << ' ' << printable(name_of(holding.root))
                << ", which retains " << size_text(dominators_.retained[holding.root]) << '\n';
      print_path(paths.path_to(holding.nearest));
    }
    if (holdings.size() > most)
      std::cout << "\n" << counted(holdings.size() - most, "more root") << "; --paths shows them\n";
  }

  [[nodiscard]] std::string name_of(const Edge& edge) const {
    if (edge.type == Edge::property) return graph_.strings[edge.name];
    return format("+%zu ", edge.name * sizeof(Word))
        .append(edge.type == Edge::hidden ? mark::kAmbiguous : mark::kPointer);
  }

  void print_path(const std::deque<const Edge*>& path) {
    constexpr std::size_t kShownAtEachEnd = 12;
    const auto is_repeat = [&](std::size_t at) {
      return at > 0 && at + 1 < path.size() && path[at]->name == path[at - 1]->name &&
             path[at]->type == path[at - 1]->type &&
             graph_.nodes[path[at]->to].name == graph_.nodes[path[at - 1]->to].name;
    };
    const auto is_left_out = [&](std::size_t at) {
      const bool is_far = at >= kShownAtEachEnd && at + kShownAtEachEnd < path.size();
      return is_repeat(at) || (is_far && name_of(*path[at]).find(mark::kDoubtful) == std::string::npos);
    };
    for (std::size_t at = 0, left_out = 0; at < path.size(); ++at) {
      if (is_left_out(at)) {
        ++left_out;
        continue;
      }
      if (left_out != 0) std::cout << "  ... " << counted(std::exchange(left_out, 0), "more step") << '\n';
      const NodeIndex node = path[at]->to;
      const std::string reference = name_of(*path[at]);
      saw_ambiguous_ |= reference.find("(ambiguous") != std::string::npos;
      std::cout << "  " << printable(reference) << " -> " << printable(name_of(node)) << " at "
                << hex(graph_.nodes[node].address) << ", retains " << size_text(dominators_.retained[node]) << '\n';
    }
  }

  const Graph& graph_;
  std::vector<bool> wanted_;
  Dominators dominators_;
  bool saw_ambiguous_ = false;
};

Graph load_graph(const std::string& name) {
  const Source source(name, wire::Request::graph);
  return source.capture ? Description(*source.capture).to_graph() : read_snapshot(*source.snapshot);
}

}  // namespace

void show_holders(const std::string& source, const std::string& type, unsigned paths) {
  const Graph graph = load_graph(source);
  Explanation(graph, match_objects(graph, type)).print(paths);
}

void render_holders() {
  constexpr unsigned kPaths = 5;
  const Capture capture(MappedFile(STDIN_FILENO, "the capture"));
  std::vector<Address> objects(capture.appendix.size() / sizeof(Address));
  std::memcpy(objects.data(), capture.appendix.data(), objects.size() * sizeof(Address));
  std::ranges::sort(objects);

  const Graph graph = Description(capture).to_graph();
  std::vector<bool> wanted(graph.nodes.size());
  std::map<std::string, std::uint64_t> counts;
  for (NodeIndex node = 0; node < wanted.size(); ++node) {
    wanted[node] = std::ranges::binary_search(objects, graph.nodes[node].address);
    if (wanted[node]) ++counts[graph.strings[graph.nodes[node].name]];
  }
  if (counts.size() > 1) {
    for (const auto& [type, count] : counts) std::cout << "  " << grouped(count) << " of " << printable(type) << '\n';
  }
  Explanation(graph, std::move(wanted)).print(kPaths);
}

}  // namespace gleaner::tools::inspect
