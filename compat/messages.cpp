// Printing, and warnings and fatal errors through the functions that the program has chosen for them.

#include <unistd.h>

#include <cerrno>
#include <cstdarg>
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
constinit std::atomic<int> log_file{STDERR_FILENO};

/// This uses neither stdio's locks nor malloc, since the world may be stopped. Longer text is cut.
void print(int file, const char* format, va_list arguments) {
  std::array<char, 1025> text;
  const int length = std::vsnprintf(text.data(), text.size(), format, arguments);
  const char* end = text.data() + std::clamp<int>(length, 0, text.size() - 1);
  for (const char* rest = text.data(); rest < end;) {
    const ssize_t written = write(file, rest, static_cast<Bytes>(end - rest));
    if (written < 0 && errno != EINTR) return;
    rest += std::max<ssize_t>(written, 0);
  }
}

}  // namespace

void warn(const char* format, Word argument) { warning_function.load()(const_cast<char*>(format), argument); }

void fail(const char* message) {
  GC_on_abort(message);
  std::abort();
}

int log_descriptor() { return log_file; }
GLEANER_EXPORT void GC_set_log_fd(int file) { log_file = file; }

#define GLEANER_PRINTER(name, file)                   \
  GLEANER_EXPORT void name(const char* format, ...) { \
    va_list arguments;                                \
    va_start(arguments, format);                      \
    print(file, format, arguments);                   \
    va_end(arguments);                                \
  }

GLEANER_PRINTER(GC_printf, STDOUT_FILENO)
GLEANER_PRINTER(GC_err_printf, STDERR_FILENO)
GLEANER_PRINTER(GC_log_printf, log_file)

#undef GLEANER_PRINTER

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
