#include "platform/libc_calls.hpp"

#include <sys/syscall.h>

#include <array>

#include "platform/loaded_object.hpp"
#include "platform/process_layout.hpp"
#include "platform/stack_walk.hpp"

namespace gleaner::platform {
namespace {

struct Function {
  const char* name;
  long number;
};
// Each makes one system call. Others, such as `nanosleep` and `waitpid`, call these.
// clang-format off
constexpr auto kFunctions = std::to_array<Function>({
    {"read", SYS_read}, {"readv", SYS_readv}, {"write", SYS_write}, {"writev", SYS_writev},
    {"recv", SYS_recvfrom}, {"recvfrom", SYS_recvfrom}, {"recvmsg", SYS_recvmsg}, {"recvmmsg", SYS_recvmmsg},
    {"send", SYS_sendto}, {"sendto", SYS_sendto}, {"sendmsg", SYS_sendmsg}, {"sendmmsg", SYS_sendmmsg},
    {"accept", SYS_accept}, {"accept4", SYS_accept4}, {"connect", SYS_connect},
    {"poll", SYS_poll}, {"ppoll", SYS_ppoll}, {"select", SYS_pselect6}, {"pselect", SYS_pselect6},
    {"epoll_wait", SYS_epoll_wait}, {"epoll_pwait", SYS_epoll_pwait}, {"epoll_pwait2", SYS_epoll_pwait2},
    {"clock_nanosleep", SYS_clock_nanosleep}, {"pause", SYS_pause}, {"sigsuspend", SYS_rt_sigsuspend},
    {"sigtimedwait", SYS_rt_sigtimedwait}, {"msgrcv", SYS_msgrcv}, {"msgsnd", SYS_msgsnd},
    {"wait4", SYS_wait4}, {"waitid", SYS_waitid}, {"syscall", -1}});
// clang-format on

/// The frames are those of the shared instruction's function, the two that lead to it, and the one that names the call.
constexpr int kMostFrames = 4;

/// This says where libc and each of kFunctions lie. It is written once, as the library loads.
struct LibcCode {
  Range whole;
  std::array<Range, kFunctions.size()> functions;
};
constinit LibcCode libc{};

[[gnu::constructor]] void find_functions() {
  libc.whole = libc_range();
  const std::optional<LoadedObject> object = LoadedObject::containing(libc.whole.begin);
  for (std::size_t index = 0; object && index < kFunctions.size(); ++index) {
    libc.functions[index] = object->function(kFunctions[index].name);
  }
}

}  // namespace

std::optional<LibcCall> find_libc_call(const ucontext_t& context) {
  std::optional<Position> position = Position::of(context, true);
  for (int depth = 0; depth < kMostFrames && position && libc.whole.contains(position->code); ++depth) {
    for (std::size_t index = 0; index < kFunctions.size(); ++index) {
      if (libc.functions[index].contains(position->code)) return LibcCall{kFunctions[index].number, depth != 0};
    }
    position = caller_of(*position, libc.whole);
  }
  return {};
}

}  // namespace gleaner::platform
