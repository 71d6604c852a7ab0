#include "platform/residency.hpp"

#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {

bool is_mostly_resident(Range pages) {
  // The number is prime, so that the samples do not fall in step with a program's strides.
  constexpr Bytes kSamples = 13, kMostMissing = 3;
  Bytes missing = 0;
  for (Bytes sample = 0; sample < kSamples && missing <= kMostMissing; ++sample) {
    const Address page = (pages.begin + pages.size() / (2 * kSamples) * (2 * sample + 1)).down(kPageBytes);
    unsigned char status = 0;
    if (raw_syscall(SYS_mincore, page.value(), kPageBytes, &status) != 0) return false;
    missing += (status & 1U) == 0 ? 1 : 0;
  }
  return missing <= kMostMissing;
}

}  // namespace gleaner::platform
