// The calls that leave a value with the kernel or glibc, to be handed back with an event.
#include "entry/notifications.hpp"

#include <aio.h>
#include <mqueue.h>
#include <netdb.h>
#include <pthread.h>

#include <cstdlib>
#include <span>

#include "entry/libc.hpp"
#include "platform/threads.hpp"
#include "runtime/roots/epoll_values.hpp"
#include "runtime/threads/safe_region.hpp"

namespace gleaner::entry {
namespace {

using runtime::Holder;
using runtime::Notification;

constinit std::atomic<std::uint64_t> notice_requests{0};

Word word_of(const volatile void* pointer) { return Address::of(pointer).value(); }

int wait_for_signal(siginfo_t* info, FunctionRef<long()> call) {
  const auto signal = static_cast<int>(block(call));
  if (signal > 0 && info != nullptr) runtime::note_signal_received(*info);
  return signal;
}

/// glibc keeps a request reachable until it has sent the signal, which the program answers with aio_return.
void hold_request(const aiocb* request) {
  if (request->aio_sigevent.sigev_notify != SIGEV_SIGNAL) return;
  runtime::hold_value(Holder::posix_request, word_of(request), notification_of(&request->aio_sigevent));
}

int submit(const aiocb* request, FunctionRef<int()> call) {
  hold_request(request);
  const int result = call();
  runtime::keep_stop_signal();
  if (result != 0) runtime::release_value(Holder::posix_request, word_of(request));
  return result;
}

/// Holds the value of the signal which says that a whole list of requests is done.
void hold_promise(const sigevent* event) {
  if (event == nullptr || event->sigev_notify != SIGEV_SIGNAL) return;
  const Word value = word_of(event->sigev_value.sival_ptr);
  runtime::hold_value_again(Holder::promised_signal, value, value);
}

void hold_list(int mode, std::span<aiocb* const> requests, const sigevent* event) {
  for (const aiocb* request : requests) {
    if (request != nullptr && request->aio_lio_opcode != LIO_NOP) hold_request(request);
  }
  if (mode == LIO_NOWAIT) hold_promise(event);
}

/// Given thread attributes, mq_notify copies them into a malloc block whose address only the kernel keeps. So it is
/// given none, and the thread that it starts passes the notice on to one that has them.
struct RelayedNotice {
  void (*function)(sigval);
  sigval value;
  Bytes stack_size, guard_size;
  int inherits_policy, policy;
  sched_param priority;

  static RelayedNotice* make(const sigevent& event) {
    auto* notice = static_cast<RelayedNotice*>(std::calloc(1, sizeof(RelayedNotice)));
    if (notice == nullptr) return nullptr;
    notice->function = event.sigev_notify_function;
    notice->value = event.sigev_value;
    pthread_attr_getstacksize(event.sigev_notify_attributes, &notice->stack_size);
    pthread_attr_getguardsize(event.sigev_notify_attributes, &notice->guard_size);
    pthread_attr_getinheritsched(event.sigev_notify_attributes, &notice->inherits_policy);
    pthread_attr_getschedpolicy(event.sigev_notify_attributes, &notice->policy);
    pthread_attr_getschedparam(event.sigev_notify_attributes, &notice->priority);
    return notice;
  }

  static void* run(void* self) {
    const RelayedNotice notice = *static_cast<RelayedNotice*>(self);
    std::free(self);
    notice.function(notice.value);
    return nullptr;
  }

  static void relay(sigval self) {
    const auto& notice = *static_cast<const RelayedNotice*>(self.sival_ptr);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, notice.stack_size);
    pthread_attr_setguardsize(&attributes, notice.guard_size);
    pthread_attr_setinheritsched(&attributes, notice.inherits_policy);
    pthread_attr_setschedpolicy(&attributes, notice.policy);
    pthread_attr_setschedparam(&attributes, &notice.priority);
    pthread_t thread = 0;
    pthread_create(&thread, &attributes, run, self.sival_ptr);
  }
};

}  // namespace

Notification notification_of(const sigevent* event) {
  if (event == nullptr || event->sigev_notify == SIGEV_NONE) return {};
  const Word value = word_of(event->sigev_value.sival_ptr);
  if (event->sigev_notify == SIGEV_THREAD) return {value};
  return {value, event->sigev_signo, event->sigev_notify == SIGEV_THREAD_ID ? event->_sigev_un._tid : 0};
}

long queue_signal(pid_t process, Notification notification, FunctionRef<long()> call) {
  if (process != platform::process_id()) return call();
  runtime::hold_signal_value(notification);
  const long result = call();
  if (result != 0) runtime::release_signal_value(notification);
  return result;
}

GLEANER_WRAP(int, sigqueue, pid_t process, int signal, sigval value) {
  return static_cast<int>(queue_signal(process, {word_of(value.sival_ptr), signal},
                                       [&] { return GLEANER_NEXT(sigqueue)(process, signal, value); }));
}

GLEANER_WRAP(int, pthread_sigqueue, pthread_t thread, int signal, sigval value) {
  return static_cast<int>(queue_signal(platform::process_id(),
                                       {word_of(value.sival_ptr), signal, platform::thread_id_of(thread)},
                                       [&] { return GLEANER_NEXT(pthread_sigqueue)(thread, signal, value); }));
}

