// Keeps standard error within reach for reports at exit, by when many programs have closed descriptor 2.
#pragma once

#include <string_view>

namespace gleaner::platform {

/// Keeps a duplicate of standard error, which programs run from this one do not inherit.
void save_error_stream();
/// Gives the duplicate. If the program has closed or reused that descriptor too, it gives descriptor 2 if that is still
/// the same file, and otherwise -1.
long saved_error_stream();
void write_to_saved_error_stream(std::string_view text);

}  // namespace gleaner::platform
