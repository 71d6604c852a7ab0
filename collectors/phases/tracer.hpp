// One worker's part of a trace: a mark stack, and the loops that scan objects and claim what they point at.
//
// A tracer works in batches. It cuts some objects into cache lines, keeps the words that point into the heap, looks up
// their targets, and claims the targets that are unmarked. Meanwhile the next batch of objects is being prefetched.
// Only the last step branches on what it finds, so the cache misses of a batch overlap. Two workers may claim the same
// object, which is then scanned twice.
//
// Work consists of plain address ranges, and the heap is never unmapped, so work may go stale without harm.
#pragma once

#include <array>
#include <atomic>

#include "collectors/phases/tracer_loops.hpp"
#include "platform/own_memory.hpp"
#include "platform/x86_64/valgrind.hpp"

namespace gleaner::collectors {

/// Says when a phase must stop early.
struct Limit {
  Instant deadline = Instant::max();
  /// Counts the threads that wait for the collector lock. The phase stops while there are any.
  const std::atomic<unsigned>* waiters = nullptr;

  [[nodiscard]] bool reached() const {
    return (waiters != nullptr && waiters->load(std::memory_order_relaxed) != 0) ||
           (deadline != Instant::max() && platform::now() >= deadline);
  }
};

class Marker;

/// One worker's part of a trace.
class alignas(64) Tracer {
 public:
  explicit Tracer(Marker& marker) : marker_(marker) {}

  void mark(Address target) {
    if (heap.contains(target)) gather(target - heap.base);
  }
  /// Marks what the words of `range` point at.
  void scan(Range range, bool unaligned);
  /// The same for objects in the heap, which may be read as late as the next flush().
  void scan(Pages pages, Selection selection);
  /// `selected` has a bit for each of the 64 slots from `first` on. They may hold pointers.
  void scan(const Slots& slots, unsigned first, std::uint64_t selected);
  /// Queues `range` to be scanned in pieces, so that the job keeps its limit however long the range is.
  void scan_in_pieces(Range range, bool unaligned);
  /// Claims what has been gathered, and says whether a young object was among it since the last call.
  bool flush();

 private:
  friend class Marker;
  /// More objects than this overflow the queue of cache misses, and fewer do not pay for the loops.
  static constexpr std::size_t kBatchObjects = 32, kNarrow = 4, kBatchOffsets = 512;
  /// The leader scans this many objects alone before it wakes the others.
  static constexpr std::size_t kRecruitAfter = 4096;
  static constexpr Bytes kTiny = 32;

  /// Objects that are being prefetched.
  struct Batch {
    Lines lines;
    /// All are aligned and at most kTiny. Such objects are packed together, so that several share a line.
    bool is_tiny = false;
    /// Those that are tiny, or do not suit `lines`.
    std::size_t uncut_count = 0;
    std::array<Item, kBatchObjects> uncut;

    [[nodiscard]] bool empty() const { return lines.count + uncut_count == 0; }
  };

  void gather(Bytes offset) {
    offsets_[count_++] = offset;
    if (count_ >= kBatchOffsets) claim_gathered();
  }
  /// Gathers the pointers of the lines, and empties them. They lie in `bounds`, or in small objects if that is empty.
  void gather(Lines& lines, Range bounds = {});
  void gather(Batch& batch);
  void gather_unaligned(Address target);
  void gather_suspect(const Suspect& suspect, Range bounds);
  /// Adds a stretch of small objects to `queued_`.
  void queue(Range stretch, bool unaligned);
  /// Moves objects from the stack to an empty batch.
  void fill(Batch& batch);
  void claim_gathered();
  template <Purpose Aim>
  void claim(std::span<const Bytes> offsets);
  /// Drops the work that is not on the stack.
  void forget_gathered();
  void follow_narrowly();
  template <Purpose Aim>
  void claim_unusual(Bytes offset, BlockDescriptor descriptor);
  /// Scans until the mark stack is empty. Gives false if the limit came first.
  bool follow(const Limit& limit);
  void recruit_if_worthwhile();
  void share();
  bool steal_from(Tracer& victim);

  Marker& marker_;
  const TracerLoops& loops_ = loops_for(platform::best_vector_width());
  const bool under_valgrind_ = platform::valgrind::is_running();
  /// The length of `offsets_`, which is under kBatchOffsets between calls.
  std::size_t count_ = 0;
  /// The union of the states, and of the block flags, that the tracer has come across.
  SlotState seen_ = 0;
  std::uint8_t flags_seen_ = 0;
  /// The objects scanned since the tracer last recruited helpers.
  std::size_t scanned_ = 0;
  /// The objects scanned one at a time, less those scanned in batches.
  std::ptrdiff_t narrowness_ = 0;
  platform::OwnVector<Item> stack_;
  /// The values of weak-map entries whose keys have just been marked.
  platform::OwnVector<Address> attached_;
  /// See Marker::report_attached().
  platform::OwnVector<Address> reported_;
  /// These are the buffers of the steps, in their order.
  std::array<Batch, 2> batches_;
  alignas(kLineBytes) std::array<Word, kBatchObjects * kTiny / sizeof(Word)> packed_;
  Lines queued_, streamed_;
  std::array<Suspect, Lines::kMost> suspects_;
  /// What the gathered pointers lead to, as offsets into the heap. Each word may add two: see lead_in().
  std::array<Bytes, kBatchOffsets + 2 * Lines::kMost * kLineWords + kLoopSlack> offsets_;
  Targets targets_;

  /// Other workers may steal the items in `steal_queue_`, which `steal_lock_` guards. `has_stealable_` is written under
  /// that lock, and lets a thief look without taking it.
  alignas(64) platform::Lock steal_lock_;
  std::atomic<bool> has_stealable_{false};
  platform::OwnVector<Item> steal_queue_;
};

}  // namespace gleaner::collectors
