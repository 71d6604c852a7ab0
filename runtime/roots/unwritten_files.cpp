#include "runtime/roots/unwritten_files.hpp"

#include "runtime/base/no_stop.hpp"
#include "runtime/base/relaxed.hpp"

namespace gleaner::runtime::unwritten_files {
namespace {

using platform::Mapping;

/// Asking about a smaller mapping takes too little time to matter.
constexpr Bytes kRecordedFrom = 8_MiB;

struct Record {
  Range range;
  std::uint64_t inode;
  /// The program's threads set it in a NoStop, through atomic_ref. The next pause stops them before it reads this.
  bool is_stale;
};

/// Only pauses change the list, so a thread in a NoStop may read it.
constinit platform::OwnVector<Record> records;
constinit Relaxed<bool> is_enabled, has_records;

bool is_read_only_file(const Mapping& mapping) {
  return mapping.inode != 0 && !mapping.shared && (mapping.protection & PROT_WRITE) == 0;
}

}  // namespace

void enable() { is_enabled = true; }

// A pause may come between this and the program's call, and record the mapping again. If the call then makes it
// writable, no pause trusts the record until another call has made it read-only, and that one comes here first. A pause
// just before that second call finds the mapping writable, and drops the record.
void forget(Range range) {
  if (!has_records) return;
  const NoStop no_stop;
  for (Record& record : records) {
    if (!record.range.within(range).empty()) std::atomic_ref(record.is_stale).store(true, std::memory_order_relaxed);
  }
}

void forget_all() { forget({Address(), Address(~Word{0})}); }

void leave_out(const platform::Mappings& mappings, RangeSet& left_out) {
  records.set_end(std::remove_if(records.begin(), records.end(), [&](const Record& record) {
    const Mapping* mapping = mappings.find(record.range.begin);
    return record.is_stale || mapping == nullptr || !is_read_only_file(*mapping) || mapping->inode != record.inode ||
           mapping->range.begin != record.range.begin || mapping->range.end != record.range.end;
  }));
  for (const Record& record : records) left_out.add(record.range);
}

void record(const platform::Mappings& mappings, RangeSet& left_out, RangeSet& written) {
  if (!is_enabled) return;
  for (const Mapping& mapping : mappings.all()) {
    if (mapping.range.size() >= kRecordedFrom && is_read_only_file(mapping) && !left_out.overlaps(mapping.range) &&
        !written.overlaps(mapping.range))
      records.push_back({mapping.range, mapping.inode, false});
  }
  has_records = !records.empty();
}

}  // namespace gleaner::runtime::unwritten_files
