// Tells how the process was started. Nothing here allocates or takes the loader's lock, and all of it works before
// libc's own constructors have run.
#pragma once

#include <string_view>

namespace gleaner::platform {

/// Gives the variable's value. That is empty if it is unset, or if the process is setuid or otherwise gained
/// privileges.
std::string_view trusted_variable(std::string_view name);
void remove_variable(std::string_view name);

/// Says whether this library was loaded at start-up although no object of the program depends on it.
bool library_is_preloaded();
/// Takes this library out of LD_PRELOAD, and its libgc.so.1 out of the search, so that programs run from now on do
/// without them.
void stop_preloading_library();

[[noreturn]] void exit_at_once(int status);

}  // namespace gleaner::platform
