// The client's kinds and settings, and the terms on which the heap is collected once it is attached.
//
// Its programs were written for a collector that acts only inside its own calls. Between two of those, a program with
// one thread may read a weak link twice, or hold a hidden pointer. So a pause that finds objects dead happens only on a
// thread that has a Permission: never in the background, and not inside malloc. The rest of a cycle still runs beside
// the program.
#pragma once

#include <optional>

#include "libgc/abi.hpp"
#include "platform/sync.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/heap/types.hpp"
#include "runtime/threads/program_signals.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::libgc {

using namespace runtime;
using namespace abi;
using abi::Kind;  // The runtime has a Kind of its own.

/// Guards the client's settings, finalizers, links and roots. It is taken in a NoStop or with the collector lock, so a
/// pause does not need it. Only the lock of own memory is taken under it.
extern constinit platform::Lock tables_lock;

class [[nodiscard]] TablesLocked {
  NoStop no_stop_;
  platform::Locked<platform::Lock> guard_{tables_lock};
};

class Client {
 public:
  /// Registers the built-in kinds. Call it outside any NoStop, before the client becomes the embedder.
  void connect(Connection& connection);
  /// Notes what GLEANER_OPTIONS asked for. The caller holds the collector lock.
  void attach();
  [[nodiscard]] Connection& connection() const { return *connection_; }
  [[nodiscard]] const Hooks& hooks() const { return connection_->hooks; }
  /// Sends the program's next allocation to the slow path.
  void ask_for_attention() const { connection_->inline_limit = 0; }

  /// The caller holds the allocation lock.
  Kind add_kind(Layout layout);
  [[nodiscard]] Kind kind_of(const SlotClass* slot_class) const;
  [[nodiscard]] Kind kind_of(BlockIndex block) const {
    return kind_of(heap.blocks[block].slot_class.load(std::memory_order_acquire));
  }
  [[nodiscard]] Object describe(const Slot& slot) const { return {slot.address, slot.size, kind_of(slot.block)}; }
  [[nodiscard]] Layout layout_of(Kind kind) const {
    return kind == Kind::foreign ? Layout::pointer_free : layouts_[number_of(kind)];
  }
  /// Whether only Hooks::mark_object can find the pointers in objects of this kind.
  [[nodiscard]] bool is_custom(Kind kind) const { return layout_of(kind) >= Layout::described; }
  [[nodiscard]] bool has_custom_kinds() const { return has_custom_kinds_; }
  /// Whether the program also allocates with gc_new.
  [[nodiscard]] bool shares_the_heap() const { return collected_type_count() > kind_count_ - 1; }

  void request_settings(const Settings& settings);
  /// Puts new settings into the options, and says whether there were any. The caller holds the collector lock.
  bool apply_settings();
  /// These two are described in Embedder.
  void withdraw_settings(runtime::Options& copy) const;
  void restore_settings(runtime::Options& copy);
  [[nodiscard]] double headroom_scale() const { return applied_.headroom; }

 private:
  void define_kind(Kind kind, Layout layout, const char* (*name)() noexcept);
  [[nodiscard]] Settings combined() const;

  Connection* connection_ = nullptr;
  /// A kind's entries are written before the count is raised with release, so readers need no lock.
  std::atomic<unsigned> kind_count_{0};
  std::array<const Type*, kMostKinds> types_{};
  std::array<Layout, kMostKinds> layouts_{};
  Relaxed<bool> has_custom_kinds_;

  /// What the client has asked for. `tables_lock` guards it.
  Settings requested_;
  /// What GLEANER_OPTIONS or configure() have asked for. After attach(), its writer holds both that lock and the
  /// collector lock.
  Settings from_options_;
  /// The last request that was applied. The collector lock guards it.
  Settings applied_;
};

extern constinit Client client;

/// Sets whether this thread is in a Call, and gives what held before.
bool set_in_call(bool in_call);

/// Marks a call of the client's in which its program expects a collection.
class Call {
 public:
  Call();
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

 private:
  bool outer_;
};

/// The right to reclaim objects, which comes with the allocation lock. Take it outside any NoStop, and before the
/// collector lock.
class [[nodiscard]] Permission {
 public:
  explicit Permission(Embedder::Reason reason);
  ~Permission();
  Permission(const Permission&) = delete;
  Permission& operator=(const Permission&) = delete;
  explicit operator bool() const { return granted_; }

  /// Gives null, or why this thread may not reclaim now. Only an answer given in the pause is final.
  static const char* refusal();

 private:
  /// Keeps signal handlers away, since one that jumped elsewhere would take the lock along.
  std::optional<Undisturbed> undisturbed_;
  bool locked_ = false;
  bool granted_ = false;
};

void lock_allocation();
/// Releases it for the client. The next collection waits until this has returned.
void leave_allocation_lock();
bool holds_allocation_lock();
/// The allocation lock is the outermost of all locks.
void lock_for_fork();
void unlock_after_fork();

}  // namespace gleaner::libgc
