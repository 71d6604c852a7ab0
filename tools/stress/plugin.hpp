// The interface of the library that `gleaner stress --dlopen` loads.
#pragma once

#include "tools/stress/ledger.hpp"

extern "C" {
/// Keeps `pointer` in the library's static data, and gives what was there.
[[gnu::visibility("default")]] void* stress_plugin_exchange(void* pointer);
/// Drops an object whose destructor, which is the library's code, calls `redeem(ticket)`.
[[gnu::visibility("default")]] void stress_plugin_litter(gleaner::stress::Ticket ticket,
                                                         void (*redeem)(gleaner::stress::Ticket));
}
