#include "runtime/allocation/stack_memo.hpp"

#include <atomic>

#include "runtime/base/index_table.hpp"
#include "runtime/base/ledger.hpp"
#include "runtime/heap/heap_map.hpp"

namespace gleaner::runtime {
namespace {

/// Four megabytes, of which a program touches what it uses.
constexpr std::size_t kEntries = 8192;
/// Stacks that begin alike are told apart by one differing word at a time.
constexpr unsigned kMostHops = 8;
/// A remembered word has its value below this bit, and above it its index in the stack.
constexpr unsigned kIndexShift = 48;

/// Written under the callers' lock. A reader may see any mixture of two entries, and then finds `stamp` changed.
struct alignas(64) Entry {
  /// From the top: the site, the number of words, and the number of writes. Zero during a write.
  std::atomic<Word> stamp;
  Relaxed<Word> key;
  Relaxed<Address> first_frame;
  std::array<Relaxed<Word>, StackMemo::kMostWords> words;
};
constexpr unsigned kSiteShift = 32, kCountShift = 24;

/// Set once, with release.
constinit std::atomic<Entry*> entries{nullptr};

}  // namespace

std::uint32_t StackMemo::recall() {
  const Entry* table = entries.load(std::memory_order_acquire);
  if (stack_.empty()) return 0;
  const std::span stack(stack_.begin.as<const Word>(), stack_.size() / sizeof(Word));
  key_ = mix(stack_.begin.value(), stack[1] << 16);
  for (unsigned hops = 1; table != nullptr; ++hops) {
    const Entry& entry = table[key_ % kEntries];
    const Word stamp = entry.stamp.load(std::memory_order_acquire);
    if (stamp == 0 || entry.key != key_ || Address(entry.first_frame) != stack_.begin) break;
    const Relaxed<Word>* next = entry.words.data();
    const Relaxed<Word>* const end = next + (stamp >> kCountShift & 0xff);
    Word found = 0;
    for (; next != end; ++next) {
      const Word word = *next;
      if (word >> kIndexShift >= stack.size()) return 0;
      found = stack[word >> kIndexShift];
      if (found != (word & kAddressMask)) break;
    }
    if (next == end) {
      std::atomic_thread_fence(std::memory_order_acquire);  // The words are read before the stamp is read again.
      if (entry.stamp.load(std::memory_order_relaxed) != stamp) break;
      return static_cast<std::uint32_t>(stamp >> kSiteShift);
    }
    if (hops == kMostHops) break;
    key_ = mix(key_, found);
  }
  return 0;
}

void StackMemo::note(Address where) {
  const Word index = (where - stack_.begin) / sizeof(Word);
  const bool fits =
      count_ < kMostWords && stack_.contains(where) && index >> (64 - kIndexShift) == 0 && where.load() <= kAddressMask;
  if (fits) words_[count_] = index << kIndexShift | where.load();
  count_ = fits ? count_ + 1 : kMostWords + 1;
}

void StackMemo::keep(std::uint32_t site) const {
  if (count_ == 0 || count_ > kMostWords) return;
  if (entries.load(std::memory_order_relaxed) == nullptr)
    entries.store(static_cast<Entry*>(platform::try_own_allocate(kEntries * sizeof(Entry))), std::memory_order_release);
  Entry* table = entries.load(std::memory_order_relaxed);
  if (table == nullptr) return;
  Entry& entry = table[key_ % kEntries];
  const Word writes = (entry.stamp.exchange(0, std::memory_order_relaxed) + 1) % (Word{1} << kCountShift);
  std::atomic_thread_fence(std::memory_order_release);  // Whoever reads a new word then sees the stamp changed.
  entry.key = key_;
  entry.first_frame = stack_.begin;
  std::copy_n(words_.begin(), count_, entry.words.begin());
  entry.stamp.store(Word{site} << kSiteShift | count_ << kCountShift | writes, std::memory_order_release);
}

}  // namespace gleaner::runtime
