// Frames that C++ cannot express: a call on another stack, a call that publishes its caller's registers, and a system
// call that carries on where a signal broke one off.
#pragma once

#include <ucontext.h>

#include <cstdint>

#include "platform/function_ref.hpp"
#include "platform/units.hpp"
#include "platform/x86_64/call_site.hpp"

namespace gleaner::platform {

/// Runs `body` on the stack that ends at `top`. Afterwards the scratch registers are zero, so that no stale pointer
/// lingers.
void call_on_stack(Address top, FunctionRef<void()> body);

/// Makes a handler return into gleaner_finish_call(), which then returns to `return_address`.
void redirect(ucontext_t& context, Address return_address, long result, Word request);
/// Says whether `context` is that of gleaner_guarded_syscall(), just back from the kernel.
bool ends_guarded_syscall(const ucontext_t& context);
/// If `context` is past the test of gleaner_guarded_syscall() and not yet past its call, takes it back to the test.
void repeat_guard(ucontext_t& context);

#pragma GCC visibility push(hidden)
extern "C" {

/// Calls `function` between gleaner_enter_region() and gleaner_leave_region(). Wrappers written in assembly jump to
/// gleaner_region_frame, with up to six arguments in place and the function in r11.
void gleaner_call_in_region(void* argument, void (*function)(void*));
/// Makes the system call, unless `flags` has a bit of `mask`: then it gives -EINTR.
long gleaner_guarded_syscall(long number, const CallArguments& arguments, const volatile std::uint32_t& flags,
                             std::uint32_t mask);

// The runtime defines the rest.

/// Gives false if no region was entered, so that there is none to leave afterwards.
bool gleaner_enter_region(const CallSite& site);
void gleaner_leave_region();
/// This is called when an exception or a cancellation unwinds one of these frames, from any instruction below it.
void gleaner_abandon_region();
long gleaner_finish_call(const BrokenCall& call);
}
#pragma GCC visibility pop

}  // namespace gleaner::platform
