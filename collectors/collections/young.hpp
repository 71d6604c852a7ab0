// Young collections, and G1's mixed ones. They need the collector lock, write tracking and a finished sweep.
//
// The roots are the program's, and the old objects on pages whose young card is set. The card stays set, or is set,
// wherever an object that will be old points at one that stays young: no write makes such an edge.
#pragma once

#include "collectors/phases/scan.hpp"
#include "collectors/policy/policy.hpp"
#include "platform/own_memory.hpp"

namespace gleaner::collectors {

/// False if there was none: the world could not be stopped, or the policy has been told to give up generations.
bool collect_young(Policy& policy, const char* cause, Instant last_collection);

/// G1 defragments in young pauses, so where objects may move it has them whatever they cost.
bool needs_generations();
/// In a pause: the blocks that may hold young or cached slots.
void list_young_blocks(platform::OwnVector<BlockIndex>& blocks);
/// In a pause after a collection, outside a cycle: lets young pauses skip the unwritten parts of large root areas.
void protect_large_roots();

}  // namespace gleaner::collectors
