// Files and sockets that the runtime has open only during one call.
#pragma once

#include <span>
#include <string_view>

#include "platform/units.hpp"

namespace gleaner::platform {

/// Owns a descriptor, or holds the negated errno of the call that failed to give one.
class PlainFile {
 public:
  explicit PlainFile(long descriptor) : descriptor_(descriptor) {}
  ~PlainFile();
  PlainFile(const PlainFile&) = delete;
  PlainFile& operator=(const PlainFile&) = delete;

  static PlainFile in_memory();
  /// Makes a new file that only its owner may read.
  static PlainFile create(const char* path);

  [[nodiscard]] long descriptor() const { return descriptor_; }
  /// Gives null if it is open.
  [[nodiscard]] const char* failure() const;
  /// Reads once, and says whether that filled `bytes`.
  [[nodiscard]] bool receive(Range bytes) const;
  /// Reads as much of the file's start as fits in `buffer`.
  [[nodiscard]] std::string_view read_start(std::span<char> buffer) const;

 private:
  long descriptor_;
};

void remove_file(const char* path);
bool is_executable(const char* path);
/// Puts `saved` in the place of standard error, if the program has closed that.
void reopen_error_stream(long saved);

}  // namespace gleaner::platform
