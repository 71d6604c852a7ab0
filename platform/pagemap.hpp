// What the kernel knows of each page. Ranges are whole pages, and runs are reported in ascending order.
// Callers serialise their calls. After a false result, some runs may already have been reported.
#pragma once

#include "platform/function_ref.hpp"
#include "platform/units.hpp"

namespace gleaner::platform::pagemap {

/// Opens the file, anew if it was lost. Gives null, or why it cannot be read. The next four calls need it.
const char* open();

/// `present` is false for what the kernel calls swapped, which includes guard markers: see can_read().
using PrivateRun = FunctionRef<void(Range run, bool present)>;
/// Finds the pages that the process wrote and no file backs. Needs PAGEMAP_SCAN, and skips empty space at no cost.
[[nodiscard]] bool scan_private(Range range, PrivateRun report);
/// The same for any kernel, at a cost for each page of the range.
[[nodiscard]] bool read_private(Range range, PrivateRun report);
/// Finds the pages that are in the process's page tables, and so can be read. Needs PAGEMAP_SCAN.
[[nodiscard]] bool scan_mapped(Range range, FunctionRef<void(Range)> report);
/// Reports the written pages. Gives false if any of the range is not registered with the write tracker.
[[nodiscard]] bool scan_written(Range range, bool protect, FunctionRef<void(Range)> report);

/// The pages that are in memory, which for a file means in the page cache. The range must be mapped.
[[nodiscard]] bool resident(Range range, FunctionRef<void(Range)> report);
/// Says whether reading this page would succeed, and brings it into memory if so.
bool can_read(Address page);
/// The same for many pages at once. False may also mean that the kernel is older than Linux 5.14.
bool bring_in(Range range);
/// Starts to read the pages that are in swap, and fills no hole.
void ask_for(Range range);
/// Copies memory that another thread may unmap or protect meanwhile. Gives how many bytes were copied.
Bytes copy_carefully(Range from, void* to);

}  // namespace gleaner::platform::pagemap
