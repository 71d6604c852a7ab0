// Refuses a process that has loaded two copies of the library. The loader allows that when their ABI versions differ,
// but each would stop the other's threads, and neither would see the pointers in the other's heap.

#include "platform/launch.hpp"
#include "platform/loaded_object.hpp"
#include "platform/message.hpp"

namespace gleaner::entry {
namespace {

using platform::LoadedObject;

/// The loader exits with this status when it cannot load a program.
constexpr int kCannotLoadStatus = 127;

/// It runs before the library's other constructors.
[[gnu::constructor(101)]] void refuse_second_copy() {
  std::string_view first;
  LoadedObject::for_each([&](const LoadedObject& object) {
    const std::string_view name = object.soname();
    if (!name.starts_with("libgleaner.so")) return;
    if (first.empty()) return void(first = name);
    platform::warn(
        "%s and %s are both loaded, but a process can run only one: build the program and its plug-ins for "
        "one version, and preload no other",
        first.data(), name.data());
    platform::exit_at_once(kCannotLoadStatus);
  });
}

}  // namespace
}  // namespace gleaner::entry
