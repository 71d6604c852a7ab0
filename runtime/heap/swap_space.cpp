#include "runtime/heap/swap_space.hpp"

#include <cerrno>
#include <cstdio>

#include "platform/launch.hpp"
#include "platform/pages.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/base/options.hpp"
#include "runtime/base/output_path.hpp"
#include "runtime/heap/block_pool.hpp"

namespace gleaner::runtime::swap_space {
namespace {

using platform::Locked;

/// A quarter of the kernel's default limit.
constexpr std::size_t kMostMappings = 16384;
/// For each this many mappings, a run must be a block longer to be given one of its own.
constexpr std::size_t kMappingsPerBlock = 512;
/// Erasing takes several system calls, so it waits for this much.
constexpr Bytes kErasedAtOnce = 1_MiB;
/// Of the space that would be free without the file: the default limit, and what is left to others in any case.
constexpr Bytes kUsualShare = 4, kSparedShare = 16;
/// With fault=full_disk, a write that would take the file past this size stops halfway.
constexpr Bytes kPlantedDiskBytes = 24_MiB;

/// Counts the files that this process and its ancestors have had. Zero stands for none.
using FileNumber = std::uint8_t;
constexpr FileNumber kLastFile = 0x7f, kCopied = 0x80;

struct Vacated {
  BlockSpan span;
  bool erased;
};

struct SwapSpace {
  /// It guards the vacated runs, and every change of `file`, its fork watch included. It comes between the classes'
  /// locks and the pool's. Whoever takes it holds a class's lock or the collector lock, so a fork finds it open.
  platform::Lock lock;
  platform::SwapFile file;
  FileNumber file_number = 0;
  platform::OwnVector<Vacated> vacated;
  Bytes newly_vacated = 0;

  /// By block: the file that backs it, and kCopied. An entry is set in a pause, and cleared while its block is vacated.
  /// The count is stored with release, after the pointer.
  Relaxed<FileNumber>* files = nullptr;
  std::atomic<BlockIndex> file_count{0};

