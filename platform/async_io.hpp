// Finds the ways in which the kernel or a device may use the process's memory while all its threads are stopped.
// Callers must serialise their calls.
#pragma once

#include <optional>

#include "platform/function_ref.hpp"
#include "platform/own_memory.hpp"
#include "platform/units.hpp"

namespace gleaner::platform {

/// Records what the process's descriptors show of asynchronous I/O.
class AsyncIo {
 public:
  /// Looks at every descriptor, which takes a few microseconds for each.
  void survey();
  /// Looks at a few hundred, after those of the last call, and starts over at the end. What follows covers only those.
  void survey_next_part();

  /// Gives false if the descriptors could not be listed.
  [[nodiscard]] bool is_known() const { return known_; }
  /// Says whether there is an io_uring. The memory map cannot tell, since a ring need have no mapping.
  [[nodiscard]] bool has_rings() const { return !rings_.empty(); }
  /// Says whether a device may write straight to the program's buffers, which takes a file opened with O_DIRECT.
  [[nodiscard]] bool may_be_direct() const { return direct_ || !known_; }

  struct Rings {
    /// Every request so far has completed.
    bool are_idle;
    /// Every request that has not completed waits for a pipe, a socket or the like.
    bool only_poll;
    /// Every registered buffer was listed. The kernel leaves out the buffers of a ring that is busy.
    bool are_listed;
  };
  /// Asks each ring anew, and passes its registered buffers.
  Rings look_at_rings(FunctionRef<void(Range)> registered);

 private:
  /// Gives the position in the folder of descriptors at which to go on, or zero at its end.
  long survey_from(long position, unsigned most_batches);

  long position_ = 0;
  OwnVector<int> rings_;
  bool known_ = false;
  bool direct_ = false;
};

/// Gives what the process has pinned for the long term, for io_uring or RDMA, or zero if the kernel does not count
/// that. Gives nothing if the count cannot be read.
std::optional<Bytes> pinned_bytes();

}  // namespace gleaner::platform
