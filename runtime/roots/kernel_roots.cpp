#include "runtime/roots/kernel_roots.hpp"

#include "runtime/roots/epoll_values.hpp"
#include "runtime/roots/held_values.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::runtime {

void for_each_kernel_root(FunctionRef<void(Range)> visit) {
  for_each_thread_record_root(visit);
  for_each_held_value(visit);
  epoll_values::for_each(visit);
}

void lock_threads_for_fork() {
  lock_registry_for_fork();
  lock_held_values_for_fork();
  epoll_values::lock_for_fork();
}

void unlock_threads_after_fork(bool in_child) {
  epoll_values::unlock_after_fork(in_child);
  unlock_held_values_after_fork(in_child);
  unlock_registry_after_fork(in_child);
}

}  // namespace gleaner::runtime
