// Work on the heap's memory that follows a collection, and that nothing waits for. Callers hold the collector lock.
#pragma once

#include "platform/own_memory.hpp"
#include "runtime/base/ledger.hpp"

namespace gleaner::collectors {

class Chores {
 public:
  /// Write tracking is about to protect pages.
  void note_protection();
  /// Drops the plans to unprotect, since a collection has protected those pages anew or is about to.
  void keep_protection() { to_unprotect_.clear(); }
  /// Plans to unprotect pages that would fault to no purpose: the whole heap, or its unused blocks.
  void unprotect_everything();
  void unprotect_spare_blocks();
  /// Plans to make huge pages of small ones again, if nothing is protected.
  void join_pages(bool wanted) { join_pages_ = wanted && !maybe_protected_; }
  /// Plans to give back the spare memory beyond `keep`.
  void trim(Bytes keep);

  [[nodiscard]] bool must_unprotect() const { return !to_unprotect_.empty(); }
  [[nodiscard]] bool has_work() const {
    return must_unprotect() || join_pages_ || spare_to_keep_ != runtime::kUnlimited;
  }
  /// Does a small piece of the most urgent chore.
  void work();

 private:
  platform::OwnVector<Range> to_unprotect_;
  bool maybe_protected_ = false;
  bool join_pages_ = false;
  Bytes spare_to_keep_ = runtime::kUnlimited;
};

}  // namespace gleaner::collectors
