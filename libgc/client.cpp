#include "libgc/client.hpp"

#include <cstdio>

#include "platform/message.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/base/options.hpp"

namespace gleaner::libgc {
namespace {

struct ThreadState {
  bool in_call;
  /// This is set before the lock is taken and cleared after it is dropped, so that a signal handler never waits for it.
  bool has_lock;
  bool has_permission;
  bool locked_for_fork;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadState self{};

/// Its holder may be stopped, since no pause needs it.
constinit platform::Lock allocation_lock;

/// The threads in leave_allocation_lock(). Each adds itself under the lock, which orders that. Waiters read nothing by
/// this count, since the pause that follows orders the rest.
struct alignas(8) Leavers {
  std::uint32_t count;
  /// A waiter starts a new round, so that a leaver which it has given up on cannot take another off the count.
  std::uint32_t round;
};
constinit runtime::Relaxed<Leavers> leavers;

/// Releasing the lock wakes its next holder, which often takes the leaver's processor. Stopped there, the leaver would
/// not have finished what it began under the lock: Guile stores its pointer into a moved stack only afterwards, and
/// its mark procedure discards memory by that pointer. The caller holds the lock.
void wait_for_leavers() {
  using namespace std::chrono_literals;
  const Leavers at_first = leavers;
  if (at_first.count == 0) return;
  // A leaver may be in a signal handler that never returns.
  const Instant deadline = platform::now() + 100ms;
  // The last sleep is for a leaver that this thread's own waking has interrupted in its last few instructions.
  for (bool is_last = false; !is_last; platform::futex_wait(platform::Futex{0}, 0, 20us))
    is_last = Leavers(leavers).count == 0 || platform::now() >= deadline;
  leavers = {0, at_first.round + 1};
}

void unlock_allocation(bool is_leaver = false) {
  if (!self.has_lock) platform::fatal("this thread does not hold the allocation lock");
  const std::uint32_t round = Leavers(leavers).round;
  if (is_leaver) leavers.update([](Leavers now) { return Leavers{now.count + 1, now.round}; });
  allocation_lock.unlock();
  // This comes first, since a thread may be suspended once it says that it has no lock.
  if (is_leaver)
    leavers.update([&](Leavers now) { return Leavers{now.count - (now.round == round ? 1 : 0), now.round}; });
  std::atomic_signal_fence(std::memory_order_seq_cst);
  self.has_lock = false;
}

Settings settings_in(const runtime::Options& from) {
  return {from.min_heap, from.max_heap, from.workers, from.max_pause};
}

void put(const Settings& settings, runtime::Options& into) {
  into.min_heap = settings.min_heap;
  into.max_heap = settings.max_heap;
  into.workers = settings.workers;
  into.max_pause = settings.max_pause;
}

Bytes tighter(Bytes a, Bytes b) { return a == 0 || b == 0 ? a + b : std::min(a, b); }

}  // namespace

constinit platform::Lock tables_lock;
constinit Client client;

// The name is for the tools, and also keeps the runtime from merging kinds that have the same layout.
void Client::define_kind(Kind kind, Layout layout, const char* (*name)() noexcept) {
  const unsigned number = number_of(kind);
  const std::uint32_t scanned = layout == Layout::scanned ? std::uint32_t{detail::scanned} : 0;
  connection_->types[number] = {0, scanned | detail::array, 1, 1, 0, nullptr, name, nullptr};
  layouts_[number] = layout;
  types_[number] = type_of(connection_->types[number]);
  if (types_[number] == nullptr) platform::fatal("no room for the types of libgc.so.1");
}

void Client::connect(Connection& connection) {
  connection_ = &connection;
  define_kind(Kind::pointer_free, Layout::pointer_free, []() noexcept { return "GC_malloc_atomic"; });
  define_kind(Kind::scanned, Layout::scanned, []() noexcept { return "GC_malloc"; });
  define_kind(Kind::uncollectable_pointer_free, Layout::pointer_free,
              []() noexcept { return "GC_malloc_atomic_uncollectable"; });
  types_[number_of(Kind::uncollectable)] = &explicit_type(runtime::Kind::uncollectable);
  layouts_[number_of(Kind::uncollectable)] = Layout::scanned;
  kind_count_.store(kBuiltInKinds, std::memory_order_release);
}

void Client::attach() {
  from_options_ = settings_in(options);
  // Such programs keep their only pointer to a malloc block in an object that is never scanned.
  for (SlotClass& slot_class : explicit_type(runtime::Kind::malloc).classes) slot_class.hides_pointers = true;
}

Kind Client::add_kind(Layout layout) {
  const unsigned number = kind_count_;
  if (number == kMostKinds) return Kind::foreign;
  // The runtime copies the name at once, and the allocation lock guards it until then.
  static constinit std::array<char, 40> name{};
  std::snprintf(name.data(), name.size(), "GC_generic_malloc (kind %u)", number);
  define_kind(static_cast<Kind>(number), layout, []() noexcept -> const char* { return name.data(); });
  if (layout >= Layout::described) has_custom_kinds_ = true;
  kind_count_.store(number + 1, std::memory_order_release);
  return static_cast<Kind>(number);
}

Kind Client::kind_of(const SlotClass* slot_class) const {
  if (slot_class == nullptr) return Kind::foreign;
  const unsigned count = kind_count_.load(std::memory_order_acquire);
  for (unsigned number = 0; number < count; ++number) {
    if (types_[number] == slot_class->type) return static_cast<Kind>(number);
  }
  return Kind::foreign;
}

void Client::request_settings(const Settings& settings) {
  const TablesLocked locked;
  if (std::exchange(requested_, settings) == settings) return;
  // The limit binds even while nothing may be collected. The next checkpoint sets both anew.
  const Bytes limit = tighter(from_options_.max_heap, settings.max_heap);
  ledger.collected_limit = limit != 0 ? limit : kUnlimited;
  ledger.look_again = true;
}

Settings Client::combined() const {
  return {std::max(from_options_.min_heap, applied_.min_heap), tighter(from_options_.max_heap, applied_.max_heap),
          from_options_.workers != 0 ? from_options_.workers : applied_.workers,
          from_options_.max_pause != Duration{} ? from_options_.max_pause : applied_.max_pause};
}

bool Client::apply_settings() {
  {
    const platform::Locked guard(tables_lock);
    if (std::exchange(applied_, requested_) == requested_) return false;
  }
  put(combined(), options);
  return true;
}

void Client::withdraw_settings(runtime::Options& copy) const { put(from_options_, copy); }

void Client::restore_settings(runtime::Options& copy) {
  const platform::Locked guard(tables_lock);
  from_options_ = settings_in(copy);
  put(combined(), copy);
}

// This is not inlined, since a signal handler that switches fibers may return on another thread.
[[gnu::noinline]] bool set_in_call(bool in_call) { return std::exchange(self.in_call, in_call); }

Call::Call() : outer_(std::exchange(self.in_call, true)) {}
Call::~Call() { self.in_call = outer_; }

Permission::Permission(Embedder::Reason reason) {
  if (self.has_lock || *client.connection().disabled != 0) return;
  const bool unexpected = reason == Embedder::Reason::heap_grew && !self.in_call;
  // A program that also uses gc_new must be collected when that allocates.
  if (unexpected && !client.shares_the_heap()) {
    client.ask_for_attention();
    return;
  }
  undisturbed_.emplace();
  if (unexpected) {
    // malloc may be called under any lock, and the holder of the allocation lock may be waiting for that one.
    self.has_lock = true;
    self.has_lock = locked_ = allocation_lock.try_lock();
  } else {
    lock_allocation();
    locked_ = true;
  }
  granted_ = locked_ && (reason == Embedder::Reason::requested || client.hooks().allows_automatic());
  self.has_permission = granted_;
  if (granted_) wait_for_leavers();
}

Permission::~Permission() {
  if (!locked_) return;
  self.has_permission = false;
  unlock_allocation();
}

const char* Permission::refusal() {
  if (*client.connection().disabled != 0) return "the program has disabled collection";
  return self.has_permission ? nullptr : "a program on libgc.so.1 is collected only inside its calls to that library";
}

void lock_allocation() {
  if (std::exchange(self.has_lock, true)) platform::fatal("this thread already holds the allocation lock");
  std::atomic_signal_fence(std::memory_order_seq_cst);
  allocation_lock.lock();
}

void leave_allocation_lock() { unlock_allocation(true); }

bool holds_allocation_lock() { return self.has_lock; }

void lock_for_fork() {
  self.locked_for_fork = !self.has_lock;
  if (!self.locked_for_fork) return;
  lock_allocation();
  wait_for_leavers();  // The child would wait for them in vain.
}

void unlock_after_fork() {
  if (self.locked_for_fork) unlock_allocation();
}

}  // namespace gleaner::libgc
