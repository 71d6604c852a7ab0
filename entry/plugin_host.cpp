// Serves `operator new` in a process whose executable does not link the library, as when a plug-in or a Python module
// brings it in.
//
// libc's malloc has won there, and its heap is a root. A collected object that its own std::vector points back at would
// never die. So `operator new` is bound to our heap after the fact. Any code may then come to free such a block, and so
// `free` is first bound, in every object and for those to come, to a function that tells the two heaps apart. The
// host's malloc stays as it is, since pointers to libc's `free` may have been stored anywhere.

#include <new>

#include "platform/library_pin.hpp"
#include "platform/loaded_object.hpp"
#include "platform/message.hpp"
#include "platform/process_layout.hpp"
#include "runtime/allocation/allocation.hpp"

namespace gleaner::entry {
namespace {

using platform::LoadedObject;

/// This pairs a function of ours with the one that it stands in for. Both are written before any binding leads to them.
template <class Ours, class Theirs = Ours>
struct Pair {
  Ours* ours;
  Theirs* theirs;
};
struct Bindings {
  Pair<void(void*)> release;
  Pair<void*(Bytes)> allocate;
  Pair<void*(Bytes, Bytes), void*(Bytes, std::align_val_t)> allocate_aligned;
};
constinit Bindings bindings{};

void free_either(void* block) {
  (runtime::heap.contains(Address::of(block)) ? bindings.release.ours : bindings.release.theirs)(block);
}

// When our heap is full the library's own function tries libc's, calls the new-handler, and throws.
void* operator_new(Bytes size) {
  void* block = bindings.allocate.ours(size);
  return block != nullptr ? block : bindings.allocate.theirs(size);
}

void* aligned_operator_new(Bytes size, std::align_val_t alignment) {
  void* block = bindings.allocate_aligned.ours(static_cast<Bytes>(alignment), size);
  return block != nullptr ? block : bindings.allocate_aligned.theirs(size, alignment);
}

/// Whatever is bound to `owner`'s function, now or later, gets `replacement`.
template <class Function>
bool rebind(const LoadedObject& owner, std::string_view name, Function* replacement) {
  const Address from = owner.function(name).begin;
  const Address to(reinterpret_cast<std::uintptr_t>(replacement));
  bool ok = owner.redirect_export(name, to);
  LoadedObject::for_each([&](const LoadedObject& object) { ok &= object.redirect_imports(name, from, to); });
  return ok;
}

struct Survey {
  /// This is the first object that defines `free`, and so the one whose allocator the process uses.
  std::optional<LoadedObject> allocator;
  /// This is the shared C++ library, whose `operator delete` calls `free`.
  std::optional<LoadedObject> cxx;
  /// Programs for Boehm's collector expect `operator new` to be left alone.
  bool has_native_client = false;

  Survey() {
    LoadedObject::for_each([this](const LoadedObject& object) {
      const std::string_view name = object.soname();
      if (!allocator && !object.function("free").empty()) allocator = object;
      if (!cxx && (name == "libstdc++.so.6" || name == "libc++abi.so.1")) cxx = object;
      has_native_client |= object.needs("libgleaner.so") && name != "libgc.so.1";
    });
  }
};

/// The loader's lock is held, or the process is just starting.
[[gnu::constructor]] void serve_host() {
  const std::optional<LoadedObject> self = LoadedObject::containing(Address::of(&bindings));
  const Survey survey;
  // Another allocator has its own `operator delete`, which would not know our blocks.
  if (!self || !survey.allocator || !survey.allocator->contains(platform::libc_range().begin) ||
      !survey.has_native_client)
    return;
  const LoadedObject& libc = *survey.allocator;
  runtime::ensure_started();

  // The host may guard a page of such a block, or move an area that is tracked.
  bool ok = true;
  for (const char* name : {"mprotect", "pkey_mprotect", "madvise", "mremap", "ioctl"}) {
    void (*wrapper)() = nullptr;
    ok = ok && self->look_up(wrapper, name) && rebind(libc, name, wrapper);
  }
  if (survey.cxx) {
    constexpr std::string_view kNew = "_Znwm", kAlignedNew = "_ZnwmSt11align_val_t";
    platform::pin_library_of(survey.cxx->function(kNew).begin);
    ok = ok && self->look_up(bindings.release.ours, "free") && libc.look_up(bindings.release.theirs, "free") &&
         self->look_up(bindings.allocate.ours, "malloc") && survey.cxx->look_up(bindings.allocate.theirs, kNew) &&
         self->look_up(bindings.allocate_aligned.ours, "memalign") &&
         survey.cxx->look_up(bindings.allocate_aligned.theirs, kAlignedNew) && rebind(libc, "free", free_either) &&
         rebind(*survey.cxx, kNew, operator_new) && rebind(*survey.cxx, kAlignedNew, aligned_operator_new);
  }
  if (!ok) platform::warn("the host's bindings cannot be changed, so cycles through standard containers will stay");
}

}  // namespace
}  // namespace gleaner::entry
