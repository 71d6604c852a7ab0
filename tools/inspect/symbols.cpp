#include "tools/inspect/symbols.hpp"

#include <cxxabi.h>
#include <dwarf.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <filesystem>
#include <regex>

#include "tools/inspect/text.hpp"

namespace gleaner::tools::inspect {
namespace {

using Scope = Symbols::Scope;

constexpr Dwfl_Callbacks kFileFinders{dwfl_build_id_find_elf, dwfl_standard_find_debuginfo, nullptr, nullptr};

template <class Item>
void sort_by_start(std::vector<Item>& items) {
  std::ranges::stable_sort(items, {}, [](const Item& item) { return item.range.begin; });
}

template <class Item>
Item* find_containing(std::vector<Item>& sorted, Address address) {
  const auto after =
      std::ranges::partition_point(sorted, [&](const Item& item) { return item.range.begin <= address; });
  return after != sorted.begin() && after[-1].range.contains(address) ? &after[-1] : nullptr;
}

void add_ranges(Dwarf_Die entry, std::vector<Scope>& scopes) {
  Dwarf_Addr base = 0, begin = 0, end = 0;
  for (std::ptrdiff_t next = 0; (next = dwarf_ranges(&entry, next, &base, &begin, &end)) > 0;) {
    if (begin != 0 && begin < end) scopes.push_back({{Address(begin), Address(end)}, entry});  // Zero if discarded.
  }
}

void add_functions(Dwarf_Die parent, std::vector<Scope>& scopes) {  // NOLINT(misc-no-recursion)
  for_each_child(parent, [&](Dwarf_Die child) {
    if (dwarf_tag(&child) == DW_TAG_subprogram) add_ranges(child, scopes);
    if (dwarf_tag(&child) != DW_TAG_inlined_subroutine) add_functions(child, scopes);
  });
}

/// Outermost first.
void add_inlined(Dwarf_Die scope, Address code, std::vector<Dwarf_Die>& calls) {  // NOLINT(misc-no-recursion)
  for_each_child(scope, [&](Dwarf_Die child) {
    const bool is_call = dwarf_tag(&child) == DW_TAG_inlined_subroutine;
    if ((!is_call && dwarf_tag(&child) != DW_TAG_lexical_block) || dwarf_haspc(&child, code.value()) != 1) return;
    if (is_call) calls.push_back(child);
    add_inlined(child, code, calls);
  });
}

std::string function_name(Dwarf_Die function) {
  const char* name = text_attribute(function, DW_AT_linkage_name);
  if (name == nullptr) name = text_attribute(function, DW_AT_name);
  return demangle(name != nullptr ? name : "?");
}

/// Adds lines and inlined calls to the one location in `found`. Clang writes no index of addresses, so this has its
/// own.
void add_source(Symbols::Module& module, Address address, std::vector<Location>& found) {
  Dwarf_Addr bias = 0;
  if (dwfl_module_getdwarf(module.handle, &bias) == nullptr) return;
  const Address code = address - bias;
  if (!module.units) {
    module.units.emplace();
    for (Dwarf_Die* unit = nullptr; (unit = dwfl_module_nextcu(module.handle, unit, &bias)) != nullptr;)
      add_ranges(*unit, *module.units);
    sort_by_start(*module.units);
  }
  Scope* unit = find_containing(*module.units, code);
  Dwarf_Line* line = unit != nullptr ? dwarf_getsrc_die(&unit->entry, code.value()) : nullptr;
  if (line == nullptr) return;
  const auto set_file = [&](const char* file) { found.back().file = file != nullptr ? file : ""; };
  set_file(dwarf_linesrc(line, nullptr, nullptr));
  dwarf_lineno(line, &found.back().line);

  auto [functions, is_new] = module.functions_by_unit.try_emplace(dwarf_dieoffset(&unit->entry));
  if (is_new) add_functions(unit->entry, functions->second);
  if (is_new) sort_by_start(functions->second);
  std::vector<Dwarf_Die> calls;
  if (const Scope* function = find_containing(functions->second, code)) add_inlined(function->entry, code, calls);
  Dwarf_Files* files = nullptr;
  dwarf_getsrcfiles(&unit->entry, &files, nullptr);
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
    Location outer = found.back();
    found.back().function = function_name(*call);
    found.back().inlined = true;
    outer.line = static_cast<int>(number_attribute(*call, DW_AT_call_line));
    found.push_back(outer);
    set_file(dwarf_filesrc(files, number_attribute(*call, DW_AT_call_file), nullptr, nullptr));
  }
}

}  // namespace

