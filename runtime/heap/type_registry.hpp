// The table of types, and of their classes of slots. Entries are only ever added, so readers take no lock.
#pragma once

#include "platform/own_memory.hpp"
#include "runtime/heap/types.hpp"

namespace gleaner::runtime {

class TypeRegistry {
 public:
  /// Facts about the collected types, each of which holds once any one type has it.
  enum class Trait : std::uint8_t { finalizable = 1, skipping = 2, declared = 4, soft = 8 };

  /// Makes the table, with the types of malloc and of uncollectable blocks. Call it before anything else.
  void create();

  /// Gives the type that `info` describes, and adds it unless an equal one is known. Gives null past the limit on
  /// classes. It calls `on_first` for the first collected type, before any thread can get that type. The caller is in a
  /// NoStop.
  const Type* find_or_add(const detail::type_info& info, FunctionRef<void()> on_first);

  [[nodiscard]] const Type& explicit_type(Kind kind) const { return *explicit_types_[kind == Kind::malloc ? 0 : 1]; }
  [[nodiscard]] SlotClass& class_with_id(std::uint32_t id) const { return *classes_[id]; }
  void for_each_class(FunctionRef<void(SlotClass&)> visit) const;
  [[nodiscard]] std::size_t collected_count() const { return collected_count_; }
  [[nodiscard]] bool has(Trait trait) const { return (traits_ & static_cast<unsigned>(trait)) != 0; }

  /// These take and drop the registry's lock and every class's.
  void lock_all();
  void unlock_all();

 private:
  struct alignas(64) PaddedLock {
    platform::Lock lock;
  };

  const Type* add(Type description, Bytes slot_size);
  void note_traits(const Type& type, bool declares_fields);

  std::array<PaddedLock, 64> class_locks_{};
  /// Whoever writes the members below holds it.
  platform::Lock lock_;
  std::array<const Type*, 2> explicit_types_{};
  /// By id.
  SlotClass** classes_ = nullptr;
  /// It is stored with release, after the entries below it. The first ids stand for types that are not registered yet.
  std::atomic<std::size_t> class_count_{kArrayClasses};
  platform::OwnVector<const Type*> collected_types_;
  std::atomic<std::size_t> collected_count_{0};
  Relaxed<unsigned> traits_;
};

}  // namespace gleaner::runtime
