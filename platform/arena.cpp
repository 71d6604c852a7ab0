// jemalloc loses the gaps that an extent hook leaves for alignment, and could then never coalesce across them. So the
// hook refuses ordinary requests, and feed() passes the range in as adjoining pieces, by allocating and freeing each.
#include "platform/arena.hpp"

#include <jemalloc/jemalloc.h>

#include <bit>
#include <utility>

#include "platform/own_memory.hpp"
#include "platform/sync.hpp"

// The private copy, made by cmake/isolate_jemalloc.cmake.
#pragma GCC visibility push(hidden)
extern "C" {
int gleaner_je_mallctl(const char* name, void* result, size_t* result_size, void* argument, size_t argument_size);
void* gleaner_je_mallocx(size_t size, int flags);
size_t gleaner_je_nallocx(size_t size, int flags);
size_t gleaner_je_sallocx(const void* block, int flags);
size_t gleaner_je_xallocx(void* block, size_t size, size_t extra, int flags);
void gleaner_je_dallocx(void* block, int flags);
extern const char* gleaner_je_malloc_conf;

/// A word that jemalloc adds to the thread pointer, and the address that the sum must be.
struct ThreadOffset {
  std::uintptr_t* word;
  std::uintptr_t target;
};
extern const ThreadOffset gleaner_je_thread_offsets[], gleaner_je_thread_offsets_end[];
}
#pragma GCC visibility pop

namespace gleaner::platform {
namespace {

constexpr Bytes kSmallestPiece = 64_KiB;
/// jemalloc adds this to every large extent.
constexpr Bytes kPadding = kPageBytes;

// With no decay time, every free piece lands in the one pool of retained extents. With `retain` on, jemalloc would
// not merge pieces that came from different calls of the hook.
constexpr const char* kSettings =
    "narenas:1,tcache:false,retain:false,dirty_decay_ms:0,muzzy_decay_ms:0,oversize_threshold:0,dss:disabled,"
    "background_thread:false,trust_madvise:true,abort_conf:true";

constinit Lock jemalloc_lock;
/// What the hook may give next. The lock guards it.
constinit Address offered;

/// Surrounds every call into jemalloc, and lends this thread its one thread state. Since calls never overlap, that
/// state serves all threads, and needs neither static TLS nor a destructor at thread exit.
class InJemalloc {
 public:
  InJemalloc() {
    const Word thread_pointer = Address::of(__builtin_thread_pointer()).value();
    for (const ThreadOffset& offset : std::span(gleaner_je_thread_offsets, gleaner_je_thread_offsets_end)) {
      *offset.word = offset.target - thread_pointer;
    }
  }

 private:
  Locked<Lock> guard_{jemalloc_lock};
};

// Hooks return false for success. Those left null refuse.
constinit extent_hooks_t hooks = {
    .alloc =
        [](extent_hooks_t*, void*, size_t, size_t, bool* zero, bool* commit, unsigned) {
          *zero = *commit = true;
          return std::exchange(offered, {}).as();
        },
    .dalloc = nullptr,
    .destroy = nullptr,
    .commit = nullptr,
    .decommit = nullptr,
    .purge_lazy = nullptr,
    .purge_forced = [](extent_hooks_t*, void*, size_t, size_t, size_t, unsigned) { return false; },
    .split = [](extent_hooks_t*, void*, size_t, size_t, size_t, bool, unsigned) { return false; },
    .merge = [](extent_hooks_t*, void*, size_t, void*, size_t, bool, unsigned) { return false; },
};

/// The largest of jemalloc's sizes, four to a doubling, that is at most `size`.
Bytes size_class_within(Bytes size) { return round_down(size, std::bit_floor(size) / 4); }

}  // namespace

bool Arena::create(Range range, Grow grow) {
  struct {
    extent_hooks_t* hooks;
    bool metadata_use_hooks;
  } config{&hooks, false};
  unsigned index = 0;
  size_t index_size = sizeof index;
  const InJemalloc inside;
  gleaner_je_malloc_conf = kSettings;
  if (gleaner_je_mallctl("experimental.arenas_create_ext", &index, &index_size, &config, sizeof config) != 0) {
    return false;
  }
  range_ = range;
  grow_ = grow;
  fed_ = committed_ = range.begin;
  flags_ = MALLOCX_ARENA(index) | MALLOCX_TCACHE_NONE;
  return true;
}

/// Gives jemalloc about `wanted` more bytes, or what is left. False when nothing is.
bool Arena::feed(Bytes wanted) {
  const Bytes left = range_.end - fed_;
  if (left < kSmallestPiece) return false;
  const Bytes size = size_class_within(std::min(wanted, left - kPadding));
  // jemalloc prefers a free extent that fits to the hook's, so hold each of those until it asks the hook.
  ScopedVector<void*> held;
  offered = fed_;
  while (offered) {
    void* piece = gleaner_je_mallocx(size, flags_ | MALLOCX_ALIGN(kPageBytes));
    if (piece == nullptr) break;
    held.push_back(piece);
  }
  offered = {};
  const bool fed = !held.empty() && held.back() == fed_.as();
  if (fed) fed_ += size + kPadding;
  for (void* piece : held) gleaner_je_dallocx(piece, flags_);
  return fed;
}

bool Arena::commit_through(Address end) {
  if (end <= committed_) return true;
  const Range more{committed_, std::min(end.up(kHugePageBytes), range_.end)};
  if (!grow_(more)) return false;
  committed_ = more.end;
  return true;
}

Address Arena::allocate(Bytes size, Bytes alignment) {
  if (size > range_.size() || alignment > range_.size()) return {};
  const int flags = flags_ | MALLOCX_LG_ALIGN(std::countr_zero(alignment));
  const InJemalloc inside;
  void* block = nullptr;
  while ((block = gleaner_je_mallocx(size, flags)) == nullptr) {
    if (!feed(2 * (size + alignment))) return {};
  }
  if (commit_through(Address::of(block) + gleaner_je_sallocx(block, flags_))) return Address::of(block);
  gleaner_je_dallocx(block, flags_);
  return {};
}

Bytes Arena::usable_size(Address block) const {
  const InJemalloc inside;
  return gleaner_je_sallocx(block.as(), flags_);
}

bool Arena::resize(Address block, Bytes size) {
  if (size > range_.end - block) return false;
  const InJemalloc inside;
  const Bytes old_size = gleaner_je_sallocx(block.as(), flags_);
  if (size <= old_size) return true;
  const Address end = block + gleaner_je_nallocx(size, flags_);
  while (fed_ < end + kPadding) {
    if (!feed(2 * size)) return false;
  }
  if (gleaner_je_xallocx(block.as(), size, 0, flags_) < size) return false;
  if (commit_through(end)) return true;
  gleaner_je_xallocx(block.as(), old_size, 0, flags_);
  return false;
}

bool Arena::shorten_last(Address block, Bytes size) {
  const InJemalloc inside;
  if (block + gleaner_je_sallocx(block.as(), flags_) != committed_) return false;
  if (gleaner_je_xallocx(block.as(), size, 0, flags_) != size) return false;
  committed_ = (block + size).up(kHugePageBytes);
  return true;
}

void Arena::free(Address block) {
  const InJemalloc inside;
  gleaner_je_dallocx(block.as(), flags_);
}

// jemalloc's own fork handlers only take and reset its mutexes, for which this lock stands in.
void Arena::lock_for_fork() { jemalloc_lock.lock(); }
void Arena::unlock_after_fork(bool /*in_child*/) { jemalloc_lock.unlock(); }

}  // namespace gleaner::platform
