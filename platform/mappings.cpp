#include "platform/mappings.hpp"

#include <cerrno>
#include <initializer_list>

#include "platform/lines.hpp"
#include "platform/spare_descriptor.hpp"
#include "platform/text.hpp"
#include "platform/x86_64/syscall.hpp"
#include "platform/x86_64/valgrind.hpp"

namespace gleaner::platform {
namespace {

bool has_any_prefix(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::any_of(prefixes.begin(), prefixes.end(), [&](auto prefix) { return has_prefix(text, prefix); });
}

/// "begin-end rwxp offset device inode    name"
Mapping parse_mapping(std::string_view line) {
  Mapping mapping{};
  mapping.range.begin = Address(leading_number<16>(take_until(line, '-')));
  mapping.range.end = Address(leading_number<16>(take_until(line, ' ')));
  for (const char flag : take_until(line, ' ')) {
    mapping.protection |=
        (flag == 'r' ? PROT_READ : 0) | (flag == 'w' ? PROT_WRITE : 0) | (flag == 'x' ? PROT_EXEC : 0);
    mapping.shared |= flag == 's';
  }
  take_until(line, ' ');
  take_until(line, ' ');
  mapping.inode = leading_number(take_until(line, ' '));
  mapping.name = skip_blanks(line);
  mapping.may_hold_private_pages = mapping.may_hold_swapped_pages = true;
  return mapping;
}

/// "Key:    12 kB". Swap comes after Anonymous, and huge pages of hugetlbfs, counted apart, come between them.
void parse_detail(std::string_view line, Mapping& mapping) {
  const std::string_view key = take_until(line, ':');
  const auto any = [&] { return leading_number(skip_blanks(line)) != 0; };
  if (key == "Anonymous") mapping.may_hold_private_pages = any();
  if (key == "Swap") mapping.may_hold_swapped_pages = any();
  if (key == "Swap" || key == "Private_Hugetlb" || key == "Shared_Hugetlb") mapping.may_hold_private_pages |= any();
}

bool is_detail(std::string_view line) { return line[0] >= 'A' && line[0] <= 'Z'; }

/// Of the two-letter names after "VmFlags:". One that is not known here may matter.
bool are_plain(std::string_view flags) {
  constexpr std::string_view kHarmless = "rd wr mr mw me ac nr nh hg uw sd mg rr sr";
  for (flags = skip_blanks(flags); !flags.empty();) {
    if (kHarmless.find(take_until(flags, ' ')) == std::string_view::npos) return false;
  }
  return true;
}

}  // namespace

bool Mapping::is_device() const {
  if (name.empty())
    return (protection & PROT_EXEC) != 0 && valgrind::kOwnArea.contains(range.begin) && valgrind::is_running();
  if (has_prefix(name, "/dev/")) return !has_any_prefix(name, {"/dev/zero", "/dev/shm/", "/dev/hugepages"});
  return has_any_prefix(name, {"[v", "[uprobes", "anon_inode:", "socket:", "/sys/", "/proc/", "/dmabuf", "/[aio]"});
}

bool Mapping::is_shared_anonymous() const {
  return shared && has_any_prefix(name, {"/dev/zero", "[anon_shmem:", "/memfd:"});
}

bool Mapping::is_shared_memory() const {
  return is_shared_anonymous() || (shared && has_any_prefix(name, {"/dev/shm/", "/SYSV"}));
}

// Text is faster than PROCMAP_QUERY, which takes a system call for each mapping.
const char* Mappings::read(bool detailed) {
  KeptDescriptor& kept = detailed ? detailed_file_ : brief_file_;
  list_.clear();
  long error = 0;
  // A thread's file stops working when the thread exits, and the process may be unable to open another by then. The
  // process's file lasts, but is empty if it is opened after the main thread has exited.
  for (const char* path : {detailed ? "/proc/self/smaps" : "/proc/self/maps",
                           detailed ? "/proc/thread-self/smaps" : "/proc/thread-self/maps"}) {
    const int file = kept.get_or_open(path);
    if (file < 0 && file != -EMFILE) return explain_proc_error(file);
    error = file >= 0 ? read_text(file) : with_spare_descriptor(path, [this](int spare) { return read_text(spare); });
    if (error == 0 && text_size_ != 0) {
      parse();
      return nullptr;
    }
    kept.close();
  }
  return explain_proc_error(error);
}

void Mappings::open_ahead() {
  brief_file_.get_or_open("/proc/self/maps");
  detailed_file_.get_or_open("/proc/self/smaps");
}

bool Mappings::for_each_in_detail(Range range, FunctionRef<void(const Mapping&, bool)> visit) {
  Mapping mapping{};
  bool has_key = false;
  const auto take_line = [&](std::string_view line) {
    if (line.empty()) return true;
    if (!is_detail(line)) {
      mapping = parse_mapping(line);
      mapping.name = {};
      has_key = false;
      return mapping.range.begin < range.end;
    }
    parse_detail(line, mapping);
    const std::string_view key = take_until(line, ':');
    if (key == "ProtectionKey") has_key = leading_number(skip_blanks(line)) != 0;
    // The flags come last.
    if (key == "VmFlags" && mapping.range.end > range.begin)
      visit(mapping, mapping.protection == (PROT_READ | PROT_WRITE) && !mapping.shared && !has_key && are_plain(line));
    return true;
  };
  // As in read().
  for (const char* path : {"/proc/self/smaps", "/proc/thread-self/smaps"}) {
    if (for_each_line(detailed_file_.get_or_open(path), take_line) && !mapping.range.empty()) return true;
    detailed_file_.close();
  }
  return false;
}

long Mappings::read_text(int file) {
  for (text_size_ = 0;;) {
    if (text_.size() < text_size_ + 2 * kPageBytes) text_.resize(text_size_ + 4 * kPageBytes);
    const long count = raw_syscall(SYS_pread64, file, &text_[text_size_], text_.size() - text_size_, text_size_);
    if (count <= 0) return count;
    text_size_ += static_cast<Bytes>(count);
  }
}

void Mappings::parse() {
  for (std::string_view text(text_.begin(), text_size_); !text.empty();) {
    const std::string_view line = take_until(text, '\n');
    if (line.empty()) continue;
    if (is_detail(line)) {
      if (!list_.empty()) parse_detail(line, list_.back());
      continue;
    }
    // Our own memory may grow between two reads, and the kernel then repeats part of it.
    const Mapping mapping = parse_mapping(line);
    while (!list_.empty() && list_.back().range.begin >= mapping.range.begin) list_.pop_back();
    if (!list_.empty()) list_.back().range.end = std::min(list_.back().range.end, mapping.range.begin);
    list_.push_back(mapping);
  }
}

std::span<const Mapping> Mappings::overlapping(Range range) const {
  const Mapping* first =
      std::partition_point(list_.begin(), list_.end(), [&](const Mapping& m) { return m.range.end <= range.begin; });
  const Mapping* last = first;
  while (last != list_.end() && last->range.begin < range.end) ++last;
  return {first, last};
}

const Mapping* Mappings::find(Address address) const {
  const std::span<const Mapping> found = overlapping(Range::sized(address, 1));
  return found.empty() ? nullptr : found.data();
}

Range Mappings::readable_from(Address address) const {
  const Mapping* mapping = find(address);
  return mapping != nullptr && mapping->readable() ? Range{address, mapping->range.end} : Range{};
}

bool set_protection(Range range, int protection) {
  return raw_syscall(SYS_mprotect, range.begin.value(), range.size(), protection) == 0;
}

}  // namespace gleaner::platform
