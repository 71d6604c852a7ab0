// The data of epoll registrations, as roots.
//
// A registration ends when the last descriptor of its file is closed, and nothing tells us which one is the last. So
// closing one only puts a value in doubt, and it is dropped once /proc shows that the kernel no longer has it.
#pragma once

#include <sys/epoll.h>

#include "platform/function_ref.hpp"
#include "platform/units.hpp"

namespace gleaner::runtime::epoll_values {

/// Makes `call`, which is epoll_ctl with these arguments and gives zero on success, and records its effect.
long control(int instance, int operation, int descriptor, const epoll_event* event, FunctionRef<long()> call);
/// Before the descriptor is closed.
void note_closing(int descriptor);

/// In a pause.
void for_each(FunctionRef<void(Range)> visit);

void lock_for_fork();
void unlock_after_fork(bool in_child);

}  // namespace gleaner::runtime::epoll_values
