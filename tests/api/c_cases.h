// What the C cases and their GoogleTest driver know of each other.
#pragma once

#include <gleaner/gc.h>

// NOLINTBEGIN(modernize-*): this is also C.
#ifdef __cplusplus
extern "C" {
#endif

void c_expect(bool holds, const char* text, int line);
/// These three do the same as their namesakes in tests/support/collecting.hpp.
void c_leaving_no_trace(void (*work)(void));
void c_collect_fully(void);
void c_make_garbage(size_t bytes);

struct c_case {
  const char* name;
  void (*run)(void);
  /// If these are not null, the case runs in a process of its own with them.
  const char* options;
};

/// The last has no name.
extern const struct c_case c_cases[];

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)