Dwarf_Word number_attribute(Dwarf_Die entry, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr_integrate(&entry, name, &attribute), &number);
  return number;
}

const char* text_attribute(Dwarf_Die entry, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_formstring(dwarf_attr_integrate(&entry, name, &attribute));
}

std::string demangle(std::string_view name, bool is_type) {
  if (is_type && name.starts_with('*')) name.remove_prefix(1);  // GCC's mark for a type that is local to its file.
  // Less a symbol's version, and the suffix of a part or a copy that the optimiser made.
  std::string plain(name.substr(0, std::min(name.find('@'), name.find('.', 1))));
  if (!is_type && !plain.starts_with("_Z")) return plain;
  const std::unique_ptr<char, decltype(&free)> made(abi::__cxa_demangle(plain.c_str(), nullptr, nullptr, nullptr),
                                                    free);
  if (made == nullptr) return plain;
  std::string readable = made.get();
  for (std::size_t at = 0; (at = readable.find("[abi:cxx11]")) != std::string::npos;) readable.erase(at, 11);
  return readable;
}

std::string Location::text(bool whole_path) const {
  if (line == 0)
    return module.empty() || function.starts_with(module + "+") ? function : function + " (" + module + ")";
  return function + " (" + std::string(whole_path ? file : base_name(file)) + ":" + std::to_string(line) + ")";
}

bool Location::is_allocator() const {
  return function.starts_with("operator new") || file.find("include/gleaner/") != std::string::npos ||
         module.starts_with("libgleaner.so") || module.starts_with("libgc.so");
}

bool Location::is_wrapper() const {
  // A name that says what is allocated, as alloc_session and session_alloc do, is a site in its own right.
  static const std::regex kWrapper(
      "(\\w*::)*(\\w{0,4}alloc|\\w*((m|c|re|z)alloc|str[nl]?dup|memdup|wcsdup|str[n]?save|asprintf)|x(new|renew)\\w*|"
      "allocate)"
      "[0-9]*(_?(n|array|zero|zeroed|clear|aligned|internal|impl|usable|checked|or_?die|nofail|id|printf|vprintf)[0-9]*"
      ")*",
      std::regex::icase | std::regex::nosubs);
  constexpr std::size_t kLongestName = 128;  // The matcher recurses on each letter.
  const std::string name = function.substr(0, function.find('('));
  return (name.size() <= kLongestName && std::regex_match(name, kWrapper)) ||
         ((name.starts_with("std::") || name.starts_with("__gnu_cxx::")) && name.ends_with("allocate"));
}

std::optional<Location> remove_wrappers(std::vector<Location>& callers) {
  const auto own = std::ranges::find_if_not(callers, &Location::is_wrapper);
  if (own == callers.begin() || own == callers.end()) return {};
  const Location outermost = own[-1];
  callers.erase(callers.begin(), own);
  return outermost;
}

bool Symbols::Module::is_system() const {
  return std::ranges::any_of(std::array{"libc.so", "libm.so", "ld-linux", "libgleaner.so"},
                             [&](const char* name) { return base_name(path).starts_with(name); });
}

