// Tells the sanitizers about the heap and the pauses, which they cannot see. Without a sanitizer, nothing here acts.
#pragma once

#include "platform/units.hpp"

namespace gleaner::platform::sanitizers {

/// Call this once, as the library loads. LeakSanitizer then takes `scanned` for a root, and ThreadSanitizer stops
/// checking the runtime's own calls to memcpy and the like.
void announce_heap(Range whole, Range scanned);

/// announce_heap() sets this, before there is a second thread.
inline constinit bool has_thread_sanitizer = false;
inline bool checks_races() { return has_thread_sanitizer; }
/// Says that `range` is handed out anew, so that no access to its earlier objects races with those that follow. Call it
/// only if checks_races().
void forget_accesses(Range range);

/// What one thread did before publish() happens before what another does after receive() on the same address.
void publish(const void* channel);
void receive(const void* channel);

/// While one lives, ThreadSanitizer passes over this thread's accesses. A destructor comes after every use of its
/// object only by way of a pause, which cannot be shown to the sanitizer, since it may find a thread inside it.
class [[nodiscard]] RacesUnchecked {
 public:
  RacesUnchecked();
  ~RacesUnchecked();
  RacesUnchecked(const RacesUnchecked&) = delete;
  RacesUnchecked& operator=(const RacesUnchecked&) = delete;
};

}  // namespace gleaner::platform::sanitizers
