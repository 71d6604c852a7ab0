// gleaner stack: each thread's frames, and the objects that each frame and register holds.
#include <iostream>
#include <set>

#include "tools/inspect/actions.hpp"
#include "tools/inspect/names.hpp"
#include "tools/inspect/target.hpp"
#include "tools/inspect/text.hpp"

namespace gleaner::tools::inspect {
namespace {

/// What one frame holds. An object is listed once, however many of its words point at it.
class Held {
 public:
  void add(const wire::Root& root, const std::string& reference, const std::string& type) {
    if (!objects_.insert(root.object.begin).second) return;
    const bool is_doubtful = reference.find(mark::kDoubtful) != std::string::npos;
    // Every word of a stack is ambiguous, so only a special reason for doubt is worth saying.
    const std::string where = is_doubtful ? reference : reference.substr(0, reference.rfind(mark::kAmbiguous));
    lines_.emplace(is_doubtful, where + (is_doubtful ? " -> " : "-> ") + type + " at " + hex(root.object.begin) + ", " +
                                    size_text(root.object.size()));
  }
  void print() const {
    constexpr std::size_t kMostShown = 24;
    std::size_t shown = 0;
    for (auto line = lines_.begin(); line != lines_.end() && shown < kMostShown; ++line, ++shown)
      std::cout << "        " << printable(line->second) << '\n';
    if (lines_.size() > shown) std::cout << "        and " << counted(lines_.size() - shown, "more object") << '\n';
  }

 private:
  std::set<Address> objects_;
  std::multimap<bool, std::string> lines_;
};

void print_thread(pid_t thread, const std::vector<const wire::Root*>& roots, Names& names) {
  const Walk& walk = names.walk_of(thread);
  const std::string title = names.of_thread(thread);
  std::vector<Held> by_frame(walk.frames.size());
  std::map<std::string, Held> elsewhere;
  for (const wire::Root* root : roots) {
    const Names::Place place = names.of_root(*root);
    Held& held = place.frame ? by_frame[*place.frame] : elsewhere[place.root.substr(title.size() + 2)];
    held.add(*root, place.reference, names.of_label(root->label));
  }
  std::cout << '\n' << printable(title) << '\n';
  for (std::size_t frame = 0; frame < walk.frames.size(); ++frame) {
    for (const Location& place : names.symbols().locate(walk.frames[frame].code))
      std::cout << format("  #%-3zu ", frame) << printable(place.text()) << (place.inlined ? ", inlined\n" : "\n");
    by_frame[frame].print();
  }
  for (const auto& [where, held] : elsewhere) {
    std::cout << "  " << where << '\n';
    held.print();
  }
}

}  // namespace

void show_stacks(const std::string& process) {
  const Capture capture = Target(process).capture(wire::Request::stacks);
  std::map<pid_t, std::vector<const wire::Root*>> by_thread;
  for (const wire::Thread& thread : capture.threads) by_thread[thread.id] = {};
  for (const auto& batch : capture.roots) {
    for (const wire::Root& root : batch) by_thread[root.thread].push_back(&root);
  }
  Names names(capture);
  std::cout << capture.title() << ": " << counted(capture.threads.size(), "thread") << '\n';
  for (auto& [thread, roots] : by_thread) {
    std::ranges::stable_sort(roots, {}, &wire::Root::links);  // The plainest word stands for its object.
    print_thread(thread, roots, names);
  }
}

}  // namespace gleaner::tools::inspect
