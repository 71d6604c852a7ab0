// Lists what a stopped thread's registers may point to, and sets the register that guards protection keys.
#pragma once

#include <ucontext.h>

#include <array>
#include <cstdint>

#include "platform/own_memory.hpp"
#include "platform/units.hpp"

namespace gleaner::platform {

/// This records where a thread stands.
struct Position {
  Address code;
  Address stack;
  Address frame;  // This is rbp, whatever it is used for.
  /// The thread may stand at any instruction, and not only at a call.
  bool interrupted;

  static Position of(const ucontext_t& context, bool interrupted);
  /// Nothing below this belongs to the innermost frame.
  [[nodiscard]] Address lowest_live() const;
  bool operator==(const Position&) const = default;
};

/// Appends the registers that matter for a thread that stands at a call.
void append_saved_registers(const ucontext_t& context, OwnVector<Word>& words);
/// Appends every register of an interrupted thread, and the addresses in `heap` that optimised code could work out from
/// them.
void append_derived_registers(const ucontext_t& context, Range heap, OwnVector<Word>& words);
/// Finds the x87, vector and extended registers in a signal frame.
std::array<Range, 2> vector_registers(const ucontext_t& context);

/// Lets the calling thread use every protection key, and gives the value for restore_protection_keys().
std::uint32_t lift_protection_keys();
void restore_protection_keys(std::uint32_t saved);

}  // namespace gleaner::platform
