// Keeps a shared library loaded.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include "platform/units.hpp"

namespace gleaner::platform {

/// Makes dlclose leave the library that holds `code` in place. It may call malloc and take the loader's lock.
inline void pin_library_of(Address code) {
  dl_find_object found{};
  if (_dl_find_object(code.as(), &found) == 0 && found.dlfo_link_map->l_name[0] != '\0') {
    dlopen(found.dlfo_link_map->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

}  // namespace gleaner::platform
