// Finds the files that were built or installed with this program.
#pragma once

#include <filesystem>
#include <stdexcept>

namespace gleaner::tools {

/// `relative` starts from the folder of the running executable.
inline std::filesystem::path installed_file(const std::filesystem::path& relative) {
  auto path = (std::filesystem::canonical("/proc/self/exe").parent_path() / relative).lexically_normal();
  if (!std::filesystem::exists(path)) throw std::runtime_error("this installation lacks " + path.string());
  return path;
}

}  // namespace gleaner::tools
