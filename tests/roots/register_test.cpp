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

/// Single-steps the calling thread, while another thread collects at each instruction.
class Stepper {
 public:
  enum class Stop {
    at_instruction,  // The pause's signal arrives as the trap's handler returns.
    in_handler,      // The registers are then only in the program's own signal frame.
  };

  Stepper(Stop stop, std::function<void()> after_each) : stop_(stop) {
    current = this;
    struct sigaction action {};
    action.sa_sigaction = on_trap;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGTRAP, &action, nullptr);
    collector_ = std::thread([this, after_each = std::move(after_each)] {
      for (;; ++served_) {
        while (asked_ == served_ && !finished_) nap();
        if (finished_) return;
        collect_cleanly();
        after_each();
      }
    });
  }
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;
  ~Stepper() {
    finished_ = true;
    collector_.join();
  }

  /// Collects before the instructions of `body` from `first` to `last`, and gives how many times it did. Stepping ends
  /// early at a call to the runtime, which puts pauses off.
  template <class Body>
  int run(Body body, int first = 0, int last = INT_MAX) {
    scrub_stack();
    const int before = asked_;
    steps_ = 0;
    first_ = first;
    last_ = last;
    entered_runtime_ = false;
    set_trap_flag(kTrapFlag);
    body();
    set_trap_flag(0);
    wait_for_collector();
    return asked_ - before;
  }
  /// Steps into the runtime too, and asks for a pause at the `stride`th of its instructions that no call has come to
  /// yet. False if `body` had too few of those.
  template <class Body>
  bool run_to_new_instruction(Body body, int stride) {
    stride_ = stride;
    tried_.resize(runtime_.end - runtime_.begin);
    return run(body) != 0;
  }
  [[nodiscard]] bool entered_runtime() const { return entered_runtime_; }

 private:
  static constexpr greg_t kTrapFlag = 0x100;

  [[gnu::noinline]] static void set_trap_flag(greg_t flag) {
    asm volatile("pushfq\nandq %1, (%%rsp)\norq %0, (%%rsp)\npopfq" : : "r"(flag), "i"(~kTrapFlag) : "memory", "cc");
  }

  static void on_trap(int /*signal*/, siginfo_t* /*info*/, void* context) {
    current->step(static_cast<ucontext_t*>(context)->uc_mcontext);
  }

  /// Not through libc, where it would be a safe region.
  static void nap() {
    const timespec moment{0, 10000};
    gleaner::platform::raw_syscall(SYS_nanosleep, &moment, nullptr);
  }

  void wait_for_collector() const {
    while (served_ != asked_) nap();
  }

  void step(mcontext_t& registers) {
    using gleaner::platform::raw_syscall;
    const auto code = static_cast<std::uintptr_t>(registers.gregs[REG_RIP]);
    entered_runtime_ = code >= runtime_.begin && code < runtime_.end;
    if (tried_.empty()) {
      if (entered_runtime_ || steps_ == last_) registers.gregs[REG_EFL] &= ~kTrapFlag;
      if (entered_runtime_ || steps_++ < first_) return;
    } else {
      if (!entered_runtime_ || tried_[code - runtime_.begin]) return;
      tried_[code - runtime_.begin] = true;
      if (++new_instructions_ % stride_ != 0) return;
      registers.gregs[REG_EFL] &= ~kTrapFlag;
    }
    wait_for_collector();
    if (stop_ == Stop::in_handler) {
      ++asked_;
      return wait_for_collector();
    }
    std::uint64_t signals = ~std::uint64_t{0};
    raw_syscall(SYS_rt_sigprocmask, SIG_BLOCK, &signals, nullptr, sizeof signals);
    ++asked_;
    do {
      nap();
      raw_syscall(SYS_rt_sigpending, &signals, sizeof signals);
    } while (signals == 0 && served_ != asked_);
  }

  static inline Stepper* current = nullptr;
  Stop stop_;
  mishaps::Span runtime_ = mishaps::runtime_code();
  int steps_ = 0, first_ = 0, last_ = 0;
  bool entered_runtime_ = false;
  /// By offset in the runtime's code. It is empty unless the stepper goes there.
  std::vector<bool> tried_;
  /// The count starts anywhere, so that runs with a stride differ in where they pause.
  int new_instructions_ = testing::UnitTest::GetInstance()->random_seed();
  int stride_ = 1;
  std::atomic<int> asked_ = 0;
  std::atomic<int> served_ = 0;
  std::atomic<bool> finished_ = false;
  std::thread collector_;
};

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
  Stepper stepper(Stepper::Stop::at_instruction, make_rivals);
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
  Stepper stepper(GetParam(), [] {});
  step_through_string_functions<600>(stepper);
  step_through_string_functions<2000>(stepper);
}

}  // namespace
}  // namespace roots_test
