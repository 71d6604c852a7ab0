#include "tools/inspect/fields.hpp"

#include <dwarf.h>

#include "tools/inspect/text.hpp"

namespace gleaner::tools::inspect {
namespace {

constexpr int kDeepestMember = 64;

bool is_record(int tag) { return tag == DW_TAG_structure_type || tag == DW_TAG_class_type; }

/// Less typedefs and qualifiers.
std::optional<Dwarf_Die> type_of(Dwarf_Die entry) {
  Dwarf_Attribute attribute;
  Dwarf_Die type;
  if (dwarf_formref_die(dwarf_attr_integrate(&entry, DW_AT_type, &attribute), &type) == nullptr ||
      dwarf_peel_type(&type, &type) != 0)
    return {};
  return type;
}

Bytes size_of(std::optional<Dwarf_Die> type) {
  Dwarf_Word size = 0;
  return type && dwarf_aggregate_size(&*type, &size) == 0 ? size : 0;
}

/// Of those that cover the offset, the largest, since an empty base covers one byte.
std::optional<Dwarf_Die> member_at(Dwarf_Die record, Bytes offset) {
  std::optional<Dwarf_Die> best;
  std::pair<Bytes, Bytes> best_place;
  for_each_child(record, [&](Dwarf_Die member) {
    const bool is_part = dwarf_tag(&member) == DW_TAG_member || dwarf_tag(&member) == DW_TAG_inheritance;
    if (!is_part || dwarf_hasattr(&member, DW_AT_data_member_location) == 0 ||
        dwarf_hasattr(&member, DW_AT_virtuality) != 0)
      return;
    const std::pair place(number_attribute(member, DW_AT_data_member_location), size_of(type_of(member)));
    if (offset - place.first >= place.second || place <= best_place) return;
    best = member;
    best_place = place;
  });
  return best;
}

Field describe_member(std::optional<Dwarf_Die> type, Bytes offset) {
  Field field;
  bool is_internal = false;  // The standard library's own members mean nothing to the reader.
  for (int depth = 0; type && depth < kDeepestMember; ++depth) {
    const int tag = dwarf_tag(&*type);
    if (tag == DW_TAG_array_type) {
      type = type_of(*type);
      const Bytes element = size_of(type);
      if (element <= 1) break;  // Bytes may hold anything.
      if (!is_internal) field.path += format("[%zu]", offset / element);
      offset %= element;
    } else if (const std::optional<Dwarf_Die> member = is_record(tag) ? member_at(*type, offset) : std::nullopt) {
      const char* name = text_attribute(*member, DW_AT_name);
      is_internal |= name != nullptr && name[0] == '_' && (name[1] == '_' || name[1] == 'M');
      if (name != nullptr && !is_internal) field.path.append(".").append(name);
      offset -= number_attribute(*member, DW_AT_data_member_location);
      type = type_of(*member);
    } else {
      const bool is_pointer =
          tag == DW_TAG_pointer_type || tag == DW_TAG_reference_type || tag == DW_TAG_rvalue_reference_type;
      if (is_pointer && offset == 0) field.kind = Field::Kind::pointer;
      if (tag == DW_TAG_base_type && size_of(type) > 1 && dwarf_diename(&*type) != nullptr)
        return {field.path, Field::Kind::number, dwarf_diename(&*type)};
      break;
    }
  }
  return field;
}

/// GCC, Clang and the demangler differ in spaces and in what they call an unnamed namespace.
std::string type_key(std::string name) {
  for (const std::string_view unnamed : {"{anonymous}::", "(anonymous namespace)::"}) {
    for (std::size_t at = 0; (at = name.find(unnamed)) != std::string::npos;) name.erase(at, unnamed.size());
  }
  std::erase(name, ' ');
  return name;
}

}  // namespace

void Fields::index_scope(Dwarf_Die scope, const std::string& prefix, Dwarf_Addr bias) {  // NOLINT(misc-no-recursion)
  for_each_child(scope, [&](Dwarf_Die entry) {
    const int tag = dwarf_tag(&entry);
    Dwarf_Attribute place;
    Dwarf_Op* steps = nullptr;
    std::size_t count = 0;
    if (tag == DW_TAG_variable && dwarf_getlocation(dwarf_attr(&entry, DW_AT_location, &place), &steps, &count) == 0 &&
        count == 1) {
      Dwarf_Attribute indexed;
      Dwarf_Addr address = steps->atom == DW_OP_addr ? steps->number : 0;
      if (steps->atom == DW_OP_addrx && dwarf_getlocation_attr(&place, steps, &indexed) == 0)
        dwarf_formaddr(&indexed, &address);
      variables_.emplace(address + bias, entry);
    }
    if (tag != DW_TAG_namespace && tag != DW_TAG_base_type && !is_record(tag)) return;
    const char* name = dwarf_diename(&entry);
    if (name == nullptr) return tag == DW_TAG_namespace ? index_scope(entry, prefix, bias) : void();
    const std::string key = prefix + type_key(name);
    if (tag != DW_TAG_namespace && dwarf_hasattr(&entry, DW_AT_declaration) == 0) {
      const auto [first, end] = types_.equal_range(key);
      if (std::any_of(first, end, [&](const auto& known) { return size_of(known.second) == size_of(entry); })) return;
      types_.emplace(key, entry);
    }
    index_scope(entry, key + "::", bias);
  });
}

void Fields::index(Symbols::Module& module) {
  if (std::ranges::count(indexed_, &module) != 0 || module.is_system()) return;
  indexed_.push_back(&module);
  Dwarf_Addr bias = 0;
  for (Dwarf_Die* unit = nullptr; (unit = dwfl_module_nextcu(module.handle, unit, &bias)) != nullptr;)
    index_scope(*unit, "", bias);
}

Field Fields::in_type(const std::string& name, Bytes size, Bytes offset) {
  if (name.ends_with('*')) return {"", Field::Kind::pointer, ""};
  const std::string key = type_key(name);
  for (Symbols::Module& module : symbols_.modules()) {
    index(module);
    for (auto [known, end] = types_.equal_range(key); known != end; ++known) {
      if (size == 0 || size == size_of(known->second)) return describe_member(known->second, offset);
    }
  }
  return {};
}

Field Fields::in_variable(Address start, Bytes offset) {
  if (Symbols::Module* module = symbols_.module_at(start)) index(*module);
  const auto found = variables_.find(start.value());
  return found != variables_.end() ? describe_member(type_of(found->second), offset) : Field{};
}

}  // namespace gleaner::tools::inspect
