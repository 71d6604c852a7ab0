// Runs the gleaner command.
#pragma once

#include <gmock/gmock.h>

#include "tests/support/process.hpp"

namespace gleaner::test {

using testing::HasSubstr;
using testing::Not;

inline Outcome gleaner(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), GLEANER_COMMAND);
  return run(arguments);
}

inline void expect_refused(const Outcome& outcome, int status, const std::string& reason) {
  EXPECT_EQ(outcome.status, status) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr(reason));
}

}  // namespace gleaner::test
