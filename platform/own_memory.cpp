#include "platform/own_memory.hpp"

#include <array>
#include <bit>

#include "platform/pages.hpp"
#include "platform/sync.hpp"

namespace gleaner::platform {
namespace {

constexpr Bytes kSmallest = 16;
constexpr Bytes kReleasedFrom = 64_KiB;
constexpr Bytes kCommitStep = 4_MiB;
/// jemalloc takes half of this before the first block is handed out.
constexpr Bytes kSmallestRange = 16_MiB;

struct FreePiece {
  FreePiece* next;
};

// All under `lock`.
constinit Lock lock;
constinit Range reserved;
constinit Address top, committed;
constinit std::array<FreePiece*, 64> free_pieces{};

Bytes piece_size(Bytes size) { return std::bit_ceil(std::max(size, kSmallest)); }
FreePiece*& free_list(Bytes piece) { return free_pieces[static_cast<unsigned>(std::countr_zero(piece))]; }

void reserve_range() {
  for (Bytes size = std::bit_floor(std::clamp(address_space_limit() / 8, kSmallestRange, 32_GiB));
       size >= kSmallestRange; size /= 2) {
    reserved = reserve(size, kPageBytes);
    if (!reserved.empty()) break;
  }
  prefer_huge_pages(reserved, false);
  top = committed = reserved.begin;
}

void* carve(Bytes size, Bytes alignment) {
  if (reserved.empty()) reserve_range();
  const Range fresh = Range::sized(top.up(alignment), size);
  if (fresh.end > reserved.end) return nullptr;
  if (fresh.end > committed) {
    const Address end = std::min(fresh.end.up(kCommitStep), reserved.end);
    if (!commit({committed, end})) return nullptr;
    committed = end;
  }
  top = fresh.end;
  return fresh.begin.as();
}

}  // namespace

void* try_own_allocate(Bytes size) {
  const Bytes piece = piece_size(size);
  const Locked guard(lock);
  if (FreePiece* reused = free_list(piece)) {
    free_list(piece) = std::exchange(reused->next, nullptr);
    return reused;
  }
  return carve(piece, std::min(piece, kPageBytes));
}

void* try_own_allocate_forever(Bytes size, Bytes alignment) {
  const Locked guard(lock);
  return carve(size, alignment);
}

void* own_allocate(Bytes size) {
  void* memory = try_own_allocate(size);
  if (memory == nullptr) fatal("no address space is left for the collector's own tables; raise `ulimit -v`");
  return memory;
}

void own_free(void* memory, Bytes size) {
  if (memory == nullptr) return;
  const Bytes piece = piece_size(size);
  if (piece >= kReleasedFrom) {
    release(Range::sized(Address::of(memory), piece));
  } else {
    std::memset(memory, 0, piece);
  }
  const Locked guard(lock);
  free_list(piece) = new (memory) FreePiece{free_list(piece)};
}

Range own_range() { return reserved; }
Lock& own_memory_lock() { return lock; }

}  // namespace gleaner::platform
