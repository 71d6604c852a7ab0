// Devices and rings that write to the program's memory at any time, with no fault. One may be gone again by the next
// pause, so what has once been found holds for good.
#pragma once

#include "platform/mappings.hpp"
#include "runtime/roots/roots.hpp"

namespace gleaner::runtime {

inline constexpr const char* kUsesNativeAio = "the program uses native AIO";

/// Gives null, or why pages may be written with no fault. The caller holds the collector lock.
const char* unseen_writer();
bool uses_io_uring();
/// Whether a pause has found a context of io_setup.
bool uses_native_aio();

/// The program uses an io_uring, which a pause might not find. Needs no lock.
void note_io_uring();
/// The program has set up a device, and has not used it yet. Needs no lock.
void note_unseen_writer(const char* reason);

/// The world is stopped.
void look_for_unseen_writers(const platform::Mappings& mappings, RootScope scope);
/// Whoever protects pages beside the program calls this before scanning them, under the collector lock. A page that is
/// pinned later faults at that time, and one that was released earlier has had its last write. A pin that the kernel
/// has taken and not yet counted is left to the next look.
void look_for_pinned_memory();

}  // namespace gleaner::runtime
