// The allocator behind platform/own_memory.hpp, whose functions describe what its own do.
//
// It carves pieces whose sizes are powers of two from one range, and keeps a free list for each size.
#pragma once

#include <array>

#include "platform/extent.hpp"
#include "platform/sync.hpp"
#include "platform/units.hpp"

namespace gleaner::platform {

class OwnAllocator {
 public:
  void* allocate(Bytes size);
  void* allocate_forever(Bytes size, Bytes alignment);
  void free(void* memory, Bytes size);
  void fit_within(Bytes limit);
  [[nodiscard]] Range mapped() const { return extent_.mapped(); }
  Lock& lock() { return lock_; }

 private:
  struct FreePiece {
    FreePiece* next;
  };

  void reserve_range();
  void* carve(Bytes size, Bytes alignment);
  FreePiece*& free_list(Bytes piece);

  /// This guards all the other members.
  Lock lock_;
  Extent extent_;
  Address top_;
  /// This much stays reserved ahead under RLIMIT_AS, so that a heap that has taken all the rest can still be collected.
  Bytes margin_ = 0;
  std::array<FreePiece*, 64> free_pieces_{};
};

}  // namespace gleaner::platform
