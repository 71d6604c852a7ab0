// gleaner doctor: what this kernel and container allow, and what follows from it. It tries each thing for real.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "platform/extent.hpp"
#include "platform/machine.hpp"
#include "platform/mappings.hpp"
#include "platform/pagemap.hpp"
#include "platform/pages.hpp"
#include "platform/write_tracker.hpp"
#include "tools/command.hpp"

namespace gleaner::tools {
namespace {

constexpr const char* kTrackingAdvice = R"(
To enable write tracking, allow the userfaultfd system call. It needs no capability and no sysctl.
  Docker, Podman   add "userfaultfd" to the allowed names in a copy of the default seccomp profile,
                   then run with --security-opt seccomp=THAT_COPY.json
  Kubernetes       name that profile in securityContext.seccompProfile, with type Localhost
  systemd          @system-service has it. Otherwise add it to the unit's SystemCallFilter= list, or take it off
                   a list that begins with ~. A unit with no such line needs none: a new one would forbid all else.
The host's kernel must be Linux 6.7 or later.
)";

constexpr const char* kKilled = "a seccomp filter kills the process that tries";

void print_finding(const char* subject, const std::string& state, const std::string& consequence = "") {
  constexpr int kColumn = 16;
  std::cout << std::left << std::setw(kColumn) << subject << state << '\n';
  if (!consequence.empty()) std::cout << std::setw(kColumn) << "" << consequence << '\n';
}

/// Runs `trial` in a child, since a seccomp filter may kill for a call. Gives why it failed, or nothing.
std::string failure_of(const char* (*trial)()) {
  std::array<int, 2> ends{};
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process for a trial");
  if (child == 0) {
    const rlimit no_core{1, 1};  // Zero would still leave a dump with a program that collects them.
    setrlimit(RLIMIT_CORE, &no_core);
    const char* failure = trial();
    _exit(failure == nullptr || write(ends[1], failure, std::strlen(failure)) > 0 ? 0 : 1);
  }
  close(ends[1]);
  std::array<char, 256> text{};
  const ssize_t length = read(ends[0], text.data(), text.size());
  close(ends[0]);
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS) return kKilled;
  if (status != 0) return "the trial crashed";
  return {text.data(), static_cast<std::size_t>(std::max<ssize_t>(length, 0))};
}

const char* try_memory_map() {
  static constinit platform::Mappings mappings;
  return mappings.read(false);
}

const char* try_page_scan() {
  if (const char* failure = platform::pagemap::open()) return failure;
  const bool works =
      platform::pagemap::scan_private(Range::sized(Address(), kPageBytes), [](Range /*run*/, bool /*present*/) {});
  return works ? nullptr : "it came with Linux 6.7, and is missing or refused";
}

const char* try_tracking() {
  namespace tracker = platform::write_tracker;
  if (const char* failure = tracker::open()) return failure;
  const Range pages = platform::reserve(2 * kPageBytes, kPageBytes);
  const Range second{pages.begin + kPageBytes, pages.end};
  if (!platform::commit(pages) || !tracker::watch(pages)) return "memory cannot be registered with userfaultfd";
  Range seen;
  const bool is_protected = tracker::written(pages, true, [](Range /*run*/) {});
  second.begin.store(1);
  const bool is_read = tracker::written(pages, false, [&](Range run) { seen = run; });
  return is_protected && is_read && seen == second ? nullptr : "the kernel did not report a write correctly";
}

const char* try_residency() {
  unsigned char resident = 0;
  return mincore(Address::of(&resident).down(kPageBytes).as(), kPageBytes, &resident) == 0 ? nullptr : "it is refused";
}

const char* try_counters_page() {
  const int segment = shmget(IPC_PRIVATE, kPageBytes, IPC_CREAT | S_IRUSR | S_IWUSR);
  if (segment < 0) return "System V shared memory is refused, or used up";
  const bool attached = shmat(segment, nullptr, 0) != MAP_FAILED;
  shmctl(segment, IPC_RMID, nullptr);
  return attached ? nullptr : "System V shared memory cannot be attached";
}

/// Gives null, unless the kernel ends the process. The runtime copes with any error from these.
const char* try_other_calls() {
  for (const long call : {SYS_sysinfo, SYS_sched_getaffinity, SYS_getrandom, SYS_sigaltstack, SYS_rt_tgsigqueueinfo,
                          SYS_tgkill, SYS_madvise, SYS_get_robust_list, SYS_getdents64, SYS_prlimit64})
    syscall(call, 0, 0, 0, 0);
  return nullptr;
}

