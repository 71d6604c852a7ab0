#include "tools/inspect/leaks.hpp"

#include "tools/inspect/symbols.hpp"
#include "tools/inspect/text.hpp"

namespace gleaner::tools::inspect {
namespace {

struct Leak {
  std::uint64_t blocks = 0;
  Bytes bytes = 0;

  void add(wire::Amount amount) { *this = {blocks + static_cast<std::uint64_t>(amount.objects), bytes + amount.bytes}; }
  [[nodiscard]] std::string text() const {
    return format("%zu byte%s in %lu block%s", bytes, bytes == 1 ? "" : "s", blocks, blocks == 1 ? "" : "s");
  }
};

/// Calls that read the same, as those of an unrolled loop do, are one site.
std::string describe_callers(Symbols& symbols, std::span<const Address> callers) {
  std::string text;
  for (const Location& place : symbols.locate_callers(callers)) {
    text += (text.empty() ? "    at " : "    by ") + printable(place.text()) + "\n";
    if (place.function == "main") break;
  }
  return text.empty() ? "    at an unknown place\n" : text;
}

}  // namespace

std::string describe_leaks(const Capture& capture) {
  constexpr std::size_t kMostSites = 100;
  Symbols symbols(capture);
  std::map<std::string, Leak> by_callers;
  Leak total;
  for (const Capture::Site& site : capture.sites) {
    if (site.live.objects == 0) continue;
    by_callers[describe_callers(symbols, site.callers)].add(site.live);
    total.add(site.live);
  }
  std::vector<std::pair<std::string, Leak>> leaks(by_callers.begin(), by_callers.end());
  std::ranges::stable_sort(leaks, std::greater(), [](const auto& leak) { return leak.second.bytes; });

  const std::string opening = "gleaner: " + capture.title();
  std::string text =
      opening +
      (leaks.empty() ? ": no leaks\n" : " leaked " + total.text() + ", from " + counted(leaks.size(), "site") + "\n");
  for (const auto& [callers, leak] : std::span(leaks).first(std::min(leaks.size(), kMostSites)))
    text += "  " + leak.text() + "\n" + callers;
  if (leaks.size() > kMostSites) text += "  and " + counted(leaks.size() - kMostSites, "smaller site") + "\n";
  if (capture.header.hides_pointers != 0)
    text += opening + " hides pointers: it used a block that looked leaked, so leaks=reclaim is not safe for it\n";
  return text;
}

}  // namespace gleaner::tools::inspect
