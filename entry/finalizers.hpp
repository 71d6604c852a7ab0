// The finalizers of the C API.
//
// A finalizer is a collected record with a destructor, held as a weak map's value under its object. So it dies when the
// object does, and its own pointer to the object keeps that intact until the destructor has made the call.
#pragma once

#include "runtime/heap/heap_map.hpp"

namespace gleaner::entry {

/// The object is about to be freed by hand. Call these outside any NoStop.
void cancel_finalizer(const runtime::Slot& object);
/// Frees the object or block that starts at `address`, as runtime::free_by_hand() does, and cancels its finalizer.
void free_with_finalizer(Address address, const char* call);
/// The block at `to` takes the place of `from`.
void move_finalizer(const runtime::Slot& from, Address to);

}  // namespace gleaner::entry
