#include "libgc/client.hpp"

#include "platform/message.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/base/options.hpp"
#include "runtime/heap/types.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::libgc {
namespace {

struct ThreadState {
  bool in_call;
  /// Set before the lock is taken and cleared after it is dropped, so that a signal handler never waits for it.
  bool has_lock;
  bool has_turn;
  bool locked_for_fork;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadState self{};

/// Its holder may be stopped, since no pause needs it.
constinit platform::Lock allocation_lock;
/// In the order of Link::types. Written before `attached`.
constinit std::array<const Type*, 3> types{};

/// Under `tables_lock`.
constinit Settings wanted;

/// Under the collector lock.
constinit Settings applied;
/// What GLEANER_OPTIONS asked for. Written before `attached`.
constinit Settings given;

Bytes tighter(Bytes a, Bytes b) { return a == 0 || b == 0 ? a + b : std::min(a, b); }

}  // namespace

constinit std::atomic<Link*> attached{nullptr};
constinit platform::Lock tables_lock;

void register_types(Link& link) {
  for (std::size_t index = 0; index < types.size(); ++index) {
    types[index] = type_of(link.types[index]);
    if (types[index] == nullptr) platform::fatal("no room for the types of libgc.so.1");
  }
}

void attach(Link& link) {
  given = {options.min_heap, options.max_heap, options.workers, options.max_pause};
  // Such programs keep their only pointer to a malloc block in an object that is never scanned.
  for (SlotClass& slot_class : explicit_type(runtime::Kind::malloc).classes) slot_class.hides_pointers = true;
  attached.store(&link, std::memory_order_release);
}

Kind kind_of(const Slot& slot) {
  const SlotClass* slot_class = heap.blocks[slot.block].slot_class.load(std::memory_order_acquire);
  const Type* type = slot_class != nullptr ? slot_class->type : nullptr;
  if (type == nullptr) return Kind::foreign;
  if (type == types[1]) return Kind::scanned;
  if (type == types[0]) return Kind::pointer_free;
  if (type == types[2]) return Kind::uncollectable_pointer_free;
  return type->kind == runtime::Kind::uncollectable ? Kind::uncollectable : Kind::foreign;
}

void request_settings(const Settings& settings) {
  const NoStop no_stop;
  const platform::Locked guard(tables_lock);
  if (std::exchange(wanted, settings) == settings) return;
  // The limit binds even while nothing may be collected. The next checkpoint sets both anew.
  const Bytes limit = tighter(given.max_heap, settings.max_heap);
  ledger.collected_limit = limit != 0 ? limit : kUnlimited;
  ledger.look_again = true;
}

bool apply_settings() {
  if (!is_attached()) return false;
  {
    const platform::Locked guard(tables_lock);
    if (std::exchange(applied, wanted) == wanted) return false;
  }
  options.min_heap = std::max(given.min_heap, applied.min_heap);
  options.max_heap = tighter(given.max_heap, applied.max_heap);
  options.workers = given.workers != 0 ? given.workers : applied.workers;
  options.max_pause = given.max_pause != Duration{} ? given.max_pause : applied.max_pause;
  return true;
}

double headroom_scale() { return applied.headroom; }

// Not inlined: a signal handler that switches fibers may return on another thread.
[[gnu::noinline]] bool set_in_call(bool in_call) { return std::exchange(self.in_call, in_call); }

Call::Call() : outer_(std::exchange(self.in_call, true)) {}
Call::~Call() { self.in_call = outer_; }

Turn::Turn(Reason reason) {
  const Link* link = attached.load(std::memory_order_acquire);
  if (link == nullptr) return;
  granted_ = false;
  const bool unasked = reason == Reason::growth && !self.in_call;
  // A program that also has gc_new in it must be collected when that allocates.
  if (self.has_lock || *link->disabled != 0 || (unasked && collected_type_count() == types.size())) return;
  undisturbed_.emplace();
  if (unasked) {
    // malloc may be called under any lock, and the holder of this one may want that.
    self.has_lock = true;
    self.has_lock = locked_ = allocation_lock.try_lock();
  } else {
    lock_allocation();
    locked_ = true;
  }
  self.has_turn = granted_ = locked_ && (reason == Reason::demand || link->allows_automatic());
}

Turn::~Turn() {
  if (!locked_) return;
  self.has_turn = false;
  unlock_allocation();
}

const char* refusal() {
  const Link* link = attached.load(std::memory_order_acquire);
  if (link == nullptr) return nullptr;
  if (*link->disabled != 0) return "the program has disabled collection";
  return self.has_turn ? nullptr : "a program on libgc.so.1 is collected only inside its calls to that library";
}

void lock_allocation() {
  if (std::exchange(self.has_lock, true)) platform::fatal("this thread already holds the allocation lock");
  std::atomic_signal_fence(std::memory_order_seq_cst);
  allocation_lock.lock();
}

void unlock_allocation() {
  if (!self.has_lock) platform::fatal("this thread does not hold the allocation lock");
  allocation_lock.unlock();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  self.has_lock = false;
}

bool holds_allocation_lock() { return self.has_lock; }

void lock_for_fork() {
  self.locked_for_fork = !self.has_lock;
  if (self.locked_for_fork) lock_allocation();
}

void unlock_after_fork() {
  if (self.locked_for_fork) unlock_allocation();
}

}  // namespace gleaner::libgc
