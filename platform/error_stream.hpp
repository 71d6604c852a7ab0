// Standard error for reports at exit, by when many programs have closed descriptor 2.
#pragma once

#include <string_view>

namespace gleaner::platform {

/// Keeps a duplicate of standard error, which programs run from this one do not inherit.
void save_error_stream();
/// Writes to the duplicate, unless the program has closed or reused that descriptor too: then to descriptor 2, if that
/// is still the same file.
void write_to_saved_error_stream(std::string_view text);

}  // namespace gleaner::platform
