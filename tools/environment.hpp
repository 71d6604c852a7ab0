// The loader's lists in the environment.
#pragma once

#include <cstdlib>
#include <string>

namespace gleaner::tools {

inline void prepend_to_variable(const char* name, const std::string& item) {
  const char* others = std::getenv(name);
  setenv(name, (others != nullptr && *others != '\0' ? item + ':' + others : item).c_str(), 1);
}

}  // namespace gleaner::tools
