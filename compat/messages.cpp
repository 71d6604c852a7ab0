// Warnings and fatal errors, through the functions that the program has chosen for them.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "compat/layer.hpp"
#include "platform/message.hpp"

extern "C" {
void (*GC_on_abort)(const char*) = [](const char* message) {
  if (message != nullptr) gleaner::platform::warn("%s", message);
};
}

namespace gleaner::libgc {
namespace {

using WarningFunction = void (*)(char*, Word);

void print_warning(char* format, Word argument) { dprintf(STDERR_FILENO, format, argument); }

constinit std::atomic<WarningFunction> warning_function{print_warning};

}  // namespace

void warn(const char* format, Word argument) { warning_function.load()(const_cast<char*>(format), argument); }

void fail(const char* message) {
  GC_on_abort(message);
  std::abort();
}

GLEANER_EXPORT void GC_set_warn_proc(WarningFunction function) { warning_function = function; }
GLEANER_EXPORT WarningFunction GC_get_warn_proc() { return warning_function; }
GLEANER_EXPORT void GC_ignore_warn_proc(char* /*format*/, Word /*argument*/) {}

GLEANER_EXPORT void GC_set_abort_func(decltype(GC_on_abort) function) { GC_on_abort = function; }
GLEANER_EXPORT decltype(GC_on_abort) GC_get_abort_func() { return GC_on_abort; }
GLEANER_EXPORT void GC_abort_on_oom() {
  platform::warn("out of memory");
  GC_on_abort(nullptr);
  std::exit(EXIT_FAILURE);
}

}  // namespace gleaner::libgc
