// Checks our reader of unwind data against libunwind's.

#include "platform/frame_rule.hpp"

#include <alloca.h>
#include <gtest/gtest.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>
#include <thread>
#include <vector>

#include "platform/backtrace.hpp"
#include "platform/process_layout.hpp"
#include "platform/stack_walk.hpp"
#include "platform/x86_64/context.hpp"
#include "tests/unwind/libunwind_walk.hpp"

namespace gleaner::platform {
namespace {

using test::LibunwindWalk;

constexpr Range kAllMemory{Address(kPageBytes), Address(Word{1} << 47)};

/// Takes one step with our reader. It looks the rule up at `position.code` itself.
std::optional<Position> our_step(Position position) {
  const std::optional<FrameRule> rule = find_frame_rule(position.code, [](Address from) {
    return kAllMemory.contains(from) ? Range{from, kAllMemory.end} : Range{};
  });
  return rule && !rule->outermost && step_to_caller(*rule, kAllMemory, position) ? std::optional(position)
                                                                                 : std::nullopt;
}

/// Walks the calling thread's stack with both readers, expects each frame to agree, and gives the number of frames.
[[gnu::noinline]] int compare_frames() {
  ucontext_t context;
  capture_context(context);
  Position ours = Position::of(context, false);
  LibunwindWalk theirs(ours);
  for (int frames = 1;; ++frames) {
    const std::optional<Position> caller = our_step(ours);
    EXPECT_EQ(caller, theirs.step()) << "frame " << frames;
    if (!caller) return frames;
    ours = *caller;
    ours.code = ours.code - 1;  // A call may be the last instruction of its function.
  }
}

/// Calls `innermost` from under `Depth` frames of several shapes.
template <int Depth>
[[gnu::noinline]] int descend(int (*innermost)()) {
  if constexpr (Depth == 0) {
    return innermost();
  } else {
    static volatile Bytes size = 100;
    std::array<char, Depth % 2 == 0 ? 8 : 5000> local;
    // alloca makes a function use a frame pointer.
    void* room = Depth % 3 == 0 ? alloca(size) : local.data();
    const int result = descend<Depth - 1>(innermost);
    asm volatile("" : : "r"(room) : "memory");
    return result;
  }
}

TEST(AgainstLibunwind, EachFrameOfTheFirstThreadAgrees) { EXPECT_GE(descend<12>(compare_frames), 12 + 4); }

TEST(AgainstLibunwind, EachFrameOfAnotherThreadAgrees) {
  std::thread([] { EXPECT_GE(descend<12>(compare_frames), 12 + 3); }).join();
}

TEST(AgainstLibunwind, EachFrameUnderACallbackFromLibcAgrees) {
  std::array<int, 16> items{};
  std::qsort(items.data(), items.size(), sizeof(int), [](const void* /*a*/, const void* /*b*/) {
    EXPECT_GE(descend<3>(compare_frames), 3 + 6);
    return 0;
  });
}

/// Expects backtrace() to list the return addresses that libunwind finds outside this program, and gives their number.
[[gnu::noinline]] int compare_backtraces() {
  std::array<Address, 64> room;
  const std::span<Address> ours = backtrace(Address::of(__builtin_frame_address(0)), {}, room, [](Address) {});
  ucontext_t context;
  capture_context(context);
  LibunwindWalk walk(Position::of(context, false));
  std::vector<Address> theirs;
  while (const std::optional<Position> caller = walk.step()) theirs.push_back(caller->code);
  // backtrace() leaves out the innermost frames of the object that holds it, which here is this program.
  const Range libc = libc_range();
  theirs.erase(theirs.begin(), std::ranges::find_if(theirs, [&](Address code) { return libc.contains(code); }));
  EXPECT_EQ(std::vector(ours.begin(), ours.end()), theirs);
  return static_cast<int>(ours.size());
}

TEST(AgainstLibunwind, ABacktraceListsTheSameCallers) {
  static constexpr auto sort = [] {
    static int frames = 0;
    std::array<int, 2> items{};
    std::qsort(items.data(), items.size(), sizeof(int), [](const void* /*a*/, const void* /*b*/) {
      frames = descend<2>(compare_backtraces);
      return 0;
    });
    return frames;
  };
  EXPECT_GE(descend<12>(sort), 12 + 4);
}

/// The machine code of this program and of the libraries that compilers built for it.
std::vector<Range> code_segments() {
  std::vector<Range> segments;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t /*size*/, void* list) {
        for (const Elf64_Phdr& header : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          if (header.p_type != PT_LOAD || (header.p_flags & PF_X) == 0) continue;
          static_cast<std::vector<Range>*>(list)->push_back(
              Range::sized(Address(object->dlpi_addr + header.p_vaddr), header.p_memsz));
        }
        return 0;
      },
      &segments);
  return segments;
}

// A pause can find a thread at any instruction, prologues and epilogues included. This takes one step from addresses
// all over every loaded object, on a made-up stack whose words all differ.
TEST(AgainstLibunwind, AStepFromAnyInstructionAgrees) {
  constexpr Bytes kStride = 61;
  std::vector<Word> stack(1_MiB);
  std::iota(stack.begin(), stack.end(), Word{1} << 40);
  const Address middle = Address::of(&stack[stack.size() / 2]);
  int described = 0, agreed = 0;
  for (const Range segment : code_segments()) {
    for (Address code = segment.begin; code < segment.end; code += kStride) {
      const Position start{code, middle, middle + 4_KiB, true};
      LibunwindWalk theirs(start);
      const bool is_described = theirs.function().contains(code);
      described += is_described ? 1 : 0;
      // Our reader may give up on a rule, but must never apply a wrong one.
      const std::optional<Position> ours = our_step(start);
      if (!ours) continue;
      ASSERT_TRUE(is_described) << "at " << code.as();
      ASSERT_EQ(ours, theirs.step()) << "at " << code.as();
      ++agreed;
    }
  }
  EXPECT_GT(described, 20'000);
  EXPECT_GT(agreed, described * 0.98);
}

}  // namespace
}  // namespace gleaner::platform
