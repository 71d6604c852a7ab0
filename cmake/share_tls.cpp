// Build step that makes the one thread-local variable of jemalloc's object file an ordinary global.
//
// Every call into jemalloc is made under one lock, so one copy of its thread state serves all threads. It then needs
// no destructor at thread exit, and no static TLS, whose 2.6 KiB would keep libgleaner.so from being dlopened.
//
// Initial-exec code loads the variable's offset from the GOT and adds the thread pointer. We point those loads at a
// variable of the same name, left undefined here, which platform/arena.cpp sets to suit the calling thread.
#include <elf.h>

#include <cstdio>
#include <fstream>
#include <iterator>
#include <span>
#include <vector>

namespace {

template <class Entry>
std::span<Entry> entries(std::vector<char>& file, const Elf64_Shdr& section) {
  return {reinterpret_cast<Entry*>(&file.at(section.sh_offset)), section.sh_size / sizeof(Entry)};
}

/// False unless the object has just one thread-local variable, reached only in the initial-exec way.
bool share(std::vector<char>& file) {
  const auto& header = reinterpret_cast<const Elf64_Ehdr&>(file.at(0));
  const std::span sections(reinterpret_cast<Elf64_Shdr*>(&file.at(header.e_shoff)), header.e_shnum);
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_RELA) continue;
    const auto symbols = entries<Elf64_Sym>(file, sections[section.sh_link]);
    for (Elf64_Rela& relocation : entries<Elf64_Rela>(file, section)) {
      const auto symbol = ELF64_R_SYM(relocation.r_info);
      if (ELF64_ST_TYPE(symbols[symbol].st_info) != STT_TLS) continue;
      if (ELF64_R_TYPE(relocation.r_info) != R_X86_64_GOTTPOFF) return false;
      relocation.r_info = ELF64_R_INFO(symbol, R_X86_64_PC32);
    }
  }
  int variables = 0;
  for (Elf64_Shdr& section : sections) {
    section.sh_flags &= ~Elf64_Xword{SHF_TLS};
    if (section.sh_type != SHT_SYMTAB) continue;
    for (Elf64_Sym& symbol : entries<Elf64_Sym>(file, section)) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_TLS) continue;
      symbol = {symbol.st_name, ELF64_ST_INFO(STB_GLOBAL, STT_NOTYPE), STV_HIDDEN, SHN_UNDEF, 0, 0};
      ++variables;
    }
  }
  return variables == 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::ifstream input(argv[1], std::ios::binary);
  std::vector<char> file(std::istreambuf_iterator<char>(input), {});
  if (file.empty() || !share(file)) {
    std::fprintf(stderr, "%s: Gleaner needs jemalloc 5.3 built with initial-exec TLS, as Debian's is\n", argv[1]);
    return 1;
  }
  return std::ofstream(argv[1], std::ios::binary).write(file.data(), std::ssize(file)).flush() ? 0 : 1;
}
