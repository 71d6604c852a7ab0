// For tests that need options of their own, which only a new process can have.
#pragma once

#include <cstdlib>

#include "tests/support/process.hpp"

namespace gleaner::test {

inline bool is_rerun() { return std::getenv("GLEANER_TEST_RERUN") != nullptr; }

/// Runs the current test alone in a new process, with `options` after the present ones.
inline Outcome rerun(const std::string& options) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const char* present = std::getenv("GLEANER_OPTIONS");
  return run({"GLEANER_TEST_RERUN=1",
              std::string("GLEANER_OPTIONS=") + (present != nullptr ? present : "") + "," + options,
              std::filesystem::canonical("/proc/self/exe"),
              std::string("--gtest_filter=") + test.test_suite_name() + "." + test.name()});
}

/// Start a test with `if (passes_alone("max_heap=64m")) return;`. In the first process, this reruns the test, expects
/// it to pass, and gives true. In the new one it gives false.
[[nodiscard]] inline bool passes_alone(const std::string& options) {
  if (is_rerun()) return false;
  const Outcome outcome = rerun(options);
  EXPECT_TRUE(outcome.status == 0 && outcome.out.find("[  PASSED  ] 1 test") != std::string::npos) << outcome;
  return true;
}

}  // namespace gleaner::test
