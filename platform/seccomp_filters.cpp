#include "platform/seccomp_filters.hpp"

#include <linux/seccomp.h>

#include <algorithm>

#include "platform/x86_64/abi.hpp"

namespace gleaner::platform::seccomp {
namespace {

std::uint32_t calculate(unsigned operation, std::uint32_t left, std::uint32_t right) {
  switch (operation) {
    case BPF_ADD:
      return left + right;
    case BPF_SUB:
      return left - right;
    case BPF_MUL:
      return left * right;
    case BPF_DIV:
      return left / right;
    case BPF_OR:
      return left | right;
    case BPF_AND:
      return left & right;
    case BPF_XOR:
      return left ^ right;
    case BPF_LSH:
      return left << right % 32;
    case BPF_RSH:
      return left >> right % 32;
    default:
      return -left;
  }
}

bool holds(unsigned test, std::uint32_t left, std::uint32_t right) {
  if (test == BPF_JEQ) return left == right;
  if (test == BPF_JGT) return left > right;
  return test == BPF_JGE ? left >= right : (left & right) != 0;
}

/// The kernel has not checked the code yet. It will refuse any filter that makes this function stop early, so the
/// result does not matter then.
std::uint32_t run(std::span<const sock_filter> code, const seccomp_data& data) {
  std::uint32_t accumulator = 0;
  std::uint32_t index = 0;
  std::array<std::uint32_t, BPF_MEMWORDS> memory{};
  for (std::size_t at = 0; at < code.size(); ++at) {
    const sock_filter step = code[at];
    const std::uint32_t operand = BPF_SRC(step.code) == BPF_X ? index : step.k;
    switch (BPF_CLASS(step.code)) {
      case BPF_LD:
      case BPF_LDX: {
        std::uint32_t& target = BPF_CLASS(step.code) == BPF_LD ? accumulator : index;
        const unsigned mode = BPF_MODE(step.code);
        target = mode == BPF_MEM ? memory[step.k % memory.size()] : mode == BPF_LEN ? sizeof data : step.k;
        if (mode != BPF_ABS) break;
        if (step.k > sizeof data - sizeof target) return SECCOMP_RET_KILL;
        std::memcpy(&target, (Address::of(&data) + step.k).as(), sizeof target);
        break;
      }
      case BPF_ST:
      case BPF_STX:
        memory[step.k % memory.size()] = BPF_CLASS(step.code) == BPF_ST ? accumulator : index;
        break;
      case BPF_ALU:
        if (BPF_OP(step.code) == BPF_DIV && operand == 0) return SECCOMP_RET_KILL;
        accumulator = calculate(BPF_OP(step.code), accumulator, operand);
        break;
      case BPF_JMP:
        at += BPF_OP(step.code) == BPF_JA ? step.k : holds(BPF_OP(step.code), accumulator, operand) ? step.jt : step.jf;
        break;
      case BPF_RET:
        return BPF_RVAL(step.code) == BPF_A ? accumulator : step.k;
      default:
        BPF_MISCOP(step.code) == BPF_TAX ? index = accumulator : accumulator = index;
    }
  }
  return SECCOMP_RET_KILL;
}

}  // namespace

bool is_harmless(std::span<const sock_filter> filter, const Call& call) {
  seccomp_data data{static_cast<int>(call.number), abi::kAuditArchitecture, call.instruction.value(), {}};
  std::ranges::copy(call.arguments, data.args);
  const std::uint32_t result = run(filter, data);
  const std::uint32_t action = result & SECCOMP_RET_ACTION_FULL;
  // An error of zero would pass for success.
  return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG ||
         (action == SECCOMP_RET_ERRNO && (result & SECCOMP_RET_DATA) != 0);
}

bool FilterSet::add(std::span<const sock_filter> filter, FunctionRef<bool()> install) {
  const std::size_t place = filters_used_.fetch_add(1, std::memory_order_relaxed);
  const std::size_t start = instructions_used_.fetch_add(filter.size(), std::memory_order_relaxed);
  if (place >= kMostFilters || start + filter.size() > kMostInstructions) {
    ++unread_filters_;
    const bool installed = install();
    if (!installed) --unread_filters_;
    return installed;
  }
  std::ranges::copy(filter, instructions_.begin() + start);
  filters_[place].code = {instructions_.data() + start, filter.size()};
  filters_[place].in_force.store(true, std::memory_order_release);
  const bool installed = install();
  if (!installed) filters_[place].in_force.store(false, std::memory_order_relaxed);
  return installed;
}

bool FilterSet::permits(const Call& call) const {
  const std::span known(filters_.data(), std::min(filters_used_.load(std::memory_order_relaxed), kMostFilters));
  return unread_filters_ == 0 && std::ranges::all_of(known, [&](const Stored& filter) {
           return !filter.in_force.load(std::memory_order_acquire) || is_harmless(filter.code, call);
         });
}

}  // namespace gleaner::platform::seccomp
