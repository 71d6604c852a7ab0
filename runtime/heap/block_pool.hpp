// Where blocks come from.
//
// The arenas serve chunks, and an extent of its own for each huge object. Runs of blocks are cut from the chunks,
// resident ones first and then the lowest. Memory that is unused but still resident is called spare.
//
// The pool has one lock. Threads take blocks and give them back in batches, and it is never held while pages are
// brought in or released. Callers cannot be stopped: they are in a NoStop, or are threads of the collector.
#pragma once

#include <span>

#include "platform/function_ref.hpp"
#include "platform/own_memory.hpp"
#include "runtime/heap/heap_arenas.hpp"
#include "runtime/heap/huge_pages.hpp"

namespace gleaner::runtime::block_pool {

struct Run {
  /// Empty on failure.
  Range range;
  /// Outside this part, the run reads as zero.
  Range dirty;
  /// The heap is growing, and HugePages::populate_ahead() has work.
  bool wants_ahead = false;
};

class BlockPool {
 public:
  /// It keeps bytes_held() in `held`.
  constexpr BlockPool(HeapArenas& arenas, Relaxed<Bytes>& held) : arenas_(arenas), held_(held) {}

  /// Fails rather than let the bytes in use pass `limit`.
  Run take(Use use, Bytes size, Bytes alignment, Bytes limit);
  /// Takes between one and `most` neighbouring blocks, which may be given back one by one.
  Run take_some(Use use, unsigned most, Bytes limit);
  /// Grows a run where it lies, and gives the new part.
  Run extend(Range run, Bytes size, Bytes limit);
  /// Whether the end of the run may be given back alone.
  bool can_shrink(Range run);
  void give_back(std::span<const Range> runs);
  /// Blocks of this size stay taken, and no longer count as in use. take_back() counts them again.
  void set_aside(Bytes size) { take_back(-size); }
  void take_back(Bytes size);

  /// Returns about `most` spare bytes to the system, or fewer. Says whether more than `keep` bytes are still spare.
  bool trim(Bytes keep, Bytes most);
  /// Calls `visit` for each spare run that write tracking covers. It must not call back.
  void for_each_spare_run(FunctionRef<void(Range)> visit);

  [[nodiscard]] Bytes bytes_in_use() const { return in_use_; }
  [[nodiscard]] Bytes bytes_spare() const { return spare_; }
  /// What is in use or spare.
  [[nodiscard]] Bytes bytes_held() const { return in_use_ + spare_; }
  /// Sets the size that the collector expects the heap to reach. Spare blocks are not released to stay under it.
  void expect(Bytes size) { expected_ = size; }
  [[nodiscard]] Bytes bytes_expected() const { return expected_; }

  /// Gives up the addresses that are not in use, for a lower RLIMIT_AS. No collection is in progress.
  void fit_within(Bytes limit, Bytes hard_limit);

  HeapArenas& arenas() { return arenas_; }
  HugePages& huge_pages() { return huge_pages_; }
  platform::Lock& lock_for_fork() { return lock_; }

 private:
  friend HugePages;

  // These need the lock. Those whose names begin with "release" drop it for a while.
  void count(Bytes more_in_use, Bytes more_spare);
  Chunk* add_chunk(Use use);
  [[nodiscard]] Chunk* chunk_at(Address address) const;
  Run cut(Chunk& chunk, unsigned begin, unsigned end, Bytes limit);
  Run cut_first(Use use, unsigned least, unsigned most, Bytes limit);
  Run take_extent(Use use, Bytes size, Bytes alignment);
  Run reuse_extent(Half half, Bytes size, Bytes alignment);
  void count_taken(Range run);
  void release_surplus(const Run& taken);
  void release_spare(Bytes wanted, const Chunk* busy = nullptr);
  Bytes release_from(Chunk& chunk, Bytes wanted);
  void release_extent(Range extent);
  Address shorten_last_chunk();

  HeapArenas& arenas_;
  /// It guards everything below but `expected_`. The counters are also read without it.
  platform::Lock lock_;
  /// In address order.
  platform::OwnVector<Chunk*> chunks_;
  /// The resident parts of dead huge objects' extents, which the arenas still count as allocated.
  platform::OwnVector<Range> spare_extents_;
  Relaxed<Bytes>& held_;
  Relaxed<Bytes> in_use_, spare_, expected_;
  Bytes peak_in_use_ = 0;
  HugePages huge_pages_{*this};
};

/// The process's pool. The functions below are those of its members that the collectors use.
extern constinit BlockPool pool;

inline Bytes bytes_in_use() { return pool.bytes_in_use(); }
inline Bytes bytes_held() { return pool.bytes_held(); }
inline void expect(Bytes size) { pool.expect(size); }
inline Bytes bytes_expected() { return pool.bytes_expected(); }
bool trim(Bytes keep, Bytes most);
inline void for_each_spare_run(FunctionRef<void(Range)> visit) { pool.for_each_spare_run(visit); }
inline void fit_within(Bytes limit, Bytes hard_limit) { pool.fit_within(limit, hard_limit); }

inline void populate_ahead(unsigned stretches) { pool.huge_pages().populate_ahead(stretches); }
inline void note_split_pages() { pool.huge_pages().note_split_pages(); }
inline void set_joining(bool wanted) { pool.huge_pages().set_joining(wanted); }
inline bool is_joining() { return pool.huge_pages().is_joining(); }
inline void join_pages() { pool.huge_pages().join_one(); }

/// These also cover the locks of the arenas and of the heap's tables.
void lock_for_fork();
void unlock_after_fork(bool in_child);

}  // namespace gleaner::runtime::block_pool
