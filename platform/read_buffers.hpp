// The memory that a system call of the `read` family fills.
#pragma once

#include <sys/syscall.h>
#include <sys/uio.h>

#include <span>

#include "platform/units.hpp"

namespace gleaner::platform {

class ReadBuffers {
 public:
  ReadBuffers(long number, std::span<const Word, 6> arguments) : only_{Address(arguments[1]).as(), arguments[2]} {
    if (number == SYS_read || number == SYS_pread64) {
      buffers_ = {&only_, 1};
    } else if (number == SYS_readv || number == SYS_preadv || number == SYS_preadv2) {
      buffers_ = {Address(arguments[1]).as<const iovec>(), static_cast<unsigned>(arguments[2])};
    }
  }
  ReadBuffers(const ReadBuffers&) = delete;
  ReadBuffers& operator=(const ReadBuffers&) = delete;

  /// The span is empty for any other call. It is valid while this object lives.
  [[nodiscard]] std::span<const iovec> span() const { return buffers_; }

 private:
  iovec only_;
  std::span<const iovec> buffers_;
};

}  // namespace gleaner::platform
