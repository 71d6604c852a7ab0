#include "platform/launch.hpp"

#include <link.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "platform/units.hpp"
#include "platform/x86_64/syscall.hpp"

/// The loader points this at argc on the first stack, which argv and the environment follow.
extern "C" [[gnu::visibility("default")]] long* initial_stack asm("__libc_stack_end");

namespace gleaner::platform {
namespace {

/// A version may follow this.
constexpr std::string_view kLibraryName = "libgleaner.so";

/// This avoids getenv, which programs such as bash replace with a version that is not ready yet.
char** find_variable(std::string_view name) {
  char** entry = environ != nullptr ? environ : reinterpret_cast<char**>(initial_stack + *initial_stack + 2);
  for (; *entry != nullptr; ++entry) {
    if (std::strncmp(*entry, name.data(), name.size()) == 0 && (*entry)[name.size()] == '=') return entry;
  }
  return nullptr;
}

std::string_view file_name(std::string_view path) {
  path.remove_prefix(path.rfind('/') + 1);
  return path;
}

bool depends_on_library(const link_map& object) {
  Address names;
  for (const Elf64_Dyn* entry = object.l_ld; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) names = Address(entry->d_un.d_ptr);
  }
  if (!names) return false;
  if (names.value() < object.l_addr) names += object.l_addr;  // The loader leaves read-only tables unrelocated.
  for (const Elf64_Dyn* entry = object.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_NEEDED && file_name((names + entry->d_un.d_val).as<char>()).starts_with(kLibraryName))
      return true;
  }
  return false;
}

/// Gives null if the library comes after libc in the loader's list, as it does after dlopen. The entries up to libc's
/// are never unloaded, so they can be read without the lock.
const link_map* library_ahead_of_libc() {
  for (const link_map* object = _r_debug.r_map; object != nullptr; object = object->l_next) {
    if (object->l_ld == _DYNAMIC) return object;
    if (file_name(object->l_name) == "libc.so.6") break;
  }
  return nullptr;
}

template <class Predicate>
void remove_from_list(std::string_view variable, const char* separators, Predicate goes) {
  char** entry = find_variable(variable);
  if (entry == nullptr) return;
  char* const list = *entry + variable.size() + 1;
  char* const end = list + std::strlen(list);
  char* kept = list;
  bool any_kept = false;
  for (char* item = list; item <= end;) {
    const std::string_view path(item, std::strcspn(item, separators));
    item += path.size() + 1;
    if (goes(path)) continue;
    if (std::exchange(any_kept, true)) *kept++ = ':';
    std::memmove(kept, path.data(), path.size());
    kept += path.size();
  }
  std::fill(kept, end, '\0');
  if (!any_kept) remove_variable(variable);
}

}  // namespace

std::string_view trusted_variable(std::string_view name) {
  char** entry = getauxval(AT_SECURE) == 0 ? find_variable(name) : nullptr;
  return entry != nullptr ? *entry + name.size() + 1 : "";
}

void remove_variable(std::string_view name) {
  for (char** entry = find_variable(name); entry != nullptr && *entry != nullptr; ++entry) entry[0] = entry[1];
}

bool library_is_preloaded() {
  if (library_ahead_of_libc() == nullptr) return false;
  // A library this far ahead serves the first malloc, so nothing has been dlopened yet.
  for (const link_map* object = _r_debug.r_map; object != nullptr; object = object->l_next) {
    if (depends_on_library(*object)) return false;
  }
  return true;
}

void stop_preloading_library() {
  const link_map* self = library_ahead_of_libc();
  if (self == nullptr) return;
  const std::string_view name = file_name(self->l_name);
  const std::string_view folder(self->l_name, static_cast<std::size_t>(name.data() - self->l_name));
  const auto is_beside = [&](std::string_view path, std::string_view rest) {
    return path.size() == folder.size() + rest.size() && path.starts_with(folder) && path.ends_with(rest);
  };
  remove_from_list("LD_PRELOAD", ": ", [&](std::string_view path) {
    return path.empty() || file_name(path) == name || is_beside(path, "gleaner/libgc.so.1");
  });
  remove_from_list("LD_LIBRARY_PATH", ":", [&](std::string_view path) { return is_beside(path, "gleaner"); });
}

void exit_at_once(int status) {
  raw_syscall(SYS_exit_group, status);
  __builtin_unreachable();
}

}  // namespace gleaner::platform
