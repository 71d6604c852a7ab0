#include "runtime/heap/types.hpp"

#include "platform/library_pin.hpp"
#include "platform/message.hpp"
#include "platform/own_memory.hpp"
#include "runtime/base/collector.hpp"
#include "runtime/base/no_stop.hpp"
#include "runtime/heap/hooks.hpp"

namespace gleaner::runtime {
namespace {

using platform::Locked;

struct alignas(64) PaddedLock {
  platform::Lock lock;
};

constinit std::array<PaddedLock, 64> class_locks{};
constinit std::array<const Type*, 2> explicit_types{};

// Written under `registry_lock`. The count is stored with release, after the entries below it.
constinit platform::Lock registry_lock;
constinit SlotClass** classes = nullptr;
constinit std::atomic<std::size_t> class_count{kArrayClasses};  // The first cursors are those of unregistered types.
constinit platform::OwnVector<const Type*> collected_types;
constinit std::atomic<std::size_t> collected_count{0};
constinit std::atomic<bool> any_finalizable{false}, any_skipping{false}, any_declared{false}, any_soft{false};

template <class T>
std::span<T> own_array(std::size_t count) {
  return {count == 0 ? nullptr : static_cast<T*>(platform::own_allocate(count * sizeof(T))), count};
}

const Type* add_type(Type description, Bytes slot_size) {
  const std::size_t count = description.kind == Kind::malloc ? kMallocShards * kArrayClasses
                            : description.has(detail::array) ? kArrayClasses
                                                             : 1;
  const std::size_t first = class_count.load(std::memory_order_relaxed);
  if (first + count > kMostClasses) return nullptr;
  auto* type = platform::own_new<Type>(description);
  type->classes = own_array<SlotClass>(count);
  for (std::size_t index = 0; index < count; ++index) {
    SlotClass& added = type->classes[index];
    added.size_class = static_cast<unsigned>(index % kArrayClasses);
    if (count > 1) slot_size = added.size_class < detail::size_classes ? detail::slot_sizes[added.size_class] : 0;
    added.type = type;
    added.id = static_cast<std::uint32_t>(first + index);
    added.lock = &class_locks[added.id % class_locks.size()].lock;
    added.slot_size = slot_size <= detail::largest_slot ? slot_size : 0;
    added.slots_per_block = added.is_large() ? 1 : static_cast<unsigned>(kBlockBytes / slot_size);
    added.clear_lists();
    added.current = kNoBlock;
    classes[added.id] = &added;
  }
  class_count.store(first + count, std::memory_order_release);
  return type;
}

/// From "... [with T = name]" (GCC) or "... [T = name]" (Clang). Any other text is a name already.
std::string_view name_in(std::string_view signature) {
  constexpr std::string_view kBefore = "T = ";
  const std::size_t start = signature.find(kBefore);
  if (start == std::string_view::npos) return signature;
  signature.remove_prefix(start + kBefore.size());
  signature.remove_suffix(1);
  return signature;
}

/// A library that is loaded again, or a second library, describes the same type anew.
bool same(const Type& a, const Type& b) {
  const auto same_run = [](detail::field_run x, detail::field_run y) {
    return x.offset == y.offset && x.count == y.count;
  };
  return a.element_size == b.element_size && a.flags == b.flags && a.alignment == b.alignment &&
         a.destroy == b.destroy && a.name == b.name &&
         std::equal(a.fields.begin(), a.fields.end(), b.fields.begin(), b.fields.end(), same_run);
}

[[gnu::noinline]] const Type* register_type(detail::type_info& info) {
  if (info.destroy != nullptr) {
    platform::pin_library_of(Address(reinterpret_cast<Word>(info.destroy)));
    if ((info.flags & detail::skips_destructor) == 0) heap_hooks::on_finalizable_type();
  }
  const NoStop no_stop;
  const Locked guard(registry_lock);
  const auto fields = own_array<detail::field_run>(info.list_fields != nullptr ? info.list_fields(nullptr) : 0);
  if (!fields.empty()) info.list_fields(fields.data());
  Type wanted{Kind::collected,           info.flags, info.size, info.alignment, info.destroy,
              name_in(info.signature()), fields,     {}};

  const auto* const* known = std::find_if(collected_types.begin(), collected_types.end(),
                                          [&](const Type* other) { return same(*other, wanted); });
  const Type* type = known != collected_types.end() ? *known : nullptr;
  if (type != nullptr) {
    platform::own_free(fields.data(), fields.size_bytes());
  } else {
    const auto name = own_array<char>(wanted.name.size());
    std::copy(wanted.name.begin(), wanted.name.end(), name.begin());
    wanted.name = {name.data(), name.size()};
    type = add_type(wanted, info.slot_size);
    if (type == nullptr) {
      platform::warn("too many types: of %zu classes, each array type takes %zu and any other one", kMostClasses,
                     kArrayClasses);
      return nullptr;
    }
    collected_types.push_back(type);
    if (collected_count++ == 0) collector::on_first_type();
    if (type->is_finalizable()) any_finalizable = true;
    if (type->has(detail::skips_destructor)) any_skipping = true;
    if (type->has(detail::soft_cell)) any_soft = true;
    if (info.list_fields != nullptr && !type->has(detail::soft_cell)) any_declared = true;
  }
  // Release: whoever reads the index goes on to read the classes.
  __atomic_store_n(&info.first_class, type->classes[0].id, __ATOMIC_RELEASE);
  return type;
}

}  // namespace

void create_explicit_types() {
  classes = static_cast<SlotClass**>(platform::own_allocate(kMostClasses * sizeof(void*)));
  constexpr std::uint32_t kFlags = detail::scanned | detail::unaligned | detail::array;
  explicit_types = {
      add_type({Kind::malloc, kFlags, 1, detail::smallest_slot, nullptr, "malloc", {}, {}}, 0),
      add_type({Kind::uncollectable, kFlags, 1, detail::smallest_slot, nullptr, "uncollectable", {}, {}}, 0)};
}

const Type& explicit_type(Kind kind) { return *explicit_types[kind == Kind::malloc ? 0 : 1]; }

const Type* type_of(detail::type_info& info) {
  const std::uint32_t first = __atomic_load_n(&info.first_class, __ATOMIC_ACQUIRE);
  return first != 0 ? classes[first]->type : register_type(info);
}

SlotClass& class_for(const Type& type, Bytes bytes, Bytes alignment, std::size_t shard) {
  if (!type.has(detail::array)) return type.classes[0];
  std::size_t index =
      bytes < detail::largest_slot ? detail::class_above[bytes / detail::smallest_slot] : detail::size_classes;
  while (index < detail::size_classes && (detail::slot_sizes[index] & (alignment - 1)) != 0) ++index;
  return type.classes[shard * kArrayClasses + index];
}

void for_each_class(FunctionRef<void(SlotClass&)> visit) {
  const std::size_t count = class_count.load(std::memory_order_acquire);
  for (std::size_t id = kArrayClasses; id < count; ++id) visit(*classes[id]);
}

std::size_t collected_type_count() { return collected_count; }
bool has_collected_types() { return collected_type_count() != 0; }
bool has_finalizable_types() { return any_finalizable.load(std::memory_order_relaxed); }
bool has_skipping_types() { return any_skipping.load(std::memory_order_relaxed); }
bool has_soft_references() { return any_soft.load(std::memory_order_relaxed); }
bool has_declared_types() { return any_declared.load(std::memory_order_relaxed); }

void lock_classes_for_fork() {
  registry_lock.lock();
  for (PaddedLock& padded : class_locks) padded.lock.lock();
}

void unlock_classes_after_fork() {
  for (PaddedLock& padded : class_locks) padded.lock.unlock();
  registry_lock.unlock();
}

}  // namespace gleaner::runtime
