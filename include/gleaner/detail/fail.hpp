// Reports failure in a way that also compiles without exceptions.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace gleaner::detail {

template <class Exception>
[[noreturn, gnu::cold]] void fail(const char* message) {
#if __cpp_exceptions
  throw Exception(message);
#else
  std::fprintf(stderr, "gleaner: %s\n", message);
  std::abort();
#endif
}

}  // namespace gleaner::detail
