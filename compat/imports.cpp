// Refuses to start a program that imports a function that this library lacks. The loader would bind it lazily, and so
// fail only when the program is half way through its work.

#include <dlfcn.h>
#include <link.h>

#include <cerrno>
#include <cstring>
#include <span>

#include "compat/layer.hpp"
#include "platform/launch.hpp"
#include "platform/message.hpp"

namespace gleaner::libgc {
namespace {

constexpr int kCannotRunStatus = 126;

/// Only functions are bound lazily, and those are the ones that the relocations of the linkage table name.
bool report_missing_imports(const link_map& object, void* self) {
  const auto entry_for = [&](Elf64_Sxword tag) -> Word {
    const Elf64_Dyn* entry = object.l_ld;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
  };
  // The loader leaves a read-only table unrelocated.
  const auto table = [&](Elf64_Sxword tag) {
    const Word value = entry_for(tag);
    return Address(value < object.l_addr ? value + object.l_addr : value);
  };
  const char* names = table(DT_STRTAB).as<char>();
  bool uses_this_library = false;
  for (const Elf64_Dyn* entry = object.l_ld; entry->d_tag != DT_NULL; ++entry)
    uses_this_library |= entry->d_tag == DT_NEEDED && std::strcmp(names + entry->d_un.d_val, "libgc.so.1") == 0;
  if (!uses_this_library) return false;

  bool missing = false;
  const auto* symbols = table(DT_SYMTAB).as<Elf64_Sym>();
  for (const Elf64_Rela& relocation :
       std::span(table(DT_JMPREL).as<Elf64_Rela>(), entry_for(DT_PLTRELSZ) / sizeof(Elf64_Rela))) {
    const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
    const char* name = names + symbol.st_name;
    if (symbol.st_shndx != SHN_UNDEF || ELF64_ST_BIND(symbol.st_info) == STB_WEAK ||
        std::strncmp(name, "GC_", 3) != 0 || dlsym(self, name) != nullptr || dlsym(RTLD_DEFAULT, name) != nullptr) {
      continue;
    }
    platform::warn("%s imports %s, which Gleaner's libgc.so.1 does not provide",
                   object.l_name[0] != '\0' ? object.l_name : program_invocation_name, name);
    missing = true;
  }
  return missing;
}

/// The loader's lock is held, or there is one thread.
[[gnu::constructor]] void check_imports() {
  void* self = dlopen("libgc.so.1", RTLD_LAZY | RTLD_NOLOAD);
  bool missing = false;
  for (const link_map* object = _r_debug.r_map; object != nullptr; object = object->l_next)
    missing |= object->l_ld != nullptr && report_missing_imports(*object, self);
  if (missing) platform::exit_at_once(kCannotRunStatus);
}

}  // namespace
}  // namespace gleaner::libgc