Symbols::Symbols(const Capture& capture) : session_(dwfl_begin(&kFileFinders), dwfl_end) {
  unsetenv("DEBUGINFOD_URLS");  // Or libdw would ask servers on the network.
  const Capture::Mapping* first = nullptr;
  bool added = false;
  for (const Capture::Mapping& mapping : capture.mappings) {
    if (mapping.inode == 0 || !mapping.name.starts_with('/')) continue;
    if (first == nullptr || first->name != mapping.name) {
      first = &mapping;
      added = false;
    }
    if ((mapping.protection & PROT_EXEC) != 0 && !std::exchange(added, true)) add_module(capture, *first);
  }
  dwfl_report_end(session_.get(), nullptr, nullptr);
}

void Symbols::add_module(const Capture& capture, const Capture::Mapping& first) {
  constexpr std::string_view kDeleted = " (deleted)";
  std::string path(first.name);
  std::string place = capture.files.root ? capture.files.root.path() + path : path;
  std::error_code error;
  if (path.ends_with(kDeleted)) {
    // It was rebuilt or upgraded. Only the executable can still be had.
    const std::string executable = capture.files.executable.path();
    if (std::filesystem::read_symlink(executable, error) == path) place = executable;
    path.resize(path.size() - kDeleted.size());
  }
  if (!std::filesystem::is_regular_file(place, error)) return;
  Descriptor file(open(place.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return;
  Dwfl_Module* handle =
      dwfl_report_elf(session_.get(), path.c_str(), path.c_str(), file.get(), first.range.begin.value(), false);
  if (handle == nullptr) return;
  file.release();
  Dwarf_Addr begin = 0, end = 0;
  dwfl_module_info(handle, nullptr, &begin, &end, nullptr, nullptr, nullptr, nullptr);
  modules_.push_back({handle, path, {Address(begin), Address(end)}});
}

Symbols::Module* Symbols::module_at(Address address) { return find_containing(modules_, address); }

const Symbols::Symbol* Symbols::symbol_at(Address address) {
  Module* module = module_at(address);
  if (module == nullptr) return nullptr;
  if (!module->symbols) {
    std::vector<Symbol>& symbols = module->symbols.emplace();
    for (int index = 0, count = dwfl_module_getsymtab(module->handle); index < count; ++index) {
      GElf_Sym symbol{};
      GElf_Addr start = 0;
      const char* name = dwfl_module_getsym_info(module->handle, index, &symbol, &start, nullptr, nullptr, nullptr);
      if (name != nullptr && symbol.st_size != 0 && symbol.st_shndx != SHN_UNDEF &&
          GELF_ST_TYPE(symbol.st_info) != STT_TLS)
        symbols.push_back({Range::sized(Address(start), symbol.st_size), name});
    }
    // Of several names for one thing, the last is found: let that be the plainest.
    std::ranges::sort(symbols, std::greater(), [](const Symbol& symbol) {
      return std::pair(std::strspn(symbol.name, "_"), std::strcspn(symbol.name, "@"));
    });
    sort_by_start(symbols);
  }
  return find_containing(*module->symbols, address);
}

const std::vector<Location>& Symbols::locate(Address code) {
  std::vector<Location>& found = locations_[code.value()];
  if (!found.empty()) return found;
  Location& place = found.emplace_back();
  Module* module = module_at(code);
  place.function = hex(code);
  if (module == nullptr) return found;
  place.module = base_name(module->path);
  const Symbol* symbol = symbol_at(code);
  place.function =
      symbol != nullptr ? demangle(symbol->name) : place.module + "+" + hex(Address(code - module->range.begin));
  if (!module->is_system()) add_source(*module, code, found);
  return found;
}

std::vector<Location> Symbols::locate_callers(std::span<const Address> callers) {
  std::vector<Location> found;
  for (const Address caller : callers) {
    for (const Location& place : locate(caller - 1)) {
      if (!place.is_allocator()) found.push_back(place);
    }
  }
  return found;
}

}  // namespace gleaner::tools::inspect
