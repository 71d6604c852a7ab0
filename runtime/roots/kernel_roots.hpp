// Values that the program handed to the kernel or to glibc and will get back, such as epoll data and signal values.
#pragma once

#include <span>

#include "platform/function_ref.hpp"
#include "platform/units.hpp"

namespace gleaner::runtime {

/// Passes buffers that hold those values. The world is stopped, and the buffers stay as they are until it resumes.
void for_each_kernel_root(FunctionRef<void(Range)> visit);

/// Most such values are small numbers, and the heap lies higher.
constexpr bool may_be_pointer(Word value) { return value >> 32U != 0; }

inline void visit_words(std::span<const Word> words, FunctionRef<void(Range)> visit) {
  if (!words.empty()) visit(Range::sized(Address::of(words.data()), words.size_bytes()));
}

/// Takes the lock of the thread registry, and then those of the values that the kernel holds for the threads.
void lock_threads_for_fork();
void unlock_threads_after_fork(bool in_child);

}  // namespace gleaner::runtime
