#include "inspect/capture.hpp"

#include <cstdio>

#include "inspect/census.hpp"
#include "inspect/labels.hpp"
#include "inspect/leak_tally.hpp"
#include "platform/frames.hpp"
#include "platform/threads.hpp"
#include "platform/tool_link.hpp"
#include "runtime/allocation/sites.hpp"
#include "runtime/threads/safepoint.hpp"

namespace gleaner::collectors {
namespace {

namespace sites = runtime::sites;
using wire::Chunk;
using wire::Request;

constexpr Bytes kBufferBytes = 48_KiB;
/// Of a stack that the thread was created with, and of any other, whose end is unknown.
constexpr Bytes kLongestStack = 64_MiB, kLongestFiber = 256_KiB;

template <class Items>
Range bytes_of(const Items& items) {
  return Range::sized(Address::of(items.data()), items.size() * sizeof items[0]);
}

class Writer {
 public:
  explicit Writer(long descriptor) : descriptor_(descriptor) { add(Range::of(wire::Identity{})); }

  void chunk(Chunk kind, Range head, Range tail = {}) {
    constexpr Word kPadding = 0;
    const Bytes size = head.size() + tail.size();
    add(Range::of(wire::ChunkHead{kind, static_cast<std::uint32_t>(size)}));
    add(head);
    add(tail);
    add(Range::sized(Address::of(&kPadding), (sizeof(Word) - size % sizeof(Word)) % sizeof(Word)));
  }
  /// Gives null, or why the capture did not arrive.
  const char* finish(const char* failure) {
    chunk(failure != nullptr ? Chunk::failure : Chunk::end,
          bytes_of(std::string_view(failure != nullptr ? failure : "")));
    flush();
    return error_ != 0 ? strerrordesc_np(static_cast<int>(-error_)) : failure;
  }
  [[nodiscard]] bool has_failed() const { return error_ != 0; }

 private:
  void send(Range bytes) {
    if (error_ == 0) error_ = platform::write_fully(descriptor_, bytes);
  }
  void flush() { send(Range::sized(Address::of(buffer_.data()), std::exchange(used_, 0))); }
  void add(Range bytes) {
    if (used_ + bytes.size() > buffer_.size()) flush();
    if (bytes.size() > buffer_.size() / 2 && used_ == 0) return send(bytes);
    std::copy_n(bytes.begin.as<std::byte>(), bytes.size(), buffer_.begin() + used_);
    used_ += bytes.size();
  }

  long descriptor_;
  long error_ = 0;
  Bytes used_ = 0;
  std::array<std::byte, kBufferBytes> buffer_;
};

template <class Item>
class Batch {
 public:
  Batch(Writer& writer, Chunk kind) : writer_(writer), kind_(kind) {}
  ~Batch() { flush(); }
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  void add(const Item& item) {
    if (count_ == items_.size()) flush();
    items_[count_++] = item;
  }

 private:
  void flush() { writer_.chunk(kind_, bytes_of(std::span(items_).first(std::exchange(count_, 0)))); }

  Writer& writer_;
  Chunk kind_;
  std::size_t count_ = 0;
  std::array<Item, kBufferBytes / sizeof(Item)> items_;
};

std::array<char, 16> name_of_thread(pid_t thread) {
  std::array<char, 48> path{};
  std::snprintf(path.data(), path.size(), "/proc/self/task/%d/comm", thread);
  std::array<char, 16> name{};
  const std::string_view text = platform::read_file(path.data(), name);
  if (!text.empty()) name[text.size() - 1] = '\0';
  return name;
}

bool is_declared(const runtime::Type& type, Bytes offset) {
  if (type.fields.empty() || (offset >= type.element_size && !type.has(detail::array))) return false;
  return std::any_of(type.fields.begin(), type.fields.end(), [&](detail::field_run run) {
    const Bytes distance = offset % type.element_size - run.offset;
    return distance < run.count * sizeof(Word) && distance % sizeof(Word) == 0;
  });
}

class Capture {
 public:
  Capture(const Pause& pause, Writer& writer, bool main_returned)
      : pause_(pause), writer_(writer), census_(pause, main_returned) {}

