#include "platform/remap.hpp"

#include <cerrno>

#include "platform/extent.hpp"
#include "platform/pages.hpp"
#include "platform/x86_64/syscall.hpp"

namespace gleaner::platform {
namespace {

bool is_one_area(std::span<const Mapping> pieces, Range range) {
  if (pieces.size() < 2 || pieces.front().shared) return false;
  const auto differ = [](const Mapping& a, const Mapping& b) {
    return a.range.end != b.range.begin || a.protection != b.protection || a.shared != b.shared || a.inode != b.inode;
  };
  return pieces.front().range.begin <= range.begin && pieces.back().range.end >= range.end &&
         std::ranges::adjacent_find(pieces, differ) == pieces.end();
}

long remap(Range from, Bytes new_size, int flags, Address target = {}) {
  return raw_syscall(SYS_mremap, from.begin.value(), from.size(), new_size, flags, target.value());
}

}  // namespace

std::optional<long> remap_in_pieces(Remap request, const Mappings& mappings) {
  const Range whole{request.from.begin, request.from.end.up(kPageBytes)};
  const Bytes new_size = round_up(request.new_size, kPageBytes);
  const Range kept = whole.within(Range::sized(whole.begin, new_size));
  const Bytes growth = new_size - kept.size();
  const std::span<const Mapping> pieces = mappings.overlapping(kept);
  if (!is_one_area(pieces, kept)) return {};

  if ((request.flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) == 0) {
    const Range last = pieces.back().range.within(kept);
    const long result = remap(last, last.size() + growth, 0);
    if (!failed(result)) return static_cast<long>(whole.begin.value());
    if ((request.flags & MREMAP_MAYMOVE) == 0) return result;
  }

  const bool is_fixed = (request.flags & MREMAP_FIXED) != 0;
  const Range to = is_fixed ? Range::sized(request.target, new_size) : reserve(new_size, kPageBytes);
  if (to.empty()) return -ENOMEM;
  const auto moved = [&](Range piece) { return Range::sized(to.begin + (piece.begin - kept.begin), piece.size()); };
  // The last piece goes first, since its growth is what a limit may refuse.
  for (std::size_t index = pieces.size(); index-- > 0;) {
    const Range piece = pieces[index].range.within(kept);
    const long result = remap(piece, piece.size() + (piece.end == kept.end ? growth : 0), request.flags | MREMAP_FIXED,
                              moved(piece).begin);
    if (!failed(result)) continue;
    for (const Mapping& done : pieces.subspan(index + 1)) {
      const Range home = done.range.within(kept);
      remap(moved(home), home.size(), MREMAP_MAYMOVE | MREMAP_FIXED, home.begin);
    }
    if (!is_fixed) unreserve(to);
    return result;
  }
  unreserve({kept.end, whole.end});
  return static_cast<long>(to.begin.value());
}

}  // namespace gleaner::platform
