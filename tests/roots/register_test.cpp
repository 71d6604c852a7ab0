// Threads that are stopped at awkward instructions, with the only pointer in a register or hidden between two.
#include <sys/syscall.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

#include "platform/x86_64/syscall.hpp"
#include "tests/roots/mishaps.hpp"
#include "tests/roots/support.hpp"
#include "tests/support/single_step.hpp"

namespace roots_test {
namespace {

/// Runs `put` with the pointer in rax, then spins with nothing in rax until `phase` changes.
#define HOLD_IN_REGISTERS(put, ...)                      \
  [](std::uintptr_t inverted, std::atomic<int>& phase) { \
    asm volatile("not %%rax\n" put                       \
                 "\nxor %%eax, %%eax\nmovl $1, %1\n"     \
                 "1: pause\ncmpl $1, %1\nje 1b"          \
                 : "+a"(inverted), "+m"(phase)           \
                 :                                       \
                 : __VA_ARGS__);                         \
  }

void expect_held(void (*hold)(std::uintptr_t, std::atomic<int>&)) {
  const Probe probe;
  void* until_held = nullptr;
  probe.store_in(&until_held);
  std::atomic<int> phase = 0;
  std::thread holder([&] { hold(probe.inverted(), phase); });
  spin_until([&] { return phase == 1; });
  clear_slot(&until_held);
  EXPECT_TRUE(probe.survives());
  phase = 2;
  holder.join();
  EXPECT_FALSE(probe.survives());
}

TEST(Registers, GeneralOnesAreRoots) {
  expect_held(HOLD_IN_REGISTERS("mov %%rax, %%r11", "r11"));
  expect_held(HOLD_IN_REGISTERS("mov %%rax, %%r15", "r15"));
}

TEST(Registers, MayHoldAPointerInDisguise) {
  expect_held(HOLD_IN_REGISTERS("lea 16(%%rax), %%r10", "r10"));
  expect_held(HOLD_IN_REGISTERS("mov %%rax, %%r10\nbts $63, %%r10\nbts $48, %%r10", "r10"));
  expect_held(HOLD_IN_REGISTERS("movabs $0x7123456789ab, %%r9\nsub %%r9, %%rax\nmov %%rax, %%r10", "r9", "r10"));
}

TEST(Registers, VectorOnesAreRoots) {
  expect_held(HOLD_IN_REGISTERS("pinsrq $1, %%rax, %%xmm15", "xmm15"));
  if (__builtin_cpu_supports("avx2")) {
    expect_held(HOLD_IN_REGISTERS("vmovq %%rax, %%xmm9\nvpermq $0x15, %%ymm9, %%ymm9", "xmm9"));
  }
  if (__builtin_cpu_supports("avx512f")) expect_held(HOLD_IN_REGISTERS("vmovq %%rax, %%xmm31", "memory"));
}

using gleaner::test::Stepper;

class Stepping : public testing::TestWithParam<Stepper::Stop> {};
INSTANTIATE_TEST_SUITE_P(, Stepping, testing::Values(Stepper::Stop::at_instruction, Stepper::Stop::in_handler),
                         [](const auto& stop) {
                           return stop.param == Stepper::Stop::in_handler ? "InHandler" : "AtInstruction";
                         });

struct Link {
  Link(Link* before, int mark) : previous(before), number(mark) {}
  ~Link() { *const_cast<volatile int*>(&number) = -1; }
  Link* previous;
  int number;
};

[[gnu::noinline]] Link* make_three_links() {
  return gleaner::gc_new<Link>(gleaner::gc_new<Link>(gleaner::gc_new<Link>(nullptr, 1), 2), 3);
}

TEST_P(Stepping, TheAllocationFastPathIsSafeAtEveryInstruction) {
  // Slots that a collection wrongly freed would go to these.
  std::vector<Link*> rivals;
  Stepper stepper(GetParam(), [&] {
    collect_cleanly();
    for (int i = 0; i < 200; ++i) rivals.push_back(gleaner::gc_new<Link>(nullptr, 0));
  });
  // A pause takes the thread's run of free slots away, so each instruction needs a trial of its own.
  int instruction = 0;
  for (int trial = 0;; ++trial) {
    ASSERT_LT(trial, 2000) << "the fast path is never taken";
    for (int i = 0; i < trial % 7 + 1; ++i) gleaner::keep_alive(make_three_links());
    Link* last = nullptr;
    const int collections = stepper.run([&] { last = make_three_links(); }, instruction, instruction);
    if (stepper.entered_runtime()) continue;
    if (collections == 0) break;
    ++instruction;
    collect_cleanly();
    for (int number = 3; number > 0; --number, last = last->previous) {
      ASSERT_NE(last, nullptr) << instruction;
      ASSERT_EQ(last->number, number) << instruction;
      ASSERT_EQ(std::count(rivals.begin(), rivals.end(), last), 0) << instruction;
    }
  }
  EXPECT_GT(instruction, 30);
  EXPECT_TRUE(std::all_of(rivals.begin(), rivals.end(),
                          [](const Link* rival) { return rival->number == 0 && rival->previous == nullptr; }));
}

/// Calls `allocate(number)` with a pause at one of the runtime's instructions after another, and gives how many there
/// were. A pause empties the thread's buffers and caches, so every call must refill them.
int pause_throughout_refill(Link* (*allocate)(int number), void (*release)(Link*)) {
  // Each trial steps from the start, so trying every instruction takes about twelve seconds.
  const int stride = std::getenv("ROOTS_EVERY_INSTRUCTION") != nullptr ? 1 : 8;
  // Slots that a collection wrongly freed, or that the thread wrongly kept at hand, would go to these.
  std::array<Link*, 64> rivals{};
  const auto make_rivals = [&] {
    for (Link*& rival : rivals) release(std::exchange(rival, allocate(0)));
  };
  Stepper stepper(Stepper::Stop::at_instruction, [&] {
    collect_cleanly();
    make_rivals();
  });
  make_rivals();
  for (int instructions = 0;; instructions += stride) {
    collect_cleanly();
    Link* made = nullptr;
    if (!stepper.run_to_new_instruction([&] { made = allocate(-2); }, stride)) return instructions;
    std::array<Link*, 8> later{};
    for (Link*& link : later) link = allocate(1);
    const auto has_number = [](int number) { return [number](const Link* link) { return link->number == number; }; };
    EXPECT_EQ(made->number, -2) << instructions;
    EXPECT_TRUE(std::ranges::all_of(rivals, has_number(0))) << instructions;
    make_rivals();
    EXPECT_TRUE(made->number == -2 && std::ranges::all_of(later, has_number(1))) << instructions;
    release(made);
    std::ranges::for_each(later, release);
    if (testing::Test::HasFailure()) return instructions;
  }
}

TEST(Refill, OfABufferMayBeStoppedAnywhere) {
  EXPECT_GT(pause_throughout_refill([](int number) { return gleaner::gc_new<Link>(nullptr, number); }, [](Link*) {}),
            300);
}

TEST(Refill, OfAMallocCacheMayBeStoppedAnywhere) {
  EXPECT_GT(
      pause_throughout_refill([](int number) { return new Link(nullptr, number); }, [](Link* link) { delete link; }),
      300);
}

/// Spoils its contents when it dies.
template <std::size_t Size>
struct Buffer {
  Buffer() { bytes.fill('x'); }
  ~Buffer() {
    bytes.fill(static_cast<char>(++deaths % 64));
    gleaner::keep_alive(this);
  }
  static inline std::atomic<int> deaths = 0;
  std::array<char, Size> bytes;
};

template <std::size_t Size>
[[gnu::noinline]] void make_buffer(volatile std::uintptr_t& slot) {
  slot = reinterpret_cast<std::uintptr_t>(gleaner::gc_new<Buffer<Size>>());
}

/// Moves a pointer from memory to a register.
void* take(volatile std::uintptr_t& slot) {
  const std::uintptr_t value = slot;
  slot = 0;
  return reinterpret_cast<void*>(value);
}

template <std::size_t Size>
void step_through_string_functions(Stepper& stepper) {
  static volatile std::uintptr_t first;
  static volatile std::uintptr_t second;
  static std::array<char, Size> copy;
  auto* volatile compare = &memcmp;
  auto* volatile move = &memcpy;
  const int deaths = Buffer<Size>::deaths;
  make_buffer<Size>(first);
  make_buffer<Size>(second);
  int order = -1;
  EXPECT_GT(stepper.run([&] { order = compare(take(first), take(second), Size); }), 15);
  EXPECT_EQ(order, 0);

  make_buffer<Size>(first);
  copy.fill(0);
  EXPECT_GT(stepper.run([&] { move(copy.data(), take(first), Size); }), 10);
  EXPECT_EQ(std::count(copy.begin(), copy.end(), 'x'), Size);
  collect_cleanly();
  EXPECT_GT(Buffer<Size>::deaths, deaths) << "something else held the buffers";
}

TEST_P(Stepping, MemcmpAndMemcpyKeepTheirBuffersAtEveryInstruction) {
  Stepper stepper(GetParam(), [] { collect_cleanly(); });
  step_through_string_functions<600>(stepper);
  step_through_string_functions<2000>(stepper);
}

}  // namespace
}  // namespace roots_test
