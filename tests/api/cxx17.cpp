// Uses each template of the API in a program that is compiled as C++17. It exits with 0 if they work.
#include <gleaner/gc.hpp>
#include <unordered_set>

static_assert(__cplusplus == 201703L);

namespace {

struct Node {
  Node* next;
  int value;
  using gc_fields = gleaner::fields<&Node::next>;
};

struct Named : gleaner::collected {
  gleaner::unordered_map<gleaner::string, gleaner::vector<int>> numbers;
};

}  // namespace

int main() {
  using namespace gleaner;
  using namespace std::chrono_literals;
  configure("max_pause=2ms");
  Node* list = gc_new<Node>(gc_new<Node>(), 7);
  auto* named = new Named;
  named->numbers["odd"] = {1, 3};
  Node* tuple = gc_new_trailing<Node, string>(2, list, 2);
  trailing<string>(tuple)[1] = "last";
  const std::unordered_set<weak<const void>> seen{weak<Node>(list)};
  const soft<Node> cached(list);
  weak_map<Node, Named> names;
  names.set(list, named);
  static std::size_t reclaimed;
  {
    const no_pause guard;
    for (int i = 0; i < 1000; ++i) when_reclaimed(gc_new_array<Node*>(4), [] { ++reclaimed; });
    add_external_bytes(1000);
  }
  collect_for(1ms);
  stop_destructors();
  collect();
  run_destructors(1min);
  bool works = reclaimed > 900 && stats().full_collections > 0 && live_count<Named>() == 1;
  works = works && safe_region([] { return true; }) && seen.count(list) == 1 && cached.get()->value == 7;
  works = works && names.begin()->second->numbers["odd"][1] == 3 && trailing<string>(tuple)[1] == "last";
  return works ? 0 : 1;
}
