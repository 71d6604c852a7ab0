// Names the member that lies at an offset in a type or a variable, from the program's debug information, and says
// whether it is a pointer. That tells a real reference from a number that looks like one.
#pragma once

#include "tools/inspect/symbols.hpp"

namespace gleaner::tools::inspect {

struct Field {
  enum class Kind : std::uint8_t { unknown, pointer, number };
  /// ".next", "[3].owner", or empty.
  std::string path;
  Kind kind = Kind::unknown;
  /// For a number.
  std::string type;
};

class Fields {
 public:
  explicit Fields(Symbols& symbols) : symbols_(symbols) {}

  /// A `size` of zero is not known.
  Field in_type(const std::string& name, Bytes size, Bytes offset);
  Field in_variable(Address start, Bytes offset);

 private:
  void index(Symbols::Module& module);
  void index_scope(Dwarf_Die scope, const std::string& prefix, Dwarf_Addr bias);

  Symbols& symbols_;
  std::vector<const Symbols::Module*> indexed_;
  std::unordered_multimap<std::string, Dwarf_Die> types_;
  std::unordered_map<Word, Dwarf_Die> variables_;
};

}  // namespace gleaner::tools::inspect
