#include "runtime/roots/held_values.hpp"

#include "platform/own_memory.hpp"
#include "platform/threads.hpp"
#include "runtime/roots/kernel_roots.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::runtime {
namespace {

using platform::OwnVector;

/// A signal that is no longer pending may be on its way into the memory of a thread in a safe region. Its value goes
/// when two checks this far apart have found it so.
constexpr Duration kBetweenChecks = std::chrono::milliseconds(500);

struct Key {
  Holder holder;
  Word id;
  int signal = 0;
  pid_t thread = 0;
  bool operator==(const Key&) const = default;
};

/// One more than an index into `entries`, or zero.
using Link = std::uint32_t;

struct Entry {
  Key key;
  Notification notification;
  std::size_t count;
  Link next;
  bool seemed_gone;
};

/// A hash table whose entries are dense, so that a pause costs nothing for those that have gone.
class Table {
 public:
  [[nodiscard]] std::span<Entry> entries() const { return entries_.span(); }

  Entry* find(const Key& key) {
    const Link link = entries_.empty() ? 0 : link_to(key);
    return link == 0 ? nullptr : &entries_[link - 1];
  }

  void add(const Key& key, Notification notification) {
    if (Entry* entry = find(key)) {
      ++entry->count;
      entry->seemed_gone = false;
      return;
    }
    if (entries_.size() == buckets_.size()) grow();
    entries_.push_back({key, notification, 1, 0, false});
    chain(entries_.back());
  }

  /// The last entry takes its place.
  void remove(Entry& entry) {
    const Link place = std::exchange(link_to(entry.key), entry.next);
    if (&entry != &entries_.back()) {
      link_to(entries_.back().key) = place;
      entry = entries_.back();
    }
    entries_.pop_back();
  }

  bool remove_one(const Key& key) {
    Entry* entry = find(key);
    if (entry != nullptr && --entry->count == 0) remove(*entry);
    return entry != nullptr;
  }

  void remove_if(FunctionRef<bool(Entry&)> is_gone) {
    for (std::size_t index = entries_.size(); index-- > 0;) {
      if (is_gone(entries_[index])) remove(entries_[index]);
    }
  }

 private:
  Link& bucket(const Key& key) {
    constexpr Word kGoldenRatio = 0x9e3779b97f4a7c15;
    return buckets_[((key.id * kGoldenRatio) >> 32U) & (buckets_.size() - 1)];
  }

  Link& link_to(const Key& key) {
    Link* link = &bucket(key);
    while (*link != 0 && entries_[*link - 1].key != key) link = &entries_[*link - 1].next;
    return *link;
  }

  void chain(Entry& entry) {
    entry.next = std::exchange(bucket(entry.key), static_cast<Link>(&entry - entries_.begin() + 1));
  }

  void grow() {
    const std::size_t size = std::max<std::size_t>(16, 2 * buckets_.size());
    buckets_.clear();
    buckets_.resize(size);
    for (Entry& entry : entries_) chain(entry);
  }

  OwnVector<Entry> entries_;
  OwnVector<Link> buckets_;
};

// Under `lock`, which is taken in a NoStop, so a pause needs none.
constinit platform::Lock lock;
constinit Table table;
constinit OwnVector<Word> words;
constinit Instant next_check;

struct Access {
  NoStop no_stop;
  platform::Locked<platform::Lock> guard{lock};
};

Key queued_key(Notification sent) { return {Holder::queued_signal, sent.value, sent.signal, sent.thread}; }

/// Remembers the last answers, since many values may wait for one destination.
class PendingSignals {
 public:
  bool has(Notification sent) {
    if (sent.signal < 1 || sent.signal > platform::kLastSignal) return false;
    if (sent.thread != thread_) {
      thread_ = sent.thread;
      pending_ = thread_ == 0 ? platform::pending_signals() : platform::pending_signals_of(thread_);
    }
    return (pending_ & platform::signal_bit(sent.signal)) != 0;
  }

 private:
  pid_t thread_ = -1;
  platform::SignalSet pending_ = 0;
};

void release(const Key& key) {
  const Entry* entry = table.find(key);
  if (entry == nullptr) return;
  const Notification sent = entry->notification;
  table.remove_one(key);
  // A queue's notice to start a thread travels through a socket, where we cannot look for it.
  const bool may_be_under_way = key.holder == Holder::message_queue && sent.signal == 0;
  if (may_be_under_way || PendingSignals().has(sent)) table.add(queued_key(sent), sent);
}

/// For signals that were ignored, merged, or read from a signalfd. The collector blocks them all, so it sees them.
void drop_lapsed_signals() {
  const Instant now = platform::now();
  if (now < next_check) return;
  next_check = now + kBetweenChecks;
  PendingSignals pending;
  table.remove_if([&](Entry& entry) {
    const bool seems_gone = entry.key.holder == Holder::queued_signal && !pending.has(entry.notification);
    return std::exchange(entry.seemed_gone, seems_gone) && seems_gone;
  });
}

}  // namespace

void hold_value(Holder holder, Word id, Notification notification) {
  const Access access;
  release({holder, id});
  if (may_be_pointer(notification.value)) table.add({holder, id}, notification);
}

void hold_value_again(Holder holder, Word id, Word value) {
  if (!may_be_pointer(value)) return;
  const Access access;
  table.add({holder, id}, {value});
}

void release_value(Holder holder, Word id) {
  const Access access;
  release({holder, id});
}

void hold_signal_value(Notification notification) {
  if (!may_be_pointer(notification.value)) return;
  const Access access;
  table.add(queued_key(notification), notification);
}

void release_signal_value(Notification notification) {
  const Access access;
  table.remove_one(queued_key(notification));
}

void note_signal_received(const siginfo_t& info) {
  const Word value = Address::of(info.si_ptr).value();
  if (info.si_code >= 0 || info.si_code == SI_TKILL || info.si_code == SI_TIMER || !may_be_pointer(value)) return;
  const Access access;
  if (info.si_code != SI_QUEUE) {
    if (info.si_code != SI_MESGQ) table.remove_one({Holder::promised_signal, value});
  } else if (!table.remove_one(queued_key({value, info.si_signo, platform::current_thread_id()}))) {
    // The kernel empties a thread's own queue first.
    table.remove_one(queued_key({value, info.si_signo}));
  }
}

void for_each_held_value(FunctionRef<void(Range)> visit) {
  if (table.entries().empty()) return;
  drop_lapsed_signals();
  words.clear();
  for (const Entry& entry : table.entries()) words.push_back(entry.notification.value);
  visit_words(words.span(), visit);
}

void lock_held_values_for_fork() { lock.lock(); }

void unlock_held_values_after_fork(bool in_child) {
  // A child inherits no timer, pending signal or request.
  if (in_child) table.remove_if([](const Entry& /*entry*/) { return true; });
  lock.unlock();
}

}  // namespace gleaner::runtime
