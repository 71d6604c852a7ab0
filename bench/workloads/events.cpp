// A discrete-event simulation on a timing wheel. Most messages arrive soon, and a few are timers that wait long.
// Argument: messages in flight. Reports its worst stall.
#include "workload.hpp"

namespace bench::events {

struct Hop {
  Ref<Hop> before;
  std::uint32_t station;
};

struct Message {
  Ref<Message> next;
  Ref<Hop> route;
  Array<std::uint32_t> body;
  std::uint32_t words;
};

constexpr std::uint32_t kSlots = 1 << 16;

static void send(const Array<Ref<Message>>& wheel, std::uint32_t now, Random& random) {
  const std::uint32_t words = 2 + random.below(30);
  Array<std::uint32_t> body = make_array<std::uint32_t>(words);
  body[words - 1] = now;
  Ref<Hop> route = nullptr;
  for (std::uint32_t hops = 1 + random.below(5); hops > 0; --hops)
    route = make<Hop>(std::move(route), random.below(64));
  const std::uint32_t delay = 1 + random.below(random.below(16) == 0 ? kSlots - 1 : 32);
  Ref<Message>& slot = wheel[(now + delay) % kSlots];
  slot = make<Message>(std::move(slot), std::move(route), std::move(body), words);
}

static std::uint64_t receive(Borrowed<Message> message) {
  std::uint64_t sum = message->body[message->words - 1];
  while (message->route) {
    sum += message->route->station;
    drop(std::exchange(message->route, std::exchange(message->route->before, nullptr)));
  }
  drop_array(message->body);
  drop(message);
  return sum;
}

static std::uint64_t run(Run& run) {
  const long in_flight = run.argument(0, 300'000);
  const Array<Ref<Message>> wheel = make_array<Ref<Message>>(kSlots);
  Random random;
  for (long i = 0; i < in_flight; ++i) send(wheel, 0, random);
  std::uint64_t sum = 0;
  long delivered = 0;
  for (std::uint32_t now = 1; delivered < 25 * in_flight; ++now) {
    for (Ref<Message>& slot = wheel[now % kSlots]; slot; ++delivered) {
      sum += receive(std::exchange(slot, std::exchange(slot->next, nullptr)));
      send(wheel, now, random);
      if (delivered % 256 == 0) run.tick();
    }
  }
  return sum;
}

}  // namespace bench::events

WORKLOAD(events, 1'000)
