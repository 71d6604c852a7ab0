// Programs that were built for Boehm's collector.
#pragma once

#include <filesystem>

namespace gleaner::tools {

/// Sets the environment so that `program`, and whatever it runs or loads later, finds our libgc.so.1. Throws a Failure
/// that names what the program or its libraries import and ours lacks.
void substitute_libgc(const std::filesystem::path& program);

}  // namespace gleaner::tools