  void write(Request request) {
    write_process(request);
    live_.resize(sites::count());
    if (request != Request::stacks) census_.trace();
    if (request == Request::stacks || request == Request::graph) {
      write_threads();
      write_roots(request);
    }
    if (request == Request::graph) write_graph();
    if (request == Request::histogram) census_.for_each_kept([&](const Slot& slot) { labels_.count(slot); });
    if (request != Request::stacks) {
      sites::for_each_sample([&](const Slot& slot, std::uint32_t site, wire::Amount weight) {
        if (census_.is_kept(slot)) live_[site] += weight;
      });
    }
    for (const Labels::Entry& entry : labels_.all())
      writer_.chunk(Chunk::label, Range::of(entry.label), bytes_of(entry.name));
    for (std::uint32_t site = 0; site < live_.size(); ++site)
      writer_.chunk(Chunk::site, Range::of(wire::Site{sites::allocated_at(site), live_[site]}),
                    bytes_of(sites::stack_of(site)));
  }

  /// Reads nothing of a lost block, unless it is to write the pointers among them, for suppressions to follow.
  wire::Amount write_leaks(bool with_pointers) {
    LeakTally tally;
    tally.add_swapped();
    platform::ScopedVector<Address> lost;
    census_.find_leaks([&](const Slot& slot) {
      tally.add(slot);
      if (with_pointers) lost.push_back(slot.address);
    });
    write_process(Request::leaks);  // After the census, which may find that the program hides pointers.
    tally.for_each_site([&](wire::Amount amount, std::span<const Address> callers) {
      writer_.chunk(Chunk::site, Range::of(wire::Site{{}, amount}), bytes_of(callers));
    });
    if (with_pointers) write_lost_graph(lost.span());
    return tally.total();
  }

 private:
  /// Each site is also a label. `lost` is in ascending order.
  void write_lost_graph(std::span<const Address> lost) {
    for (std::uint32_t site = 0; site < sites::count(); ++site)
      writer_.chunk(Chunk::label, Range::of(wire::Label{wire::Label::kMalloc, site, 0, 1, {}, 0, 0}));
    Batch<wire::Node> nodes(writer_, Chunk::nodes);
    Batch<wire::Edge> edges(writer_, Chunk::edges);
    for (const Address start : lost) {
      const Slot slot = heap.find(start);
      std::uint32_t count = 0;
      for_each_link(slot, [&](Address, const Slot& target, std::uint32_t links) {
        const auto found = std::ranges::lower_bound(lost, target.address);
        // A pointer into a block's last word would otherwise hide its neighbour too.
        if (found == lost.end() || *found != target.address || (links & wire::link::kBefore) != 0) return;
        edges.add({static_cast<std::uint32_t>(found - lost.begin()), 0, links});
        ++count;
      });
      const sites::Record record = sites::record_of(slot);
      nodes.add({Range::sized(start, saturating_sub(slot.size, record.slack)), record.site, count});
    }
  }

  void write_process(Request request) {
    const std::span<runtime::SlotClass> classes = runtime::explicit_type(runtime::Kind::malloc).classes;
    const bool hides =
        std::ranges::any_of(classes, [](const auto& slot_class) { return slot_class.hides_pointers.load(); });
    const pid_t process = platform::process_id();
    const Bytes leak_interval = sites::is_recording() ? 0 : runtime::leak_samples::interval();
    const Bytes interval = request == Request::leaks ? leak_interval
                           : sites::is_sampling()    ? sites::kSampleInterval
                                                     : 0;
    const wire::Header header{request, process, heap.range(), interval, hides, name_of_thread(process)};
    writer_.chunk(Chunk::header, Range::of(header));
    for (const platform::Mapping& mapping : mappings_.all())
      writer_.chunk(Chunk::mapping, Range::of(wire::Mapping{mapping.range, mapping.inode, mapping.protection}),
                    bytes_of(mapping.name));
  }

