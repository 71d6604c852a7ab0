// All memory is a root unless we know better. This takes the memory map, sets aside what is known not to be one, and
// asks the kernel which pages of the rest hold anything that the process wrote.
#include "runtime/roots/roots.hpp"

#include "platform/lines.hpp"
#include "platform/mappings.hpp"
#include "platform/pagemap.hpp"
#include "platform/pages.hpp"
#include "platform/process_copy.hpp"
#include "platform/process_layout.hpp"
#include "platform/sync.hpp"
#include "platform/write_tracker.hpp"
#include "platform/x86_64/registers.hpp"
#include "platform/x86_64/valgrind.hpp"
#include "runtime/base/embedder.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/base/options.hpp"
#include "runtime/base/range_set.hpp"
#include "runtime/heap/heap_map.hpp"
#include "runtime/heap/lost_blocks.hpp"
#include "runtime/heap/swap_space.hpp"
#include "runtime/heap/types.hpp"
#include "runtime/roots/clean_roots.hpp"
#include "runtime/roots/kernel_roots.hpp"
#include "runtime/roots/thread_roots.hpp"
#include "runtime/roots/unseen_writers.hpp"
#include "runtime/roots/unwritten_files.hpp"

namespace gleaner::runtime {
namespace {

namespace pagemap = platform::pagemap;
using platform::Mapping;
using platform::OwnVector;

/// Walking this many pages costs about as much as another system call.
constexpr Bytes kWorthSkipping = 256_KiB;
/// Without PAGEMAP_SCAN, a mapping this large takes longer to read page by page than a detailed listing does.
constexpr Bytes kVastMapping = 8_GiB;
constexpr const char* kUnreadable = "a mapping that may hold pointers cannot be read";

/// The ways to find private pages, best first.
enum class Method : std::uint8_t { scan, entries, residency };

struct Unlocked {
  Range range;
  int protection;
};

// All under the collector lock.
constinit platform::Mappings mappings;
constinit OwnVector<Root> roots;
constinit RangeSet shared_listed, shared_mapped;
constinit OwnVector<const Mapping*> partly_absent;  // Shared memory, of which the rest is holes or in swap.
constinit OwnVector<Unlocked> unlocked;
constinit RangeSet foreign;          // The runtime's memory and a sanitizer's shadow.
constinit RangeSet left_out;         // That, and whatever else the search for private pages must pass over.
constinit RangeSet found, unproven;  // Private pages, and those of them that may fault when read.
constinit Bytes private_bytes = 0;
constinit bool is_open = false;
constinit bool has_page_scan = false;  // As far as this pause has found.

bool can_track_roots() { return unseen_writer() == nullptr && platform::write_tracker::is_open(); }

bool unlock(Range range, const Mapping& mapping) {
  if (mapping.readable()) return true;
  if (!platform::set_protection(range, mapping.protection | PROT_READ)) return false;
  unlocked.push_back({range, mapping.protection});
  return true;
}

const char* unlock_heap() {
  for (const Half half : {Half::scanned, Half::pointer_free}) {
    const Range used = heap.range(heap.used(half));
    Bytes mapped = 0;
    for (const Mapping& mapping : mappings.overlapping(used)) {
      const Range part = mapping.range.within(used);
      if (!part.empty() && !unlock(part, mapping)) return "the program made part of the heap unreadable for good";
      mapped += part.size();
    }
    if (mapped != used.size()) return "the program unmapped part of the heap";
  }
  return nullptr;
}

constexpr auto note_private = [](Range run, bool present) {
  found.add(run);
  if (!present) unproven.add(run);
};

/// One call for each stretch between large omissions.
bool scan_for_private_pages() {
  bool ok = true;
  Range span;
  Bytes skipped = 0;
  for (const Mapping& mapping : mappings.all()) {
    Address reached = mapping.range.begin;
    left_out.for_each_outside(mapping.range, [&](Range part) {
      if (span.empty() || skipped + (part.begin - reached) >= kWorthSkipping) {
        ok = ok && pagemap::scan_private(span, note_private);
        span.begin = part.begin.down(kPageBytes);
      }
      span.end = part.end.up(kPageBytes);
      reached = part.end;
      skipped = 0;
    });
    skipped += mapping.range.end - reached;
  }
  return ok && pagemap::scan_private(span, note_private);
}

/// Without pagemap, swapped pages look absent, and a file's pages look resident even past its end.
bool guess_private_pages(Range range, const Mapping& mapping) {
  if (mapping.may_hold_swapped_pages) {
    note_private(range, false);
    return true;
  }
  return pagemap::resident(range, [](Range run) { note_private(run, false); });
}

bool find_private_pages(Method method) {
  found.clear();
  unproven.clear();
  if (method == Method::scan) return scan_for_private_pages();
  bool ok = true;
  for (const Mapping& mapping : mappings.all()) {
    if (!mapping.may_hold_private_pages) continue;
    left_out.for_each_outside(mapping.range, [&](Range part) {
      const Range pages{part.begin.down(kPageBytes), part.end.up(kPageBytes)};
      ok = ok && (method == Method::entries ? pagemap::read_private(pages, note_private)
                                            : guess_private_pages(pages, mapping));
    });
  }
  return ok;
}

bool has_vast_mapping() {
  bool vast = false;
  for (const Mapping& mapping : mappings.all()) {
    left_out.for_each_outside(mapping.range, [&](Range part) { vast |= part.size() >= kVastMapping; });
  }
  return vast;
}

const char* find_private_pages() {
  has_page_scan = false;
  if (pagemap::open() == nullptr) {
    has_page_scan = find_private_pages(Method::scan);
    if (has_page_scan) return nullptr;
    if (has_vast_mapping()) {
      if (const char* failure = mappings.read(true)) return failure;
    }
    if (find_private_pages(Method::entries)) return nullptr;
  }
  // A process that changed its user, or is otherwise not dumpable, may not open its pagemap.
  if (const char* failure = mappings.read(true)) return failure;
  return find_private_pages(Method::residency) ? nullptr : "the kernel does not say which pages are in use";
}

void add_root(Range range, const Mapping& mapping) {
  if (range.empty()) return;
  const pid_t owner = stack_owner(range);
  roots.push_back({range, owner != 0 ? RootKind::stack : RootKind::mapping, owner, mapping.name});
}

void add_readable_pages(Range range, const Mapping& mapping) {
  if (pagemap::bring_in({range.begin.down(kPageBytes), range.end.up(kPageBytes)})) return add_root(range, mapping);
  for (Address page = range.begin.down(kPageBytes); page < range.end; page += kPageBytes) {
    if (pagemap::can_read(page)) continue;
    add_root({range.begin, page}, mapping);
    range.begin = page + kPageBytes;
  }
  add_root(range, mapping);
}

bool unlock_whole(const Mapping& mapping) {
  // Unlocking only the pages in use would split it, and there is a limit on the number of mappings.
  bool ok = true;
  foreign.for_each_outside(mapping.range, [&](Range part) { ok = ok && unlock(part, mapping); });
  return ok;
}

bool list_private(const Mapping& mapping) {
  const std::size_t first_root = roots.size();
  bool tried = false;
  bool readable = true;
  found.for_each_inside(mapping.range, [&](Range run) {
    left_out.for_each_outside(run, [&](Range part) {
      if (!std::exchange(tried, true)) readable = unlock_whole(mapping);
      unproven.for_each_inside(part, [&](Range doubtful) {
        add_root({part.begin, doubtful.begin}, mapping);
        add_readable_pages(doubtful, mapping);
        part.begin = doubtful.end;
      });
      add_root(part, mapping);
    });
  });
  if (readable) drop_exited_frames(mapping, roots, first_root);
  for (const Root& root : roots.span().subspan(first_root)) private_bytes += mapping.inode == 0 ? root.range.size() : 0;
  return readable;
}

/// Shared pages need not be in our page tables, after a fork for one, so this goes by the page cache. That may hold
/// pages past the end of the file.
bool list_cached(const Mapping& mapping) {
  // Bringing in a page that is there already takes as long as scanning it. If this fails, all are brought in.
  shared_mapped.clear();
  if (has_page_scan) has_page_scan = pagemap::scan_mapped(mapping.range, [](Range run) { shared_mapped.add(run); });
  const auto add_pages = [&](Range part) {
    shared_mapped.for_each_outside(part, [&](Range unmapped) {
      add_root({part.begin, unmapped.begin}, mapping);
      add_readable_pages(unmapped, mapping);
      part.begin = unmapped.end;
    });
    add_root(part, mapping);
  };
  return pagemap::resident(mapping.range, [&](Range run) {
    shared_listed.for_each_outside(run, [&](Range unlisted) { foreign.for_each_outside(unlisted, add_pages); });
    // A page counts as in swap until it is mapped, and one that is listed may have gone there again.
    shared_listed.for_each_inside(run, pagemap::bring_in);
    shared_listed.add(run);
  });
}

bool is_wholly_listed(const Mapping& mapping) {
  bool complete = true;
  shared_listed.for_each_outside(
      mapping.range, [&](Range absent) { foreign.for_each_outside(absent, [&](Range) { complete = false; }); });
  return complete;
}

bool list_shared(const Mapping& mapping) {
  if (may_miss_roots()) return true;
  if (mapping.is_device() || ((mapping.protection & PROT_WRITE) == 0 && !mapping.is_shared_anonymous())) return true;
  if (is_wholly_listed(mapping)) return true;
  // Before the listing and after it, since pages may go either way meanwhile.
  const bool was_swapping = mapping.is_shared_memory() && platform::swap_is_in_use();
  if (!unlock_whole(mapping) || !list_cached(mapping)) return false;
  if (mapping.is_shared_memory() && !is_wholly_listed(mapping) && (was_swapping || platform::swap_is_in_use()))
    partly_absent.push_back(&mapping);
  return true;
}

/// The kernel says how much of a shared mapping is in swap, but not which pages, and to read them all would fill the
/// holes. So this asks for what is in swap, and lists what arrives until nothing is left there.
const char* list_swapped_shared() {
  using namespace std::chrono_literals;
  static constinit platform::Mappings details;
  const Instant deadline = platform::now() + 2s;
  for (bool waiting = !partly_absent.empty(); std::exchange(waiting, false);) {
    if (platform::now() > deadline) return "shared memory does not come back from swap";
    if (const char* failure = details.read(true)) return failure;
    for (const Mapping* mapping : partly_absent) {
      const bool swapped = std::ranges::any_of(details.overlapping(mapping->range), &Mapping::may_hold_swapped_pages);
      if (swapped) pagemap::ask_for(mapping->range);
      // Also when nothing is in swap now, since another process may just have brought a page in.
      if (!list_cached(*mapping)) return kUnreadable;
      waiting |= swapped && !is_wholly_listed(*mapping);
    }
    if (waiting) platform::futex_wait(platform::Futex{0}, 0, 1ms);
  }
  // What came late goes beside its neighbours, so that it gets its seams.
  if (!partly_absent.empty())
    std::sort(roots.begin(), roots.end(), [](const Root& a, const Root& b) { return a.range.begin < b.range.begin; });
  return nullptr;
}

/// Roots are cut wherever mappings or the states of pages change, and a pointer may lie across the cut.
void add_seams() {
  const auto is_memory = [](const Root& root) {
    return root.kind == RootKind::mapping || root.kind == RootKind::stack;
  };
  for (std::size_t index = 1, count = roots.size(); index < count; ++index) {
    const Root below = roots[index - 1];
    const Root above = roots[index];
    if (below.range.end != above.range.begin || !is_memory(below) || !is_memory(above)) continue;
    const Range seam{below.range.end - kSeamBytes, below.range.end + kSeamBytes};
    roots.push_back({seam.within({below.range.begin, above.range.end}), RootKind::mapping, 0, below.name});
  }
}

const char* list_outside_heap(RootScope scope, Range objects) {
  foreign.clear();
  shared_listed.clear();
  partly_absent.clear();
  heap.for_each_mapping([](Range part) { foreign.add(part); });
  for (const Range range : {platform::own_range(), platform::shared_pages(), platform::sanitizer_shadow()})
    foreign.add(range);
  platform::for_each_tool_segment([](Range segment) { foreign.add(segment); });
  // No trace sees a block that is swapped out, so a page of it that the program has written since is a root.
  if (!may_miss_roots()) foreign.remove(swap_space::backed());
  left_out.assign(foreign);
  for (const Mapping& mapping : mappings.all()) {
    if (mapping.shared || mapping.is_device()) left_out.add(mapping.range);
  }
  look_for_unseen_writers(mappings, scope);
  list_thread_roots(mappings, objects, roots, left_out);
  for_each_kernel_root([](Range range) { roots.push_back({range, RootKind::kernel, 0, {}}); });
  if (const Range held = lost_blocks::held_pointers(); !held.empty()) roots.push_back({held, RootKind::kernel, 0, {}});
  private_bytes = leave_out_clean(unseen_writer() == nullptr ? scope : RootScope::all, mappings, left_out);
  unwritten_files::leave_out(mappings, left_out);

  if (const char* failure = find_private_pages()) return failure;
  unwritten_files::record(mappings, left_out, found);
  for (const Mapping& mapping : mappings.all()) {
    if (!(mapping.shared ? list_shared(mapping) : list_private(mapping))) return kUnreadable;
  }
  if (const char* failure = list_swapped_shared()) return failure;
  add_seams();
  embedder().amend_roots(scope, roots);
  return nullptr;
}

}  // namespace

RootSet open_roots(RootScope scope, Range heap) {
  is_open = true;
  roots.clear();
  const ProtectedReads reads;
  const char* failure = mappings.read(false);
  if (failure == nullptr) failure = list_outside_heap(scope, heap);
  const std::size_t unlocked_outside_heap = unlocked.size();
  if (failure == nullptr) failure = unlock_heap();
  if (failure != nullptr) roots.clear();
  return {failure, roots.span(), unseen_writer(), uses_io_uring(), unlocked.size() > unlocked_outside_heap};
}

Bytes private_root_bytes() { return private_bytes; }

const platform::Mappings& open_mappings() { return mappings; }

bool for_each_mapping_in_detail(Range range, FunctionRef<void(const Mapping&, bool)> visit) {
  return mappings.for_each_in_detail(range, visit);
}

void open_proc_files() {
  mappings.open_ahead();
  pagemap::open();
  platform::status_number("VmPin");
}

bool may_miss_roots() { return options.leaks == LeakPolicy::swap && !has_collected_types(); }

void close_roots() {
  is_open = false;
  while (!unlocked.empty()) {
    const Unlocked last = unlocked.pop_back();
    if (!platform::set_protection(last.range, last.protection)) {
      platform::warn("the pages at %p stay readable: their protection cannot be restored", last.range.begin.as());
    }
  }
}

std::uint32_t allow_protected_reads() {
  platform::valgrind::mute_errors(true);
  return platform::lift_protection_keys();
}

void restore_protected_reads(std::uint32_t saved) {
  platform::restore_protection_keys(saved);
  platform::valgrind::mute_errors(false);
}

void protect_clean_roots(FunctionRef<bool(Range)> points_at_young) {
  if (!can_track_roots()) return;
  const ProtectedReads reads;
  protect_clean_pages(roots.span(), mappings, foreign, points_at_young);
}

void protect_roots_after_trace() {
  if (!can_track_roots()) return;
  const bool was_open = is_open;
  if (!was_open) {
    count_protected_as_clean();
    open_roots(RootScope::young, heap.range());
  }
  protect_clean_roots([](Range /*pages*/) { return false; });
  if (!was_open) close_roots();
}

void plan_root_protection() {
  plan_protection_ahead(can_track_roots() ? roots.span() : std::span<const Root>(), mappings, foreign);
}

}  // namespace gleaner::runtime
