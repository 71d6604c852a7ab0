// Wraps syscall(), through which programs reach the calls that the other wrappers cover, and some that libc lacks.

#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <linux/io_uring.h>

#include <bit>
#include <span>

#include "entry/libc.hpp"
#include "entry/memory_calls.hpp"
#include "entry/notifications.hpp"
#include "entry/reads.hpp"
#include "entry/restrictions.hpp"
#include "entry/swap_calls.hpp"
#include "platform/read_buffers.hpp"
#include "platform/write_tracker.hpp"
#include "platform/x86_64/wrapper_stubs.hpp"
#include "runtime/roots/epoll_values.hpp"
#include "runtime/roots/roots.hpp"
#include "runtime/roots/unseen_writers.hpp"
#include "runtime/threads/program_signals.hpp"
#include "runtime/threads/safe_region.hpp"
#include "runtime/threads/service_thread.hpp"

namespace gleaner::entry {
namespace {

using runtime::Holder;

struct Call {
  long number;
  platform::CallArguments arguments;

  template <class T>
  [[nodiscard]] T* pointer(std::size_t index) const {
    return Address(arguments[index]).as<T>();
  }
  [[nodiscard]] int integer(std::size_t index) const { return static_cast<int>(arguments[index]); }

  long operator()() const {
    const auto& [a, b, c, d, e, f] = arguments;
    return next_function<long(long, ...)>(gleaner_next_syscall)(number, a, b, c, d, e, f);
  }
};

long block(Call& call) { return entry::block(call); }

long read_into_buffer(Call& call) { return read_into(platform::ReadBuffers(call.number, call.arguments).span(), call); }

long futex(Call& call) {
  const int operation = call.integer(1) & FUTEX_CMD_MASK;
  return operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET ? block(call) : call();
}

long alone(Call& call) {
  long result = 0;
  runtime::ServiceThread::without_any(true, [&] { result = call(); });
  return result;
}

/// Our threads would keep the process alive if this is the program's last.
long exit_thread(Call& call) {
  { const runtime::NoStop leaves_any_region; }
  runtime::ServiceThread::without_any(false, [] {});
  return call();
}

long control_epoll(Call& call) {
  return runtime::epoll_values::control(call.integer(0), call.integer(1), call.integer(2), call.pointer<epoll_event>(3),
                                        call);
}

long close_descriptor(Call& call) {
  runtime::epoll_values::note_closing(call.integer(0));
  return call();
}

long change_signal_stack(Call& call) {
  return with_errno(runtime::change_program_signal_stack(call.pointer<stack_t>(0), call.pointer<stack_t>(1)));
}

long change_action(Call& call) {
  const auto* wanted = call.pointer<const platform::SignalAction>(1);
  auto* previous = call.pointer<platform::SignalAction>(2);
  platform::SignalAction action = wanted != nullptr ? *wanted : platform::SignalAction{};
  const runtime::HandlerSwap swap(call.integer(0), action.handler, (action.flags & SA_SIGINFO) != 0);
  action.handler = swap.for_kernel();
  action.mask &= platform::kAllButStop;
  if (wanted != nullptr) call.arguments[1] = Address::of(&action).value();
  const long result = call();
  if (result == 0 && previous != nullptr) previous->handler = swap.for_program(previous->handler);
  return result;
}

/// Some libraries pass a bad pointer on purpose, to learn whether it is readable. So the kernel reads the set first.
long change_mask(Call& call) {
  const long result = call();
  if (result == 0 && call.arguments[1] != 0) {
    const platform::SignalSet mask = platform::signal_mask();
    if (mask != (mask & platform::kAllButStop)) platform::set_signal_mask(mask & platform::kAllButStop);
  }
  return result;
}

long queue_with_info(Call& call) {
  const bool to_thread = call.number == SYS_rt_tgsigqueueinfo;
  const auto* info = call.pointer<const siginfo_t>(to_thread ? 3 : 2);
  if (info == nullptr) return call();
  const runtime::Notification notification{Address::of(info->si_ptr).value(), call.integer(to_thread ? 2 : 1),
                                           to_thread ? call.integer(1) : 0};
  return queue_signal(call.integer(0), notification, call);
}

long create_timer(Call& call) {
  const long result = call();
  if (result == 0) {
    runtime::hold_value(Holder::kernel_timer, static_cast<Word>(*call.pointer<int>(2)),
                        notification_of(call.pointer<sigevent>(1)));
  }
  return result;
}

long delete_timer(Call& call) {
  runtime::release_value(Holder::kernel_timer, static_cast<Word>(call.integer(0)));
  return call();
}

/// A request holds three values. Its completion repeats two of them, which therefore name all three.
Word request_id(Word request, Word data, unsigned part) { return request + std::rotl(data, 17) + part; }

void release_request(Word request, Word data) {
  for (unsigned part = 0; part < 3; ++part)
    runtime::release_value(Holder::kernel_request, request_id(request, data, part));
}

long submit_requests(Call& call) {
  const auto count = static_cast<long>(call.arguments[1]);
  if (count <= 0 || call.arguments[2] == 0) return call();
  const std::span requests(call.pointer<const iocb* const>(2), static_cast<std::size_t>(count));
  for (const iocb* request : requests) {
    const Word address = Address::of(request).value();
    unsigned part = 0;
    for (const Word value : {address, Word{request->aio_data}, Word{request->aio_buf}}) {
      runtime::hold_value_again(Holder::kernel_request, request_id(address, request->aio_data, part++), value);
    }
  }
  const long accepted = call();
  for (const iocb* refused : requests.subspan(static_cast<std::size_t>(std::max(accepted, 0L)))) {
    release_request(Address::of(refused).value(), refused->aio_data);
  }
  return accepted;
}

long collect_events(Call& call) {
  const long count = block(call);
  for (const io_event& event : std::span(call.pointer<io_event>(3), static_cast<std::size_t>(std::max(count, 0L)))) {
    release_request(event.obj, event.data);
  }
  return count;
}

long change_memory(Call& call) {
  const std::optional<long> result =
      runtime::intercept_memory_call(call.number, std::bit_cast<std::array<long, 6>>(call.arguments));
  return result ? with_errno(*result) : call();
}

long change_root(Call& call) { return entry::change_root(call); }

long set_up_native_aio(Call& call) {
  const long result = call();
  if (result == 0) runtime::note_native_aio();
  return result;
}

/// A ring whose memory is the program's own has no mapping by which a pause could tell, and one that the kernel polls
/// need never be entered.
long set_up_ring(Call& call) {
  constexpr unsigned kNoMapping = 1U << 14;  // This is IORING_SETUP_NO_MMAP, which came with Linux 6.5.
  const long result = call();
  if (result >= 0 && (call.pointer<const io_uring_params>(1)->flags & (kNoMapping | IORING_SETUP_SQPOLL)) != 0)
    runtime::note_io_uring();
  return result;
}

/// The ring may be closed again before the next pause, though it has written behind a cycle's back. Programs test
/// whether the kernel allows rings by setting up a plain one, or by entering none, and neither writes anything.
long enter_ring(Call& call) {
  if (call.integer(0) >= 0) runtime::note_io_uring();
  return block(call);
}

long restrict(Call& call) { return restrict_process(call.number, call.arguments, call); }

using Handler = long (*)(Call&);
constexpr std::size_t kNumbers = 512;

constexpr Handler handler_for(long number) {
  switch (number) {
    case SYS_futex:
      return futex;
    // clang-format off
    case SYS_futex_waitv: case SYS_nanosleep: case SYS_clock_nanosleep: case SYS_pause: case SYS_rt_sigsuspend:
    case SYS_rt_sigtimedwait: case SYS_poll: case SYS_ppoll: case SYS_select: case SYS_pselect6: case SYS_epoll_wait:
    case SYS_epoll_pwait: case SYS_epoll_pwait2:
    case SYS_write: case SYS_writev: case SYS_recvfrom: case SYS_recvmsg: case SYS_recvmmsg: case SYS_sendto:
    case SYS_sendmsg: case SYS_sendmmsg: case SYS_accept: case SYS_accept4: case SYS_connect: case SYS_sendfile:
    case SYS_splice: case SYS_wait4: case SYS_waitid: case SYS_msgrcv: case SYS_msgsnd: case SYS_semop:
    case SYS_semtimedop:
      return block;
    case SYS_read: case SYS_pread64: case SYS_readv: case SYS_preadv: case SYS_preadv2:
      return read_into_buffer;
    // clang-format on
    case SYS_unshare:
    case SYS_setns:
    case SYS_fork:
    case SYS_clone:
    case SYS_clone3:
      return alone;
    case SYS_mmap:
    case SYS_munmap:
    case SYS_mremap:
    case SYS_mprotect:
    case SYS_pkey_mprotect:
    case SYS_madvise:
    case SYS_mlock:
    case SYS_mlock2:
    case SYS_mlockall:
    case SYS_ioctl:
      return change_memory;
    case SYS_io_setup:
      return set_up_native_aio;
    case SYS_chroot:
    case SYS_pivot_root:
      return change_root;
    case SYS_io_uring_enter:
      return enter_ring;
    case SYS_io_uring_setup:
      return set_up_ring;
    case SYS_prctl:
    case SYS_seccomp:
    case SYS_setrlimit:
    case SYS_prlimit64:
      return restrict;
    case SYS_exit:
      return exit_thread;
    case SYS_epoll_ctl:
      return control_epoll;
    case SYS_close:
      return close_descriptor;
    case SYS_sigaltstack:
      return change_signal_stack;
    case SYS_rt_sigaction:
      return change_action;
    case SYS_rt_sigprocmask:
      return change_mask;
    case SYS_rt_sigqueueinfo:
    case SYS_rt_tgsigqueueinfo:
      return queue_with_info;
    case SYS_timer_create:
      return create_timer;
    case SYS_timer_delete:
      return delete_timer;
    case SYS_io_submit:
      return submit_requests;
    case SYS_io_getevents:
    case SYS_io_pgetevents:
      return collect_events;
    default:
      return nullptr;
  }
}

}  // namespace

extern "C" {

[[gnu::used]] constinit std::array<bool, kNumbers> gleaner_handled_syscalls = [] {
  std::array<bool, kNumbers> handled{};
  for (std::size_t number = 0; number < kNumbers; ++number) handled[number] = handler_for(static_cast<long>(number));
  return handled;
}();

[[gnu::used]] long gleaner_handle_syscall(long number, Word a, Word b, Word c, Word d, Word e, Word f) {
  Call call{number, {a, b, c, d, e, f}};
  return handler_for(number)(call);
}
}

GLEANER_SYSCALL_STUB(gleaner_handled_syscalls, gleaner_handle_syscall)

}  // namespace gleaner::entry
