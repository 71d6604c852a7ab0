// Setting options from code.
#pragma once

#include <stdexcept>
#include <string_view>

#include "gleaner/detail/abi.hpp"
#include "gleaner/detail/fail.hpp"

namespace gleaner {

/// Sets options, in the spelling of GLEANER_OPTIONS. If any is refused, it changes nothing and throws
/// std::invalid_argument.
inline void configure(std::string_view options) {
  char message[GLEANER_MESSAGE_SIZE];
  if (!detail::gleaner_configure_text(options.data(), options.size(), message, sizeof message)) {
    detail::fail<std::invalid_argument>(message);
  }
}

}  // namespace gleaner
