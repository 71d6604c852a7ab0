#include "platform/own_memory.hpp"

#include <bit>

#include "platform/own_allocator.hpp"
#include "platform/pages.hpp"

namespace gleaner::platform {
namespace {

constexpr Bytes kSmallest = 16;
constexpr Bytes kReleasedFrom = 64_KiB;
constexpr Bytes kCommitStep = 4_MiB;
/// jemalloc takes half of this before the first block is handed out.
constexpr Bytes kSmallestRange = 16_MiB;
constexpr Bytes kLargestRange = 32_GiB;

constinit OwnAllocator allocator;

Bytes piece_size(Bytes size) { return std::bit_ceil(std::max(size, kSmallest)); }

Bytes margin_under(Bytes limit) { return std::max(limit / 32, kCommitStep); }

}  // namespace

OwnAllocator::FreePiece*& OwnAllocator::free_list(Bytes piece) {
  return free_pieces_[static_cast<unsigned>(std::countr_zero(piece))];
}

void OwnAllocator::reserve_range() {
  // Above the heap and its tables, so that it can grow on if it has to give up its reservation.
  const Address hint = kQuietArea.end - kLargestRange - round_down(random_word() % kLargestRange, kCommitStep);
  top_ = hint;
  if (address_space_is_scarce()) {
    margin_ = margin_under(address_space_limit());
    extent_.assign(Range::sized(hint, kLargestRange), false);
    if (extent_.reserve_through(hint + kPageBytes)) return;
  }
  Range reserved;
  for (Bytes size = std::bit_floor(std::clamp(address_space_limit() / 8, kSmallestRange, kLargestRange));
       size >= kSmallestRange && reserved.empty(); size /= 2) {
    reserved = reserve(size, kPageBytes, hint);
  }
  prefer_huge_pages(reserved, false);
  extent_.assign(reserved, true);
  top_ = reserved.begin;
}

void* OwnAllocator::carve(Bytes size, Bytes alignment) {
  if (extent_.whole().empty()) reserve_range();
  const Range fresh = Range::sized(top_.up(alignment), size);
  if (fresh.end > extent_.committed().end) {
    const Address ample = std::min(fresh.end.up(kCommitStep), extent_.whole().end);
    if (fresh.end > ample || (!extent_.commit_through(ample) && !extent_.commit_through(fresh.end))) return nullptr;
    static_cast<void>(extent_.reserve_through(ample + margin_));
  }
  top_ = fresh.end;
  return fresh.begin.as();
}

void* OwnAllocator::allocate(Bytes size) {
  const Bytes piece = piece_size(size);
  const Locked guard(lock_);
  if (FreePiece* reused = free_list(piece)) {
    free_list(piece) = std::exchange(reused->next, nullptr);
    return reused;
  }
  return carve(piece, std::min(piece, kPageBytes));
}

void* OwnAllocator::allocate_forever(Bytes size, Bytes alignment) {
  const Locked guard(lock_);
  return carve(size, alignment);
}

void OwnAllocator::free(void* memory, Bytes size) {
  if (memory == nullptr) return;
  const Bytes piece = piece_size(size);
  if (piece >= kReleasedFrom) {
    release(Range::sized(Address::of(memory), piece));
  } else {
    std::memset(memory, 0, piece);
  }
  const Locked guard(lock_);
  free_list(piece) = new (memory) FreePiece{free_list(piece)};
}

void OwnAllocator::fit_within(Bytes limit) {
  const Locked guard(lock_);
  margin_ = margin_under(limit);
  extent_.give_up_beyond(margin_);
}

void* try_own_allocate(Bytes size) { return allocator.allocate(size); }

void* own_allocate(Bytes size) {
  void* memory = try_own_allocate(size);
  if (memory == nullptr) fatal("no address space is left for the collector's own tables; raise `ulimit -v`");
  return memory;
}

void* try_own_allocate_forever(Bytes size, Bytes alignment) { return allocator.allocate_forever(size, alignment); }
void own_free(void* memory, Bytes size) { allocator.free(memory, size); }
void fit_own_memory_within(Bytes limit) { allocator.fit_within(limit); }
Range own_range() { return allocator.mapped(); }
Lock& own_memory_lock() { return allocator.lock(); }

}  // namespace gleaner::platform
