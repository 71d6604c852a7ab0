// How destructors and actions free memory.
#pragma once

#include "platform/units.hpp"

namespace gleaner::runtime {

/// While one lives, what this thread frees only becomes spent.
class DeferredFrees {
 public:
  DeferredFrees() { ++depth_; }
  ~DeferredFrees() { --depth_; }
  DeferredFrees(const DeferredFrees&) = delete;
  DeferredFrees& operator=(const DeferredFrees&) = delete;
  static bool active() { return depth_ != 0; }

 private:
  [[gnu::tls_model("initial-exec")]] static constinit inline thread_local unsigned depth_ = 0;
};

/// Frees the record of an action that has run. runtime/allocation/explicit_blocks.cpp defines this hook.
void free_action(Address action);

}  // namespace gleaner::runtime
