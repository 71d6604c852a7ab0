// What the wrappers of libc's functions share with the wrapper of syscall.
#pragma once

#include <csignal>

#include "platform/function_ref.hpp"
#include "runtime/roots/held_values.hpp"

namespace gleaner::entry {

/// The result is empty if `event` is null or asks for no notice.
runtime::Notification notification_of(const sigevent* event);

/// Makes `call`, which queues the signal for `process` and gives zero on success.
long queue_signal(pid_t process, runtime::Notification notification, FunctionRef<long()> call);

}  // namespace gleaner::entry
