// Descriptors, mapped input, and output that appears whole or not at all.
#pragma once

#include <unistd.h>

#include <charconv>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "platform/units.hpp"

namespace gleaner::tools::inspect {

/// Throws `what`, followed by the text for errno.
[[noreturn]] void fail_with_errno(const std::string& what);

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(long number) : number_(static_cast<int>(number)) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  explicit operator bool() const { return number_ >= 0; }
  [[nodiscard]] int get() const { return number_; }
  /// A path by which this process can open the file anew.
  [[nodiscard]] std::string path() const { return "/proc/self/fd/" + std::to_string(number_); }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  /// A pipe or a socket is first read to its end.
  MappedFile(int descriptor, std::string name);
  [[nodiscard]] std::string_view text() const { return {memory_.get(), size_}; }
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  std::string name_;
  std::shared_ptr<const char> memory_;
  Bytes size_ = 0;
};

/// Takes its path only at commit(). A pipe or a device is written directly.
class OutputFile {
 public:
  enum class Readers : std::uint8_t { owner, anyone };
  OutputFile(std::string path, Readers readers);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view text);
  void write(std::uint64_t number, char after) {
    constexpr Bytes kLongest = 21;
    if (used_ + kLongest > buffer_.size()) flush();
    char* end = std::to_chars(&buffer_[used_], &buffer_[used_ + kLongest], number).ptr;
    *end = after;
    used_ = static_cast<Bytes>(end + 1 - buffer_.data());
  }
  void commit();

 private:
  void flush();

  std::string path_;
  /// Where it lies just before commit() renames it. Empty if it is written directly.
  std::string temporary_;
  bool has_name_ = false;
  Descriptor file_;
  std::string buffer_ = std::string(256_KiB, '\0');
  Bytes used_ = 0;
};

}  // namespace gleaner::tools::inspect
