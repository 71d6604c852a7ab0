#include "platform/stack_walk.hpp"

#include <array>
#include <optional>
#include <utility>

#include "platform/frame_rule.hpp"
#include "platform/process_layout.hpp"
#include "platform/x86_64/machine_code.hpp"

namespace gleaner::platform {
namespace {

constexpr int kMostFrames = 4096;  // A walk of this many takes about 0.1 ms.

struct Step {
  std::optional<FrameRule> rule;
  bool is_signal_frame = false;
  /// The callee's frame is known to lie directly below this one.
  bool is_sure = false;
};

/// Works out the step from the frame that stands at `code`. `callee` is the function that it called, or is empty for an
/// innermost frame.
Step find_step(Address code, Range callee, const Mappings& mappings) {
  if (returns_from_signal(mappings.readable_from(code))) return {{}, true, true};
  // A call that never returns may be its function's last instruction.
  const std::optional<FrameRule> rule = find_frame_rule(callee.empty() ? code : code - 1, mappings);
  if (!rule) return {};
  const bool may_switch = rule->from_frame_pointer && may_switch_stacks(rule->function);
  return {rule, false,
          !may_switch && (callee.empty() || ends_with_call_to({rule->function.begin, code}, callee, mappings))};
}

struct CachedStep {
  // Another library may be loaded where one was, so the file and its place are part of the key.
  struct Key {
    Address code, callee, mapping;
    std::uint64_t inode = 0;
    bool operator==(const Key&) const = default;
  } key;
  Step step;
};
constexpr unsigned kCacheBits = 10;
constinit std::array<CachedStep, 1U << kCacheBits> cache{};

Step cached_step(Address code, Range callee, const Mappings& mappings) {
  const Mapping* mapping = mappings.find(code);
  if (mapping == nullptr || (mapping->protection & PROT_EXEC) == 0) return {};
  const CachedStep::Key key{code, callee.begin, mapping->range.begin, mapping->inode};
  constexpr Word kGoldenRatio = 0x9e3779b97f4a7c15;
  CachedStep& entry = cache[(code.value() + 3 * callee.begin.value()) * kGoldenRatio >> (64 - kCacheBits)];
  if (entry.key != key) entry = {key, find_step(code, callee, mappings)};
  return entry.step;
}

/// Fiber libraries also mark their first frame as outermost. Threads begin with `_start`, or with clone and the
/// function of libc's that it calls.
bool starts_thread(Range function, Range callee) {
  const Range libc = libc_range();
  return function.contains(program_entry()) || (libc.contains(function.begin) && libc.contains(callee.begin));
}

}  // namespace

std::optional<Position> caller_of(Position position, Range library) {
  const std::optional<FrameRule> rule = find_frame_rule(position.code, [&](Address from) {
    return library.contains(from) ? Range{from, library.end} : Range{};
  });
  constexpr Bytes kLargestFrame = 4_KiB;
  if (!rule || rule->outermost ||
      !step_to_caller(*rule, {position.lowest_live(), position.stack + kLargestFrame}, position))
    return {};
  return position;
}

bool is_live_end(Position position, Range stack, const Mappings& mappings,
                 FunctionRef<void(const ucontext_t&)> interrupted) {
  Range readable = mappings.readable_from(position.lowest_live());
  bool is_sure = stack.contains(position.lowest_live());
  Range callee;
  // Doubt does not end the walk, since there may be signal frames further up.
  for (int frames = 0; frames < kMostFrames; ++frames) {
    const Step step = cached_step(position.code, callee, mappings);
    is_sure = is_sure && step.is_sure && position.stack <= stack.end;
    if (step.is_signal_frame) {
      if (position.stack.value() % alignof(ucontext_t) != 0 ||
          mappings.readable_from(position.stack).size() < offsetof(ucontext_t, uc_sigmask))
        return false;
      const ucontext_t& context = *position.stack.as<const ucontext_t>();
      interrupted(context);
      const Position before = std::exchange(position, Position::of(context, true));
      is_sure = is_sure && position.stack > before.stack;
      readable = mappings.readable_from(position.lowest_live());
      callee = {};
      continue;
    }
    if (!step.rule) return false;
    if (step.rule->outermost) return is_sure && starts_thread(step.rule->function, callee);
    if (!step_to_caller(*step.rule, readable, position)) return false;
    callee = step.rule->function;
  }
  return false;
}

}  // namespace gleaner::platform
