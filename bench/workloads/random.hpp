// A generator so cheap that it does not show in the timings.
#pragma once

#include <cstdint>

namespace bench {

struct Random {
  std::uint64_t state = 0x9e3779b97f4a7c15;
  std::uint32_t next() {
    state = state * 6364136223846793005 + 1442695040888963407;
    return state >> 33;
  }
  std::uint32_t below(std::uint32_t limit) { return std::uint64_t{next()} * limit >> 31; }
};

}  // namespace bench
