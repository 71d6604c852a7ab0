// The threads that the program has registered. The runtime stops and scans every thread unasked, so this list serves
// only the calls that name a thread or report on one.
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "compat/layer.hpp"

namespace gleaner::libgc {

/// The reasons for which a thread is held. A new thread waits until its creator has listed it.
inline constexpr std::uint32_t kSuspended = 1, kWorldStopped = 2, kUnlisted = 4;

/// The allocation lock guards the fields that are not atomic.
struct ThreadRecord {
  ThreadRecord* next;
  pthread_t id;
  /// The thread sets these itself. `kernel_id` is zero until it has started.
  std::atomic<pid_t> kernel_id;
  Range stack;
  /// It was made by GC_pthread_create, and its record lasts until it is joined.
  bool awaits_join;
  bool is_being_joined;
  bool has_ended;
  void* (*work)(void*);
  void* argument;

  /// The reasons for which it is held: see compat/suspension.cpp. This is a futex.
  std::atomic<std::uint32_t> holds;
  /// It is suspended, inside GC_do_blocking or not yet started, and will look at `holds` before it touches the heap
  /// again.
  std::atomic<bool> is_at_rest;
};

/// Its user holds the allocation lock.
class ThreadList {
 public:
  void add(ThreadRecord& record);
  /// The record becomes a spare one.
  void remove(ThreadRecord& record);
  void keep_spare(ThreadRecord& record) { record.next = std::exchange(spare_, &record); }
  ThreadRecord* take_spare() { return spare_ != nullptr ? std::exchange(spare_, spare_->next) : nullptr; }
  [[nodiscard]] ThreadRecord* find(pthread_t id) const;
  /// Visits the threads that have not ended. `visit` may not change the list.
  template <class Visit>
  void for_each_living(Visit visit) const {
    for (ThreadRecord* record = first_; record != nullptr; record = record->next) {
      if (!record->has_ended) visit(*record);
    }
  }
  /// In the child of a fork, this forgets every thread but the caller.
  void keep_only(ThreadRecord* own) {
    first_ = own;
    if (own != nullptr) own->next = nullptr;
  }

 private:
  ThreadRecord *first_ = nullptr, *spare_ = nullptr;
};

extern constinit ThreadList thread_list;
/// It is null unless the calling thread is registered.
extern constinit thread_local ThreadRecord* own_record;

// suspension.cpp
/// Sets whether the calling thread is at rest, and gives what held before. It waits while the thread is suspended.
bool set_at_rest(bool at_rest);
void let_go(ThreadRecord& thread, std::uint32_t reason);
/// Call it in the child of a fork, which lacks the threads that would end them.
void forget_suspensions();
int suspend_signal();

}  // namespace gleaner::libgc