  // The collector lock guards the rest.
  RangeSet backed_blocks;
  /// Working space for unmap_vacated().
  RangeSet returned;
  std::size_t mapping_count = 0;
  OutputPath chosen_folder;
  PathOption temporary_folder{};
  std::array<char, 512> complaint{};
};
constinit SwapSpace space;

Relaxed<FileNumber>& file_of(BlockIndex block) { return space.files[block]; }
Bytes offset_of(Range blocks) { return blocks.begin - heap.base; }

void set_files(Range blocks, FunctionRef<FileNumber(FileNumber)> change) {
  for (BlockIndex block = heap.block_at(blocks.begin); block < std::min(heap.block_at(blocks.end), capacity()); ++block)
    file_of(block) = change(file_of(block));
}

/// How many of the two blocks beside `span` are mapped from this process's file.
unsigned count_mapped_neighbours(BlockSpan span) {
  return (file_of(span.begin - 1) == space.file_number ? 1 : 0) + (file_of(span.end) == space.file_number ? 1 : 0);
}

bool needs_own_mapping(BlockSpan span) {
  return count_mapped_neighbours(span) == 0 && file_of(span.begin) != space.file_number;
}
bool is_long_enough(BlockSpan span) { return span.end - span.begin >= space.mapping_count / kMappingsPerBlock; }

const char* create() {
  if (space.chosen_folder.is_set()) {
    const OutputPath::Expanded folder = space.chosen_folder.expand();
    const char* refusal = space.file.create(folder.data());
    if (refusal == nullptr) return nullptr;
    std::snprintf(space.complaint.data(), space.complaint.size(),
                  "swap_dir=%.300s will not do (%s); choose a folder on a local disk", folder.data(), refusal);
    return space.complaint.data();
  }
  const char* refusal = space.file.create("/var/tmp");
  if (refusal == nullptr ||
      (space.temporary_folder[0] == '/' && space.file.create(space.temporary_folder.data()) == nullptr) ||
      space.file.create("/tmp") == nullptr) {
    return nullptr;
  }
  std::snprintf(space.complaint.data(), space.complaint.size(),
                "/var/tmp will not do (%s), nor will $TMPDIR or /tmp; set swap_dir to a folder on a local disk",
                refusal);
  return space.complaint.data();
}

/// Calls `visit(span, runs)` for each stretch of neighbouring runs that are alike in being erased.
void for_each_vacated_stretch(FunctionRef<void(BlockSpan, std::span<Vacated>)> visit) {
  std::sort(space.vacated.begin(), space.vacated.end(),
            [](Vacated a, Vacated b) { return a.span.begin < b.span.begin; });
  for (Vacated *first = space.vacated.begin(), *end = first; first != space.vacated.end(); first = end) {
    for (++end; end != space.vacated.end() && end->span.begin == end[-1].span.end && end->erased == first->erased;)
      ++end;
    visit({first->span.begin, end[-1].span.end}, {first, end});
  }
}

void erase_vacated() {
  space.newly_vacated = 0;
  if (std::ranges::all_of(space.vacated.span(), &Vacated::erased)) return;
  const bool is_open = space.file.is_open();
  // A child that is forked after this has no use for blocks that are free already.
  const bool is_shared = is_open && space.file.is_shared();
  for_each_vacated_stretch([&](BlockSpan span, std::span<Vacated> runs) {
    if (runs[0].erased) return;
    bool is_ours = false;
    for (BlockIndex block = span.begin; is_open && block < span.end; ++block) is_ours |= has_place(block);
    if (is_ours && is_shared) return;
    if (is_ours) space.file.erase(offset_of(heap.range(span)), heap.range(span).size());
    for (Vacated& run : runs) run.erased = true;
  });
}

}  // namespace

void configure() {
  space.chosen_folder.set("swap_dir", options.swap_dir);
  const std::string_view variable = platform::trusted_variable("TMPDIR");
  if (variable.size() < space.temporary_folder.size()) std::ranges::copy(variable, space.temporary_folder.begin());
}

bool activate() {
  if (space.files != nullptr) return true;
  const Bytes count = std::min(heap.size / 2, platform::address_space_limit()) / kBlockBytes;
  // With an entry for the neighbour of the last block.
  space.files = static_cast<Relaxed<FileNumber>*>(platform::try_own_allocate_forever(count + 1, 1));
  if (space.files != nullptr) space.file_count.store(static_cast<BlockIndex>(count), std::memory_order_release);
  return space.files != nullptr;
}

BlockIndex capacity() { return space.file_count.load(std::memory_order_acquire); }

const char* open() {
  const Locked guard(space.lock);
  if (space.file.is_open()) return nullptr;
  if (space.file_number == kLastFile) return "the swap file has been closed or inherited too many times";
  const char* refusal = create();
  if (refusal != nullptr && !space.file.take_part_of_inherited()) return refusal;
  ++space.file_number;
  return nullptr;
}

bool is_open() { return space.file.is_open(); }

const char* check_room(Bytes size) {
  const Bytes used = space.file.size_on_disk();
  const Bytes free = space.file.free_space();
  if (free < size + (used + free) / kSparedShare) return "the disk is full; free some space, or set swap_dir";
  const Bytes limit = options.swap_limit != 0 ? options.swap_limit : (used + free) / kUsualShare;
  if (used + size <= limit) return nullptr;
  std::snprintf(space.complaint.data(), space.complaint.size(),
                "the swap file has reached its limit of %zu MiB; raise swap_limit", limit / 1_MiB);
  return space.complaint.data();
}

const char* write(Range blocks) {
  const bool planted =
      options.fault == Fault::full_disk && space.file.size_on_disk() + blocks.size() > kPlantedDiskBytes;
  const long error = space.file.write(Range::sized(blocks.begin, blocks.size() / (planted ? 2 : 1)), offset_of(blocks));
  if (error == 0 && !planted) return nullptr;
  std::snprintf(space.complaint.data(), space.complaint.size(), "the swap file cannot be written (%s); %s",
                strerrordesc_np(planted ? ENOSPC : static_cast<int>(-error)),
                error == -EFBIG ? "raise `ulimit -f`" : "free some space, or set swap_dir");
  return space.complaint.data();
}

bool read(Range blocks, Address into) { return space.file.read(offset_of(blocks), Range::sized(into, blocks.size())); }

void erase(Range blocks) { space.file.erase(offset_of(blocks), blocks.size()); }

bool map_over(Range blocks) {
  if (!space.file.map_over(blocks, offset_of(blocks))) return false;
  const BlockSpan span{heap.block_at(blocks.begin), heap.block_at(blocks.end)};
  if (file_of(span.begin) != space.file_number)
    space.mapping_count = saturating_sub(space.mapping_count + 2, 2 * count_mapped_neighbours(span));
  set_files(blocks, [](FileNumber) { return space.file_number; });
  space.backed_blocks.add(blocks);
  return true;
}

bool may_rewrite() {
  const Locked guard(space.lock);
  return !space.file.is_shared();
}

bool is_backed(BlockIndex block) { return block < capacity() && file_of(block) != 0; }
bool has_place(BlockIndex block) { return is_backed(block) && (file_of(block) & ~kCopied) == space.file_number; }
bool is_mapped(BlockIndex block) { return is_backed(block) && (file_of(block) & kCopied) == 0; }

void note_copied(Range blocks) {
  set_files(blocks, [](FileNumber before) { return static_cast<FileNumber>(before | kCopied); });
}

RangeSet& backed() { return space.backed_blocks; }

void set_mapping_count(std::size_t count) { space.mapping_count = count; }

bool can_afford(BlockSpan span) { return space.mapping_count < kMostMappings || !needs_own_mapping(span); }

bool is_worth_mappings(BlockSpan span) {
  return can_afford(span) && (is_long_enough(span) || !needs_own_mapping(span));
}

bool vacate(BlockSpan span) {
  bool any = false;
  for (BlockIndex block = span.begin; !any && block < std::min(span.end, capacity()); ++block) any = is_backed(block);
  if (!any) return false;
  const Range run = heap.range(span);
  block_pool::pool.set_aside(run.size());
  platform::release(run);
  const Locked guard(space.lock);
  space.vacated.push_back({span, false});
  // Each try sorts all the runs that wait.
  space.newly_vacated += run.size();
  if (space.newly_vacated >= std::max(kErasedAtOnce, space.vacated.size() * kBlockBytes / 64)) erase_vacated();
  return true;
}

void unmap_vacated(FunctionRef<void(Range)> remapped) {
  space.returned.clear();
  const Locked guard(space.lock);
  erase_vacated();
  for_each_vacated_stretch([](BlockSpan span, std::span<Vacated> runs) {
    const bool splits = is_mapped(span.begin - 1) && is_mapped(span.end);
    const bool affordable = space.mapping_count < kMostMappings / 2 && is_long_enough(span);
    if (!runs[0].erased || (splits && !affordable) || !platform::map_fresh(heap.range(span))) return;
    space.mapping_count += splits ? 2 : 0;
    space.returned.add(heap.range(span));
    set_files(heap.range(span), [](FileNumber) { return FileNumber{0}; });
  });
  space.backed_blocks.remove(space.returned);
  for (const Range range : space.returned.runs()) remapped(range);
  space.vacated.set_end(std::remove_if(space.vacated.begin(), space.vacated.end(), [](Vacated run) {
    if (!space.returned.covers(heap.range(run.span))) return false;
    block_pool::pool.take_back(heap.range(run.span).size());
    block_pool::pool.give_back(std::array{heap.range(run.span)});
    return true;
  }));
  if (space.vacated.empty()) space.vacated.reset();
}

}  // namespace gleaner::runtime::swap_space
