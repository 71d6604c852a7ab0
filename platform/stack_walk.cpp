#include "platform/stack_walk.hpp"

#include <array>
#include <optional>
#include <span>
#include <utility>

#include "platform/frame_rule.hpp"
#include "platform/process_layout.hpp"

namespace gleaner::platform {
namespace {

constexpr int kMostFrames = 4096;  // About 0.1 ms.
constexpr int kMostTailCalls = 3;

using Code = std::span<const std::uint8_t>;
constexpr std::uint8_t kCall = 0xe8, kJump = 0xe9, kShortJump = 0xeb, kIndirect = 0xff, kTwoByteOpcode = 0x0f;

Code code_in(Range range) { return {range.begin.as<const std::uint8_t>(), range.size()}; }
bool starts_with(Code code, Code start) {
  return code.size() >= start.size() && std::equal(start.begin(), start.end(), code.begin());
}
unsigned register_field(std::uint8_t modrm) { return (modrm >> 3U) & 7U; }

/// Where an instruction leads that ends `code` with a displacement.
template <class Displacement>
Address destination(Code code) {
  Displacement distance = 0;
  std::memcpy(&distance, code.last(sizeof distance).data(), sizeof distance);
  return Address::of(code.data()) + code.size() + static_cast<Bytes>(distance);
}

// The next functions search code byte by byte, without decoding it, so they also find what is not there.

/// Whether a function sets rsp to anything computed, other than on its way out. With a frame pointer it could then run
/// a callee on one of its own arrays, and the chain of frames would not show it.
bool may_switch_stacks(Code code) {
  constexpr unsigned kRsp = 4;
  const auto pops_at = [&](std::size_t at) {
    return at < code.size() && (code[at] == 0x41 || (code[at] & 0xf8) == 0x58);
  };
  for (std::size_t at = 0; at + 2 < code.size(); ++at) {
    const std::uint8_t prefix = code[at], opcode = code[at + 1], modrm = code[at + 2];
    if ((prefix & 0xf8) != 0x48) continue;
    const bool target_in_rm = (prefix & 1) == 0 && (modrm & 0xc7) == (0xc0 | kRsp);
    const bool target_in_reg = (prefix & 4) == 0 && register_field(modrm) == kRsp;
    if (opcode == 0x89 && target_in_rm && !(modrm == 0xec && pops_at(at + 3))) return true;   // mov
    if (opcode == 0x8d && target_in_reg && !(modrm == 0x65 && pops_at(at + 4))) return true;  // lea
    if (opcode == 0x8b && target_in_reg) return true;                                         // mov from memory
    if ((opcode == 0x87 && (target_in_rm || target_in_reg)) || (prefix == 0x48 && opcode == 0x94)) return true;  // xchg
  }
  return false;
}

/// Where a linkage stub at `entry` jumps to, if it is one.
Address follow_stub(Address entry, const Mappings& mappings) {
  constexpr Bytes kLongest = 11;
  constexpr std::array<std::uint8_t, 4> kEndBranch{0xf3, 0x0f, 0x1e, 0xfa};
  Code code = code_in(mappings.readable_from(entry));
  if (code.size() < kLongest) return {};
  if (starts_with(code, kEndBranch)) code = code.subspan(kEndBranch.size());
  if (code[0] == 0xf2) code = code.subspan(1);
  if (code[0] != kIndirect || code[1] != 0x25) return {};
  const Address slot = destination<std::int32_t>(code.first(6));
  return mappings.readable_from(slot).size() >= sizeof(Word) ? Address(slot.load()) : Address();
}

/// Whether a call to `entry` can end up in `callee` with no frame between them.
bool may_lead_to(Address entry, Range callee, const Mappings& mappings, int jumps) {  // NOLINT(misc-no-recursion)
  if (const Address linked = follow_stub(entry, mappings); linked && !callee.contains(entry)) entry = linked;
  if (callee.contains(entry)) return true;
  const std::optional<FrameRule> rule = jumps > 0 ? find_frame_rule(entry, mappings) : std::nullopt;
  if (!rule || rule->function.begin != entry) return false;
  const Code code = code_in(rule->function);
  for (std::size_t at = 0; at + 1 < code.size(); ++at) {
    const Code rest = code.subspan(at);
    Address target = entry;
    if (rest[0] == kIndirect && register_field(rest[1]) == 4) return true;
    if (rest[0] == kShortJump) target = destination<std::int8_t>(rest.first(2));
    if (rest[0] == kJump && rest.size() >= 5) target = destination<std::int32_t>(rest.first(5));
    if (rest[0] == kTwoByteOpcode && rest[1] >> 4 == 8 && rest.size() >= 6)
      target = destination<std::int32_t>(rest.first(6));
    if (!rule->function.contains(target) && may_lead_to(target, callee, mappings, jumps - 1)) return true;
  }
  return false;
}

/// Whether `code` ends with a call that may have entered `callee`. A fiber's first function was never called, and where
/// its return address would be there is often a stale one.
bool ends_with_call_to(Code code, Range callee, const Mappings& mappings) {
  if (code.size() >= 5 && code.last(5)[0] == kCall && mappings.find(destination<std::int32_t>(code)) != nullptr) {
    return may_lead_to(destination<std::int32_t>(code), callee, mappings, kMostTailCalls);
  }
  constexpr std::array<std::size_t, 5> kLengths{2, 3, 4, 6, 7};
  return std::any_of(kLengths.begin(), kLengths.end(), [&](std::size_t length) {
    return code.size() >= length && code.last(length)[0] == kIndirect && register_field(code.last(length)[1]) == 2;
  });
}

/// Whether `code` calls rt_sigreturn, as the code that a signal handler returns to does.
bool returns_from_signal(Code code) {
  constexpr std::array<std::uint8_t, 9> kRestorer{0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05};
  constexpr std::array<std::uint8_t, 7> kShortRestorer{0xb8, 0x0f, 0, 0, 0, 0x0f, 0x05};
  return starts_with(code, kRestorer) || starts_with(code, kShortRestorer);
}

struct Step {
  std::optional<FrameRule> rule;
  bool is_signal_frame = false;
  /// The callee's frame is known to lie directly below this one.
  bool is_sure = false;
};

/// For the frame that stands at `code`. `callee` is the function that it called, or empty for an innermost frame.
Step find_step(Address code, Range callee, const Mappings& mappings) {
  if (returns_from_signal(code_in(mappings.readable_from(code)))) return {{}, true, true};
  // A call that never returns may be its function's last instruction.
  const std::optional<FrameRule> rule = find_frame_rule(callee.empty() ? code : code - 1, mappings);
  if (!rule) return {};
  const bool may_switch = rule->from_frame_pointer && may_switch_stacks(code_in(rule->function));
  return {
      rule, false,
      !may_switch && (callee.empty() || ends_with_call_to(code_in({rule->function.begin, code}), callee, mappings))};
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
