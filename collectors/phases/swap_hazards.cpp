#include "collectors/phases/swap_hazards.hpp"

#include <sys/socket.h>
#include <sys/uio.h>

#include <climits>

#include "collectors/phases/pause.hpp"
#include "platform/frames.hpp"
#include "platform/pagemap.hpp"
#include "platform/write_tracker.hpp"
#include "runtime/heap/lost_blocks.hpp"
#include "runtime/roots/held_values.hpp"
#include "runtime/roots/kernel_roots.hpp"
#include "runtime/roots/unseen_writers.hpp"
#include "runtime/threads/safepoint.hpp"
#include "runtime/threads/thread_registry.hpp"

namespace gleaner::collectors {
namespace {

/// Direct I/O moves no less, so a slot of this size or under, with its spare byte, cannot be its buffer.
constexpr Bytes kSectorBytes = 512;
/// A call through syscall() has its arguments in our wrapper's frames, which are smaller than this.
constexpr Bytes kWrapperFrameBytes = 512;

constexpr const char* kPinsAreUnknown = "the kernel's count of pinned memory cannot be read";

bool may_be_direct_buffer(BlockIndex owner) { return heap.slots_of(owner).size > kSectorBytes; }

/// A call's arguments are of unknown types, so any may be a bad pointer.
template <class T>
std::optional<T> peek(Address at, Address& known_page) {
  for (const Address page : {at.down(kPageBytes), (at + (sizeof(T) - 1)).down(kPageBytes)}) {
    if (!page || (page != known_page && !platform::pagemap::can_read(page))) return {};
    known_page = page;
  }
  T value;
  std::memcpy(&value, at.as(), sizeof value);
  return value;
}

}  // namespace

const char* SwapHazards::survey(std::uint32_t sweep, bool can_hold) {
  can_hold_ = can_hold;
  if (surveyed_in_ != sweep) {
    const std::optional<Bytes> pinned = platform::pinned_bytes();
    if (!pinned) return kPinsAreUnknown;
    surveyed_in_ = sweep;
    pinned_ = *pinned;
    io_.survey();
    refusal_ = nullptr;
    has_rings_ = hazards.io_uring || io_.has_rings();
    is_asynchronous_ = has_rings_ || runtime::uses_native_aio() || pinned_ != 0;
  }
  return has_rings_ && !can_hold ? "the program uses io_uring, and vmsplice is refused; allow that system call"
                                 : nullptr;
}

bool SwapHazards::allows(BlockIndex owner) const {
  if (!runtime::lost_blocks::has_live_slots(owner)) return true;
  // A slot that is known to be live may well be the buffer of a request.
  return can_hold_ && !is_asynchronous_ && !(io_.is_known() && io_.may_be_direct() && may_be_direct_buffer(owner));
}

void SwapHazards::avoid(Word word) {
  const Address target(word & runtime::kAddressMask);
  if (heap.contains(target)) avoided_.add(Range::sized(target, 1));
}

void SwapHazards::avoid_vectors(Address vectors, Word count) {
  Address known_page;
  for (Word index = 0; count <= IOV_MAX && index < count; ++index) {
    const std::optional vector = peek<iovec>(vectors + index * sizeof(iovec), known_page);
    if (!vector || vector->iov_len > INT_MAX) return;
    avoid(Address::of(vector->iov_base).value());
  }
}

/// Where nothing else would save their writes, it takes every call for recvmsg and recvmmsg as well.
void SwapHazards::avoid_call_buffers(std::span<const Word> arguments) {
  for (const Word argument : arguments) avoid(argument);
  if (can_hold_ || arguments.size() < 3) return;
  const Address list(arguments[1]);
  const auto count = static_cast<unsigned>(arguments[2]);
  Address known_page;
  for (unsigned index = 0; index < std::clamp<unsigned>(count, 1, IOV_MAX); ++index) {
    const std::optional message = peek<msghdr>(list + index * sizeof(mmsghdr), known_page);
    if (!message || message->msg_iovlen > IOV_MAX) return;
    for (const void* buffer : {message->msg_name, message->msg_control}) avoid(Address::of(buffer).value());
    avoid_vectors(Address::of(message->msg_iov), message->msg_iovlen);
  }
}

bool SwapHazards::avoid_threads() {
  for (const runtime::ThreadRecord* thread : runtime::registry.threads()) {
    if (thread->role != runtime::ThreadRole::program || thread->signal_frame != nullptr || thread->site == nullptr)
      continue;
    if (thread->runs_own_code_in_region) return false;
    avoid_vectors(Address::of(thread->reading_into.data()), thread->reading_into.size());
  }
  for (const runtime::StoppedThread& thread : runtime::stopped_threads()) {
    const Address top = platform::stack_pointer(*thread.context);
    // A thread that waits for the pause to end writes to its stack and its thread-locals.
    for (const Address used : {top, thread.stack.begin}) avoid(used.value());
    if (thread.interrupted) continue;
    avoid_call_buffers(thread.arguments);
    Address known_page;
    for (Address at = top; at < top + kWrapperFrameBytes; at += sizeof(Word))
      avoid(peek<Word>(at, known_page).value_or(0));
  }
  return true;
}

bool SwapHazards::has_read_lately() {
  // The block layer gives up on a request after this long.
  constexpr Duration kLongestRead = std::chrono::seconds(30);
  const std::optional<std::uint64_t> reads = platform::write_tracker::storage_reads();
  if (!reads || std::exchange(storage_reads_, *reads) != *reads) reading_until_ = platform::now() + kLongestRead;
  return platform::now() < reading_until_;
}

bool SwapHazards::look_at_pause() {
  avoided_.clear();
  if (!avoid_threads()) {
    refusal_ = "a thread stays in gleaner::safe_region, where it may use any block";
    return false;
  }
  runtime::for_each_kernel_root([&](Range words) {
    for (Address at = words.begin; at + sizeof(Word) <= words.end; at += sizeof(Word)) avoid(at.load());
  });

  const std::optional<Bytes> pinned = platform::pinned_bytes();
  if (!pinned) refusal_ = kPinsAreUnknown;
  if (!pinned || pinned > pinned_) {
    surveyed_in_ = 0;  // There may be a new ring.
    return false;
  }
  bool has_buffers = false;
  const platform::AsyncIo::Rings rings = io_.look_at_rings([&](Range buffer) {
    avoided_.add(buffer);
    has_buffers = true;
  });
  if (pinned != 0 && !(has_buffers && rings.are_listed)) {
    refusal_ = "the program has pinned memory for a device, and the kernel does not say which";
    return false;
  }
  bool native = false;
  if (runtime::uses_native_aio()) runtime::for_each_held_value([&](Range) { native = true; });
  const bool idle = !native && (!has_rings_ || (io_.has_rings() && rings.are_idle));
  // A request outlives its descriptor, so any that may be for a disk counts while the process has lately read from one.
  const bool for_disk = (native || !rings.only_poll) && has_read_lately();
  direct_in_progress_ = !idle && (io_.may_be_direct() || for_disk || (has_rings_ && !io_.has_rings()));
  return true;
}

bool SwapHazards::allows_now(BlockIndex owner) {
  if (direct_in_progress_ && may_be_direct_buffer(owner)) {
    refusal_ = "direct I/O is always in progress, and may be using any block of over 512 bytes";
    return false;
  }
  const Slots slots = heap.slots_of(owner);
  return !is_avoided(Range::sized(slots.start, round_up(slots.size, runtime::kBlockBytes))) && allows(owner);
}

bool SwapHazards::is_avoided(Range range) {
  bool any = false;
  avoided_.for_each_inside(range, [&](Range) { any = true; });
  return any;
}

}  // namespace gleaner::collectors
