// A workload for surroundings that change what the runtime sees: a debugger, valgrind, a sanitizer, or a place behind
// libc in the search order, where no wrapper is ever called.

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <gleaner/gc.hpp>
#include <thread>

namespace {

std::atomic<int> destroyed, running;

struct Witness {
  ~Witness() { ++destroyed; }
};

void require(bool condition, const char* claim) {
  if (condition) return;
  std::printf("FAILED: %s\n", claim);
  std::fflush(stdout);
  _exit(1);
}

template <class Work>
std::jthread holding_a_witness(Work work) {
  ++running;
  return std::jthread([work] {
    const Witness* witness = gleaner::gc_new<Witness>();
    work();
    require(destroyed == 0, "no witness dies while its thread holds it");
    for (--running; running != 0;) std::this_thread::yield();
    gleaner::keep_alive(witness);
  });
}

}  // namespace

extern "C" int run_workload() {
  constexpr int kWaitMilliseconds = 100;
  std::thread([] {
    epoll_event event{EPOLLIN, {gleaner::gc_new<Witness>()}};
    require(epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, eventfd(0, 0), &event) == 0, "epoll_ctl");
  }).join();
  ++running;
  {
    static std::atomic<bool> stop;
    const std::jthread threads[] = {
        holding_a_witness([] { require(usleep(kWaitMilliseconds * 1000) == 0, "usleep is not interrupted"); }),
        holding_a_witness([] { require(poll(nullptr, 0, kWaitMilliseconds) == 0, "poll is not interrupted"); }),
        holding_a_witness([] { gleaner::safe_region([] { usleep(kWaitMilliseconds * 1000); }); }),
        holding_a_witness([] {
          while (!stop) gleaner::keep_alive(gleaner::gc_new<long>());
        })};
    for (int round = 0; round < 5 || running > 2; ++round) gleaner::collect();
    stop = true;
    require(destroyed == 0, "no witness dies early");
    --running;
  }
  const gleaner::statistics done = gleaner::stats();
  require(done.full_collections >= 5 && done.skipped_collections == 0, "every collection takes place");
  std::puts("workload passed");
  return 0;
}
