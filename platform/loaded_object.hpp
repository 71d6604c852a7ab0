// The symbols of the executable and of each loaded library, and the places where the loader has bound them.
#pragma once

#include <link.h>

#include <optional>
#include <span>
#include <string_view>

#include "platform/function_ref.hpp"
#include "platform/units.hpp"

namespace gleaner::platform {

/// This is valid for as long as the object stays loaded. Unlike dlsym, nothing here allocates or looks in other
/// objects.
class LoadedObject {
 public:
  static std::optional<LoadedObject> containing(Address address);
  /// Visits the objects in the order of loading. Only this function takes the loader's lock.
  static void for_each(FunctionRef<void(const LoadedObject&)> visit);

  [[nodiscard]] bool contains(Address address) const;
  /// The result is empty if the object has no such name.
  [[nodiscard]] std::string_view soname() const;
  /// Says whether it depends directly on any version of that library.
  [[nodiscard]] bool needs(std::string_view soname) const;
  /// Gives the code of a function that the object exports, or an empty range.
  [[nodiscard]] Range function(std::string_view name) const;
  /// Sets `pointer` to that function, and says whether there is one.
  template <class Function>
  bool look_up(Function*& pointer, std::string_view name) const {
    pointer = reinterpret_cast<Function*>(function(name).begin.value());
    return pointer != nullptr;
  }

  // These give false if a page could not be made writable. Two calls must not overlap.
  /// Changes its bindings of `name` that hold `from`.
  [[nodiscard]] bool redirect_imports(std::string_view name, Address from, Address to) const;
  /// Makes the loader give `to` for its function from now on, to lazy bindings and later libraries alike.
  [[nodiscard]] bool redirect_export(std::string_view name, Address to) const;

 private:
  LoadedObject(Address base, std::span<const Elf64_Phdr> segments);
  [[nodiscard]] Word dynamic_value(Elf64_Sxword tag) const;
  [[nodiscard]] Address table(Elf64_Sxword tag) const;
  [[nodiscard]] std::string_view text_at(Word offset) const { return strings_ + offset; }
  [[nodiscard]] Range range_of(const Elf64_Phdr& segment) const;
  void for_each_version(std::string_view name, FunctionRef<void(const Elf64_Sym&)> visit) const;
  [[nodiscard]] bool overwrite(Address place, Word value) const;

  Address base_;
  std::span<const Elf64_Phdr> segments_;
  std::span<const Elf64_Dyn> dynamic_;
  const char* strings_ = nullptr;
  const Elf64_Sym* symbols_ = nullptr;
};

}  // namespace gleaner::platform
