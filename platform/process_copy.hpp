// A forked copy of the process that the program does not notice, and the memory through which the two talk.
//
// The copy has no exit signal, so the program gets no SIGCHLD and its `wait` finds no child. It blocks every signal,
// holds none of the program's descriptors, dumps no core, is the first choice of the out-of-memory killer, and dies
// with the thread that made it. No fork handler runs, so the copy must not use any lock of libc's.
#pragma once

#include <sys/types.h>

#include "platform/function_ref.hpp"
#include "platform/sync.hpp"

namespace gleaner::platform {

/// One thread at a time may use it, and at most one copy exists at a time.
class ProcessCopy {
 public:
  enum class Status : std::uint8_t { running, aborted, ended };

  /// Null, or why this process must not be copied. It makes no system call after the first time.
  static const char* obstacle();
  /// Whether the calling thread's next child would be in another PID namespace, which could end with that child.
  static bool would_change_namespace();
  /// Ends the copy for a process that is about to exit or exec, so that it leaves no zombie. Any thread may call it.
  static void end_before_leaving();

  /// Runs `body` in a copy of the calling thread and of the process's memory. Gives false if the kernel refuses. With
  /// `may_print`, the copy goes on sharing the process's descriptor table, and so can write to standard error.
  [[nodiscard]] bool start(bool may_print, FunctionRef<void()> body);
  /// Whether this process, and not one that it was forked from, has a copy that has yet to be reaped.
  [[nodiscard]] bool exists() const { return id_ != 0 && is_from_this_process(); }
  [[nodiscard]] bool is_from_this_process() const;
  /// A copy that job control has stopped counts as ended.
  [[nodiscard]] Status status();
  void kill();
  /// Says whether a killed copy has gone, and otherwise sleeps for `patience`. The kernel takes about 10 ms to free the
  /// page tables of each GiB of small pages.
  [[nodiscard]] bool reap(Duration patience);

 private:
  /// Zero if there is no copy.
  pid_t id_ = 0;
  std::uint64_t generation_ = 0;
};

/// In the copy: starts a thread that has no thread-locals of its own. It ends with the copy.
void start_bare_thread(Range stack, void (*body)(unsigned number), unsigned number);

/// Zeroed pages that stay shared with a copy. Only one set exists at a time. The result is empty on failure.
Range map_shared_pages(Bytes size);
void unmap_shared_pages();
/// The present set, which is the runtime's own memory and so no root.
Range shared_pages();
/// Moves `pages` to `place`, where they replace what was mapped.
[[nodiscard]] bool move_pages(Range pages, Address place);
void unmap_pages(Range pages);

/// These are futex_wait() and futex_wake() for a word in the shared pages.
void wait_across_processes(const Futex& futex, std::uint32_t expected, Duration timeout);
void wake_across_processes(const Futex& futex);

/// While `wiped` is set, a copy finds zeros in the pages, and the process can write to them without a fault.
void set_wiped_in_copies(Range pages, bool wiped);

/// How a mapping differs from ordinary private memory when the process is copied.
enum class ForkTrait : std::uint8_t {
  /// The copy lacks it, or finds zeros there.
  not_copied,
  /// Copying it could hurt the program. A fork may wait for the reader of the program's userfaultfd, which is stopped,
  /// and a write to a hugetlbfs page that a copy shares may find no page to copy it to.
  must_not_be_copied,
};
/// Passes the mappings that have a trait. The kernel walks every page table for this. Gives false on failure.
[[nodiscard]] bool for_each_fork_trait(FunctionRef<void(Range, ForkTrait)> visit);

/// The page faults that the process has taken without reading from storage.
std::uint64_t minor_faults();

}  // namespace gleaner::platform
