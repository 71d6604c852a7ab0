// A first-in first-out linked queue of messages: everything outlives the nursery, and the list is one long chain.
// Argument: messages held. Reports its worst stall.
#include "workload.hpp"

namespace bench::queue {

constexpr std::size_t kWords = 46;

struct Message {
  Ref<Message> next;
  Array<std::uint32_t> body;
};

static std::uint64_t run(Run& run) {
  const long held = run.argument(0, 500'000);
  Ref<Message> head = make<Message>(nullptr, make_array<std::uint32_t>(kWords));
  Ref<Message> tail = head;
  std::uint64_t sum = 0;
  for (long i = 0; i < 30 * held; ++i) {
    tail = tail->next = make<Message>(nullptr, make_array<std::uint32_t>(kWords));
    tail->body[kWords - 1] = i;
    if (i >= held) {
      const Ref<Message> done = std::exchange(head, std::exchange(head->next, nullptr));
      sum += done->body[kWords - 1];
      drop_array(done->body);
      drop(done);
    }
    if (i % 256 == 0) run.tick();
  }
  // shared_ptr would free the chain by recursion, and overflow the stack.
  while (!kCollected && !kManual && head) head = std::exchange(head->next, nullptr);
  return sum;
}

}  // namespace bench::queue

WORKLOAD(queue, 3'000)
