// One worker's part of a trace: a mark stack, and the loops that scan objects and claim what they point at.
//
// A tracer works in batches. It gathers the words of some objects, keeps those that point into the heap, looks up their
// targets, and claims the targets that are unmarked. Meanwhile the next batch of objects is being prefetched. Only the
// last step branches on what it finds, so the cache misses of a batch overlap. Two workers may claim the same object,
// which is then scanned twice.
//
// Work consists of plain address ranges, and the heap is never unmapped, so work may go stale without harm.
#pragma once

#include <array>
#include <atomic>

#include "collectors/phases/scan.hpp"
#include "platform/own_memory.hpp"
#include "platform/x86_64/valgrind.hpp"
#include "platform/x86_64/word_filter.hpp"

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

/// What a trace does to the objects that it finds. collectors/phases/unreached.hpp explains the last two.
enum class Purpose : std::uint8_t {
  /// Marks the unmarked.
  mark,
  /// Dooms the dead, and reports the marked objects that have been given the doomed bit so that they are watched.
  doom,
  /// Disowns malloc blocks, and the dead objects on the way to them. Only plain, aligned pointers count.
  disown,
};

class Marker;

/// One worker's part of a trace.
class alignas(64) Tracer {
 public:
  explicit Tracer(Marker& marker) : marker_(marker) {}

  void mark(Address target) {
    if (count_ >= kBatchWords) flush();
    if (heap.contains(target)) words_[count_++] = target.value();
  }
  /// Marks what the words of `range` point at.
  void scan(Range range, bool unaligned);
  void scan(Pages pages, Selection selection);
  /// Queues `range` to be scanned in pieces, so that the job keeps its limit however long the range is.
  void scan_in_pieces(Range range, bool unaligned);
  /// Claims what has been gathered, and says whether a young object was among it since the last call.
  bool flush();

 private:
  friend class Marker;
  /// An object to scan, encoded as collectors/phases/slot_lookup.hpp describes.
  using Item = Word;
  /// More objects than this overflow the queue of cache misses, and fewer do not pay for the loops.
  static constexpr std::size_t kBatchObjects = 32, kNarrow = 4, kBatchWords = 512, kLongestPiece = detail::largest_slot;
  /// The leader scans this many objects alone before it wakes the others.
  static constexpr std::size_t kRecruitAfter = 4096;
  /// A longer malloc block is searched for pointers, since it mostly holds few.
  static constexpr Bytes kLongestFiltered = 512;

  /// Claims what has been gathered up to `next`, if that is a batch, and gives the place for the next word.
  Word* make_room(Word* next);
  /// Gathers the words of a batch of objects.
  void gather(std::span<const Item> objects);
  void gather(Item object);
  GLEANER_WORD_VECTORS void claim_from_mixed(std::span<const Item> objects);
  void claim_gathered();
  /// Claims the objects at these offsets into the heap. It may write three more offsets after the last.
  void claim(std::span<Bytes> offsets);
  template <Purpose Aim>
  void claim_offsets(std::span<const Bytes> all);
  template <Purpose Aim>
  GLEANER_WORD_VECTORS void claim_offsets_in_vectors(std::span<Bytes> all);
  void follow_narrowly();
  template <Purpose Aim>
  void claim_unusual(Bytes offset, BlockDescriptor descriptor);
  /// Scans until the mark stack is empty. Gives false if the limit came first.
  bool follow(const Limit& limit);
  void recruit_if_worthwhile();
  void share();
  bool steal_from(Tracer& victim);

  Marker& marker_;
  const bool has_vectors_ = platform::has_word_vectors();
  const bool under_valgrind_ = platform::valgrind::is_running();
  /// The number of words in `words_`.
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
  /// The gathered words, whose targets are yet to be claimed. Every byte of a piece could start a pointer, and each
  /// such pointer may add two words.
  std::array<Word, kBatchWords + 2 * kLongestPiece + 2 * platform::kFilterSlack> words_;
  std::array<Bytes, kBatchObjects * kLongestFiltered / sizeof(Word) + platform::kFilterSlack> offsets_;

  /// Other workers may steal the items in `steal_queue_`, which `steal_lock_` guards. `has_stealable_` is written under
  /// that lock, and lets a thief look without taking it.
  alignas(64) platform::Lock steal_lock_;
  std::atomic<bool> has_stealable_{false};
  platform::OwnVector<Item> steal_queue_;
};

}  // namespace gleaner::collectors
