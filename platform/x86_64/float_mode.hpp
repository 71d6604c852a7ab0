// Keeps the runtime's floating-point arithmetic apart from the program's. A program may have turned traps on, as Lisp
// and Fortran runtimes do, and it may test the exception flags after a call that happened to allocate.
#pragma once

#include <xmmintrin.h>

namespace gleaner::platform {

/// While one lives, the thread rounds to nearest and no exception traps. The mode and the flags are then put back.
class [[nodiscard]] DefaultFloatMode {
 public:
  DefaultFloatMode() { _mm_setcsr(_MM_MASK_MASK); }
  ~DefaultFloatMode() { _mm_setcsr(saved_); }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  unsigned saved_ = _mm_getcsr();
};

}  // namespace gleaner::platform
