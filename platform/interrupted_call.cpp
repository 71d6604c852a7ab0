#include "platform/interrupted_call.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <cerrno>
#include <csignal>
#include <span>

#include "platform/libc_calls.hpp"
#include "platform/sync.hpp"
#include "platform/x86_64/machine_code.hpp"
#include "platform/x86_64/syscall.hpp"
#include "platform/x86_64/system_call_context.hpp"

namespace gleaner::platform {
namespace {

constexpr long kTryAgain = -512;  // The kernel never gives this.

enum class Timeout : std::uint8_t {
  none,  // There is none, or it is absolute, or the kernel counts it down in place.
  milliseconds,
  timespec,
  sleep,  // It is a timespec, and the next argument says where to report the time left.
  receive,
  send,
};
struct Rule {
  Timeout timeout;
  unsigned argument = 0;
};

/// Gives nothing for calls that do not block, or that must not be made twice.
std::optional<Rule> rule_for(long number, const CallArguments& arguments) {
  constexpr Word kIoUringExtendedArgument = 8;
  switch (number) {
    case SYS_nanosleep:
      return Rule{Timeout::sleep, 0};
    case SYS_clock_nanosleep: {
      const auto clock = static_cast<clockid_t>(arguments[0]);
      const bool is_processor_time = clock < 0 || clock == CLOCK_PROCESS_CPUTIME_ID;
      return Rule{(arguments[1] & TIMER_ABSTIME) != 0 || is_processor_time ? Timeout::none : Timeout::sleep, 2};
    }
    case SYS_poll:
      return Rule{Timeout::milliseconds, 2};
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
      return Rule{Timeout::milliseconds, 3};
    case SYS_rt_sigtimedwait:
      return Rule{Timeout::timespec, 2};
    case SYS_epoll_pwait2:
    case SYS_semtimedop:
      return Rule{Timeout::timespec, 3};
    case SYS_io_getevents:
    case SYS_io_pgetevents:
      return Rule{Timeout::timespec, 4};
    case SYS_futex: {
      const int operation = static_cast<int>(arguments[1]) & FUTEX_CMD_MASK;
      if (operation != FUTEX_WAIT && operation != FUTEX_WAIT_BITSET) return {};
      return Rule{operation == FUTEX_WAIT ? Timeout::timespec : Timeout::none, 3};
    }
    case SYS_io_uring_enter:
      if ((arguments[3] & kIoUringExtendedArgument) != 0) return {};
      return Rule{Timeout::none};
    case SYS_read:
    case SYS_readv:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_recvmmsg:
    case SYS_accept:
    case SYS_accept4:
      return Rule{Timeout::receive};
    case SYS_write:
    case SYS_writev:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendmmsg:
    case SYS_sendfile:
    case SYS_connect:
      return Rule{Timeout::send};
    case SYS_select:
    case SYS_pselect6:
    case SYS_ppoll:
    case SYS_pause:
    case SYS_rt_sigsuspend:
    case SYS_msgrcv:
    case SYS_msgsnd:
    case SYS_semop:
    case SYS_wait4:
    case SYS_waitid:
    case SYS_flock:
    case SYS_ioctl:
      return Rule{Timeout::none};
    default:
      return {};
  }
}

Duration to_duration(const timespec& time) {
  constexpr time_t kCentury = time_t{100} * 365 * 24 * 3600;
  return std::chrono::seconds(std::min(time.tv_sec, kCentury)) + Duration(time.tv_nsec);
}

Duration time_left(Rule rule, const CallArguments& arguments) {
  const Word argument = arguments[rule.argument];
  switch (rule.timeout) {
    case Timeout::none:
      break;
    case Timeout::milliseconds:
      return static_cast<int>(argument) < 0 ? kForever : std::chrono::milliseconds(static_cast<int>(argument));
    case Timeout::sleep:
      if (const Address left{arguments[rule.argument + 1]}) return to_duration(*left.as<timespec>());
      [[fallthrough]];
    case Timeout::timespec:
      return argument == 0 ? kForever : to_duration(*Address(argument).as<timespec>());
    case Timeout::receive:
    case Timeout::send: {
      timeval limit{};
      socklen_t size = sizeof limit;
      const int option = rule.timeout == Timeout::receive ? SO_RCVTIMEO : SO_SNDTIMEO;
      raw_syscall(SYS_getsockopt, arguments[0], SOL_SOCKET, option, &limit, &size);
      const Duration timeout = to_duration({limit.tv_sec, 0}) + std::chrono::microseconds(limit.tv_usec);
      if (timeout != Duration::zero()) return timeout;
    }
  }
  return kForever;
}

/// The buffers of a call that blocks until it has moved all their bytes.
class Transfer {
 public:
  Transfer(long number, const CallArguments& arguments) : single_{Address(arguments[1]).as(), arguments[2]} {
    if (number == SYS_write || number == SYS_sendto ||
        (number == SYS_recvfrom && (arguments[3] & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL)) {
      pieces_ = {&single_, 1};
      flags_ = number == SYS_write ? 0 : arguments[3];
    } else if (number == SYS_writev) {
      pieces_ = {Address(arguments[1]).as<const iovec>(), arguments[2]};
    } else if (number == SYS_sendmsg) {
      const msghdr& message = *Address(arguments[1]).as<const msghdr>();
      pieces_ = {message.msg_iov, message.msg_iovlen};
      flags_ = arguments[2];
    }
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  [[nodiscard]] Word flags() const { return flags_; }
  /// Gives the rest of the first buffer that `done` bytes do not fill.
  [[nodiscard]] Range after(Bytes done) const {
    for (const iovec& piece : pieces_) {
      if (done < piece.iov_len) return Range::sized(Address::of(piece.iov_base) + done, piece.iov_len - done);
      done -= piece.iov_len;
    }
    return {};
  }

 private:
  iovec single_;
  std::span<const iovec> pieces_;
  Word flags_ = 0;
};

bool was_cut_short(long number, const CallArguments& arguments, Bytes done) {
  const Transfer transfer(number, arguments);
  if (transfer.after(done).empty() || (transfer.flags() & MSG_DONTWAIT) != 0) return false;
  const Word descriptor = arguments[0];
  int type = SOCK_STREAM;
  socklen_t size = sizeof type;
  raw_syscall(SYS_getsockopt, descriptor, SOL_SOCKET, SO_TYPE, &type, &size);
  struct stat file {};
  return type == SOCK_STREAM && (raw_syscall(SYS_fcntl, descriptor, F_GETFL) & O_NONBLOCK) == 0 &&
         raw_syscall(SYS_fstat, descriptor, &file) == 0 && !S_ISREG(file.st_mode) && !S_ISBLK(file.st_mode);
}

struct Origin {
  /// This is negative if the call is not known.
  long number;
  bool is_shared_cancellation_point = false;
};

Origin find_origin(const ucontext_t& context, Address instruction, const CallArguments& arguments, Range libc) {
  if (!libc.contains(instruction)) return {decode_syscall_number(instruction)};
  const std::optional<LibcCall> call = find_libc_call(context);
  if (call && call->number >= 0) return {call->number, call->is_shared};
  if (const long number = decode_syscall_number(instruction); number >= 0) return {number};
  // The functions that wait for semaphores, condition variables and threads are not exported, but no other call has
  // such arguments.
  const bool is_futex_wait = (arguments[1] & ~Word{FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME}) == FUTEX_WAIT_BITSET &&
                             arguments[4] == 0 && static_cast<std::uint32_t>(arguments[5]) == FUTEX_BITSET_MATCH_ANY;
  return is_futex_wait ? Origin{SYS_futex, !call} : Origin{-1};
}

}  // namespace

bool InterruptedCall::has_relative_timeout() const {
  return time_left(rule_for(number, arguments).value_or(Rule{}), arguments) != kForever;
}

bool InterruptedCall::may_change_mappings() const { return number == SYS_ioctl; }

void InterruptedCall::rewind(ucontext_t& context) const { repeat_syscall(context, return_address, number); }

void InterruptedCall::fail(ucontext_t& context) const {
  end_syscall(context, return_address, -EINTR);
  make_result_final(context);
}

std::optional<InterruptedCall> find_interrupted_call(const ucontext_t& context, const BlockedCall& seen, Range libc) {
  const Address next = syscall_return_address(context);
  const Address instruction = next - kSyscallBytes;
  const Address at = program_counter(context);
  if ((at != next && at != instruction) || !is_syscall(instruction)) return {};

  const CallArguments arguments = syscall_arguments(context);
  if (at == instruction) {
    const long number = syscall_number_or_result(context);
    if (!rule_for(number, arguments)) return {};
    return InterruptedCall{Interruption::restarted,
                           number,
                           arguments,
                           -EINTR,
                           next,
                           find_origin(context, instruction, arguments, libc).is_shared_cancellation_point};
  }
  const long result = syscall_number_or_result(context);
  if (result != -EINTR && result <= 0) return {};

  const bool was_seen = seen.number >= 0 && seen.return_address == next &&
                        seen.stack_pointer == stack_pointer(context) && seen.arguments == arguments;
  const Origin origin = find_origin(context, instruction, arguments, libc);
  const long number = was_seen ? seen.number : origin.number;
  const std::optional<Rule> rule = rule_for(number, arguments);
  if (!rule) return {};
  // Two paths might share one instruction, and a read taken for a write would do harm. In libc the call is known for
  // sure.
  const bool moves_data = rule->timeout == Timeout::receive || rule->timeout == Timeout::send;
  if (moves_data && !was_seen && !libc.contains(instruction)) return {};
  if (result != -EINTR && !was_cut_short(number, arguments, static_cast<Bytes>(result))) return {};
  return InterruptedCall{result == -EINTR ? Interruption::failed : Interruption::cut_short,
                         number,
                         arguments,
                         result,
                         next,
                         origin.is_shared_cancellation_point};
}

void make_result_final(ucontext_t& context) {
  const Address next = program_counter(context);
  if (syscall_return_address(context) == next && is_syscall(next - kSyscallBytes)) forget_syscall(context);
}

void retry_guarded_syscall(ucontext_t& context) {
  const Address next = program_counter(context);
  if (syscall_number_or_result(context) == -EINTR && syscall_return_address(context) == next)
    end_syscall(context, next, kTryAgain);
}

long finish_call(const InterruptedCall& call, const volatile std::uint32_t& flags, std::uint32_t mask) {
  const Rule rule = rule_for(call.number, call.arguments).value_or(Rule{});
  const Duration timeout = time_left(rule, call.arguments);
  const Instant start = timeout == kForever ? Instant() : now();
  const Transfer transfer(call.number, call.arguments);
  Bytes done = call.how == Interruption::cut_short ? static_cast<Bytes>(call.result) : 0;

  for (;;) {
    long number = call.number;
    CallArguments arguments = call.arguments;
    if (done != 0) {
      const Range rest = transfer.after(done);
      if (rest.empty()) return static_cast<long>(done);
      number = number == SYS_writev ? SYS_write : number == SYS_sendmsg ? SYS_sendto : number;
      arguments = {arguments[0], rest.begin.value(), rest.size(), transfer.flags(), 0, 0};
    }
    timespec limit{};
    if (timeout != kForever) {
      const Duration left = std::max(timeout - (now() - start), Duration::zero());
      if (rule.timeout == Timeout::milliseconds) {
        arguments[rule.argument] = static_cast<Word>(std::chrono::ceil<std::chrono::milliseconds>(left).count());
      } else if (rule.timeout == Timeout::timespec || rule.timeout == Timeout::sleep) {
        const auto seconds = std::chrono::floor<std::chrono::seconds>(left);
        limit = {seconds.count(), (left - seconds).count()};
        arguments[rule.argument] = Address::of(&limit).value();
      } else if (left == Duration::zero()) {
        return done != 0 ? static_cast<long>(done) : number == SYS_connect ? -EINPROGRESS : -EAGAIN;
      }
    }

    const long result = gleaner_guarded_syscall(number, arguments, flags, mask);
    if (result == kTryAgain) continue;
    if (result <= 0) {
      if (done != 0) return static_cast<long>(done);
      return number == SYS_connect && result == -EALREADY ? -EINPROGRESS : result;
    }
    if (done == 0 && !was_cut_short(number, arguments, static_cast<Bytes>(result))) return result;
    done += static_cast<Bytes>(result);
    mask = ~0U;  // Any handler ends a transfer that has begun.
  }
}

}  // namespace gleaner::platform
