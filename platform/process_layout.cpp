#include "platform/process_layout.hpp"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <sys/auxv.h>

#include <span>

#include "platform/descriptor.hpp"
#include "platform/pagemap.hpp"
#include "platform/x86_64/abi.hpp"
#include "platform/x86_64/syscall.hpp"
#include "platform/x86_64/valgrind.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the toolchain's names.
extern "C" {
[[gnu::visibility("default")]] extern void* __libc_stack_end;
[[gnu::visibility("hidden")]] extern const Elf64_Ehdr __ehdr_start;
[[gnu::weak, gnu::visibility("default")]] void __asan_get_shadow_mapping(std::size_t* scale, std::size_t* offset);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace gleaner::platform {
namespace {

using abi::kCanaryAt, abi::kDescriptorAlignment, abi::kSelfAt, abi::kThreadIdAt;

/// glibc stores this as the id of a thread that has been joined.
constexpr pid_t kJoined = -1;

constinit std::uint64_t first_generation = 0;
[[gnu::constructor]] void note_first_generation() { first_generation = process_generation(); }

Address own_descriptor() { return Address::of(__builtin_thread_pointer()); }
pid_t thread_id(Address descriptor) { return static_cast<pid_t>((descriptor + kThreadIdAt).load()); }

bool has_exited(Address descriptor) {
  // fork also zeroes the ids of the threads that it leaves behind, whose locals the child may still use.
  const pid_t id = thread_id(descriptor);
  if (id != kJoined && (id != 0 || process_generation() != first_generation)) return false;
  return thread_id(own_descriptor()) == raw_syscall(SYS_gettid);
}

void for_each_segment(Address image, FunctionRef<void(Range)> visit) {
  const Elf64_Ehdr& header = *image.as<const Elf64_Ehdr>();
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return;
  for (const Elf64_Phdr& segment : std::span((image + header.e_phoff).as<const Elf64_Phdr>(), header.e_phnum)) {
    const Address begin = (header.e_type == ET_DYN ? image : Address()) + segment.p_vaddr;
    if (segment.p_type == PT_LOAD) visit({begin.down(kPageBytes), (begin + segment.p_memsz).up(kPageBytes)});
  }
}

}  // namespace

Range libc_range() {
  dl_find_object libc{};
  // The string is libc's own, whereas a function's address may be the executable's or an interposer's.
  if (_dl_find_object(const_cast<char*>(gnu_get_libc_version()), &libc) != 0) return {};
  return {Address::of(libc.dlfo_map_start), Address::of(libc.dlfo_map_end)};
}

Address program_entry() { return Address(getauxval(AT_ENTRY)); }

Address initial_stack() { return Address::of(__libc_stack_end); }

void for_each_tool_segment(FunctionRef<void(Range)> visit) {
  const Address own = Address::of(&__ehdr_start);
  if (own.value() + __ehdr_start.e_phoff != getauxval(AT_PHDR)) for_each_segment(own, visit);
  if (valgrind::is_running() && pagemap::can_read(valgrind::kImage)) for_each_segment(valgrind::kImage, visit);
}

Range sanitizer_shadow() {
  if (__asan_get_shadow_mapping == nullptr) return {};
  std::size_t scale = 0;
  std::size_t offset = 0;
  __asan_get_shadow_mapping(&scale, &offset);
  return Range::sized(Address(offset), abi::kAddressSpaceBytes >> scale);
}

ThreadStack thread_stack_ending_at(Address end) {
  for (Address descriptor = end - kPageBytes; descriptor + kThreadIdAt + sizeof(Word) <= end;
       descriptor += kDescriptorAlignment) {
    if (descriptor.load() != descriptor.value() || (descriptor + kSelfAt).load() != descriptor.value() ||
        (descriptor + kCanaryAt).load() != (own_descriptor() + kCanaryAt).load()) {
      continue;
    }
    // Three fields in a row give the block, its size and the guard's size, which is zero for a supplied stack.
    for (Address field = descriptor + kThreadIdAt; field + 3 * sizeof(Word) <= end; field += sizeof(Word)) {
      const Address block(field.load());
      const Bytes size = (field + sizeof(Word)).load();
      const Bytes guard = (field + 2 * sizeof(Word)).load();
      if (block && block < descriptor && block + size == end && (block.value() | guard) % kPageBytes == 0 &&
          guard != 0 && guard < descriptor - block) {
        return {Range::sized(block, guard), {block + guard, descriptor}, has_exited(descriptor)};
      }
    }
  }
  return {};
}

}  // namespace gleaner::platform
