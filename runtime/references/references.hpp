// Weak references, weak maps and when_reclaimed.
//
// A referenced object has a handle, which its block lists. A weak reference names the handle and its generation, so no
// trace looks at weak references, and no pause clears them: the sweeper does, and a reader sweeps its target's block
// first. A weak map's entries hang from the key's handle, and are traced when the key is.
//
// Handles and entries are split into shards by block, each with its own lock, so threads seldom meet.
//
// Callers are in a NoStop or hold the collector lock.
#pragma once

#include <optional>
#include <span>

#include "platform/function_ref.hpp"
#include "runtime/heap/heap_map.hpp"

namespace gleaner::runtime {

detail::weak_handle make_weak(Address target);
Address read_weak(detail::weak_handle handle);
void add_action(const Slot& target, detail::action* action);

detail::weak_table* create_table();
void clear_table(detail::weak_table& table);
void destroy_table(detail::weak_table* table);
void table_set(detail::weak_table& table, Address key, Address value);
std::optional<Address> table_find(detail::weak_table& table, Address key);
bool table_erase(detail::weak_table& table, Address key);
std::size_t table_size(detail::weak_table& table);
/// Gives the number of keys, and writes as many as fit. They are weak, so a key is had only through read_weak().
std::size_t table_keys(detail::weak_table& table, std::span<detail::weak_handle> keys);

/// The object is doomed: weak references to it clear, and its entries in weak maps go.
void clear_references(const Slot& slot);
/// The object is gone: the same, and its actions are queued.
void forget_references(const Slot& slot);
/// The evacuator has copied the object. Call it in a pause.
void move_references(const Slot& from, const Slot& to);
/// Whether an action waits for a doomed object to be freed, since the last call.
bool take_actions_waiting();

/// The values of the weak-map entries whose key is `slot`.
void for_each_attached(const Slot& slot, FunctionRef<void(Address)> visit);
/// Passes the young values of entries whose keys are old. Call it in a young pause.
void for_each_remembered_value(FunctionRef<void(Address)> visit);

/// What a concurrent trace must hear of, since it leaves no mark on a page. It is raised only in pauses.
enum class ReferenceBarrier : std::uint8_t {
  none,
  /// A value put in a weak map, whose key may be marked already.
  values,
  /// Also an unmarked object that a weak reference gave out, since the trace has begun to treat those as dead.
  values_and_reads,
  /// For a snapshot, which needs no values. The first read of an unmarked object marks it, so each is recorded once.
  first_reads,
};
void set_reference_barrier(ReferenceBarrier barrier);
/// Passes what the barrier has recorded as an array of pointers, and forgets it.
void take_barrier_roots(FunctionRef<void(Range)> visit);

void lock_references_for_fork();
void unlock_references_after_fork();

}  // namespace gleaner::runtime
