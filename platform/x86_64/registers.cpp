#include "platform/x86_64/registers.hpp"

#include <cpuid.h>

#include <atomic>

#include "platform/process_layout.hpp"
#include "platform/x86_64/system_call_context.hpp"
#include "platform/x86_64/valgrind.hpp"

namespace gleaner::platform {
namespace {

constexpr int kGeneralRegisters = 16;
static_assert(REG_R8 == 0 && REG_RSP == kGeneralRegisters - 1);

/// The kernel winds a call that will restart back to its instruction.
bool is_in_system_call(const ucontext_t& context) {
  const Bytes distance = syscall_return_address(context) - program_counter(context);
  return distance == 0 || distance == kSyscallBytes;
}

bool has_protection_keys() {
  // The answer is kept because cpuid is slow in a virtual machine. It is relaxed, since every thread works out the
  // same.
  static constinit std::atomic<int> known{-1};
  if (known.load(std::memory_order_relaxed) < 0) {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
    known.store((ecx & bit_OSPKE) != 0 ? 1 : 0, std::memory_order_relaxed);
  }
  return known.load(std::memory_order_relaxed) != 0;
}

void write_key_register(std::uint32_t value) { asm volatile("wrpkru" : : "a"(value), "c"(0), "d"(0) : "memory"); }

}  // namespace

Position Position::of(const ucontext_t& context, bool interrupted) {
  return {Address(register_of(context, REG_RIP)), Address(register_of(context, REG_RSP)),
          Address(register_of(context, REG_RBP)), interrupted};
}

Address Position::lowest_live() const { return (stack - (interrupted ? kRedZone : 0)).down(sizeof(Word)); }

void append_saved_registers(const ucontext_t& context, OwnVector<Word>& words) {
  // The stack or the code may be in the heap.
  for (const int index : {REG_RBX, REG_RBP, REG_R12, REG_R13, REG_R14, REG_R15, REG_RSP, REG_RIP}) {
    words.push_back(register_of(context, index));
  }
}

void append_derived_registers(const ucontext_t& context, Range heap, OwnVector<Word>& words) {
  constexpr Word kAddressBits = (Word{1} << 48) - 1;
  // glibc's string functions move their pointers this far ahead of or behind the buffer.
  constexpr Bytes kLibcReach = 512;
  constexpr Bytes kSmallestObject = 16;
  const bool in_libc = libc_range().contains(Address(register_of(context, REG_RIP)));
  const bool calculating = !in_libc || !is_in_system_call(context);
  const Bytes reach = in_libc && calculating ? kLibcReach : 0;

  const auto append_if_in_heap = [&](Word word) {
    if (heap.contains(Address(word))) words.push_back(word);
  };
  const auto append_around = [&](Word word) {
    for (Bytes offset = 0; offset <= 2 * reach; offset += kSmallestObject) append_if_in_heap(word - reach + offset);
  };
  words.push_back(register_of(context, REG_RIP));
  for (int first = 0; first < kGeneralRegisters; ++first) {
    const Word value = register_of(context, first);
    words.push_back(value);
    append_around(value & kAddressBits);  // The inline allocator keeps a count in the top bits.
    if (!calculating) continue;
    append_if_in_heap(value - 1);
    for (int second = 0; second < first; ++second) append_around(value + register_of(context, second));
  }
}

std::array<Range, 2> vector_registers(const ucontext_t& context) {
  // The frame starts with an fxsave area, whose spare bytes say how much of the xsave area follows its header.
  constexpr Bytes kLegacyBegin = 32, kLegacyEnd = 416, kMagicAt = 464, kSizeAt = 480, kExtendedBegin = 576;
  constexpr std::uint32_t kMagic = 0x46505853;
  if (valgrind::is_running()) return {Range::sized(Address::of(&context), valgrind::kSignalFrameBytes)};
  const Address area = Address::of(context.uc_mcontext.fpregs);
  if (!area) return {};
  const auto field = [&](Bytes offset) { return static_cast<std::uint32_t>((area + offset).load()); };
  const Bytes size = field(kMagicAt) == kMagic ? field(kSizeAt) : kExtendedBegin;
  return {Range{area + kLegacyBegin, area + kLegacyEnd},
          Range{area + kExtendedBegin, area + round_down(size, sizeof(Word))}};
}

std::uint32_t lift_protection_keys() {
  std::uint32_t saved = 0;
  if (has_protection_keys()) asm volatile("rdpkru" : "=a"(saved) : "c"(0) : "rdx");
  if (saved != 0) write_key_register(0);
  return saved;
}

void restore_protection_keys(std::uint32_t saved) {
  if (saved != 0) write_key_register(saved);
}

}  // namespace gleaner::platform
