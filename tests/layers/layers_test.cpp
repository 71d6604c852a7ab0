// Checks that includes point down, and that system calls and processor details stay in their folders.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace {

using testing::IsEmpty;

struct Layer {
  std::string_view folder;
  /// A file may include its own folder, and those of a lower rank.
  int rank;
};

constexpr std::array<Layer, 12> kLayers{{{"include/", 0},
                                         {"platform/", 1},
                                         {"runtime/base/", 2},
                                         {"runtime/heap/", 3},
                                         {"runtime/threads/", 4},
                                         {"runtime/roots/", 5},
                                         {"runtime/references/", 6},
                                         {"runtime/allocation/", 7},
                                         {"collectors/", 8},
                                         {"inspect/", 9},
                                         {"libgc/", 9},
                                         {"entry/", 10}}};

const Layer* layer_of(std::string_view path) {
  const auto* found = std::ranges::find_if(kLayers, [&](const Layer& layer) { return path.starts_with(layer.folder); });
  return found != kLayers.end() ? found : nullptr;
}

/// Whether a word of the line starts with one of `prefixes`.
bool mentions(std::string_view line, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) {
    for (std::size_t at = line.find(prefix); at != std::string_view::npos; at = line.find(prefix, at + 1)) {
      if (at == 0 || (std::isalnum(line[at - 1]) == 0 && line[at - 1] != '_')) return true;
    }
    return false;
  });
}

// Each rule takes a file's path and one of its lines, without the comment, and says whether the line breaks it.
using Rule = bool (*)(std::string_view path, std::string_view line);

bool includes_upward(std::string_view path, std::string_view line) {
  constexpr std::string_view kInclude = "#include \"";
  if (!line.starts_with(kInclude) || path.starts_with("include/")) return false;
  line.remove_prefix(kInclude.size());
  const Layer* from = layer_of(path);
  const Layer* to = layer_of(line.starts_with("gleaner/") ? "include/" : line);
  return from == nullptr || to == nullptr || (to != from && to->rank >= from->rank);
}

bool makes_system_call(std::string_view path, std::string_view line) {
  if (path.starts_with("platform/") || path.starts_with("entry/")) return false;
  return mentions(line, {"raw_syscall", "syscall(", "syscall.h", "mmap(", "munmap(", "madvise(", "mprotect(", "ioctl(",
                         "getpid(", "gettid(", "sigaction(", "sigprocmask(", "clock_gettime(", "nanosleep("});
}

bool uses_processor_details(std::string_view path, std::string_view line) {
  if (path.starts_with("platform/x86_64/") || path.starts_with("include/")) return false;
  // An empty statement only restrains the optimiser, and a label after a declaration only names a symbol.
  const std::string_view statement = line.substr(std::min(line.find_first_not_of(' '), line.size()));
  const bool has_instructions = (mentions(line, {"asm volatile(", "__asm__ volatile("}) ||
                                 statement.starts_with("asm(") || statement.starts_with("__asm__(")) &&
                                line.find("(\"\"") == std::string_view::npos;
  return has_instructions || line.find("intrin.h") != std::string_view::npos ||
         mentions(line, {"_mm_", "_mm256_", "_mm512_", "__builtin_ia32", "__builtin_cpu_", "REG_R"});
}

/// The lines of the library's source that break the rule.
std::vector<std::string> violations(Rule is_broken) {
  namespace fs = std::filesystem;
  std::vector<std::string> found;
  std::size_t files = 0;
  for (const char* top : {"include", "platform", "runtime", "collectors", "inspect", "libgc", "entry"}) {
    for (const auto& entry : fs::recursive_directory_iterator(fs::path(GLEANER_SOURCE_DIR) / top)) {
      if (entry.path().extension() != ".cpp" && entry.path().extension() != ".hpp") continue;
      const std::string path = entry.path().lexically_relative(GLEANER_SOURCE_DIR);
      std::ifstream file(entry.path());
      ++files;
      for (std::string line; std::getline(file, line);) {
        if (is_broken(path, line.substr(0, line.find("//")))) found.emplace_back(path).append(": ").append(line);
      }
    }
  }
  EXPECT_GT(files, 100U);
  return found;
}

TEST(Layers, IncludesPointDown) { EXPECT_THAT(violations(includes_upward), IsEmpty()); }
TEST(Layers, SystemCallsStayInThePlatform) { EXPECT_THAT(violations(makes_system_call), IsEmpty()); }
TEST(Layers, ProcessorDetailsStayInOneFolder) { EXPECT_THAT(violations(uses_processor_details), IsEmpty()); }

TEST(LayerRules, TellUpwardIncludesFromDownwardOnes) {
  EXPECT_FALSE(includes_upward("runtime/heap/a.cpp", R"(#include "runtime/heap/b.hpp")"));
  EXPECT_FALSE(includes_upward("runtime/heap/a.cpp", R"(#include "runtime/base/b.hpp")"));
  EXPECT_FALSE(includes_upward("platform/a.cpp", R"(#include "gleaner/control.hpp")"));
  EXPECT_TRUE(includes_upward("runtime/heap/a.cpp", R"(#include "runtime/threads/b.hpp")"));
  EXPECT_TRUE(includes_upward("platform/a.cpp", R"(#include "runtime/base/b.hpp")"));
  EXPECT_TRUE(includes_upward("libgc/a.cpp", R"(#include "inspect/b.hpp")"));
  EXPECT_TRUE(includes_upward("runtime/heap/a.cpp", R"(#include "../threads/b.hpp")"));
  EXPECT_TRUE(includes_upward("runtime/unranked/a.cpp", R"(#include "platform/b.hpp")"));
}

TEST(LayerRules, FindSystemCalls) {
  EXPECT_TRUE(makes_system_call("inspect/a.cpp", "  platform::raw_syscall(SYS_close, file);"));
  EXPECT_TRUE(makes_system_call("runtime/heap/a.cpp", "  madvise(start, size, MADV_FREE);"));
  EXPECT_FALSE(makes_system_call("runtime/heap/a.cpp", "  note_munmap(range);"));
  EXPECT_FALSE(makes_system_call("platform/a.cpp", "  raw_syscall(SYS_close, file);"));
}

TEST(LayerRules, FindProcessorDetails) {
  EXPECT_TRUE(uses_processor_details("collectors/a.cpp", "#include <immintrin.h>"));
  EXPECT_TRUE(uses_processor_details("platform/a.cpp", R"(void f() { asm volatile("pause"); })"));
  EXPECT_TRUE(uses_processor_details("platform/a.cpp", "asm(R\"("));
  EXPECT_FALSE(uses_processor_details("runtime/heap/a.cpp", R"(  asm("" : "+r"(size));)"));
  EXPECT_FALSE(uses_processor_details("platform/a.cpp", R"(int f() asm("g");)"));
  EXPECT_FALSE(uses_processor_details("platform/x86_64/a.cpp", "#include <immintrin.h>"));
}

}  // namespace
