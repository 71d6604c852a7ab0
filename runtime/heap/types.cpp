#include "runtime/heap/types.hpp"

#include "platform/library_pin.hpp"
#include "platform/message.hpp"
#include "runtime/base/collector.hpp"
#include "runtime/base/no_stop.hpp"
#include "runtime/heap/hooks.hpp"
#include "runtime/heap/type_registry.hpp"

namespace gleaner::runtime {
namespace {

using Trait = TypeRegistry::Trait;

constinit TypeRegistry registry;

[[gnu::noinline]] const Type* register_type(detail::type_info& info) {
  if (info.destroy != nullptr) {
    platform::pin_library_of(Address(reinterpret_cast<Word>(info.destroy)));
    if ((info.flags & detail::skips_destructor) == 0) heap_hooks::on_finalizable_type();
  }
  const NoStop no_stop;
  const Type* type = registry.find_or_add(info, [] { collector::on_first_type(); });
  if (type == nullptr) {
    platform::warn("too many types: of %zu classes, each array type takes %zu and any other one", kMostClasses,
                   kArrayClasses);
    return nullptr;
  }
  // Release: whoever reads the index goes on to read the classes.
  __atomic_store_n(&info.first_class, type->classes[0].id, __ATOMIC_RELEASE);
  return type;
}

}  // namespace

void create_explicit_types() { registry.create(); }

const Type& explicit_type(Kind kind) { return registry.explicit_type(kind); }

const Type* type_of(detail::type_info& info) {
  const std::uint32_t first = __atomic_load_n(&info.first_class, __ATOMIC_ACQUIRE);
  return first != 0 ? registry.class_with_id(first).type : register_type(info);
}

SlotClass& class_for(const Type& type, Bytes bytes, Bytes alignment, std::size_t shard) {
  if (!type.has(detail::array)) return type.classes[0];
  std::size_t index =
      bytes < detail::largest_slot ? detail::class_above[bytes / detail::smallest_slot] : detail::size_classes;
  while (index < detail::size_classes && (detail::slot_sizes[index] & (alignment - 1)) != 0) ++index;
  return type.classes[shard * kArrayClasses + index];
}

void for_each_class(FunctionRef<void(SlotClass&)> visit) { registry.for_each_class(visit); }

std::size_t collected_type_count() { return registry.collected_count(); }
bool has_collected_types() { return collected_type_count() != 0; }
bool has_finalizable_types() { return registry.has(Trait::finalizable); }
bool has_skipping_types() { return registry.has(Trait::skipping); }
bool has_soft_references() { return registry.has(Trait::soft); }
bool has_declared_types() { return registry.has(Trait::declared); }

void lock_classes_for_fork() { registry.lock_all(); }
void unlock_classes_after_fork() { registry.unlock_all(); }

}  // namespace gleaner::runtime
