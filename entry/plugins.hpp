// Gives our allocator to libraries that look in libc before they look in the process.
//
// A library that is opened with RTLD_DEEPBIND binds to libc's free, and so does dlsym on libc's handle. libc's own
// functions still allocate from us, so free(strdup(s)) would give our block to glibc. From the first dlopen on, libc's
// symbol table therefore names our allocation functions. Only the __libc_ names still lead to glibc's allocator.
#pragma once

#include "platform/sync.hpp"

namespace gleaner::entry {

/// Gives the next library's allocation function of this name, as it was before any redirection.
void* next_allocation_function(const char* name);

/// The fork handlers take this lock. Its holder takes no other.
platform::Lock& redirection_lock();

}  // namespace gleaner::entry
