// The terms on which the heap is collected once a guest is attached.
//
// A guest's programs were written for a collector that acts only inside its own calls. Between two of those, a program
// with one thread may read a weak link twice, or hold a pointer in disguise. So a pause that finds objects dead happens
// only on a thread that has the Turn: never in the background, and not inside malloc. The rest of a cycle still runs
// beside the program.
#pragma once

#include <optional>

#include "libgc/abi.hpp"
#include "platform/sync.hpp"
#include "runtime/heap/heap_map.hpp"
#include "runtime/threads/program_signals.hpp"

namespace gleaner::libgc {

using namespace runtime;
using namespace abi;
using abi::Kind;  // The runtime has a Kind of its own.

/// Null until a guest is attached. Stored once, with release, under the collector lock.
extern constinit std::atomic<Link*> attached;
inline bool is_attached() { return attached.load(std::memory_order_acquire) != nullptr; }
/// Guards the guest's settings, finalizers, links and roots. Taken in a NoStop or with the collector lock, so a pause
/// needs none. Only the lock of own memory is taken under it.
extern constinit platform::Lock tables_lock;

/// Registers the guest's types. Call it outside any NoStop, before attach().
void register_types(Link& link);
/// Needs the collector lock.
void attach(Link& link);
Kind kind_of(const Slot& slot);

void request_settings(const Settings& settings);
/// Puts new settings into the options, and says whether there were any. Needs the collector lock, as does the next.
bool apply_settings();
double headroom_scale();

/// Sets whether this thread is in a Call, and gives what held before.
bool set_in_call(bool in_call);

/// Around a call of the guest's in which its program expects a collection.
class Call {
 public:
  Call();
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

 private:
  bool outer_;
};

/// The right to reclaim, with the allocation lock. Always granted when there is no guest. Take it outside any NoStop,
/// before the collector lock.
class [[nodiscard]] Turn {
 public:
  enum class Reason : std::uint8_t { growth, demand };
  explicit Turn(Reason reason);
  ~Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  explicit operator bool() const { return granted_; }

 private:
  /// A handler that jumped away would take the lock along.
  std::optional<Undisturbed> undisturbed_;
  bool locked_ = false;
  bool granted_ = true;
};

/// Null, or why this thread may not reclaim now. Only an answer given in the pause is final.
const char* refusal();

void lock_allocation();
void unlock_allocation();
bool holds_allocation_lock();
/// The allocation lock is the outermost of all.
void lock_for_fork();
void unlock_after_fork();

}  // namespace gleaner::libgc
