#include "collectors/log.hpp"

#include <cstdarg>
#include <cstdio>

#include "platform/sync.hpp"
#include "runtime/block_pool.hpp"
#include "runtime/output_path.hpp"

namespace gleaner::collectors {
namespace {

constinit runtime::OutputPath path;
constinit Instant process_start;

/// A number with decimals, made without printf's floating point, which follows the program's locale.
struct Decimal {
  Decimal(double value, int places) {
    const long scale = places == 1 ? 10 : 1000;
    const auto scaled = static_cast<long>(value * static_cast<double>(scale) + 0.5);
    std::snprintf(text, sizeof text, "%ld.%0*ld", scaled / scale, places, scaled % scale);
  }
  explicit Decimal(Duration length) : Decimal(to_milliseconds(length), 3) {}
  explicit Decimal(Bytes size) : Decimal(to_mebibytes(size), 1) {}
  char text[48];
};

class Line {
 public:
  [[gnu::format(printf, 2, 3)]] void add(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int added = std::vsnprintf(&text_[length_], text_.size() - length_, format, arguments);
    va_end(arguments);
    length_ = std::min(length_ + static_cast<std::size_t>(added), text_.size() - 1);
  }
  [[nodiscard]] std::string_view text() const { return {text_.data(), length_}; }

 private:
  std::array<char, 1536> text_{};
  std::size_t length_ = 0;
};

}  // namespace

void start_log() {
  process_start = platform::now();
  path.set("log", runtime::options.log);
}

bool is_logging() { return path.is_set(); }

void log_event(const Event& event) {
  if (!path.is_set()) return;
  constexpr std::array kKinds{"young", "mixed", "concurrent", "full", "skipped"};
  Line line;
  line.add("[%ss] %s (%s, %s): %s -> %s MiB, heap %s MiB",
           Decimal(to_milliseconds(event.start - process_start) / 1000, 3).text,
           kKinds[static_cast<std::size_t>(event.kind)], event.collector, event.cause, Decimal(event.before).text,
           Decimal(event.after).text, Decimal(runtime::block_pool::bytes_held()).text);
  if (event.kind != EventKind::skipped) line.add(", pause %s ms", Decimal(event.total_pause).text);
  if (event.predicted != Duration::zero()) line.add(", predicted %s ms", Decimal(event.predicted).text);
  const char* separator = " [";
  for (const Phase& phase : event.phases())
    line.add("%s%s %s", std::exchange(separator, ", "), phase.name, Decimal(phase.length).text);
  if (!event.phases().empty()) line.add("]");
  if (event.kind == EventKind::young || event.kind == EventKind::mixed) {
    line.add("; survivors %s MiB, promoted %s MiB, next eden %s MiB", Decimal(event.survivors).text,
             Decimal(event.promoted).text, Decimal(event.eden).text);
  }
  if (event.moved != 0) line.add("; moved %s MiB", Decimal(event.moved).text);
  line.add("%s\n", event.remarks());
  path.append(line.text());
}

}  // namespace gleaner::collectors
