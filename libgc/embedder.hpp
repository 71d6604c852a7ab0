// Connects the runtime's side of libgc.so.1 to the core, through runtime/base/embedder.hpp.
#pragma once

namespace gleaner::libgc {

/// The caller holds the collector lock, and has attached the client.
void become_embedder();

}  // namespace gleaner::libgc
