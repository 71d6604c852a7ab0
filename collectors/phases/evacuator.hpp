// The one evacuator, for copying young collections, compaction and G1's mixed pauses. It runs in a pause, after
// marking.
//
// It pins, then copies, then fixes. Only declared fields are ever rewritten: any other word that points at an object
// pins it. An object moves to a free slot of its own class, and stays if there is none. The caller then sweeps the
// young blocks, to which the evacuator has added every block that it changed.
#pragma once

#include "collectors/phases/pause.hpp"

namespace gleaner::collectors {

/// Threads inside qsort, which moves elements a byte at a time. Nothing moves while there is one.
extern constinit std::atomic<unsigned> sorting_threads;

/// Whether the program has anything that may move, and it is safe to move it now.
bool may_move();

struct Evacuation {
  unsigned workers;
  /// Young survivors of this age go to old blocks, and the others to new survivor blocks.
  unsigned tenuring_age;
  /// The young blocks, whose survivors move.
  platform::OwnVector<BlockIndex>& young;
  /// Blocks whose old objects move as well.
  std::span<const BlockIndex> old;
  /// With the roots and the survivors, these must hold every pointer to what moves: old objects, and single words.
  std::span<const Pages> pages;
  std::span<const Address> words;
};

/// Gives the bytes moved.
Bytes evacuate(const Pause& pause, const Evacuation& evacuation);

}  // namespace gleaner::collectors
