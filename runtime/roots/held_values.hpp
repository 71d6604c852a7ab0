// Single words that the kernel or glibc holds for the program, as roots: the values of signals, timers and the like.
// Everything here may be called from a signal handler, and leaves errno alone.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <cstdint>

#include "platform/function_ref.hpp"
#include "platform/units.hpp"
#include "runtime/threads/hooks.hpp"

namespace gleaner::runtime {

/// What holds a value. The comments say what tells one holder of the kind from another.
enum class Holder : std::uint8_t {
  starting_thread,  // The address of its launch record.
  timer,            // Its timer_t.
  kernel_timer,     // The kernel's id, for a timer made without libc.
  message_queue,    // Its descriptor.
  posix_request,    // The address of its aiocb.
  kernel_request,   // For io_submit: anything that its completion repeats.
  promised_signal,  // The value. The signal will be sent at a time that we cannot see.
  queued_signal,    // The value, with its destination.
};

/// A value, and the signal that will carry it, if any.
struct Notification {
  Word value = 0;
  int signal = 0;
  /// Zero for the process.
  pid_t thread = 0;
};

/// Holds the value until release_value(). A value that the holder already had is released.
void hold_value(Holder holder, Word id, Notification notification);
/// Holds it until there has been a release_value() for each call.
void hold_value_again(Holder holder, Word id, Word value);
/// If the value's signal is pending, the value stays until that has been received.
void release_value(Holder holder, Word id);

/// Before the signal is sent. The value stays until the signal is received, or has long ceased to be pending.
void hold_signal_value(Notification notification);
/// For a signal that could not be sent.
void release_signal_value(Notification notification);

/// In a pause.
void for_each_held_value(FunctionRef<void(Range)> visit);

void lock_held_values_for_fork();
void unlock_held_values_after_fork(bool in_child);

}  // namespace gleaner::runtime
