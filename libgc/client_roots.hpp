// The roots that the client's program has added or excluded, and the objects that it keeps by other means.
#pragma once

#include "libgc/registry.hpp"
#include "runtime/base/range_set.hpp"
#include "runtime/roots/roots.hpp"

namespace gleaner::libgc {

class ClientRoots {
 public:
  void add(Range range);
  /// Removes the added ranges that lie wholly in `range`.
  void remove(Range range);
  [[nodiscard]] bool was_added(Address address) const;
  void exclude(Range range) { excluded_.add(range); }
  void clear_exclusions() { excluded_.clear(); }
  /// Excludes `range` from the coming pause alone.
  void skip(Range range) { skipped_.push_back(range); }

  /// Keeps an uncollectable object that is pointer-free, which the heap holds as a collectable one.
  void keep(Address object) { kept_.insert({object}); }
  void forget(const Slot& slot) { kept_.erase(slot.address); }

  /// The allocation lock guards the toggle references.
  void add_toggle(Address object, Toggle state) { toggles_.push_back({object, state}); }
  /// Asks the client for the state of each toggle reference, and forgets what was skipped in the last pause.
  void prepare_for_pause();

  /// Starts the list of objects that amend() makes roots, and adds one to it.
  void clear_held() { held_.clear(); }
  void hold(Address object) { held_.push_back(object.value()); }
  /// Adds the client's roots to all others, and takes out what it has excluded.
  void amend(Trace trace, platform::OwnVector<Root>& roots);
  void end_trace(Trace trace);

 private:
  struct ToggleReference {
    Address object;
    Toggle state;
  };

  /// Lists the parts of added ranges that lie in mapped files and that no root covers yet.
  void list_added_files(platform::OwnVector<Root>& roots);
  void take_out_exclusions(platform::OwnVector<Root>& roots);

  platform::OwnVector<Range> added_, skipped_;
  RangeSet excluded_;
  /// These hold the exclusions that apply in this pause, and a copy of `added_`.
  RangeSet left_out_, added_set_;
  /// What the roots cover, during list_added_files().
  RangeSet listed_;
  Registry<ObjectEntry> kept_;
  platform::OwnVector<ToggleReference> toggles_;
  /// This is a root during a pause.
  platform::OwnVector<Word> held_;
};

}  // namespace gleaner::libgc
