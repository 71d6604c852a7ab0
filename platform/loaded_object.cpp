#include "platform/loaded_object.hpp"

#include <dlfcn.h>

#include <atomic>

#include "platform/mappings.hpp"
#include "platform/x86_64/abi.hpp"

namespace gleaner::platform {
namespace {

/// Gives the symbols that may have `name`, according to a DT_GNU_HASH table. After its header come a Bloom filter, the
/// first symbol of each bucket, and each symbol's hash, whose low bit ends the bucket.
std::span<const Elf64_Sym> bucket_of(std::string_view name, const std::uint32_t* table, const Elf64_Sym* symbols) {
  const std::uint32_t bucket_count = table[0], first_hashed = table[1], filter_words = table[2];
  std::uint32_t hash = 5381;
  for (const char letter : name) hash = hash * 33 + static_cast<unsigned char>(letter);
  const std::uint32_t* buckets = table + 4 + 2 * std::size_t{filter_words};
  const std::uint32_t first = bucket_count != 0 ? buckets[hash % bucket_count] : 0;
  if (first == 0) return {};
  std::uint32_t last = first;
  while ((buckets[bucket_count + last - first_hashed] & 1U) == 0) ++last;
  return {symbols + first, symbols + last + 1};
}

}  // namespace

LoadedObject::LoadedObject(Address base, std::span<const Elf64_Phdr> segments) : base_(base), segments_(segments) {
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type != PT_DYNAMIC) continue;
    const auto* first = range_of(segment).begin.as<const Elf64_Dyn>();
    const Elf64_Dyn* end = first;
    while (end->d_tag != DT_NULL) ++end;
    dynamic_ = {first, end};
  }
  strings_ = table(DT_STRTAB).as<const char>();
  symbols_ = table(DT_SYMTAB).as<const Elf64_Sym>();
}

void LoadedObject::for_each(FunctionRef<void(const LoadedObject&)> visit) {
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* target) {
        (*static_cast<decltype(visit)*>(target))(
            LoadedObject(Address(info->dlpi_addr), {info->dlpi_phdr, info->dlpi_phnum}));
        return 0;
      },
      &visit);
}

std::optional<LoadedObject> LoadedObject::containing(Address address) {
  dl_find_object found{};
  if (_dl_find_object(address.as(), &found) != 0) return {};
  const Address image = Address::of(found.dlfo_map_start);
  const Elf64_Ehdr& header = *image.as<const Elf64_Ehdr>();
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return {};
  return LoadedObject(Address(found.dlfo_link_map->l_addr),
                      {(image + header.e_phoff).as<const Elf64_Phdr>(), header.e_phnum});
}

Range LoadedObject::range_of(const Elf64_Phdr& segment) const {
  return Range::sized(base_ + segment.p_vaddr, segment.p_memsz);
}

bool LoadedObject::contains(Address address) const {
  return std::ranges::any_of(segments_, [&](const Elf64_Phdr& segment) {
    return segment.p_type == PT_LOAD && range_of(segment).contains(address);
  });
}

Word LoadedObject::dynamic_value(Elf64_Sxword tag) const {
  const auto entry = std::ranges::find(dynamic_, tag, &Elf64_Dyn::d_tag);
  return entry != dynamic_.end() ? entry->d_un.d_val : 0;
}

Address LoadedObject::table(Elf64_Sxword tag) const {
  // The loader relocates these entries only where it can write them.
  const Address value(dynamic_value(tag));
  return value && value < base_ ? base_ + value.value() : value;
}

std::string_view LoadedObject::soname() const {
  const Word offset = dynamic_value(DT_SONAME);
  return offset != 0 ? text_at(offset) : std::string_view();
}

bool LoadedObject::needs(std::string_view soname) const {
  return std::ranges::any_of(dynamic_, [&](const Elf64_Dyn& entry) {
    return entry.d_tag == DT_NEEDED && text_at(entry.d_un.d_val).starts_with(soname);
  });
}

void LoadedObject::for_each_version(std::string_view name, FunctionRef<void(const Elf64_Sym&)> visit) const {
  std::span<const Elf64_Sym> candidates;
  if (const Address hashes = table(DT_GNU_HASH)) {
    candidates = bucket_of(name, hashes.as<const std::uint32_t>(), symbols_);
  } else if (const Address old_hashes = table(DT_HASH)) {
    candidates = {symbols_, old_hashes.as<const std::uint32_t>()[1]};  // Its second word counts the symbols.
  }
  for (const Elf64_Sym& symbol : candidates) {
    if (symbol.st_shndx != SHN_UNDEF && text_at(symbol.st_name) == name) visit(symbol);
  }
}

Range LoadedObject::function(std::string_view name) const {
  Range code;
  for_each_version(name, [&](const Elf64_Sym& symbol) {
    code = Range::sized(base_ + symbol.st_value, std::max<Bytes>(symbol.st_size, 1));
  });
  return code;
}

bool LoadedObject::overwrite(Address place, Word value) const {
  int protection = PROT_READ;
  bool was_sealed = false;
  for (const Elf64_Phdr& segment : segments_) {
    const Range range = range_of(segment);
    if (segment.p_type == PT_GNU_RELRO) {
      was_sealed |= Range{range.begin.down(kPageBytes), range.end.down(kPageBytes)}.contains(place);
    } else if (segment.p_type == PT_LOAD && range.contains(place)) {
      protection |= ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) | ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
    }
  }
  if (was_sealed) protection = PROT_READ;
  const Range page = Range::sized(place.down(kPageBytes), kPageBytes);
  const bool is_writable = (protection & PROT_WRITE) != 0;
  if (!is_writable && !set_protection(page, protection | PROT_WRITE)) return false;
  // Other threads may be calling through it. They get either function, and all that the new one needs is stored.
  std::atomic_ref(*place.as<Word>()).store(value, std::memory_order_release);
  return is_writable || set_protection(page, protection);
}

bool LoadedObject::redirect_imports(std::string_view name, Address from, Address to) const {
  bool ok = true;
  for (const auto& [start, size] : {std::pair(DT_RELA, DT_RELASZ), std::pair(DT_JMPREL, DT_PLTRELSZ)}) {
    for (const Elf64_Rela& relocation :
         std::span(table(start).as<const Elf64_Rela>(), dynamic_value(size) / sizeof(Elf64_Rela))) {
      if (!abi::binds_symbol(ELF64_R_TYPE(relocation.r_info))) continue;
      const Address place = base_ + relocation.r_offset;
      if (place.value() % sizeof(Word) != 0 || place.load() != from.value()) continue;
      if (text_at(symbols_[ELF64_R_SYM(relocation.r_info)].st_name) == name) ok &= overwrite(place, to.value());
    }
  }
  return ok;
}

bool LoadedObject::redirect_export(std::string_view name, Address to) const {
  bool ok = true;
  // The loader adds the base again, so the difference may wrap around.
  for_each_version(name, [&](const Elf64_Sym& symbol) { ok &= overwrite(Address::of(&symbol.st_value), to - base_); });
  return ok;
}

}  // namespace gleaner::platform
