#include "collectors/collections/snapshot_coverage.hpp"

#include "platform/kernel_version.hpp"
#include "platform/process_copy.hpp"
#include "platform/text.hpp"
#include "platform/write_tracker.hpp"
#include "runtime/heap/block_pool.hpp"

namespace gleaner::collectors {
namespace {

using platform::ForkTrait;
using platform::Mapping;
using runtime::Half;
using runtime::kBlockBytes;

/// The program's threads set these in a NoStop, so a pause sees what came before it.
constinit runtime::Relaxed<bool> has_new_advice = true, has_own_userfaultfd = false;

/// A fork makes the pages that such a driver has mapped for its device read-only, and not every driver copes.
bool belongs_to_driver(const Mapping& mapping) {
  return mapping.is_device() &&
         (platform::has_prefix(mapping.name, "/dev/") || platform::has_prefix(mapping.name, "anon_inode:kvm") ||
          platform::has_prefix(mapping.name, "anon_inode:[vfio"));
}

/// The survey finds these under any name, but only those that were there before it.
bool is_private_hugetlb(const Mapping& mapping) {
  return !mapping.shared && (mapping.name.starts_with("/anon_hugepage") || mapping.name.starts_with("/dev/hugepages"));
}

bool has_nonzero_byte(Range range) {
  return std::any_of(range.begin.as<char>(), range.end.as<char>(), [](char byte) { return byte != 0; });
}

}  // namespace

void note_fork_advice() { has_new_advice = true; }
void note_own_userfaultfd() { has_own_userfaultfd = true; }

const char* SnapshotCoverage::obstacle() const {
  if (hazards.unseen_writer != nullptr) return hazards.unseen_writer;
  if (has_own_userfaultfd) return "the program uses userfaultfd";
  if (may_lose_direct_reads_) return "the program reads with O_DIRECT on a kernel before Linux 6.5";
  return has_new_advice ? nullptr : refusal_;
}

void SnapshotCoverage::survey() {
  // Those kernels do not pin the buffer of such a read, so a write beside it would leave the data in the child's page.
  if (platform::write_tracker::storage_reads() != 0 && platform::running_kernel() < platform::KernelVersion{6, 5, 0}) {
    io_.survey();
    may_lose_direct_reads_ |= io_.may_be_direct();
  }
  survey_if_advised();
}

void SnapshotCoverage::survey_if_advised() {
  if (!has_new_advice.exchange(false)) return;
  not_copied_.clear();
  refusal_ = nullptr;
  const bool known = platform::for_each_fork_trait([&](Range mapping, ForkTrait trait) {
    if (trait == ForkTrait::must_not_be_copied) refusal_ = "the program uses userfaultfd or hugetlbfs";
    if (!mapping.within(heap.range()).empty()) refusal_ = "the program keeps part of the heap out of forks";
    not_copied_.add(mapping);
  });
  if (!known) refusal_ = "/proc/self/smaps cannot be read";
}

const char* SnapshotCoverage::prepare(const Pause& pause) {
  survey_if_advised();  // This does nothing unless the advice came just before the pause.
  if (const char* refusal = obstacle()) return refusal;
  absent_.assign(not_copied_);
  for (const Mapping& mapping : runtime::open_mappings().all()) {
    if (belongs_to_driver(mapping)) return "the program has mapped a device";
    if (is_private_hugetlb(mapping)) return "the program uses hugetlbfs";
    if (!mapping.shared && mapping.inode == 0) continue;
    // A block that came back from the swap file is still read from there, and its place is erased when it is freed.
    if (heap.contains(mapping.range.begin) && (mapping.shared || !runtime::may_miss_roots()))
      return "part of the heap is shared or mapped from a file";
    absent_.add(mapping.range);
  }
  // The child reads the stacks themselves when it looks for dropped owners.
  for (const runtime::Root& root : pause.roots()) {
    if (root.kind != runtime::RootKind::mapping && absent_.overlaps(root.range))
      return "a thread's stack is in memory that a fork does not copy";
  }

  pieces_.clear();
  platform::ScopedVector<Range> absent_roots;
  for (std::size_t share = 0; share < pause.share_count(); ++share)
    pause.for_each_in_share(share,
                            [&](Range piece) { (absent_.overlaps(piece) ? absent_roots : pieces_).push_back(piece); });
  scan_in_pause(absent_roots.span());
  if (!targets_.empty()) pieces_.push_back(Range::sized(Address::of(targets_.begin()), targets_.span().size_bytes()));
  return nullptr;
}

void SnapshotCoverage::scan_in_pause(std::span<const Range> roots) {
  constexpr std::size_t kFewPieces = 48;
  targets_.clear();
  platform::Lock lock;
  for_each_task(pause_workers(), roots.size(), kFewPieces, [&](unsigned, std::size_t index) {
    platform::ScopedVector<Address> found;
    for_each_unaligned_pointer(roots[index], [&](Address, Address target) { found.push_back(target); });
    if (found.empty()) return;
    const platform::Locked guard(lock);
    targets_.append(found.span());
  });
}

void SnapshotCoverage::list_unread_pages() {
  // Each run splits a mapping twice, and the kernel limits their number.
  constexpr std::size_t kMostRuns = 256;
  unread_.clear();
  // The edges are whole huge pages, or the advice would split one.
  const auto add = [&](Range run) {
    if (unread_.runs().size() < kMostRuns) unread_.add({run.begin.up(kHugePageBytes), run.end.down(kHugePageBytes)});
  };
  runtime::block_pool::for_each_spare_run(add);
  // The child reads a pointer-free object only if it is a stack. It takes a zero trailer to mean that there is nothing
  // to trace from a dead object, which is true of these.
  stacks_.clear();
  runtime::for_each_adopted_stack([&](const Slot& stack) { stacks_.add(stack.range()); });
  // A thread that has left its stack for a fiber, or a signal's frame, is a root there although nothing adopted it.
  for (const Range piece : pieces_) stacks_.add(piece.within(heap.range()));
  stacks_.for_each_outside(heap.range(heap.used(Half::pointer_free)), add);
}

void SnapshotCoverage::without_unread_pages(FunctionRef<void()> fork) {
  list_unread_pages();
  for (const Range run : unread_.runs()) platform::set_wiped_in_copies(run, true);
  fork();
  // The run is whole mappings by now, so this needs no memory and cannot fail where the first call worked.
  for (const Range run : unread_.runs()) platform::set_wiped_in_copies(run, false);
}

// Advice holds for a whole mapping, so one byte that is not zero shows that a mapping was not wiped.
bool SnapshotCoverage::is_complete() {
  constexpr Bytes kMostSearched = 8_KiB;
  const platform::Mappings& mappings = runtime::open_mappings();
  enum class Finding : std::uint8_t { unread, only_zeros, copied };
  platform::ScopedVector<Finding> findings;
  findings.resize(mappings.all().size());
  const auto finding_of = [&](const Mapping& mapping) -> Finding& {
    return findings[static_cast<std::size_t>(&mapping - mappings.all().data())];
  };
  const auto check = [&](Range range) {
    for (const Mapping& mapping : mappings.overlapping(range)) {
      if (finding_of(mapping) == Finding::copied || mapping.inode != 0) continue;
      const Range part = mapping.range.within(range);
      const bool is_copied = has_nonzero_byte(Range::sized(part.begin, kMostSearched).within(part));
      finding_of(mapping) = is_copied ? Finding::copied : Finding::only_zeros;
    }
  };
  for (const Range piece : pieces_) check(piece);
  for (const Range stack : stacks_.runs()) check(stack);
  const Range scanned = heap.range(heap.used(Half::scanned));
  for (const Mapping& mapping : mappings.overlapping(scanned)) {
    const Range used = mapping.range.within(scanned);
    for (Address at = used.begin; at < used.end && finding_of(mapping) != Finding::copied;
         at = (at + 1).up(kBlockBytes)) {
      if (heap.descriptor(heap.block_at(at)).flags != 0) check(Range{at, (at + 1).up(kBlockBytes)}.within(used));
    }
  }

  if (std::ranges::find(findings, Finding::only_zeros) == findings.end()) return true;
  bool is_wiped = false;
  const bool is_known = platform::for_each_fork_trait([&](Range advised, ForkTrait) {
    unread_.for_each_outside(advised, [&](Range part) {
      for (const Mapping& mapping : mappings.overlapping(part)) is_wiped |= finding_of(mapping) == Finding::only_zeros;
    });
  });
  return is_known && !is_wiped;
}

}  // namespace gleaner::collectors
