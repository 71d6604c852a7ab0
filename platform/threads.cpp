#include "platform/threads.hpp"

#include <asm/prctl.h>
#include <dirent.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <cerrno>
#include <ctime>

#include "platform/descriptor.hpp"
#include "platform/syscall.hpp"
#include "platform/text.hpp"

namespace gleaner::platform {
namespace {

constexpr std::string_view kTasks = "/proc/self/task/";

class TaskPath {
 public:
  TaskPath(pid_t thread, std::string_view file) {
    constexpr std::size_t kMostDigits = 11;
    char* end = std::copy(kTasks.begin(), kTasks.end(), text_.data());
    end = std::to_chars(end, end + kMostDigits, thread).ptr;
    std::copy(file.begin(), file.end(), end);
  }
  [[nodiscard]] const char* c_str() const { return text_.data(); }

 private:
  std::array<char, 48> text_{};
};

}  // namespace

pid_t process_id() { return static_cast<pid_t>(raw_syscall(SYS_getpid)); }
pid_t current_thread_id() { return static_cast<pid_t>(raw_syscall(SYS_gettid)); }

std::optional<std::size_t> count_threads() {
  constexpr std::size_t kDotEntries = 2;
  struct stat folder {};
  if (raw_syscall(SYS_stat, kTasks.data(), &folder) != 0 || folder.st_nlink <= kDotEntries) return {};
  return folder.st_nlink - kDotEntries;
}

void list_threads(FunctionRef<void(pid_t)> visit) {
  const long folder = open_for_reading(kTasks.data());
  if (folder < 0) return;
  alignas(dirent64) std::array<char, 8_KiB> buffer{};
  for (long size = 0; (size = raw_syscall(SYS_getdents64, folder, buffer.data(), buffer.size())) > 0;) {
    for (const char* next = buffer.data(); next < buffer.data() + size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(next);
      if (const auto thread = static_cast<pid_t>(leading_number(entry->d_name))) visit(thread);
      next += entry->d_reclen;
    }
  }
  raw_syscall(SYS_close, folder);
}

bool thread_exists(pid_t process, pid_t thread) { return raw_syscall(SYS_tgkill, process, thread, 0) != -ESRCH; }

bool thread_is_zombie(pid_t thread) {
  // The link is there but leads nowhere. Unlike reading `stat`, this needs no descriptor.
  const TaskPath link(thread, "/exe");
  struct stat file {};
  char target = 0;
  return raw_syscall(SYS_readlink, link.c_str(), &target, 1) == -ENOENT &&
         raw_syscall(SYS_lstat, link.c_str(), &file) == 0;
}

bool thread_is_kernel_worker(pid_t thread) {
  constexpr std::uint64_t kIoWorker = 0x10, kUserWorker = 0x4000;
  constexpr int kFieldsBeforeFlags = 7;
  std::array<char, 256> buffer{};
  std::string_view text = read_file(TaskPath(thread, "/stat").c_str(), buffer);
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
  // The clock of a thread's processor time, which the kernel brings up to date at each reading.
  constexpr unsigned kThreadSchedulerClock = 6;
  const auto clock = static_cast<clockid_t>((~static_cast<unsigned>(thread) << 3U) | kThreadSchedulerClock);
  timespec first{};
  timespec second{};
  return raw_syscall(SYS_clock_gettime, clock, &first) == 0 && raw_syscall(SYS_clock_gettime, clock, &second) == 0 &&
         first.tv_nsec == second.tv_nsec;
}

BlockedCall blocked_call_of(pid_t thread) {
  std::array<char, 256> buffer{};
  std::string_view text = read_file(TaskPath(thread, "/syscall").c_str(), buffer);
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

bool has_own_thread_locals() {
  // glibc gives the kernel a list head that lies in the thread's descriptor. A clone starts with none.
  Word descriptor = 0;
  Word head = 0;
  Bytes size = 0;
  return raw_syscall(SYS_arch_prctl, ARCH_GET_FS, &descriptor) == 0 &&
         raw_syscall(SYS_get_robust_list, 0, &head, &size) == 0 && head > descriptor && head - descriptor < kPageBytes;
}

void name_current_thread(const char* name) { raw_syscall(SYS_prctl, PR_SET_NAME, name); }

}  // namespace gleaner::platform