  void write_threads() {
    const auto copy = [&](Range stack) { writer_.chunk(Chunk::memory, Range::of(stack.begin), stack); };
    for (const runtime::StoppedThread& stopped : runtime::stopped_threads()) {
      wire::Thread thread{stopped.id, stopped.interrupted, name_of_thread(stopped.id), {}};
      std::ranges::copy(stopped.context->uc_mcontext.gregs, thread.registers.begin());
      writer_.chunk(Chunk::thread, Range::of(thread));

      const Address pointer = platform::stack_pointer(*stopped.context);
      bool covered = false;
      for (const runtime::Root& root : pause_.roots()) {
        if (root.kind != runtime::RootKind::stack || root.thread != stopped.id) continue;
        copy(root.range.within(Range::sized(root.range.begin, kLongestStack)));
        covered |= root.range.contains(pointer);
      }
      const Range readable = mappings_.readable_from(pointer - platform::kRedZone);
      if (!covered && !readable.empty()) copy(readable.within(Range::sized(readable.begin, kLongestFiber)));
    }
  }

  void write_roots(Request request) {
    Batch<wire::Root> roots(writer_, Chunk::roots);
    census_.for_each_root([&](wire::Root root, const Slot& slot) {
      if (request == Request::stacks && root.thread == 0) return;
      if (request == Request::graph) root.node = census_.number_of(slot);
      root.label = labels_.number_of(slot);
      roots.add(root);
    });
  }

  void write_graph() {
    Batch<wire::Node> nodes(writer_, Chunk::nodes);
    Batch<wire::Edge> edges(writer_, Chunk::edges);
    census_.for_each_kept([&](const Slot& slot) {
      if (writer_.has_failed()) return;
      const runtime::Type& type = runtime::type_of(slot);
      std::uint32_t count = 0;
      for_each_link(slot, [&](Address where, const Slot& target, std::uint32_t links) {
        const Bytes offset = where - slot.address;
        if (links != wire::link::kAttached && is_declared(type, offset)) links |= wire::link::kDeclared;
        edges.add({census_.number_of(target),
                   static_cast<std::uint32_t>(std::min<Bytes>(offset / sizeof(Word), wire::Edge::kLastWord)), links});
        ++count;
      });
      nodes.add({slot.range(), labels_.count(slot), count});
    });
  }

  const Pause& pause_;
  Writer& writer_;
  const platform::Mappings& mappings_ = runtime::open_mappings();
  Census census_;
  Labels labels_{mappings_};
  /// By site.
  platform::ScopedVector<wire::Amount> live_;
};

}  // namespace

Captured capture(Request request, long descriptor, Occasion occasion) {
  constexpr std::array kNames{"histogram", "stacks", "heap dump", "profile", "leak report"};
  if (descriptor < 0) return {.failure = strerrordesc_np(static_cast<int>(-descriptor))};
  Captured result;
  Writer writer(descriptor);
  Event event(EventKind::inspection, "inspection", kNames[static_cast<std::size_t>(request)]);
  Pause pause(event, "inspection", runtime::RootScope::all);
  if (pause.failure() == nullptr) {
    Capture taken(pause, writer, occasion == Occasion::main_returned);
    if (request == Request::leaks) {
      const bool may_suppress = occasion == Occasion::running || runtime::options.suppressions[0] != '\0';
      result.leaked = taken.write_leaks(sites::is_recording() && may_suppress);
    } else {
      taken.write(request);
    }
    const std::string_view library = runtime::open_mappings().find(Address::of(kNames[0]))->name;
    std::copy_n(library.begin(), std::min(library.size(), result.library.size() - 1), result.library.begin());
  }
  pause.end();
  event.finish();
  result.failure = writer.finish(pause.failure());
  return result;
}

CommandPath command_path(const Captured& captured) {
  CommandPath command{};
  const std::string_view library(captured.library.data());
  std::snprintf(command.data(), command.size(), "%.*s/../bin/gleaner", static_cast<int>(library.rfind('/')),
                library.data());
  return command;
}

void refuse_capture(long descriptor, const char* reason) { Writer(descriptor).finish(reason); }

}  // namespace gleaner::collectors
