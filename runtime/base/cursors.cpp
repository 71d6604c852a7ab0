#include "runtime/base/cursors.hpp"

constinit std::array<std::uint64_t, gleaner::runtime::kMostClasses> gleaner::runtime::no_cursors{};
constinit thread_local std::uint64_t* gleaner_cursors = gleaner::runtime::no_cursors.data();
