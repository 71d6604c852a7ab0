// The disappearing links that the client's program has registered. The program reads them as plain memory, so they are
// cleared in the pause that finds their targets dead.
#pragma once

#include "libgc/registry.hpp"

namespace gleaner::libgc {

class Links {
 public:
  /// `unscanned` says that the link lies in memory which we scan, and which the program believes that nobody does.
  LinkResult add(LinkKind kind, Address link, Address target, bool unscanned);
  LinkResult move(LinkKind kind, Address from, Address to, bool unscanned);
  LinkResult remove(LinkKind kind, Address link);
  /// This needs no lock, and gives false only if the object holds no link.
  [[nodiscard]] bool may_concern(const Slot& slot) const { return filter_.may_hold(slot); }
  /// Forgets the links that lie in the object.
  void forget(const Slot& slot);
  [[nodiscard]] TableEntry at(LinkKind kind, std::size_t index) const {
    return tables_[static_cast<unsigned>(kind)].at(index);
  }

  /// Programs keep plain pointers as links in malloc memory, trusting that no collector looks there. This nulls those
  /// before the roots are scanned. A concurrent trace cannot hide them, and only notes that there are some.
  void hide(Trace trace, bool concurrent);
  void restore_hidden();
  /// Whether there are links that only a trace within one pause can clear.
  [[nodiscard]] bool needs_hiding() const { return needs_hiding_; }
  /// Clears the links whose targets the trace has not reached.
  void clear(LinkKind kind, Trace trace);
  /// Forgets the links that lie in dead objects. Call it once the trace is complete.
  void end_trace(Trace trace);

 private:
  struct Entry {
    /// The word to clear.
    Address key;
    Address target;
    bool unscanned;
    std::uint32_t next = 0;

    [[nodiscard]] Address other() const { return target; }
  };
  struct Hidden {
    Address link;
    Word value;
  };

  Registry<Entry>& table(LinkKind kind) { return tables_[static_cast<unsigned>(kind)]; }

  std::array<Registry<Entry>, 2> tables_;
  KeyFilter filter_;
  platform::OwnVector<Hidden> hidden_;
  bool has_had_links_ = false, has_had_unscanned_ = false, needs_hiding_ = false;
};

}  // namespace gleaner::libgc
