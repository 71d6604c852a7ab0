// The allocation family, with glibc's behaviour. libstdc++'s operator new comes here through malloc.

#include <dlfcn.h>
#include <malloc.h>

#include <bit>
#include <cerrno>
#include <cstdlib>

#include "collectors/control/driver.hpp"
#include "entry/finalizers.hpp"
#include "entry/plugins.hpp"
#include "platform/pages.hpp"
#include "runtime/allocation/explicit_blocks.hpp"
#include "runtime/heap/lost_blocks.hpp"

namespace {

using namespace gleaner;
using runtime::heap;

/// glibc's requests fail beyond the machine's memory, where ours would only reserve addresses.
bool is_impossible(Bytes size) { return size >= 1_GiB && size > platform::memory_and_swap(); }

void* recorded(void* block, Bytes size) { return runtime::sites::maybe_record(Address::of(block), size).as(); }

/// Lets in the pause or the signal that came during a fast path.
[[gnu::noinline, gnu::cold]] void attend() { const runtime::NoStop no_stop; }

[[gnu::noinline]] void* allocate_slowly(Bytes size, Bytes alignment, bool zeroed) {
  if (runtime::gate.attention != 0) attend();
  void* block =
      is_impossible(size) ? nullptr : runtime::allocate_explicit(runtime::Kind::malloc, size, alignment, zeroed).as();
  if (block == nullptr) errno = ENOMEM;
  return recorded(block, size);
}

/// Takes the pause or the signal that came during the fast path. This frame holds the block meanwhile.
[[gnu::noinline, gnu::cold]] void* attend_and_scrub(Address block, Bytes slot_size) {
  attend();
  return runtime::scrub(block, slot_size, true).as();
}

/// Puts a slot from the bin to use, and leaves the NoStop. A slot that was freed lately has yet to be scrubbed.
[[gnu::always_inline]] inline void* hand_out(runtime::CachedSlot slot, Bytes slot_size, bool was_freed, bool zeroed) {
  runtime::slot_state::store(*slot.state, heap.new_state);
  if (!runtime::leave_no_stop()) [[unlikely]] {
    return attend_and_scrub(slot.address, slot_size);
  }
  if (was_freed) return runtime::scrub(slot.address, slot_size, zeroed || runtime::scrub_wholly).as();
  return zeroed ? runtime::scrub(slot.address, slot_size, true).as() : slot.address.as();
}

/// The bin is empty. The caller has charged the slot, and is in a NoStop.
[[gnu::noinline]] void* allocate_from_reserve(Bytes size, runtime::Bin& bin, bool zeroed) {
  runtime::ThreadHeap& thread = *runtime::allocating_heap;
  if (runtime::start_run(bin, thread.reserves[static_cast<std::size_t>(&bin - thread.bins.data())]))
    return hand_out(runtime::take_from_run(bin), bin.slot_size, false, zeroed);
  thread.credit += bin.slot_size;
  static_cast<void>(runtime::leave_no_stop());  // allocate_slowly() attends.
  return allocate_slowly(size, detail::smallest_slot, zeroed);
}

/// Under leaks=report, which gives a thread no credit so that every block comes here. The caller is in a NoStop.
[[gnu::noinline]] void* allocate_and_record(Bytes size, runtime::Bin& bin, bool zeroed) {
  runtime::ThreadHeap& thread = *runtime::allocating_heap;
  if ((bin.count == 0 && bin.run_length == 0) || thread.credit <= -runtime::sites::most_debt()) {
    static_cast<void>(runtime::leave_no_stop());  // allocate_slowly() attends.
    return allocate_slowly(size, detail::smallest_slot, zeroed);
  }
  thread.credit -= bin.slot_size;
  const bool was_freed = bin.count != 0;
  const runtime::CachedSlot slot = was_freed ? bin.freed[--bin.count] : runtime::take_from_run(bin);
  runtime::sites::record_small(slot.address, size, Address::of(__builtin_frame_address(0)));
  return hand_out(slot, bin.slot_size, was_freed, zeroed);
}

[[gnu::always_inline]] inline void* allocate(Bytes size, bool zeroed) {
  if (size < detail::largest_slot && runtime::try_enter_no_stop()) [[likely]] {
    runtime::ThreadHeap& thread = *runtime::allocating_heap;
    runtime::Bin& bin = thread.bins[detail::class_above[size / detail::smallest_slot]];
    const Bytes slot_size = bin.slot_size;  // Zero until the bin has had a slot.
    const std::int64_t credit = thread.credit - static_cast<std::int64_t>(slot_size);
    if (credit >= 0) [[likely]] {
      thread.credit = credit;
      if (bin.count != 0) return hand_out(bin.freed[--bin.count], slot_size, true, zeroed);
      if (bin.run_length == 0) [[unlikely]] {
        return allocate_from_reserve(size, bin, zeroed);
      }
      return hand_out(runtime::take_from_run(bin), slot_size, false, zeroed);
    }
    if (runtime::sites::is_recording()) return allocate_and_record(size, bin, zeroed);
    static_cast<void>(runtime::leave_no_stop());  // allocate_slowly() attends.
  }
  return allocate_slowly(size, detail::smallest_slot, zeroed);
}

/// Rounds the alignment up to a power of two, as glibc does.
void* allocate_aligned(Bytes alignment, Bytes size) {
  if (alignment <= detail::smallest_slot) return allocate(size, false);
  if (alignment > std::numeric_limits<Bytes>::max() / 2 + 1) {
    errno = EINVAL;
    return nullptr;
  }
  return allocate_slowly(size, std::bit_ceil(alignment), false);
}

template <class Function>
Function* next_definition(const char* name) {
  return reinterpret_cast<Function*>(entry::next_allocation_function(name));
}

/// A library that calls __libc_malloc gets blocks from the next allocator. If that
/// is glibc's and has never handed out a block, the pointer is the program's mistake.
bool may_be_foreign(void* block, const char* call) {
  static constinit std::atomic<bool> next_is_in_use{false};
  if (!next_is_in_use) {
    const struct mallinfo2 usage = next_definition<struct mallinfo2()>("mallinfo2")();
    next_is_in_use =
        usage.arena + usage.hblkhd != 0 || next_definition<void>("free") != dlsym(RTLD_NEXT, "__libc_free");
  }
  if (!next_is_in_use) platform::warn("invalid %s(%p): it did not come from malloc; ignored", call, block);
  return next_is_in_use;
}

[[gnu::noinline]] void free_slowly(void* block) {
  if (runtime::gate.attention != 0) attend();
  if (heap.contains(Address::of(block))) return entry::free_with_finalizer(Address::of(block), "free");
  if (block == nullptr) return;
  const int saved_errno = errno;
  if (may_be_foreign(block, "free")) next_definition<void(void*)>("free")(block);
  errno = saved_errno;
}

template <bool (*TryFree)(Address)>
[[gnu::always_inline]] inline void release_with(void* block) {
  if (runtime::try_enter_no_stop()) [[likely]] {
    const bool freed = TryFree(Address::of(block));
    const bool undisturbed = runtime::leave_no_stop();
    if (freed) [[likely]] {
      return undisturbed ? void() : attend();
    }
  }
  free_slowly(block);
}

[[gnu::noinline]] void release_for_destructor(void* block) { release_with<runtime::defer_free>(block); }

[[gnu::always_inline]] inline void release(void* block) {
  runtime::DeferredFrees::active() ? release_for_destructor(block) : release_with<runtime::give_cached>(block);
}

void* reallocate(void* block, Bytes size) {
  if (block == nullptr) return allocate(size, false);
  if (size == 0) {
    release(block);
    return nullptr;
  }
  const runtime::Slot slot = runtime::find_allocated(Address::of(block));
  if (!slot || !heap.descriptor(slot.block).has(runtime::BlockDescriptor::kExplicit)) [[unlikely]] {
    // A pause may have swapped it out between those two steps.
    if (slot && runtime::lost_blocks::recall(slot.address)) return reallocate(block, size);
    if (heap.contains(Address::of(block))) {
      platform::warn("invalid realloc(%p): no malloc block in use starts there; it fails", block);
    } else if (may_be_foreign(block, "realloc")) {
      return next_definition<void*(void*, Bytes)>("realloc")(block, size);
    }
    errno = EINVAL;
    return nullptr;
  }
  if (!is_impossible(size) && runtime::resize_in_place(slot, size)) return recorded(block, size);
  // A block that grows will grow again.
  const Bytes ample = slot.size < detail::largest_slot ? slot.size + slot.size / 2 : 2 * slot.size - 1;
  const bool affordable =
      runtime::block_pool::bytes_in_use() + 2 * ample < std::min<Bytes>(runtime::ledger.malloc_limit, heap.size / 4) &&
      !is_impossible(ample);
  const Bytes roomy = size >= slot.size && affordable ? std::max(size, ample) : size;
  void* moved = allocate(roomy, false);
  if (moved == nullptr) return size < slot.size ? block : nullptr;
  std::memcpy(moved, block, std::min(size, slot.size - 1));
  release(block);
  return roomy == size ? moved : recorded(moved, size);
}

Bytes saturating_product(Bytes count, Bytes size) {
  Bytes product = 0;
  return __builtin_mul_overflow(count, size, &product) ? std::numeric_limits<Bytes>::max() : product;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void* malloc(size_t size) noexcept { return allocate(size, false); }
void* calloc(size_t count, size_t size) noexcept { return allocate(saturating_product(count, size), true); }
void* realloc(void* block, size_t size) noexcept { return reallocate(block, size); }
void* reallocarray(void* block, size_t count, size_t size) noexcept {
  return realloc(block, saturating_product(count, size));  // The program's own realloc, if it has one.
}
void free(void* block) noexcept { release(block); }
void cfree(void* block) noexcept { release(block); }
void free_sized(void* block, size_t /*size*/) noexcept { free(block); }
void free_aligned_sized(void* block, size_t /*alignment*/, size_t /*size*/) noexcept { free(block); }

void* memalign(size_t alignment, size_t size) noexcept { return allocate_aligned(alignment, size); }
void* aligned_alloc(size_t alignment, size_t size) noexcept { return allocate_aligned(alignment, size); }
void* valloc(size_t size) noexcept { return allocate_aligned(kPageBytes, size); }
void* pvalloc(size_t size) noexcept { return allocate_aligned(kPageBytes, std::max(size, round_up(size, kPageBytes))); }

int posix_memalign(void** result, size_t alignment, size_t size) noexcept {
  if (!std::has_single_bit(alignment) || alignment < sizeof(void*)) return EINVAL;
  void* block = allocate_aligned(alignment, size);
  if (block == nullptr) return ENOMEM;
  *result = block;
  return 0;
}

size_t malloc_usable_size(void* block) noexcept {
  if (heap.contains(Address::of(block))) {
    const runtime::Slot slot = runtime::find_allocated(Address::of(block));
    return slot ? slot.size - 1 : 0;  // The last byte is for a pointer to the end.
  }
  const bool foreign = block != nullptr && may_be_foreign(block, "malloc_usable_size");
  return foreign ? next_definition<size_t(void*)>("malloc_usable_size")(block) : 0;
}

int malloc_trim(size_t /*pad*/) noexcept {
  runtime::ensure_started();
  return collectors::give_back_spare_memory() ? 1 : 0;
}

struct mallinfo2 mallinfo2() noexcept {
  struct mallinfo2 usage {};
  usage.arena = runtime::block_pool::bytes_held();
  usage.uordblks = std::min(runtime::ledger.used(), usage.arena);
  usage.fordblks = usage.arena - usage.uordblks;
  return usage;
}

struct mallinfo mallinfo() noexcept {
  const struct mallinfo2 wide = mallinfo2();
  struct mallinfo usage {};
  usage.arena = static_cast<int>(wide.arena);
  usage.uordblks = static_cast<int>(wide.uordblks);
  usage.fordblks = static_cast<int>(wide.fordblks);
  return usage;
}

}  // extern "C"
#pragma GCC visibility pop
