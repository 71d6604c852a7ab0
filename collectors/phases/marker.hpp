// The one marker: parallel, work-stealing and prefetching, for young, concurrent and whole-heap traces.
//
// It works in batches. It copies the words of some objects, filters them with vectors, looks up their targets, and
// claims those that are unmarked, while the next batch of objects is being fetched. Only the last step branches on what
// it finds, so the cache misses of a batch overlap. Two workers may claim one object; it is then scanned twice.
//
// Work is plain address ranges, and the heap is never unmapped, so work may go stale without harm.
#pragma once

#include <array>
#include <atomic>

#include "collectors/phases/scan.hpp"
#include "collectors/phases/workers.hpp"
#include "platform/machine.hpp"
#include "platform/own_memory.hpp"
#include "platform/x86_64/valgrind.hpp"
#include "platform/x86_64/word_filter.hpp"

namespace gleaner::collectors {

/// When a phase must give way.
struct Limit {
  Instant deadline = Instant::max();
  /// Gives way while this is nonzero.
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
  /// The same, later, so that the job's limit is kept however long the range is.
  void scan_in_pieces(Range range, bool unaligned);
  /// Claims what has been gathered, and says whether a young object was among it since the last call.
  bool flush();

 private:
  friend class Marker;
  /// An object to scan: its address, under its size and whether it is unaligned.
  using Item = Word;
  /// More objects than this overflow the queue of cache misses, and fewer do not pay for the loops.
  static constexpr std::size_t kBatchObjects = 32, kNarrow = 4, kBatchWords = 512, kLongestPiece = detail::largest_slot;
  /// A longer malloc block is searched for pointers, since it mostly holds few.
  static constexpr Bytes kLongestFiltered = 512;

  /// Claims what has been gathered up to `next`, if that is a batch, and gives the place for the next word.
  Word* make_room(Word* next);
  /// Gathers the words of a batch of objects.
  void gather(std::span<const Item> objects);
  void gather(Item object);
  [[gnu::target("avx2,bmi,popcnt")]] void claim_from_mixed_avx2(std::span<const Item> objects);
  void claim_gathered();
  /// Three more may be written after the last offset.
  void claim(std::span<Bytes> offsets);
  template <Purpose Aim>
  void claim_offsets(std::span<const Bytes> all);
  template <Purpose Aim>
  [[gnu::target("avx2,bmi")]] void claim_offsets_avx2(std::span<Bytes> all);
  void follow_narrowly();
  template <Purpose Aim>
  void claim_unusual(Bytes offset, BlockDescriptor descriptor);
  /// Scans until its stack is empty. False if the limit came first.
  bool follow(const Limit& limit);
  void recruit_if_worthwhile();
  void share();
  bool steal_from(Tracer& victim);

  Marker& marker_;
  bool has_avx2_ = platform::has_avx2();
  const bool under_valgrind_ = platform::valgrind::is_running();
  std::size_t count_ = 0;
  SlotState seen_ = 0;
  /// Of what it has found, for Purpose::disown.
  std::uint8_t flags_seen_ = 0;
  std::size_t scanned_ = 0;
  /// Objects scanned one at a time, less those scanned in batches.
  std::ptrdiff_t narrowness_ = 0;
  platform::OwnVector<Item> stack_;
  platform::OwnVector<Address> attached_;
  /// Words to claim the targets of. Every byte of a piece could start a pointer, and each gives two.
  std::array<Word, kBatchWords + 2 * kLongestPiece + 2 * platform::kFilterSlack> words_;
  std::array<Bytes, kBatchObjects * kLongestFiltered / sizeof(Word) + platform::kFilterSlack> offsets_;

  /// What others may steal, under `steal_lock_`.
  alignas(64) platform::Lock steal_lock_;
  std::atomic<bool> has_stealable_{false};
  platform::OwnVector<Item> steal_queue_;
};

class Marker {
 public:
  constexpr explicit Marker(Trace trace) : trace_(trace) {}

  struct Job {
    unsigned workers = 1;
    /// Whether the program is running.
    bool concurrent = false;
    /// False leaves the objects that the tasks marked for a later job to scan.
    bool follow = true;
    Limit limit = {};
  };
  using Task = FunctionRef<void(Tracer&, std::size_t index)>;

  /// Runs the tasks, and traces all the work there is. False if the limit came first: some tasks may not have run, and
  /// the work that is left stays for the next job.
  bool run(const Job& job, std::size_t tasks, Task task);
  bool drain(const Job& job) {
    return run(job, 0, [](Tracer&, std::size_t) {});
  }
  /// Marks on the calling thread, and leaves the scanning to the next job.
  void seed(bool concurrent, FunctionRef<void(Tracer&)> mark) {
    run({.concurrent = concurrent, .follow = false}, 1, [&](Tracer& tracer, std::size_t) { mark(tracer); });
  }
  /// Runs `task` and traces all the work there is, on the calling thread alone, which may be any worker of another job.
  /// False if the limit came first.
  bool run_alone(Purpose purpose, const Job& job, FunctionRef<void(Tracer&)> task);
  /// Forgets any work, and gives back the memory of deep stacks.
  void reset();

  /// Whether most objects since the last reset were reached by following lists.
  [[nodiscard]] bool was_narrow() const;
  [[nodiscard]] Trace trace() const { return trace_; }
  /// For Purpose::disown: whether it has come to a malloc block since the last call.
  bool take_found_malloc();

  /// For Purpose::doom: where the pointers to watched objects led. Its user empties it.
  platform::OwnVector<Address> watched_targets;

 private:
  friend class Tracer;
  struct Piece {
    Range range;
    bool unaligned;
  };

  Tracer& tracer(unsigned worker);
  void add_large(Piece object);
  bool scan_large(Tracer& tracer);
  void work(unsigned worker, const Job& job, std::size_t tasks, Task task);
  bool find_work(Tracer& thief, const Job& job);

  Trace trace_;
  Purpose purpose_ = Purpose::mark;
  bool concurrent_ = false;
  bool alone_ = false;
  bool lists_false_pointers_ = false;
  unsigned tracer_count_ = 0;
  std::array<Tracer*, kMostWorkers> tracers_{};

  /// Large objects are scanned a piece at a time, by any worker, so no stack grows with their size.
  platform::Lock large_lock_;
  std::atomic<bool> has_large_{false};
  platform::OwnVector<Piece> large_;

  alignas(64) std::atomic<std::size_t> next_task_{0};
  /// Workers that hold work. One that does not looks at its own steal queue and the large objects before it leaves this
  /// count, and joins it again before it takes any, so zero means that the trace is complete.
  alignas(64) std::atomic<unsigned> busy_{0};
  std::atomic<unsigned> idle_workers_{0};
  std::atomic<bool> stopped_{false};
};

}  // namespace gleaner::collectors
