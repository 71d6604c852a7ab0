// Carries out mremap across mappings that differ only in their history.
//
// Two neighbouring areas never merge into one mapping if one was first written while the other was tracked. mremap then
// refuses to span them, though it would have worked in a process without the runtime.
#pragma once

#include <optional>

#include "platform/mappings.hpp"
#include "platform/units.hpp"

namespace gleaner::platform {

struct Remap {
  Range from;
  Bytes new_size;
  int flags;
  Address target;
};

/// Moves one mapping at a time, and gives what the kernel would have. Gives nothing unless `from` lies in several
/// private mappings that are alike.
std::optional<long> remap_in_pieces(Remap request, const Mappings& mappings);

}  // namespace gleaner::platform
