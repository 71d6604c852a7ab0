// File descriptors that the runtime holds in a process that knows nothing of them.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>
#include <string_view>

#include "platform/function_ref.hpp"

namespace gleaner::platform {

/// Gives a number that changes in a forked child, however it was forked, and is never zero.
std::uint64_t process_generation();

/// A descriptor that stays open at a high number. The program may close it, put another file in its place, or fork, so
/// get() checks it each time, and nothing is done to a number that is no longer ours.
class KeptDescriptor {
 public:
  /// Gives the number if it is open, still ours, and was opened by this process. Otherwise the result is negative.
  [[nodiscard]] int get() const;
  [[nodiscard]] int get_even_if_inherited() const { return is_same_file() ? number_ : -1; }
  /// Takes the result of a system call that opens. Gives the new number, or that result if it is an error.
  int adopt(long opened);
  /// Gives get() if that is valid, and otherwise opens `path` for reading. Gives a negated errno on failure.
  int get_or_open(const char* path);
  void close();

 private:
  [[nodiscard]] bool is_same_file() const;

  int number_ = -1;
  dev_t device_ = 0;
  ino_t inode_ = 0;
  std::uint64_t generation_ = 0;
};

inline constexpr std::string_view kTaskFolder = "/proc/self/task/";
/// This holds that folder once a pause has opened it. It is closed at chroot, since `..` leads from it to the old root.
KeptDescriptor& task_folder();

/// Gives the descriptor, or a negated errno.
long open_for_reading(const char* path);
/// Reads as much of a file as fits in `buffer`. The result is empty on failure.
std::string_view read_file(const char* path, std::span<char> buffer);
/// Adds `text` to the end of a file in one write, and creates the file if need be. Gives a negated errno on failure.
long append_to_file(const char* path, std::string_view text);
/// Fills in the path, and gives its length with the final zero, or a negated errno.
long working_directory(std::span<char> path);
/// Passes each name in an open folder that is a number, from the start.
void for_each_numbered_entry(long folder, FunctionRef<void(int)> visit);
/// Passes the next 170 or so, from the folder's position. Gives false at the end.
bool for_next_numbered_entries(long folder, FunctionRef<void(int)> visit);
/// Says why a file under /proc did not open.
const char* explain_proc_error(long error);

}  // namespace gleaner::platform
