// The exec family. A snapshot's process must be gone first, or the new program would get its SIGCHLD and its zombie.
// glibc's functions call each other directly, so each needs a wrapper.

#include <alloca.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>

#include "platform/process_copy.hpp"

namespace {

using Arguments = char* const*;

/// The next library's function. It is looked up at load, since dlsym may not be called between vfork and exec.
template <class... Parameters>
struct Next {
  const char* name;
  int (*function)(Parameters...) = nullptr;

  void look_up() { function = reinterpret_cast<int (*)(Parameters...)>(dlsym(RTLD_NEXT, name)); }

  int operator()(Parameters... arguments) {
    if (function == nullptr) look_up();  // Another library's constructor may come before ours.
    gleaner::platform::ProcessCopy::end_before_leaving();
    if (function != nullptr) return function(arguments...);
    errno = ENOSYS;
    return -1;
  }
};

constinit Next<const char*, Arguments> next_execv{"execv"}, next_execvp{"execvp"};
constinit Next<const char*, Arguments, Arguments> next_execve{"execve"}, next_execvpe{"execvpe"};
constinit Next<int, Arguments, Arguments> next_fexecve{"fexecve"};
constinit Next<int, const char*, Arguments, Arguments, int> next_execveat{"execveat"};

/// This runs ahead of plugin_host.cpp, after which libc's names may lead back here.
[[gnu::constructor(1000)]] void look_up_exec_calls() {
  [](auto&... next) { (next.look_up(), ...); }(next_execv, next_execvp, next_execve, next_execvpe, next_fexecve,
                                               next_execveat);
}

/// Passes `first` and the words of `rest`, up to their null, as an array. `rest` then stands after that null.
int with_array(const char* first, va_list& rest, gleaner::FunctionRef<int(Arguments)> call) {
  std::size_t count = 1;
  va_list counted;
  va_copy(counted, rest);
  for (const char* word = first; word != nullptr; word = va_arg(counted, const char*)) ++count;
  va_end(counted);
  auto** words = static_cast<const char**>(alloca(count * sizeof first));
  words[0] = first;
  for (std::size_t index = 1; index < count; ++index) words[index] = va_arg(rest, const char*);
  return call(const_cast<Arguments>(words));
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int execv(const char* path, Arguments words) noexcept { return next_execv(path, words); }

int execvp(const char* file, Arguments words) noexcept { return next_execvp(file, words); }

int execve(const char* path, Arguments words, Arguments environment) noexcept {
  return next_execve(path, words, environment);
}

int execvpe(const char* file, Arguments words, Arguments environment) noexcept {
  return next_execvpe(file, words, environment);
}

int fexecve(int file, Arguments words, Arguments environment) noexcept {
  return next_fexecve(file, words, environment);
}

int execveat(int folder, const char* path, Arguments words, Arguments environment, int flags) noexcept {
  return next_execveat(folder, path, words, environment, flags);
}

int execl(const char* path, const char* first, ...) noexcept {
  va_list rest;
  va_start(rest, first);
  const int result = with_array(first, rest, [&](Arguments words) { return next_execv(path, words); });
  va_end(rest);
  return result;
}

int execlp(const char* file, const char* first, ...) noexcept {
  va_list rest;
  va_start(rest, first);
  const int result = with_array(first, rest, [&](Arguments words) { return next_execvp(file, words); });
  va_end(rest);
  return result;
}

int execle(const char* path, const char* first, ...) noexcept {
  va_list rest;
  va_start(rest, first);
  const int result =
      with_array(first, rest, [&](Arguments words) { return next_execve(path, words, va_arg(rest, Arguments)); });
  va_end(rest);
  return result;
}

}  // extern "C"
#pragma GCC visibility pop
