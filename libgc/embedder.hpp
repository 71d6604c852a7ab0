// Connects the runtime's side of libgc.so.1 to the core, through runtime/base/embedder.hpp, and owns its tables.
//
// Each pause that ends a trace, young ones included, takes these steps once the marker has traced the roots:
// 1. The client marks what only it can find: see libgc/client_trace.hpp.
// 2. Short links to unreached objects are cleared, which may cut cycles among objects with finalizers.
// 3. Each unreached object with an ordered finalizer marks what it reaches.
// 4. Those that are still unreached are queued for finalization, and marked along with all that they reach.
// 5. Long links and toggle references to what is still unreached are cleared.
// 6. Leaks, and dead objects with disclaim procedures, are set aside: see libgc/disposal.hpp.
#pragma once

#include "libgc/client_roots.hpp"
#include "libgc/disposal.hpp"
#include "libgc/finalizers.hpp"
#include "libgc/links.hpp"

namespace gleaner::libgc {

struct ClientTables {
  Finalizers finalizers;
  Links links;
  ClientRoots roots;
  Disposal disposal;
  ClientTrace tracing;
};

extern constinit ClientTables tables;

/// The caller holds the collector lock, and has attached the client.
void become_embedder();
/// Says whether the heap has gone quiet since the last call, and so should be collected and trimmed.
bool take_idle_request();

}  // namespace gleaner::libgc
