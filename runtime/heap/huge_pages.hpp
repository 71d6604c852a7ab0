// Gives the block pool's chunks huge pages.
//
// A huge page can take milliseconds to fault in, so the background thread brings in the ones that the heap is about to
// grow into, and an allocator that outruns it gets small pages. Write tracking splits huge pages, and they are joined
// again while it is off. All the state here is written under the pool's lock.
#pragma once

#include <array>

#include "runtime/heap/chunk.hpp"

namespace gleaner::runtime::block_pool {

class BlockPool;

/// The most stretches that are brought in ahead of need, in each half of the heap.
inline constexpr unsigned kMostAhead = 2;

class HugePages {
 public:
  constexpr explicit HugePages(BlockPool& pool) : pool_(pool) {}

  /// Brings in the huge pages that the heap is about to grow into, until `stretches` are ready in each half.
  void populate_ahead(unsigned stretches);
  /// Write tracking is about to split the huge pages of the scanned half. This ends joining.
  void note_split_pages();
  void set_joining(bool wanted);
  [[nodiscard]] bool is_joining() const { return joining_; }
  /// While joining is on, makes one huge page of small ones, or ends joining if none is left to make. Whoever touches
  /// that page meanwhile waits.
  void join_one();

  // The pool calls the rest under its lock.

  /// These blocks have been taken, by a caller who may fill the heap up to `limit`. Says whether populate_ahead() has
  /// work.
  bool note_cut(Chunk& chunk, unsigned begin, unsigned end, bool is_fresh, Bytes limit);
  void note_shrinking() { growing_ = {}; }

 private:
  [[nodiscard]] unsigned count_ahead(Use use) const;
  [[nodiscard]] bool may_grow_ahead() const;
  template <class Wanted, class Visit>
  bool with_stretch(Wanted wanted, Visit visit);
  void bring_in(Chunk& chunk, unsigned begin);

  BlockPool& pool_;
  /// By Use: the heap is growing, and fewer than kMostAhead stretches are ready for it.
  std::array<bool, 2> growing_{};
  Bytes growth_limit_ = 0;
  Relaxed<bool> joining_;
};

}  // namespace gleaner::runtime::block_pool
