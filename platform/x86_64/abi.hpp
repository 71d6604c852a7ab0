// The numbers and layouts that the kernel, glibc, ELF and DWARF use on this processor.
#pragma once

#include <elf.h>
#include <linux/audit.h>

#include <cstdint>

#include "platform/units.hpp"

namespace gleaner::platform::abi {

/// The kernel maps nothing above this unless a program asks it to.
inline constexpr Bytes kAddressSpaceBytes = Bytes{1} << 47;

/// This names the system call convention to a seccomp filter.
inline constexpr std::uint32_t kAuditArchitecture = AUDIT_ARCH_X86_64;

// These are offsets in glibc's `struct pthread`, at which the thread pointer points. The first two are ABI. The third
// is not, so users check it against the calling thread.
inline constexpr Bytes kSelfAt = 0x10, kCanaryAt = 0x28, kThreadIdAt = 0x2d0;
inline constexpr Bytes kDescriptorAlignment = 64;

/// Says whether a relocation of this type stores the address of a symbol.
constexpr bool binds_symbol(Word type) {
  return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || type == R_X86_64_64;
}

// These are DWARF's numbers for rbp, rsp and the return address.
inline constexpr Word kFramePointerColumn = 6, kStackPointerColumn = 7, kReturnAddressColumn = 16;
// Unwind data counts code in bytes, and the stack in steps of -8. Both numbers are given here in LEB128.
inline constexpr std::uint8_t kCodeAlignment = 1, kDataAlignment = 0x78;

}  // namespace gleaner::platform::abi
