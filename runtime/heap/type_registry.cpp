#include "runtime/heap/type_registry.hpp"

#include "runtime/base/check.hpp"

namespace gleaner::runtime {
namespace {

template <class T>
std::span<T> own_array(std::size_t count) {
  return {count == 0 ? nullptr : static_cast<T*>(platform::own_allocate(count * sizeof(T))), count};
}

/// Takes the name from "... [with T = name]" (GCC) or "... [T = name]" (Clang). Any other text is a name already.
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

}  // namespace

const Type* TypeRegistry::add(Type description, Bytes slot_size) {
  const std::size_t count = description.kind == Kind::malloc ? kMallocShards * kArrayClasses
                            : description.has(detail::array) ? kArrayClasses
                                                             : 1;
  const std::size_t first = class_count_.load(std::memory_order_relaxed);
  if (first + count > kMostClasses) return nullptr;
  auto* type = platform::own_new<Type>(description);
  type->classes = own_array<SlotClass>(count);
  for (std::size_t index = 0; index < count; ++index) {
    SlotClass& added = type->classes[index];
    added.size_class = static_cast<unsigned>(index % kArrayClasses);
    if (count > 1) slot_size = added.size_class < detail::size_classes ? detail::slot_sizes[added.size_class] : 0;
    added.type = type;
    added.id = static_cast<std::uint32_t>(first + index);
    added.lock = &class_locks_[added.id % class_locks_.size()].lock;
    added.slot_size = slot_size <= detail::largest_slot ? slot_size : 0;
    added.slots_per_block = added.is_large() ? 1 : static_cast<unsigned>(kBlockBytes / slot_size);
    added.clear_lists();
    added.current = kNoBlock;
    classes_[added.id] = &added;
  }
  class_count_.store(first + count, std::memory_order_release);
  return type;
}

void TypeRegistry::create() {
  GLEANER_CHECK(classes_ == nullptr, "a registry is created once");
  classes_ = static_cast<SlotClass**>(platform::own_allocate(kMostClasses * sizeof(void*)));
  constexpr std::uint32_t kFlags = detail::scanned | detail::unaligned | detail::array;
  explicit_types_ = {add({Kind::malloc, kFlags, 1, detail::smallest_slot, nullptr, "malloc", {}, {}}, 0),
                     add({Kind::uncollectable, kFlags, 1, detail::smallest_slot, nullptr, "uncollectable", {}, {}}, 0)};
}

void TypeRegistry::note_traits(const Type& type, bool declares_fields) {
  const auto note = [&](Trait trait, bool holds) { traits_ = traits_ | (holds ? static_cast<unsigned>(trait) : 0U); };
  note(Trait::finalizable, type.is_finalizable());
  note(Trait::skipping, type.has(detail::skips_destructor));
  note(Trait::soft, type.has(detail::soft_cell));
  note(Trait::declared, declares_fields && !type.has(detail::soft_cell));
}

const Type* TypeRegistry::find_or_add(const detail::type_info& info, FunctionRef<void()> on_first) {
  GLEANER_CHECK(!can_be_stopped(), "a type is registered in a NoStop");
  const platform::Locked guard(lock_);
  const auto fields = own_array<detail::field_run>(info.list_fields != nullptr ? info.list_fields(nullptr) : 0);
  if (!fields.empty()) info.list_fields(fields.data());
  Type wanted{Kind::collected,           info.flags, info.size, info.alignment, info.destroy,
              name_in(info.signature()), fields,     {}};
  for (const Type* known : collected_types_) {
    if (!same(*known, wanted)) continue;
    platform::own_free(fields.data(), fields.size_bytes());
    return known;
  }

  const auto name = own_array<char>(wanted.name.size());
  std::copy(wanted.name.begin(), wanted.name.end(), name.begin());
  wanted.name = {name.data(), name.size()};
  const Type* type = add(wanted, info.slot_size);
  if (type == nullptr) return nullptr;
  collected_types_.push_back(type);
  if (collected_count_++ == 0) on_first();
  note_traits(*type, info.list_fields != nullptr);
  return type;
}

void TypeRegistry::for_each_class(FunctionRef<void(SlotClass&)> visit) const {
  const std::size_t count = class_count_.load(std::memory_order_acquire);
  for (std::size_t id = kArrayClasses; id < count; ++id) visit(*classes_[id]);
}

void TypeRegistry::lock_all() {
  lock_.lock();
  for (PaddedLock& padded : class_locks_) padded.lock.lock();
}

void TypeRegistry::unlock_all() {
  for (PaddedLock& padded : class_locks_) padded.lock.unlock();
  lock_.unlock();
}

}  // namespace gleaner::runtime
