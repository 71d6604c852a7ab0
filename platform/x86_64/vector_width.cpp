#include "platform/x86_64/vector_width.hpp"

// glibc's header uses C's name for the type, which Clang does not define in standard C++.
#define _Bool bool
#include <sys/platform/x86.h>

namespace gleaner::platform {

VectorWidth best_vector_width() {
  if (!CPU_FEATURE_ACTIVE(AVX2) || !CPU_FEATURE_ACTIVE(BMI1) || !CPU_FEATURE_ACTIVE(POPCNT)) return VectorWidth::sse2;
  // The processors that came before VBMI2 lower their clock for wide vectors, which would slow the program too.
  const bool is_wide = CPU_FEATURE_ACTIVE(AVX512F) && CPU_FEATURE_ACTIVE(AVX512BW) && CPU_FEATURE_ACTIVE(AVX512DQ) &&
                       CPU_FEATURE_ACTIVE(AVX512_VBMI2);
  return is_wide ? VectorWidth::avx512 : VectorWidth::avx2;
}

}  // namespace gleaner::platform
