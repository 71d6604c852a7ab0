// Stands for libgleaner.so as it is linked where libunwind has no archive.

#include "platform/x86_64/context.hpp"

extern "C" [[gnu::visibility("default")]] void capture(ucontext_t* context) {
  gleaner::platform::capture_context(*context);
}
