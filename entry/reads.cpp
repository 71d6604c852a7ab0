// The calls through which a device may fill the program's memory. See write_tracker::PinnedWrite.

#include "entry/reads.hpp"

#include "entry/libc.hpp"
#include "platform/threads.hpp"
#include "platform/write_tracker.hpp"
#include "runtime/threads/thread_registry.hpp"

namespace gleaner::entry {

using platform::write_tracker::PinnedWrite;

long read_into(std::span<const iovec> buffers, FunctionRef<long()> call) {
  const PinnedWrite write;
  runtime::ThreadRecord* thread = runtime::this_thread;
  const auto outer = thread != nullptr ? std::exchange(thread->reading_into, buffers) : buffers;
  const long count = block(call);
  if (thread != nullptr) thread->reading_into = outer;
  write.finish(buffers, count);
  return count;
}

// Whatever follows the buffer and its size is passed on as it came: an offset, flags, or the size that fortified code
// knows the buffer to have.
#define GLEANER_WRAP_READ(name)                                                                          \
  GLEANER_WRAP(long, name, Word file, void* buffer, Bytes size, Word fourth, Word fifth) {               \
    const iovec only{buffer, size};                                                                      \
    return read_into({&only, 1}, [&] { return GLEANER_NEXT(name)(file, buffer, size, fourth, fifth); }); \
  }
GLEANER_WRAP_READ(read)
GLEANER_WRAP_READ(pread)
GLEANER_WRAP_READ(pread64)
GLEANER_WRAP_READ(__read_chk)
GLEANER_WRAP_READ(__pread_chk)
GLEANER_WRAP_READ(__pread64_chk)

#define GLEANER_WRAP_SCATTERED_READ(name)                                                         \
  GLEANER_WRAP(long, name, Word file, const iovec* buffers, int count, Word fourth, Word fifth) { \
    return read_into({buffers, static_cast<unsigned>(count)},                                     \
                     [&] { return GLEANER_NEXT(name)(file, buffers, count, fourth, fifth); });    \
  }
GLEANER_WRAP_SCATTERED_READ(readv)
GLEANER_WRAP_SCATTERED_READ(preadv)
GLEANER_WRAP_SCATTERED_READ(preadv64)
GLEANER_WRAP_SCATTERED_READ(preadv2)
GLEANER_WRAP_SCATTERED_READ(preadv64v2)

/// The kernel pins the target's pages, also if they are the caller's own.
GLEANER_WRAP(long, process_vm_writev, pid_t target, const iovec* sources, Word source_count, const iovec* buffers,
             Word buffer_count, Word flags) {
  const PinnedWrite write;
  const long count = GLEANER_NEXT(process_vm_writev)(target, sources, source_count, buffers, buffer_count, flags);
  if (platform::is_own_thread(target)) write.finish({buffers, buffer_count}, count);
  return count;
}

}  // namespace gleaner::entry
