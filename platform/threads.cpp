#include "platform/threads.hpp"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <cerrno>
#include <ctime>

#include "platform/descriptor.hpp"
#include "platform/lines.hpp"
#include "platform/message.hpp"
#include "platform/text.hpp"
#include "platform/x86_64/bare_threads.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {
namespace {

/// The id of a thread's clock is the complement of the thread's id, above these bits.
constexpr int kClockKindBits = 3;

NumberedPath task_path(pid_t thread, std::string_view file) { return {kTaskFolder, thread, file}; }

std::size_t count_subfolders(long stat_call, auto folder) {
  constexpr std::size_t kDotEntries = 2;
  struct stat status {};
  return raw_syscall(stat_call, folder, &status) == 0 ? saturating_sub(status.st_nlink, kDotEntries) : 0;
}

}  // namespace

pid_t process_id() { return static_cast<pid_t>(raw_syscall(SYS_getpid)); }
pid_t current_thread_id() {
  const long id = raw_syscall(SYS_gettid);
  if (id < 0) fatal("gettid is refused, probably by a seccomp filter, and threads cannot be told apart without it");
  return static_cast<pid_t>(id);
}

pid_t thread_id_of(pthread_t thread) {
  clockid_t clock = 0;
  return pthread_getcpuclockid(thread, &clock) == 0 ? ~(clock >> kClockKindBits) : 0;
}

std::optional<std::size_t> count_threads() {
  const int folder = task_folder().get_or_open(kTaskFolder.data());
  const std::size_t count = folder >= 0 ? count_subfolders(SYS_fstat, folder) : count_threads_by_path();
  return count != 0 ? std::optional(count) : status_number("Threads");
}

std::size_t count_threads_by_path() { return count_subfolders(SYS_stat, kTaskFolder.data()); }

void list_threads(FunctionRef<void(pid_t)> visit) {
  if (const int folder = task_folder().get(); folder >= 0) for_each_numbered_entry(folder, visit);
}

bool thread_exists(pid_t process, pid_t thread) { return raw_syscall(SYS_tgkill, process, thread, 0) != -ESRCH; }

bool is_own_thread(pid_t id) { return raw_syscall(SYS_tgkill, process_id(), id, 0) == 0; }

bool thread_is_zombie(pid_t thread) {
  // The link is there but leads nowhere. Unlike reading `stat`, this needs no descriptor.
  const NumberedPath link = task_path(thread, "/exe");
  struct stat file {};
  char target = 0;
  return raw_syscall(SYS_readlink, link.c_str(), &target, 1) == -ENOENT &&
         raw_syscall(SYS_lstat, link.c_str(), &file) == 0;
}

bool thread_is_kernel_worker(pid_t thread) {
  constexpr std::uint64_t kIoWorker = 0x10, kUserWorker = 0x4000;
  constexpr int kFieldsBeforeFlags = 7;
  std::array<char, 256> buffer{};
  std::string_view text = read_file(task_path(thread, "/stat").c_str(), buffer);
  const std::size_t name_end = text.rfind(')');
  if (name_end == std::string_view::npos) return false;
  text.remove_prefix(name_end);
  for (int field = 0; field < kFieldsBeforeFlags; ++field) take_until(text, ' ');
  const std::uint64_t flags = leading_number(text);
  // Before Linux 6.4 the second bit meant something else, so it counts only together with vhost's name.
  const std::string_view whole(buffer.data(), name_end);
  return (flags & kIoWorker) != 0 || ((flags & kUserWorker) != 0 && whole.find("(vhost-") != std::string_view::npos);
}

bool thread_is_off_processor(pid_t thread) {
  // This clock counts a thread's processor time, and the kernel brings it up to date at each reading.
  constexpr unsigned kThreadSchedulerClock = 6;
  const auto clock = static_cast<clockid_t>((~static_cast<unsigned>(thread) << kClockKindBits) | kThreadSchedulerClock);
  timespec first{};
  timespec second{};
  return raw_syscall(SYS_clock_gettime, clock, &first) == 0 && raw_syscall(SYS_clock_gettime, clock, &second) == 0 &&
         first.tv_nsec == second.tv_nsec;
}

BlockedCall blocked_call_of(pid_t thread) {
  std::array<char, 256> buffer{};
  std::string_view text = read_file(task_path(thread, "/syscall").c_str(), buffer);
  if (text.empty() || text[0] < '0' || text[0] > '9') return {};
  const auto next_word = [&] {
    take_until(text, 'x');
    return leading_number<16>(text);
  };
  BlockedCall call;
  call.number = static_cast<long>(leading_number(text));
  for (Word& argument : call.arguments) argument = next_word();
  call.stack_pointer = Address(next_word());
  call.return_address = Address(next_word());
  return call;
}

SignalSet pending_signals_of(pid_t thread) {
  constexpr std::string_view kLabel = "\nSigPnd:\t";
  std::array<char, 2_KiB> buffer{};
  std::string_view text = read_file(task_path(thread, "/status").c_str(), buffer);
  const std::size_t label = text.find(kLabel);
  if (label == std::string_view::npos) return thread_exists(process_id(), thread) ? ~SignalSet{0} : 0;
  text.remove_prefix(label + kLabel.size());
  return leading_number<16>(text);
}

bool has_own_thread_locals() {
  // glibc gives the kernel a list head that lies in the thread's descriptor. A clone starts with none.
  const Word descriptor = thread_pointer_from_kernel().value();
  Word head = 0;
  Bytes size = 0;
  return descriptor != 0 && raw_syscall(SYS_get_robust_list, 0, &head, &size) == 0 && head > descriptor &&
         head - descriptor < kPageBytes;
}

void name_current_thread(const char* name) { raw_syscall(SYS_prctl, PR_SET_NAME, name); }

}  // namespace gleaner::platform
