// Values that only the kernel holds keep their objects, and for no longer than it holds them.

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <csignal>

#include "tests/threads/common.hpp"

namespace gleaner::test {
namespace {

/// `give` hands the only pointer to the kernel, and `drop` makes the kernel forget it.
void expect_held_until(const std::function<void(void*)>& give, const std::function<void()>& drop) {
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] { give(gc_new<Counted>(destroyed)); });
  collect_fully();
  EXPECT_EQ(destroyed, 0);
  leaving_no_trace(drop);
  collect_fully();
  EXPECT_EQ(destroyed, 1);
}

void control(int instance, int operation, int descriptor, void* pointer) {
  epoll_event event{EPOLLIN, {pointer}};
  EXPECT_EQ(epoll_ctl(instance, operation, descriptor, &event), 0);
}

TEST(KernelValues, EpollDataLastsAsLongAsItsRegistration) {
  const int instance = epoll_create1(0);
  int descriptor = eventfd(0, 0);
  const auto add = [&](void* object) { control(instance, EPOLL_CTL_ADD, descriptor, object); };
  expect_held_until(add, [&] { control(instance, EPOLL_CTL_DEL, descriptor, nullptr); });
  expect_held_until(add, [&] { control(instance, EPOLL_CTL_MOD, descriptor, nullptr); });
  expect_held_until(
      [&](void* object) {
        control(instance, EPOLL_CTL_MOD, descriptor, object);
        close(std::exchange(descriptor, dup(descriptor)));
      },
      [&] { close(descriptor); });
  descriptor = eventfd(0, 0);
  expect_held_until(add, [&] { close(instance); });
  close(descriptor);
}

TEST(KernelValues, ABusyServerDoesNotPileUpTheDataOfClosedDescriptors) {
  if (passes_alone("")) return;
  constexpr int kOpen = 400, kClosed = 4000;
  std::atomic<int>& destroyed = new_counter();
  std::atomic<int>& lost = new_counter();
  const int instance = epoll_create1(0);
  leaving_no_trace([&] {
    for (int index = 0; index < kOpen + kClosed; ++index) {
      const int descriptor = eventfd(0, 0);
      control(instance, EPOLL_CTL_ADD, descriptor, gc_new<Counted>(index < kOpen ? lost : destroyed));
      if (index >= kOpen) close(descriptor);
    }
  });
  collect_fully();
  EXPECT_EQ(lost, 0);
  EXPECT_GT(destroyed, kClosed - 2 * kOpen);
}

TEST(KernelValues, ATimersValueLastsUntilItIsDeleted) {
  timer_t timer{};
  expect_held_until(
      [&](void* object) {
        sigevent event{};
        event.sigev_signo = SIGALRM;
        event.sigev_value.sival_ptr = object;
        EXPECT_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
      },
      [&] { timer_delete(timer); });
}

TEST(KernelValues, ASignalsValueLastsUntilItIsReceived) {
  if (passes_alone("")) return;
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGRTMIN);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const auto send = [](void* object) { EXPECT_EQ(sigqueue(getpid(), SIGRTMIN, {.sival_ptr = object}), 0); };
  expect_held_until(send, [&] {
    siginfo_t info;
    EXPECT_EQ(sigwaitinfo(&signals, &info), SIGRTMIN);
  });
  // Nothing tells the runtime of this receipt, so the value goes only after two checks.
  expect_held_until(send, [&] {
    int signal = 0;
    EXPECT_EQ(sigwait(&signals, &signal), 0);
    for (int check = 0; check < 2; ++check) {
      usleep(510'000);
      collect_fully();
    }
  });
}

TEST(KernelValues, AThreadsArgumentIsNotKeptForItsWholeLife) {
  static const Pipe pipe;
  static std::atomic<int> stage;
  pthread_t thread{};
  expect_held_until(
      [&](void* object) {
        const auto body = [](void* argument) -> void* {
          void* volatile held = argument;
          for (stage = 1; stage != 2;) usleep(100);
          held = nullptr;
          stage = 3;
          char byte = 0;
          return read(pipe.read_end(), &byte, 1) == 1 ? held : nullptr;
        };
        pthread_create(&thread, nullptr, body, object);
        while (stage != 1) usleep(100);
      },
      [] {
        for (stage = 2; stage != 3;) usleep(100);
      });
  pipe.post();
  pthread_join(thread, nullptr);
}

}  // namespace
}  // namespace gleaner::test
