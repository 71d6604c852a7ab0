#include "runtime/kernel_roots.hpp"

#include "runtime/safepoint.hpp"

namespace gleaner::runtime {

void for_each_kernel_root(FunctionRef<void(Range)> visit) { for_each_thread_record_root(visit); }

void lock_kernel_roots_for_fork() {}
void unlock_kernel_roots_after_fork(bool /*in_child*/) {}

}  // namespace gleaner::runtime
