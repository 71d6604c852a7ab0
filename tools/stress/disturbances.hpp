// What goes on around the graphs: forks, libraries that come and go, signals, and pointers passed between threads.
#pragma once

#include "tools/stress/graph.hpp"

namespace gleaner::stress {

/// A child collects and audits its copy of `graph`, whose turn the caller holds.
void fork_and_audit(Graph& graph);
/// Loads the plugin, leaves a list in its static data for a while, and unloads it with destructors pending.
void visit_plugin();
/// Swaps a new list for one that another thread made, with no lock.
void trade_chain();

/// While it lives, the thread keeps a list in a thread-local, and takes the timer's signals on an alternate stack.
class ThreadRoots {
 public:
  ThreadRoots();
  ThreadRoots(const ThreadRoots&) = delete;
  ThreadRoots& operator=(const ThreadRoots&) = delete;
  ~ThreadRoots();
  void renew();

 private:
  std::vector<std::byte> alternate_stack_;
};

/// From now on, signals keep arriving at the threads that have ThreadRoots. Call it before starting any thread.
void start_signals();
std::uint64_t signals_taken();

}  // namespace gleaner::stress
