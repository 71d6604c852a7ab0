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

/// Comes between the classes' locks and the pool's. Whoever takes it holds a class's lock or the collector lock, so a
/// fork finds it open. It guards the vacated runs, and every change of `file`, its fork watch included.
constinit platform::Lock lock;
constinit platform::SwapFile file;
constinit FileNumber file_number = 0;
constinit platform::OwnVector<Vacated> vacated;
constinit Bytes newly_vacated = 0;

/// By block: the file that backs it, and kCopied. An entry is set in a pause, and cleared while its block is vacated.
/// The count is stored with release, after the pointer.
constinit Relaxed<FileNumber>* files = nullptr;
constinit std::atomic<BlockIndex> file_count{0};

// Under the collector lock.
constinit RangeSet backed_blocks;
constinit std::size_t mapping_count = 0;
constinit OutputPath chosen_folder;
constinit PathOption temporary_folder{};
constinit std::array<char, 512> complaint{};

Relaxed<FileNumber>& file_of(BlockIndex block) { return files[block]; }
Bytes offset_of(Range blocks) { return blocks.begin - heap.base; }

void set_files(Range blocks, FunctionRef<FileNumber(FileNumber)> change) {
  for (BlockIndex block = heap.block_at(blocks.begin); block < std::min(heap.block_at(blocks.end), capacity()); ++block)
    file_of(block) = change(file_of(block));
}

/// How many of the two blocks beside `span` are mapped from this process's file.
unsigned count_mapped_neighbours(BlockSpan span) {
  return (file_of(span.begin - 1) == file_number ? 1 : 0) + (file_of(span.end) == file_number ? 1 : 0);
}

bool needs_own_mapping(BlockSpan span) {
  return count_mapped_neighbours(span) == 0 && file_of(span.begin) != file_number;
}
bool is_long_enough(BlockSpan span) { return span.end - span.begin >= mapping_count / kMappingsPerBlock; }

const char* create() {
  if (chosen_folder.is_set()) {
    const OutputPath::Expanded folder = chosen_folder.expand();
    const char* refusal = file.create(folder.data());
    if (refusal == nullptr) return nullptr;
    std::snprintf(complaint.data(), complaint.size(),
                  "swap_dir=%.300s will not do (%s); choose a folder on a local disk", folder.data(), refusal);
    return complaint.data();
  }
  const char* refusal = file.create("/var/tmp");
  if (refusal == nullptr || (temporary_folder[0] == '/' && file.create(temporary_folder.data()) == nullptr) ||
      file.create("/tmp") == nullptr) {
    return nullptr;
  }
  std::snprintf(complaint.data(), complaint.size(),
                "/var/tmp will not do (%s), nor will $TMPDIR or /tmp; set swap_dir to a folder on a local disk",
                refusal);
  return complaint.data();
}

/// Calls `visit(span, runs)` for each stretch of neighbouring runs that are alike in being erased.
void for_each_vacated_stretch(FunctionRef<void(BlockSpan, std::span<Vacated>)> visit) {
  std::sort(vacated.begin(), vacated.end(), [](Vacated a, Vacated b) { return a.span.begin < b.span.begin; });
  for (Vacated *first = vacated.begin(), *end = first; first != vacated.end(); first = end) {
    for (++end; end != vacated.end() && end->span.begin == end[-1].span.end && end->erased == first->erased;) ++end;
    visit({first->span.begin, end[-1].span.end}, {first, end});
  }
}

void erase_vacated() {
  newly_vacated = 0;
  if (std::ranges::all_of(vacated.span(), &Vacated::erased)) return;
  const bool is_open = file.is_open();
  // A child that is forked after this has no use for blocks that are free already.
  const bool is_shared = is_open && file.is_shared();
  for_each_vacated_stretch([&](BlockSpan span, std::span<Vacated> runs) {
    if (runs[0].erased) return;
    bool is_ours = false;
    for (BlockIndex block = span.begin; is_open && block < span.end; ++block) is_ours |= has_place(block);
    if (is_ours && is_shared) return;
    if (is_ours) file.erase(offset_of(heap.range(span)), heap.range(span).size());
    for (Vacated& run : runs) run.erased = true;
  });
}

}  // namespace

void configure() {
  chosen_folder.set("swap_dir", options.swap_dir);
  const std::string_view variable = platform::trusted_variable("TMPDIR");
  if (variable.size() < temporary_folder.size()) std::ranges::copy(variable, temporary_folder.begin());
}

bool activate() {
  if (files != nullptr) return true;
  const Bytes count = std::min(heap.size / 2, platform::address_space_limit()) / kBlockBytes;
  // With an entry for the neighbour of the last block.
  files = static_cast<Relaxed<FileNumber>*>(platform::try_own_allocate_forever(count + 1, 1));
  if (files != nullptr) file_count.store(static_cast<BlockIndex>(count), std::memory_order_release);
  return files != nullptr;
}

