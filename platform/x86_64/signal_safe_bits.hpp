// Changes bits of a word that a thread shares only with its own signal handlers. A handler cannot run in the middle of
// an instruction, so these need no lock prefix, which would cost far more.
#pragma once

#include <cstdint>

namespace gleaner::platform {

inline void set_bits_at_once(volatile std::uint32_t& word, std::uint32_t bits) {
  asm volatile("orl %1, %0" : "+m"(word) : "ir"(bits) : "memory");
}

inline void clear_bits_at_once(volatile std::uint32_t& word, std::uint32_t bits) {
  asm volatile("andl %1, %0" : "+m"(word) : "ir"(~bits) : "memory");
}

}  // namespace gleaner::platform
