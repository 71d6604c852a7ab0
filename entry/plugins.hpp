// One allocator for libraries that look in libc before they look in the process.
//
// A library that is opened with RTLD_DEEPBIND binds to libc's free, and so does dlsym on libc's handle. libc's own
// functions still allocate from us, so free(strdup(s)) would give our block to glibc. From the first dlopen on, libc's
// symbol table therefore names our allocation functions. Only the __libc_ names still lead to glibc's allocator.
#pragma once

#include "platform/sync.hpp"

namespace gleaner::entry {

/// The next library's allocation function of this name, as it was before any redirection.
void* next_allocation_function(const char* name);

/// For fork. Its holder takes no other lock.
platform::Lock& redirection_lock();

}  // namespace gleaner::entry
