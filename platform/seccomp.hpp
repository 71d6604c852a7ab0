// Keeps the runtime's own system calls within the process's seccomp filters, which may kill for any other.
//
// A call that a filter would punish fails with EPERM instead, without reaching the kernel. The runtime copes with that
// as with any failed call. A filter that the program installs is read and run here. One that the process inherited
// cannot be read, so the few calls that sandboxes tend to leave out are first tried in a child process.
//
// Filters belong to threads, but each counts here for all of them.
#pragma once

#include <linux/filter.h>

#include <array>
#include <atomic>
#include <span>

#include "platform/function_ref.hpp"
#include "platform/units.hpp"

namespace gleaner::platform::seccomp {

/// A call as a filter sees it.
struct Call {
  long number;
  std::array<Word, 6> arguments{};
  Address instruction{};
};

/// Says whether the filter lets the thread go on: it allows the call, logs it, or fails it with an error.
bool is_harmless(std::span<const sock_filter> filter, const Call& call);

/// Looks for an inherited filter. Call it once, at start-up.
void notice_inherited_filter();
/// Obeys `filter` from now on, unless `install` then says that the kernel refused it. Takes no lock, and makes no
/// system call afterwards.
void obey(std::span<const sock_filter> filter, FunctionRef<bool()> install);
/// Gives the filter that SECCOMP_MODE_STRICT amounts to.
std::span<const sock_filter> strict_filter();
/// Strict mode also takes away the time stamp counter, so reading the clock would crash. obey() sets this, and nothing
/// clears it.
inline constinit std::atomic<bool> forbids_clock{false};

/// Says whether the process may make the call. A call without an instruction counts as libc's.
bool permits(Call call);
/// Says whether glibc could start and end a thread.
bool permits_threads();
/// Gives the name of a call that was withheld since the last time, or null.
const char* take_withheld_call();

}  // namespace gleaner::platform::seccomp