/// What stands between `before` and `after` in a file.
std::string excerpt_of(const char* path, const std::string& before, char after) {
  std::ostringstream content;
  content << std::ifstream(path).rdbuf();
  const std::string text = content.str();
  const std::size_t found = text.find(before);
  if (found == std::string::npos) return "";
  const std::size_t begin = found + before.size();
  return text.substr(begin, text.find(after, begin) - begin);
}

std::string in_mebibytes(Bytes size) { return std::to_string(size / 1_MiB) + " MiB"; }

void examine_resources() {
  const std::string huge = excerpt_of("/sys/kernel/mm/transparent_hugepage/enabled", "[", ']');
  print_finding("huge pages", huge.empty() ? "unknown" : huge,
                huge == "never" ? "A growing heap takes more page faults. \"madvise\" is enough." : "");
  const platform::CgroupLimits limits = platform::cgroup_limits();
  print_finding(
      "memory",
      in_mebibytes(platform::physical_memory()) + (limits.memory != 0 && limits.memory < platform::physical_memory()
                                                       ? ", and the cgroup allows " + in_mebibytes(limits.memory)
                                                       : ", with no lower cgroup limit"),
      "max_heap defaults to what fits in " + in_mebibytes(platform::usable_memory()) + ".");
  print_finding(
      "processors",
      std::to_string(platform::usable_processors()) + (limits.processors != 0 ? ", under a cgroup quota" : ""),
      "workers defaults to no more than that.");
  if (const Bytes space = platform::address_space_limit(); platform::address_space_is_scarce()) {
    print_finding("address space", "limited to " + in_mebibytes(space) + " by ulimit -v",
                  "The heap takes addresses as it grows, and does not give them back.");
  }
  if (excerpt_of("/proc/sys/vm/overcommit_memory", "", '\n') == "2") {
    print_finding("overcommit", "off", "Heap that was used once stays charged to the process.");
  }
}

int examine_machine() {
  utsname system{};
  uname(&system);
  print_finding("kernel", std::string(system.sysname) + " " + system.release);
  const std::string filter = excerpt_of("/proc/self/status", "Seccomp:\t", '\n');
  print_finding("seccomp", filter.empty() ? "unknown" : filter == "0" ? "no filter" : "a filter is active");

  const std::string no_map = failure_of(try_memory_map);
  print_finding("/proc", no_map.empty() ? "readable" : "no: " + no_map,
                no_map.empty() ? "" : "Roots cannot be found, so nothing is collected. Mount /proc.");
  const std::string no_scan = failure_of(try_page_scan);
  print_finding("PAGEMAP_SCAN", no_scan.empty() ? "works" : "no: " + no_scan,
                no_scan.empty() || !no_map.empty() ? "" : "Roots are found page by page, which is slower and as safe.");
  const std::string no_tracking = failure_of(try_tracking);
  print_finding("write tracking", no_tracking.empty() ? "works, through userfaultfd" : "no: " + no_tracking);
  const std::string no_residency = failure_of(try_residency);
  print_finding("mincore", no_residency.empty() ? "works" : "no: " + no_residency,
                no_residency.empty()
                    ? ""
                    : "Shared mappings are read whole, and so are all mappings after a change of user. "
                      "One of over 256 MiB stops collections.");
  const std::string no_counters = failure_of(try_counters_page);
  print_finding("attaching", no_counters.empty() ? "works" : "no: " + no_counters);
  const bool is_deadly = no_counters == kKilled || no_map == kKilled || !failure_of(try_other_calls).empty();

  if (is_deadly) {
    std::cout << "\nThe seccomp filter would kill programs here for a call that the runtime needs. Allow the calls of "
                 "systemd's\n@system-service, or have the filter return an error (SystemCallErrorNumber=EPERM).\n";
    return 1;
  }
  examine_resources();
  if (!no_map.empty()) {
    std::cout << "\nPrograms run here, but their heaps only grow.\n";
    return 1;
  }
  if (no_tracking.empty()) {
    std::cout << (no_residency.empty() && no_counters.empty() ? "\nEverything works here"
                                                              : "\nWithin the limits above, these work here")
              << ": young collections, concurrent marking and short pauses.\n";
  } else {
    std::cout << "\nPrograms give the same results here, but more slowly. Young collections rescan all old objects,\n"
                 "and the heap is marked in a forked snapshot, or else in a whole-heap pause.\n"
              << kTrackingAdvice;
  }
  if (!no_residency.empty())
    std::cout << "\nTo lift the limit on mappings under systemd, add mincore to the unit's SystemCallFilter= list.\n";
  return 0;
}

const Command kDoctorCommand("doctor", "Say what this kernel and container allow, and what follows from it",
                             [](CLI::App& /*app*/) -> Command::Action { return examine_machine; });

}  // namespace
}  // namespace gleaner::tools
