// Wraps makecontext, which tells us of a fiber's stack before anything is on it.

#include <ucontext.h>

#include "entry/libc.hpp"
#include "platform/x86_64/wrapper_stubs.hpp"
#include "runtime/heap/adopted_stacks.hpp"
#include "runtime/threads/safepoint.hpp"

extern "C" [[gnu::used]] void gleaner_before_makecontext(const ucontext_t* context) {
  const gleaner::runtime::NoStop no_stop;
  gleaner::runtime::adopt_stack(gleaner::Address::of(context->uc_stack.ss_sp));
}

GLEANER_PRECEDED_STUB(makecontext, gleaner_before_makecontext)