BlockIndex capacity() { return file_count.load(std::memory_order_acquire); }

const char* open() {
  const Locked guard(lock);
  if (file.is_open()) return nullptr;
  if (file_number == kLastFile) return "the swap file has been closed or inherited too many times";
  const char* refusal = create();
  if (refusal != nullptr && !file.take_part_of_inherited()) return refusal;
  ++file_number;
  return nullptr;
}

bool is_open() { return file.is_open(); }

const char* check_room(Bytes size) {
  const Bytes used = file.size_on_disk();
  const Bytes free = file.free_space();
  if (free < size + (used + free) / kSparedShare) return "the disk is full; free some space, or set swap_dir";
  const Bytes limit = options.swap_limit != 0 ? options.swap_limit : (used + free) / kUsualShare;
  if (used + size <= limit) return nullptr;
  std::snprintf(complaint.data(), complaint.size(), "the swap file has reached its limit of %zu MiB; raise swap_limit",
                limit / 1_MiB);
  return complaint.data();
}

const char* write(Range blocks) {
  const bool planted = options.fault == Fault::full_disk && file.size_on_disk() + blocks.size() > kPlantedDiskBytes;
  const long error = file.write(Range::sized(blocks.begin, blocks.size() / (planted ? 2 : 1)), offset_of(blocks));
  if (error == 0 && !planted) return nullptr;
  std::snprintf(complaint.data(), complaint.size(), "the swap file cannot be written (%s); %s",
                strerrordesc_np(planted ? ENOSPC : static_cast<int>(-error)),
                error == -EFBIG ? "raise `ulimit -f`" : "free some space, or set swap_dir");
  return complaint.data();
}

bool read(Range blocks, Address into) { return file.read(offset_of(blocks), Range::sized(into, blocks.size())); }

void erase(Range blocks) { file.erase(offset_of(blocks), blocks.size()); }

bool map_over(Range blocks) {
  if (!file.map_over(blocks, offset_of(blocks))) return false;
  const BlockSpan span{heap.block_at(blocks.begin), heap.block_at(blocks.end)};
  if (file_of(span.begin) != file_number)
    mapping_count = saturating_sub(mapping_count + 2, 2 * count_mapped_neighbours(span));
  set_files(blocks, [](FileNumber) { return file_number; });
  backed_blocks.add(blocks);
  return true;
}

bool may_rewrite() {
  const Locked guard(lock);
  return !file.is_shared();
}

bool is_backed(BlockIndex block) { return block < capacity() && file_of(block) != 0; }
bool has_place(BlockIndex block) { return is_backed(block) && (file_of(block) & ~kCopied) == file_number; }
bool is_mapped(BlockIndex block) { return is_backed(block) && (file_of(block) & kCopied) == 0; }

void note_copied(Range blocks) {
  set_files(blocks, [](FileNumber before) { return static_cast<FileNumber>(before | kCopied); });
}

RangeSet& backed() { return backed_blocks; }

void set_mapping_count(std::size_t count) { mapping_count = count; }

bool can_afford(BlockSpan span) { return mapping_count < kMostMappings || !needs_own_mapping(span); }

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
  const Locked guard(lock);
  vacated.push_back({span, false});
  // Each try sorts all the runs that wait.
  newly_vacated += run.size();
  if (newly_vacated >= std::max(kErasedAtOnce, vacated.size() * kBlockBytes / 64)) erase_vacated();
  return true;
}

void unmap_vacated(FunctionRef<void(Range)> remapped) {
  static constinit RangeSet returned;
  returned.clear();
  const Locked guard(lock);
  erase_vacated();
  for_each_vacated_stretch([](BlockSpan span, std::span<Vacated> runs) {
    const bool splits = is_mapped(span.begin - 1) && is_mapped(span.end);
    const bool affordable = mapping_count < kMostMappings / 2 && is_long_enough(span);
    if (!runs[0].erased || (splits && !affordable) || !platform::map_fresh(heap.range(span))) return;
    mapping_count += splits ? 2 : 0;
    returned.add(heap.range(span));
    set_files(heap.range(span), [](FileNumber) { return FileNumber{0}; });
  });
  backed_blocks.remove(returned);
  for (const Range range : returned.runs()) remapped(range);
  vacated.set_end(std::remove_if(vacated.begin(), vacated.end(), [](Vacated run) {
    if (!returned.covers(heap.range(run.span))) return false;
    block_pool::pool.take_back(heap.range(run.span).size());
    block_pool::pool.give_back(std::array{heap.range(run.span)});
    return true;
  }));
  if (vacated.empty()) vacated.reset();
}

}  // namespace gleaner::runtime::swap_space