GLEANER_WRAP(int, sigwaitinfo, const sigset_t* signals, siginfo_t* info) {
  return wait_for_signal(info, [&] { return GLEANER_NEXT(sigwaitinfo)(signals, info); });
}

GLEANER_WRAP(int, sigtimedwait, const sigset_t* signals, siginfo_t* info, const timespec* limit) {
  return wait_for_signal(info, [&] { return GLEANER_NEXT(sigtimedwait)(signals, info, limit); });
}

GLEANER_WRAP(int, epoll_ctl, int instance, int operation, int descriptor, epoll_event* event) {
  const auto next = GLEANER_NEXT(epoll_ctl);
  return static_cast<int>(runtime::epoll_values::control(instance, operation, descriptor, event,
                                                         [&] { return next(instance, operation, descriptor, event); }));
}

GLEANER_WRAP(int, close, int descriptor) {
  runtime::epoll_values::note_closing(descriptor);
  return GLEANER_NEXT(close)(descriptor);
}

GLEANER_WRAP(int, timer_create, clockid_t clock, sigevent* event, timer_t* timer) {
  const int result = GLEANER_NEXT(timer_create)(clock, event, timer);
  runtime::keep_stop_signal();
  if (result == 0) runtime::hold_value(Holder::timer, word_of(*timer), notification_of(event));
  return result;
}

GLEANER_WRAP(int, timer_delete, timer_t timer) {
  // The timer is disarmed first, so that no signal comes after its value is released. The value is released before the
  // timer is deleted, since another timer may then get the id.
  const itimerspec never{};
  const int saved_errno = errno;
  timer_settime(timer, 0, &never, nullptr);
  errno = saved_errno;
  runtime::release_value(Holder::timer, word_of(timer));
  return GLEANER_NEXT(timer_delete)(timer);
}

GLEANER_WRAP(int, mq_notify, mqd_t queue, const sigevent* event) {
  sigevent given = event != nullptr ? *event : sigevent{};
  RelayedNotice* notice = nullptr;
  if (given.sigev_notify == SIGEV_THREAD && given.sigev_notify_attributes != nullptr) {
    notice = RelayedNotice::make(given);
    if (notice == nullptr) return -1;
    given.sigev_notify_function = RelayedNotice::relay;
    given.sigev_notify_attributes = nullptr;
    given.sigev_value.sival_ptr = notice;
  }
  const std::uint64_t turn = ++notice_requests;
  const int result = GLEANER_NEXT(mq_notify)(queue, event != nullptr ? &given : nullptr);
  runtime::keep_stop_signal();
  if (result != 0) {
    std::free(notice);
    return result;
  }
  // The notice may have come at once, and its receiver may have asked for the next. Then either value may be in force.
  const Notification notification = notification_of(&given);
  const runtime::NoStop no_stop;
  if (turn == notice_requests) {
    runtime::hold_value(Holder::message_queue, static_cast<Word>(queue), notification);
  } else {
    runtime::hold_value_again(Holder::promised_signal, notification.value, notification.value);
  }
  return result;
}

GLEANER_WRAP(int, mq_close, mqd_t queue) {
  runtime::release_value(Holder::message_queue, static_cast<Word>(queue));
  return GLEANER_NEXT(mq_close)(queue);
}

GLEANER_WRAP(int, getaddrinfo_a, int mode, gaicb** requests, int count, sigevent* event) {
  if (mode == GAI_NOWAIT) hold_promise(event);
  const int result = GLEANER_NEXT(getaddrinfo_a)(mode, requests, count, event);
  runtime::keep_stop_signal();
  return result;
}

// The two forms of aiocb are the same on a 64-bit system.
#define GLEANER_WRAP_AIO(suffix)                                                                        \
  GLEANER_WRAP(int, aio_read##suffix, aiocb* request) {                                                 \
    return submit(request, [&] { return GLEANER_NEXT(aio_read##suffix)(request); });                    \
  }                                                                                                     \
  GLEANER_WRAP(int, aio_write##suffix, aiocb* request) {                                                \
    return submit(request, [&] { return GLEANER_NEXT(aio_write##suffix)(request); });                   \
  }                                                                                                     \
  GLEANER_WRAP(int, aio_fsync##suffix, int operation, aiocb* request) {                                 \
    return submit(request, [&] { return GLEANER_NEXT(aio_fsync##suffix)(operation, request); });        \
  }                                                                                                     \
  GLEANER_WRAP(ssize_t, aio_return##suffix, aiocb* request) {                                           \
    runtime::release_value(Holder::posix_request, word_of(request));                                    \
    return GLEANER_NEXT(aio_return##suffix)(request);                                                   \
  }                                                                                                     \
  GLEANER_WRAP(int, lio_listio##suffix, int mode, aiocb* const* requests, int count, sigevent* event) { \
    hold_list(mode, {requests, static_cast<std::size_t>(std::max(count, 0))}, event);                   \
    return GLEANER_NEXT(lio_listio##suffix)(mode, requests, count, event);                              \
  }
GLEANER_WRAP_AIO()
GLEANER_WRAP_AIO(64)

}  // namespace gleaner::entry
