// What this folder tells the layers above it.
#pragma once

#include <csignal>

namespace gleaner::runtime {

/// A signal has arrived, so the kernel no longer holds its value. The caller has `info` where a pause finds it.
/// runtime/roots/held_values.cpp defines this.
void note_signal_received(const siginfo_t& info);

}  // namespace gleaner::runtime
