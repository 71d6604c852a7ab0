#include "runtime/roots/epoll_values.hpp"

#include "platform/epoll.hpp"
#include "platform/own_memory.hpp"
#include "runtime/roots/kernel_roots.hpp"
#include "runtime/threads/program_signals.hpp"
#include "runtime/threads/safepoint.hpp"
#include "runtime/threads/thread_registry.hpp"

namespace gleaner::runtime::epoll_values {
namespace {

using platform::Locked;
using platform::OwnVector;

/// One more than an index into `registrations`, or zero.
using Link = std::uint32_t;

struct Registration {
  int instance;
  /// The next for the same descriptor, or the next unused one.
  Link next;
};

struct Descriptor {
  Link first;
  bool is_instance;
};

/// Up to this many descriptors and registrations, a pause can afford to ask the kernel.
constexpr std::size_t kSmallProcess = 256;

// Under `lock`, which is taken in a NoStop, so a pause needs none.
constinit platform::Lock lock;
constinit OwnVector<Descriptor> descriptors;
constinit OwnVector<Registration> registrations;
constinit OwnVector<Word> values;  // Beside `registrations`.
constinit Link unused = 0;
constinit std::size_t registered = 0;
constinit OwnVector<Word> doubtful;
/// Events since the last inquiry that may have ended a doubtful registration.
constinit std::size_t doubts = 0;

/// A hint, so that programs that keep no pointers in epoll pay nothing in close.
constinit std::atomic<bool> in_use{false};
/// Whoever sets it owns `suspects`, and alone may remove from `doubtful`.
constinit std::atomic<bool> inquiring{false};
struct Suspect {
  Word value;
  bool held;
};
constinit OwnVector<Suspect> suspects;

/// Held across the system call, so that the table sees the changes to one descriptor in the kernel's order.
struct alignas(64) OrderLock : platform::Lock {};
constinit std::array<OrderLock, 32> order_locks{};

Descriptor& entry_for(int descriptor) {
  const auto index = static_cast<std::size_t>(descriptor);
  if (index >= descriptors.size()) descriptors.resize(index + 1);
  return descriptors[index];
}

/// The link that leads to the registration, or the zero at the end of the descriptor's list.
Link& find(Descriptor& descriptor, int instance) {
  Link* link = &descriptor.first;
  while (*link != 0 && registrations[*link - 1].instance != instance) link = &registrations[*link - 1].next;
  return *link;
}

Word remove(Link& link) {
  const Link index = link - 1;
  link = std::exchange(registrations[index].next, unused);
  unused = index + 1;
  const Word value = std::exchange(values[index], 0);
  if (--registered == 0) {
    registrations.clear();
    values.clear();
    unused = 0;
  }
  return value;
}

void put_in_doubt(Link& link) {
  doubtful.push_back(remove(link));
  ++doubts;
}

void add(int instance, int descriptor, Word value) {
  if (unused == 0) {
    registrations.push_back({});
    values.push_back(0);
    unused = static_cast<Link>(values.size());
  }
  const Link link = std::exchange(unused, registrations[unused - 1].next);
  entry_for(instance).is_instance = true;
  registrations[link - 1] = {instance, std::exchange(entry_for(descriptor).first, link)};
  values[link - 1] = value;
  ++registered;
  in_use.store(true, std::memory_order_relaxed);
}

void record(int instance, int operation, int descriptor, Word value) {
  if (Link& link = find(entry_for(descriptor), instance); link == 0) {
    if (operation != EPOLL_CTL_ADD && !doubtful.empty()) ++doubts;
  } else if (operation == EPOLL_CTL_ADD) {
    put_in_doubt(link);  // The number was closed behind our back.
  } else {
    remove(link);
  }
  if (may_be_pointer(value)) add(instance, descriptor, value);
}

std::size_t inquiry_cost() { return descriptors.size() + registered + doubtful.size(); }

/// Drops the doubtful values that the kernel no longer has. `locked` runs its argument with the table to itself.
void inquire(FunctionRef<void(FunctionRef<void()>)> locked) {
  if (is_borrowed_process() || inquiring.exchange(true, std::memory_order_acquire)) return;
  locked([] {
    doubts = 0;
    suspects.clear();
    for (const Word value : doubtful) suspects.push_back({value, false});
  });
  const auto find_suspect = [](Word value) {
    return std::partition_point(suspects.begin(), suspects.end(), [&](Suspect s) { return s.value < value; });
  };
  bool complete = false;
  // The caller's stack may be a small fiber's, and pauses need not wait for this.
  run_as_collector([&] {
    std::sort(suspects.begin(), suspects.end(), [](Suspect a, Suspect b) { return a.value < b.value; });
    complete = platform::for_each_epoll_value([&](Word value) {
      Suspect* suspect = find_suspect(value);
      if (suspect != suspects.end() && suspect->value == value) suspect->held = true;
    });
  });
  if (complete) {
    locked([] {
      // Those that came meanwhile follow the suspects.
      Word* end = doubtful.begin();
      for (const Suspect suspect : suspects) {
        if (suspect.held) *end++ = suspect.value;
      }
      end = std::copy(doubtful.begin() + suspects.size(), doubtful.end(), end);
      doubtful.resize(static_cast<std::size_t>(end - doubtful.begin()));
    });
  }
  inquiring.store(false, std::memory_order_release);
}

/// Outside a pause, and only once the doubts have paid for it.
void inquire_if(bool is_due) {
  if (!is_due || gate.depth != 0) return;
  inquire([](FunctionRef<void()> step) {
    const NoStop no_stop;
    const Locked guard(lock);
    step();
  });
}

bool inquiry_is_due() { return doubts > std::max(kSmallProcess, inquiry_cost() / 2); }

}  // namespace

long control(int instance, int operation, int descriptor, const epoll_event* event, FunctionRef<long()> call) {
  bool is_due = false;
  {
    const NoStop no_stop;
    const Locked order(order_locks[static_cast<unsigned>(descriptor) % order_locks.size()]);
    if (const long result = call(); result != 0) return result;
    const Word value = operation == EPOLL_CTL_DEL ? 0 : event->data.u64;
    if (!may_be_pointer(value) && !in_use.load(std::memory_order_relaxed)) return 0;
    const Locked guard(lock);
    record(instance, operation, descriptor, value);
    is_due = inquiry_is_due();
  }
  inquire_if(is_due);
  return 0;
}

void note_closing(int descriptor) {
  if (descriptor < 0 || !in_use.load(std::memory_order_relaxed)) return;
  bool is_due = false;
  {
    const NoStop no_stop;
    const Locked guard(lock);
    is_due = inquiry_is_due();
    if (!doubtful.empty()) ++doubts;
    if (static_cast<std::size_t>(descriptor) < descriptors.size()) {
      Descriptor& closed = entry_for(descriptor);
      while (closed.first != 0) put_in_doubt(closed.first);
      if (std::exchange(closed.is_instance, false)) {
        for (Descriptor& other : descriptors) {
          if (Link& link = find(other, descriptor); link != 0) put_in_doubt(link);
        }
      }
    }
  }
  inquire_if(is_due);
}

void for_each(FunctionRef<void(Range)> visit) {
  if (!handlers_are_wrapped()) {
    // We saw none of the program's calls. What an earlier pause found stays if the kernel cannot be asked now.
    const std::size_t earlier = doubtful.size();
    if (platform::for_each_epoll_value([](Word value) { doubtful.push_back(value); })) {
      std::copy(doubtful.begin() + earlier, doubtful.end(), doubtful.begin());
      doubtful.resize(doubtful.size() - earlier);
    }
  } else if (doubts != 0 && inquiry_cost() <= kSmallProcess) {
    inquire([](FunctionRef<void()> step) { step(); });
  }
  visit_words(values.span(), visit);
  visit_words(doubtful.span(), visit);
}

void lock_for_fork() { lock.lock(); }

void unlock_after_fork(bool in_child) {
  if (in_child) {
    for (OrderLock& order : order_locks) new (&order) OrderLock;
    inquiring = false;
  }
  lock.unlock();
}

}  // namespace gleaner::runtime::epoll_values
