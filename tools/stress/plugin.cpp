#include "tools/stress/plugin.hpp"

#include <gleaner/gc.hpp>
#include <utility>

namespace {

using gleaner::stress::Ticket;

struct Litter {
  Ticket ticket;
  void (*redeem)(Ticket);
  ~Litter() { redeem(ticket); }
};

void* kept = nullptr;

}  // namespace

void* stress_plugin_exchange(void* pointer) { return std::exchange(kept, pointer); }
void stress_plugin_litter(Ticket ticket, void (*redeem)(Ticket)) { gleaner::gc_new<Litter>(ticket, redeem); }
