#include "runtime/roots/thread_roots.hpp"

#include <array>

#include "platform/frames.hpp"
#include "platform/process_layout.hpp"
#include "platform/stack_walk.hpp"
#include "platform/threads.hpp"
#include "platform/x86_64/registers.hpp"
#include "runtime/heap/adopted_stacks.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::runtime {
namespace {

using platform::Mapping;
using platform::Mappings;
using platform::OwnVector;
using platform::Position;

/// A live part up to this size is taken whole. A larger one may be mostly untouched, so the kernel is asked.
constexpr Bytes kSmallStack = 64_KiB;
constexpr Bytes kSmallestThreadStack = 16_KiB;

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
constinit OwnVector<std::size_t> word_ends;  // One for each thread.
constinit OwnVector<OwnedStack> open_stacks;
constinit RangeSet exited_frames;  // Scratch, as is the next.
constinit OwnVector<Root> unfiltered;

/// The first thread's stack has no fixed size, and argv and envp lie above what glibc counts as part of it. Another
/// thread's stack may be an array in it, and then nothing around that array is dead.
Range stack_of(const StoppedThread& thread, Address pointer, const Mappings& mappings) {
  const Mapping* initial = mappings.find(platform::initial_stack());
  const bool is_first =
      thread.stack.empty() ? thread.id == platform::process_id() : thread.stack.contains(platform::initial_stack() - 1);
  return is_first && initial != nullptr && initial->range.contains(pointer) ? initial->range : thread.stack;
}

const Verdict& judge(const StoppedThread& thread, Position position, Range stack, const Mappings& mappings,
                     Range heap) {
  Verdict& verdict = verdicts[static_cast<std::size_t>(thread.id) % verdicts.size()];
  if (thread.idle_ticket != 0 && verdict.thread == thread.id && verdict.idle_ticket == thread.idle_ticket &&
      verdict.position == position) {
    return verdict;
  }
  verdict = {thread.id, thread.idle_ticket, position, false, {}};
  verdict.is_live_end = platform::is_live_end(position, stack, mappings, [&](const ucontext_t& interrupted) {
    // What the program's own signal interrupted may hide pointers too. Every pause must find it again.
    platform::append_derived_registers(interrupted, heap, words);
    adopt_stack(platform::stack_pointer(interrupted));  // The handler may not have got that far.
    verdict.idle_ticket = 0;
  });
  const Address end = stack.end.up(kPageBytes);
  if (verdict.is_live_end && mappings.readable_from(end - kPageBytes).end >= end) {
    verdict.guard = platform::thread_stack_ending_at(end).guard;
  }
  return verdict;
}

void list_stack(const StoppedThread& thread, const Mappings& mappings, Range heap, OwnVector<Root>& roots,
                RangeSet& handled) {
  const Position position = Position::of(*thread.context, thread.interrupted);
  const Range stack = stack_of(thread, position.stack, mappings);
  const Verdict& verdict = judge(thread, position, stack, mappings, heap);
  if (stack.empty()) return;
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
  word_ends.clear();
  for (const StoppedThread& thread : stopped_threads()) {
    if (thread.interrupted) {
      platform::append_derived_registers(*thread.context, heap, words);
      for (const Range area : platform::vector_registers(*thread.context)) {
        if (!area.empty()) roots.push_back({area, RootKind::registers, thread.id, {}});
      }
    } else {
      platform::append_saved_registers(*thread.context, words);
    }
    words.append(thread.arguments);
    list_stack(thread, mappings, heap, roots, handled);
    word_ends.push_back(words.size());
  }
  // Only now, since `words` moves as it grows.
  Address begin = Address::of(words.begin());
  for (std::size_t index = 0; index < word_ends.size(); ++index) {
    const Address end = Address::of(words.begin() + word_ends[index]);
    roots.push_back({{std::exchange(begin, end), end}, RootKind::registers, stopped_threads()[index].id, {}});
  }
  std::sort(open_stacks.begin(), open_stacks.end(),
            [](const OwnedStack& a, const OwnedStack& b) { return a.range.end < b.range.end; });
}

void drop_exited_frames(const Mapping& mapping, OwnVector<Root>& roots, std::size_t first) {
  if (mapping.inode != 0 || mapping.range.size() < kSmallestThreadStack) return;
  // From glibc 2.42 a guard is a marker in the page tables, so neighbouring stacks are one mapping. No root covers a
  // guard, and so each stack still ends where a root does.
  exited_frames.clear();
  const std::span<const Root> listed = roots.span().subspan(first);
  for (const Root& root : listed) {
    if (root.kind != RootKind::mapping || root.range.size() < kPageBytes ||
        root.range.end != root.range.end.down(kPageBytes))
      continue;
    const platform::ThreadStack stack = platform::thread_stack_ending_at(root.range.end);
    if (stack.exited && stack.frames_and_locals.begin >= mapping.range.begin)
      exited_frames.add(stack.frames_and_locals);
  }
  if (exited_frames.runs().empty()) return;
  unfiltered.clear();
  unfiltered.append(listed);
  roots.resize(first);
  for (const Root& root : unfiltered) {
    exited_frames.for_each_outside(root.range, [&](Range part) {
      roots.push_back({part, root.kind, root.thread, root.name});
    });
  }
}

pid_t stack_owner(Range range) {
  const OwnedStack* stack = std::partition_point(open_stacks.begin(), open_stacks.end(),
                                                 [&](const OwnedStack& s) { return s.range.end <= range.begin; });
  return stack != open_stacks.end() && stack->range.begin < range.end ? stack->thread : 0;
}

}  // namespace gleaner::runtime
