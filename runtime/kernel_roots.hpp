// Values that the program handed to the kernel or to glibc and will get back, such as epoll data and signal values.
#pragma once

#include "platform/function_ref.hpp"
#include "platform/units.hpp"

namespace gleaner::runtime {

/// Passes buffers that hold those values. The world is stopped, and the buffers stay as they are until it resumes.
void for_each_kernel_root(FunctionRef<void(Range)> visit);

void lock_kernel_roots_for_fork();
void unlock_kernel_roots_after_fork(bool in_child);

}  // namespace gleaner::runtime
