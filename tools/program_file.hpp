// What an executable file says about whether a library can be preloaded into it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace gleaner::tools {

/// Searches PATH as a shell does. Throws a Failure with a shell's status: 127 if not found, 126 if not executable.
std::filesystem::path find_program(const std::string& name);
/// The program itself, or the interpreter of this script.
std::filesystem::path binary_behind(const std::filesystem::path& program);
/// Why the loader would ignore LD_PRELOAD for this program, or for the interpreter of this script.
std::optional<std::string> obstacle_to_preloading(const std::filesystem::path& program);

inline constexpr int kCannotRunStatus = 126;

}  // namespace gleaner::tools
