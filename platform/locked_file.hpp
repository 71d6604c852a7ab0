// A regular file that several processes add to, each while it holds an advisory lock.
#pragma once

#include <span>
#include <string_view>

namespace gleaner::platform {

/// Each function that can fail gives a negated errno.
class LockedFile {
 public:
  /// Opens or creates the file, and waits for its lock.
  explicit LockedFile(const char* path);
  ~LockedFile();
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;

  /// Gives zero if the file is open, and -ESPIPE if it is not a regular file.
  [[nodiscard]] long error() const { return error_; }
  /// Reads as much of the file's start as fits in `buffer`.
  void read_start(std::span<char> buffer) const;
  void truncate(long size) const;
  /// Makes the next write start `distance` bytes before the end, and gives that position.
  [[nodiscard]] long seek_from_end(std::size_t distance) const;
  [[nodiscard]] long write(std::string_view text) const;
  void write_at(long position, std::string_view text) const;

 private:
  long file_, error_;
};

}  // namespace gleaner::platform
