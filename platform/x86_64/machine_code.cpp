#include "platform/x86_64/machine_code.hpp"

#include <array>
#include <optional>
#include <span>

#include "platform/frame_rule.hpp"
#include "platform/pagemap.hpp"

namespace gleaner::platform {
namespace {

constexpr int kMostTailCalls = 3;

using Code = std::span<const std::uint8_t>;
constexpr std::uint8_t kCall = 0xe8, kJump = 0xe9, kShortJump = 0xeb, kIndirect = 0xff, kTwoByteOpcode = 0x0f;

Code code_in(Range range) { return {range.begin.as<const std::uint8_t>(), range.size()}; }
bool starts_with(Code code, Code start) {
  return code.size() >= start.size() && std::equal(start.begin(), start.end(), code.begin());
}
unsigned register_field(std::uint8_t modrm) { return (modrm >> 3U) & 7U; }

/// Gives the target of the instruction that ends `code` with a displacement.
template <class Displacement>
Address destination(Code code) {
  Displacement distance = 0;
  std::memcpy(&distance, code.last(sizeof distance).data(), sizeof distance);
  return Address::of(code.data()) + code.size() + static_cast<Bytes>(distance);
}

/// Gives the target of the linkage stub at `entry`, or null if there is no stub.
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

/// Says whether a call to `entry` can end up in `callee` with no frame between them.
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

bool is_readable(Address address) { return pagemap::can_read(address.down(sizeof(Word))); }

/// Gives the length of the first instruction if it is a plain move that leaves rax alone, and otherwise zero.
std::size_t harmless_length(Code code) {
  const unsigned rex = (code[0] & 0xf0U) == 0x40 ? code[0] : 0;
  const std::size_t at = rex != 0 ? 1 : 0;
  if (code.size() < at + 2) return 0;
  const unsigned opcode = code[at], mode = code[at + 1] >> 6U, reg = (code[at + 1] >> 3U) & 7U, rm = code[at + 1] & 7U;
  if ((opcode & 0xf8U) == 0xb8) return opcode == 0xb8 && (rex & 1U) == 0 ? 0 : at + ((rex & 8U) != 0 ? 9 : 5);
  const bool writes_reg = opcode == 0x8b || opcode == 0x8d || opcode == 0x63 || opcode == 0x33;
  const bool writes_rm = opcode == 0x89 || opcode == 0x31 || opcode == 0xc7;
  if (writes_reg ? reg == 0 && (rex & 4U) == 0 : !writes_rm || (mode == 3 && rm == 0 && (rex & 1U) == 0)) return 0;
  const bool has_index = mode != 3 && rm == 4;
  if (has_index && code.size() < at + 3) return 0;
  const unsigned base = has_index ? code[at + 2] & 7U : rm;
  const std::size_t displacement = mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0;
  return at + 2 + (has_index ? 1 : 0) + displacement + (opcode == 0xc7 ? 4 : 0);
}

}  // namespace

bool may_switch_stacks(Range function) {
  const Code code = code_in(function);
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

bool ends_with_call_to(Range code, Range callee, const Mappings& mappings) {
  const Code bytes = code_in(code);
  if (bytes.size() >= 5 && bytes.last(5)[0] == kCall && mappings.find(destination<std::int32_t>(bytes)) != nullptr) {
    return may_lead_to(destination<std::int32_t>(bytes), callee, mappings, kMostTailCalls);
  }
  constexpr std::array<std::size_t, 5> kLengths{2, 3, 4, 6, 7};
  return std::any_of(kLengths.begin(), kLengths.end(), [&](std::size_t length) {
    return bytes.size() >= length && bytes.last(length)[0] == kIndirect && register_field(bytes.last(length)[1]) == 2;
  });
}

bool returns_from_signal(Range code) {
  constexpr std::array<std::uint8_t, 9> kRestorer{0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05};
  constexpr std::array<std::uint8_t, 7> kShortRestorer{0xb8, 0x0f, 0, 0, 0, 0x0f, 0x05};
  return starts_with(code_in(code), kRestorer) || starts_with(code_in(code), kShortRestorer);
}

long decode_syscall_number(Address instruction) {
  constexpr Bytes kReach = 48;
  const Address first = is_readable(instruction - kReach) ? instruction - kReach : instruction.down(kPageBytes);
  const Code before(first.as<const std::uint8_t>(), instruction - first);
  for (std::size_t length = 2; length <= before.size(); ++length) {
    Code code = before.last(length);
    long number = 0;
    if (length >= 5 && code[0] == 0xb8 && code[3] == 0 && code[4] == 0) {  // mov $number, %eax
      number = code[1] | code[2] << 8U;
      code = code.subspan(5);
    } else if (code[0] == 0x31 && code[1] == 0xc0) {  // xor %eax, %eax
      code = code.subspan(2);
    } else {
      continue;
    }
    // With a prefix, the same bytes set r8d.
    if (length < before.size() && (before.last(length + 1)[0] & 0xfbU) == 0x41) continue;
    for (std::size_t step = 0; !code.empty() && (step = harmless_length(code)) != 0 && step <= code.size();) {
      code = code.subspan(step);
    }
    if (code.empty()) return number;
  }
  return -1;
}

bool is_syscall(Address instruction) {
  return is_readable(instruction) && *instruction.as<std::uint8_t>() == 0x0f && is_readable(instruction + 1) &&
         *(instruction + 1).as<std::uint8_t>() == 0x05;
}

}  // namespace gleaner::platform
