// Putting blocks to use, listing them by how full they are, and giving them up.
// The caller holds the class's lock or has stopped the world, and the block is swept.
#pragma once

#include "runtime/heap/block_pool.hpp"
#include "runtime/heap/types.hpp"

namespace gleaner::runtime {

/// Unused blocks that one thread has taken from the pool ahead of need, so that it seldom takes the pool's lock.
class BlockCache {
 public:
  /// Gives one block for objects that are scanned or pointer-free.
  block_pool::Run take(block_pool::Use use, Bytes limit);
  /// Gives the rest back to the pool.
  void flush();

 private:
  /// By Use.
  std::array<block_pool::Run, 2> runs_{};
  /// The number of blocks taken, halved at each flush. A batch is a small part of it, so an idle thread holds little.
  std::array<unsigned, 2> demand_{};
};

/// Gives a block of free slots that is on no list, or kNoBlock at the heap's limit. No other thread can reach the block
/// yet, so this needs no lock.
BlockIndex add_block(SlotClass& slot_class, BlockCache* cache = nullptr);

struct LargeObject {
  Slot slot;
  /// The part that the caller must zero.
  Range dirty;
  /// That part is unlikely to be in the processor's caches.
  bool is_cold = false;
};
LargeObject add_large(SlotClass& slot_class, Bytes size, Bytes alignment);
/// Changes the size where the object lies. Gives the part to zero in `dirty`, or no slot if there is no room.
LargeObject resize_large(const Slot& slot, Bytes size);

/// Gives the block back to the pool. Every slot of it is free, or the large object is.
void release_block(BlockIndex block);

/// Clears the tables of a block or large object whose slots stay in use, in a pause. It has no notes or handles.
void set_block_aside(BlockIndex block);
/// Undoes that. `fill` writes the states, and `size` is that of a slot.
Slots restore_block(BlockIndex block, SlotClass& slot_class, Bytes size, FunctionRef<void(SlotState*)> fill);

/// Gathers blocks that have become empty, and gives them to the pool under one lock when it is full or destroyed.
class EmptyBlocks {
 public:
  EmptyBlocks() {}  // NOLINT(modernize-use-equals-default): the union would delete a defaulted one.
  EmptyBlocks(const EmptyBlocks&) = delete;
  EmptyBlocks& operator=(const EmptyBlocks&) = delete;
  ~EmptyBlocks() { flush(); }

  /// Does what release_block() does, but for the last step.
  void add(BlockIndex block);

 private:
  void flush();

  union {
    /// The union leaves these uninitialised, since most of these objects stay empty.
    std::array<Range, 32> runs_;
  };
  std::size_t count_ = 0;
};

/// Files the block by its `free_slots`: on a list, on none if it is full, and back to the pool if it is empty.
void relist(BlockIndex block);
void relist(BlockIndex block, EmptyBlocks& empty);
void unlist(BlockIndex block);
/// The fullest listed block below `fill_limit`, which stays listed, or kNoBlock.
BlockIndex fullest_block(const SlotClass& slot_class, unsigned fill_limit);

/// Records that the block has young or cached slots, and lets free() take its fast path there if it may.
void touch_block(BlockIndex block, std::uint8_t block_flags);
/// Call it before giving a slot of the block a note or a handle.
void make_noted(BlockIndex block);
void set_descriptor_flag(BlockIndex block, std::uint8_t flag, bool value);
/// The object in use at `address`, if any, in a block that is now swept, noted and flagged. Takes the lock itself.
Slot prepare_for_notes(Address address, std::uint8_t descriptor_flag = 0);
/// Tells the verifier that these slots are being taken now.
void record_births(BlockIndex block, unsigned first, unsigned count);

/// Gives the system the pages of listed blocks that hold only free slots. Takes the locks itself.
void release_empty_pages();
/// Does that for a few malloc blocks, if the heap has grown although much of it is holes. Those are in size classes
/// that the program has moved away from. The caller is in a NoStop.
void shed_empty_pages();

}  // namespace gleaner::runtime
