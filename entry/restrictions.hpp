// Calls by which the program restricts itself. The runtime lives in the same process, so it must fit too.
#pragma once

#include "platform/frames.hpp"
#include "platform/function_ref.hpp"

namespace gleaner::entry {

/// Makes `call`, which is prctl, seccomp, setrlimit or prlimit64 with these arguments, and gives libc's result.
long restrict_process(long number, const platform::CallArguments& arguments, FunctionRef<long()> call);

/// The fork handler calls this. A child that has not been through it may have inherited locks that nobody will release.
void note_orderly_fork();

}  // namespace gleaner::entry
