// Which heap pages may have changed since they were last scanned. Everything here needs the collector lock.
//
// The kernel reports a page as written until it is protected, and a report sets the page's card for each reader. A
// reader clears its card just before it scans the page. So a write is never missed, whichever pages are protected and
// when: protection is only a matter of cost. A protected page faults once when it is written, and an unprotected one is
// scanned every time.
//
// The exception is a device's write to a page that was pinned before it was protected. The wrappers of `read` make up
// for that with a write of their own. A thread that reads without them is in no safe region, so a pause waits until it
// has finished. Only protection outside a pause needs more, and a device that writes at any time ends tracking.
#pragma once

#include "collectors/phases/scan.hpp"
#include "platform/function_ref.hpp"
#include "platform/own_memory.hpp"

namespace gleaner::collectors::cards {

/// Young collections and a concurrent cycle each need their own copy.
enum class Reader : std::uint8_t { young, cycle };

/// Starts tracking if it is not on. Gives null, or why it cannot be.
const char* start_tracking();
bool is_tracking();
/// For pages that have just been mapped anew, which drops their registration.
void watch_again(Range range);
/// For good.
void stop_tracking(const char* reason);

/// Sets the cards of the written pages. False if tracking is lost. More than one worker only in a pause.
[[nodiscard]] bool harvest(unsigned workers);
/// Protects the written pages of `span`, or only those in the blocks of `dirty` that are `wanted`.
[[nodiscard]] bool protect(runtime::BlockSpan span);
[[nodiscard]] bool protect(std::span<const Pages> dirty, FunctionRef<bool(BlockIndex)> wanted);
/// Between protecting pages beside the program and scanning them. If the process has been reading from storage, this
/// stops its threads for an instant, and so waits for their reads. Otherwise it takes note of the cycle's cards.
void await_device_writes();
/// In the remark: sets those cards again if the process has read from storage after all.
void recall_unawaited_cards();
void unprotect(Range range);
/// Unprotects the range, and makes protect() leave it out until end_exemptions().
void exempt(Range range);
void end_exemptions();
std::span<const Range> exempt_ranges();
Bytes exempt_bytes();
/// Whether some page of the block was protected when the kernel last reported on it.
bool was_protected(BlockIndex block);
/// Harvests `span`, and gives the most protected pages that it found written in one unbroken stretch.
std::size_t harvest_longest_stretch(runtime::BlockSpan span);
/// The protected pages found written since the last call. Each cost the program a fault.
std::size_t take_fault_count();

/// The blocks in use that have cards set, in address order. Clears the cards of the others.
void list(Reader reader, platform::OwnVector<Pages>& dirty);
/// Grows the tables to the heap's top.
void cover_heap();
/// One thread at a time sets a block's cards. The block came from list(), or the heap had it at cover_heap().
Cards& of(Reader reader, BlockIndex block);
void clear(Reader reader);
/// Without tracking, any page may have been written.
void set_all(Reader reader);

}  // namespace gleaner::collectors::cards
