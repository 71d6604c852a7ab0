// Walks a thread's frames with libunwind's remote interface, on the copy of its stack in a capture.
#pragma once

#include "tools/inspect/symbols.hpp"

namespace gleaner::tools::inspect {

struct Frame {
  /// Inside the instruction that the frame is at: for a caller, its call.
  Address code;
  /// Its part of the stack. The outermost frame's is empty.
  Range stack;
};

struct Walk {
  /// A register's value, and the frame whose value it is.
  struct Register {
    const char* name;
    Word value;
    std::size_t frame;
  };

  /// Innermost first, and never empty.
  std::vector<Frame> frames;
  /// The stack of the runtime's own frames, which are not among those.
  std::vector<Range> in_runtime;
  std::vector<Register> live;
  /// By the place on the stack where an inner frame has saved them.
  std::map<Address, Register> saved;
};

Walk walk_stack(const Capture& capture, Symbols& symbols, const wire::Thread& thread);

}  // namespace gleaner::tools::inspect
