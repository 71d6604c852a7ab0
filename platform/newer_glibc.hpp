// Declares what Gleaner needs of glibc 2.35, for a build against older headers, such as conda-forge's. The build then
// puts this before every file. The glibc that the program runs on must still have the function.
#pragma once

#include <link.h>

#include "platform/message.hpp"

// NOLINTBEGIN(readability-identifier-naming): these are glibc's names, and its layout on x86-64.
struct dl_find_object {
  unsigned long long dlfo_flags;
  void* dlfo_map_start;
  void* dlfo_map_end;
  link_map* dlfo_link_map;
  void* dlfo_eh_frame;
  unsigned long long reserved[7];
};

/// It is weak, since the glibc that the linker sees does not have it.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] int glibc_find_object(void*, dl_find_object*) noexcept asm("_dl_find_object");
}

inline int _dl_find_object(void* address, dl_find_object* result) noexcept {
  if (glibc_find_object == nullptr) gleaner::platform::fatal("this system's glibc is too old: 2.36 or later is needed");
  return glibc_find_object(address, result);
}
// NOLINTEND(readability-identifier-naming)
