#include "platform/backtrace.hpp"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <bit>

#include "platform/frame_rule.hpp"
#include "platform/pagemap.hpp"

namespace gleaner::platform {
namespace {

constexpr unsigned kCacheBits = 13;

/// This packs a FrameRule into one word, so that threads share the cache without a lock. An entry outlives dlclose, and
/// may then be wrong.
struct PackedRule {
  Word tag : 47 - kCacheBits;
  Word frame_words : 20;  // Zero ends the walk.
  Word frame_pointer_words : 8;
  Word from_frame_pointer : 1;
  Word is_ours : 1;
};
constinit std::array<std::atomic<Word>, 1U << kCacheBits> cache{};

[[gnu::noinline]] PackedRule find_packed_rule(Address code) {
  PackedRule packed{code.value() >> kCacheBits, 0, 0, 0, 0};
  dl_find_object object{};
  if (_dl_find_object(code.as(), &object) != 0) return packed;
  const Range image{Address::of(object.dlfo_map_start), Address::of(object.dlfo_map_end)};
  packed.is_ours = image.contains(Address::of(&cache));
  // The loader reports only one segment of an executable with gaps, so its unwind data may lie beyond `image`.
  const auto readable_from = [](Address at) { return at.value() >= kPageBytes ? Range::sized(at, 1_GiB) : Range{}; };
  const std::optional<FrameRule> rule = find_frame_rule(code, readable_from);
  if (!rule || rule->outermost) return packed;
  packed.frame_words = rule->frame_size / sizeof(Word);
  packed.frame_pointer_words = rule->frame_pointer_depth / sizeof(Word);
  packed.from_frame_pointer = rule->from_frame_pointer;
  const bool fits = packed.frame_words * sizeof(Word) == rule->frame_size &&
                    packed.frame_pointer_words * sizeof(Word) == rule->frame_pointer_depth;
  if (!fits) packed.frame_words = 0;
  return packed;
}

PackedRule rule_at(Address code) {
  const Word tag = code.value() >> kCacheBits;
  std::atomic<Word>& entry = cache[(code.value() ^ tag) % cache.size()];
  auto rule = std::bit_cast<PackedRule>(entry.load(std::memory_order_relaxed));
  if (rule.tag != tag) {
    rule = find_packed_rule(code);
    entry.store(std::bit_cast<Word>(rule), std::memory_order_relaxed);
  }
  return rule;
}

}  // namespace

std::span<Address> backtrace(Address frame, Range stack, std::span<Address> room, FunctionRef<void(Address)> note) {
  // These say where the caller's frame pointer is saved, and what its stack pointer is. The return address lies just
  // below that.
  Address saved_frame = frame;
  Address pointer = frame + 2 * sizeof(Word);
  const auto is_readable = [&](Address word) {
    if (stack.contains(word)) return true;
    stack = Range::sized(word.down(kPageBytes), kPageBytes);
    return pagemap::can_read(stack.begin);
  };
  std::size_t count = 0;
  while (count < room.size()) {
    const Address code((pointer - sizeof(Word)).load());
    note(pointer - sizeof(Word));
    const PackedRule rule = rule_at(code - 1);
    if (count != 0 || !rule.is_ours) room[count++] = code;
    if (rule.frame_words == 0 || count == room.size()) break;
    if (rule.from_frame_pointer) note(saved_frame);
    const Address top =
        (rule.from_frame_pointer ? Address(saved_frame.load()) : pointer) + rule.frame_words * sizeof(Word);
    if (rule.frame_pointer_words != 0) saved_frame = top - rule.frame_pointer_words * sizeof(Word);
    if (top <= pointer || top.value() % sizeof(Word) != 0 ||
        (rule.frame_pointer_words != 0 && !is_readable(saved_frame)) || !is_readable(top - sizeof(Word)))
      break;
    pointer = top;
  }
  return room.first(count);
}

}  // namespace gleaner::platform
