#include "runtime/thread_roots.hpp"

#include <unistd.h>

#include <array>

#include "platform/process_layout.hpp"
#include "platform/registers.hpp"
#include "platform/stack_walk.hpp"
#include "runtime/safepoint.hpp"

namespace gleaner::runtime {
namespace {

using platform::Mapping;
using platform::Mappings;
using platform::OwnVector;
using platform::Position;

/// A live part up to this size is taken whole. A larger one may be mostly untouched, so the kernel is asked.
constexpr Bytes kSmallStack = 64_KiB;

/// What a walk showed. It holds for as long as the thread stays in one safe region.
struct Verdict {
  pid_t thread;
  std::uint64_t idle_ticket;
  Position position;
  bool is_live_end;
  Range guard;
};
struct OwnedStack {
  Range range;
  pid_t thread;
};

// All under the collector lock.
constinit std::array<Verdict, 2048> verdicts{};  // By thread id. A collision only costs a walk.
constinit OwnVector<Word> words;
constinit OwnVector<OwnedStack> open_stacks;

/// The first thread's stack has no fixed size, and argv and envp lie above what glibc counts as part of it. Another
/// thread's stack may be an array in it, and then nothing around that array is dead.
Range stack_of(const StoppedThread& thread, Address pointer, const Mappings& mappings) {
  const Mapping* initial = mappings.find(platform::initial_stack());
  const bool is_first =
      thread.stack.empty() ? thread.id == getpid() : thread.stack.contains(platform::initial_stack() - 1);
  return is_first && initial != nullptr && initial->range.contains(pointer) ? initial->range : thread.stack;
}

const Verdict& judge(const StoppedThread& thread, Position position, Range stack, const Mappings& mappings) {
  Verdict& verdict = verdicts[static_cast<std::size_t>(thread.id) % verdicts.size()];
  if (thread.idle_ticket == 0 || verdict.thread != thread.id || verdict.idle_ticket != thread.idle_ticket ||
      verdict.position != position) {
    verdict = {thread.id, thread.idle_ticket, position, platform::is_live_end(position, stack, mappings), {}};
    const Address end = stack.end.up(kPageBytes);
    if (verdict.is_live_end && end - kPageBytes >= position.stack.down(kPageBytes) &&
        mappings.readable_from(position.stack).end >= end) {
      verdict.guard = platform::thread_stack_ending_at(end).guard;
    }
  }
  return verdict;
}

void list_stack(const StoppedThread& thread, const Mappings& mappings, Range heap, OwnVector<Root>& roots,
                RangeSet& handled) {
  const Position position = Position::of(*thread.context, thread.interrupted);
  const Range stack = stack_of(thread, position.stack, mappings);
  if (stack.empty()) return;
  const Verdict& verdict = judge(thread, position, stack, mappings);
  Range live = stack;
  if (verdict.is_live_end) {
    live.begin = position.lowest_live();
    handled.add(verdict.guard);
    handled.add({stack.begin, live.begin});
  }
  // The listing of all memory passes over the heap and our own range, so a stack in either is taken here.
  const bool is_unlisted = heap.contains(live.begin) || platform::own_range().contains(live.begin);
  if (is_unlisted ||
      (verdict.is_live_end && live.size() <= kSmallStack && mappings.readable_from(live.begin).end >= live.end)) {
    for (const Mapping& mapping : mappings.overlapping(live)) {
      if (mapping.readable()) roots.push_back({mapping.range.within(live), RootKind::stack, thread.id, {}});
    }
    handled.add(live);
  } else {
    open_stacks.push_back({live, thread.id});
  }
}

}  // namespace

void list_thread_roots(const Mappings& mappings, Range heap, OwnVector<Root>& roots, RangeSet& handled) {
  words.clear();
  open_stacks.clear();
  // `words` may move as it grows, so these roots hold offsets at first.
  const auto end_offset = [] { return Address(words.size() * sizeof(Word)); };
  const std::size_t first_root = roots.size();
  for (const StoppedThread& thread : stopped_threads()) {
    const Address begin = end_offset();
    if (thread.interrupted) {
      platform::append_derived_registers(*thread.context, heap, words);
    } else {
      platform::append_saved_registers(*thread.context, words);
    }
    words.append(thread.arguments);
    roots.push_back({{begin, end_offset()}, RootKind::registers, thread.id, {}});
  }
  for (Root& root : roots.span().subspan(first_root)) {
    root.range = Range::sized(Address::of(words.begin()) + root.range.begin.value(), root.range.size());
  }

  for (const StoppedThread& thread : stopped_threads()) {
    if (thread.interrupted) {
      for (const Range area : platform::vector_registers(*thread.context)) {
        if (!area.empty()) roots.push_back({area, RootKind::registers, thread.id, {}});
      }
    }
    list_stack(thread, mappings, heap, roots, handled);
  }
  std::sort(open_stacks.begin(), open_stacks.end(),
            [](const OwnedStack& a, const OwnedStack& b) { return a.range.end < b.range.end; });
}

pid_t stack_owner(Range range) {
  const OwnedStack* stack = std::partition_point(open_stacks.begin(), open_stacks.end(),
                                                 [&](const OwnedStack& s) { return s.range.end <= range.begin; });
  return stack != open_stacks.end() && stack->range.begin < range.end ? stack->thread : 0;
}

}  // namespace gleaner::runtime
