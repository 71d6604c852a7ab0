// Data that only looks like pointers, and stale copies of real ones, must not make the heap grow without bound.
#include <random>

#include "platform/function_ref.hpp"
#include "platform/x86_64/stale_words.hpp"
#include "tests/api/common.hpp"

namespace gleaner::test {
namespace {

constexpr Word kTag = Word{0x3fe5} << 48;

void fill_with_noise(std::vector<double>& numbers, std::mt19937_64& random) {
  for (double& number : numbers) number = static_cast<double>(random() >> 11) * 0x1p-53;
}

TEST(Noise, BuffersOfItDoNotKeepEachOther) {
  if (passes_alone("")) return;
  struct Matrix {
    std::vector<double> numbers = std::vector<double>(1 << 20);
  };
  std::mt19937_64 random(1);
  for (int round = 0; round < 150; ++round) fill_with_noise(gc_new<Matrix>()->numbers, random);
  EXPECT_GT(stats().destructors_run, 50);
  EXPECT_LT(status_bytes("VmHWM:"), 500_MiB);
}

TEST(Noise, ATaggedWordDoesNotKeepALargeBlockThatADestructorFreed) {
  static volatile Word noise = 0;
  if (passes_alone("")) return;
  leaving_no_trace([] { noise = Address::of(gc_new<std::vector<char>>(8_MiB)->data() + 5000).value() | kTag; });
  for (int round = 0; round < 2; ++round) collect_fully();
  EXPECT_EQ(stats().destructors_run, 1);
  EXPECT_LT(stats().live_bytes, 4_MiB);
  EXPECT_NE(noise, 0);
}

/// Holds an address at a byte offset in a malloc block, under `tag`.
void expect_held_by_word(Bytes block_size, Bytes offset, Word tag, Bytes into_object) {
  struct Big {
    explicit Big(std::atomic<int>& destroyed) : counted(destroyed) {}
    Counted counted;
    std::array<char, 40'000> bytes{};
  };
  std::vector<char> block(block_size);
  const Address where = Address::of(block.data()) + offset;
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] { where.store((Address::of(gc_new<Big>(destroyed)) + into_object).value() | tag); });
  collect_and_reuse();
  EXPECT_EQ(destroyed, 0) << block_size << " " << offset << " " << tag << " " << into_object;
  where.store(0);
  collect_fully();
  EXPECT_EQ(destroyed, 1);
}

TEST(Noise, TaggedBoxedAndPackedPointersStillCount) {
  for (const Bytes block_size : {48, 200, 4000, 100'000}) {
    expect_held_by_word(block_size, 8, Word{0xfffc} << 48, 0);
    expect_held_by_word(block_size, 8, kTag, 30'000);
    expect_held_by_word(block_size, 11, 0, 30'000);
    expect_held_by_word(block_size, 11, kTag, 0);
    expect_held_by_word(block_size, 11, kTag, 19);
  }
}

TEST(Noise, ATaggedUnalignedWordDeepInAnObjectDoesNotCount) {
  std::vector<char> block(4000);
  std::atomic<int>& destroyed = new_counter();
  leaving_no_trace([&] {
    auto* pair =
        gc_new<std::pair<Counted, std::array<char, 1000>>>(std::piecewise_construct, std::tie(destroyed), std::tuple());
    (Address::of(block.data()) + 11).store(Address::of(&pair->second[900]).value() | kTag);
  });
  collect_fully();
  EXPECT_EQ(destroyed, 1);
  keep_alive(block.data());
}

TEST(Noise, NewObjectsAvoidTheSlotsThatItPointsAt) {
  if (passes_alone("min_heap=1g,young_size=512m")) return;
  static std::array<volatile Word, 200> noise;
  // Slots that are free, in blocks that are in use and in blocks that are not.
  std::vector<Word> hidden;
  Link* kept = nullptr;
  leaving_no_trace([&] {
    for (std::size_t index = 0; index < 1000 * noise.size(); ++index) {
      auto* link = gc_new<Link>();
      if (index % 1000 == 500) hidden.push_back(~Address::of(link).value());
      if (index % 10'000 == 0) *link = {std::exchange(kept, link), 0};
    }
  });
  collect_fully();
  for (std::size_t index = 0; index < noise.size(); ++index) noise[index] = ~hidden[index] | kTag;
  collect_fully();
  std::ranges::sort(hidden);
  std::size_t neighbours = 0;
  for (std::size_t index = 0; index < 2000 * noise.size(); ++index) {
    const Word address = Address::of(gc_new<Link>()).value();
    ASSERT_FALSE(std::ranges::binary_search(hidden, ~address));
    neighbours += std::ranges::binary_search(hidden, ~(address + sizeof(Link))) ? 1 : 0;
  }
  EXPECT_GT(neighbours, noise.size() / 2) << "the memory around them was not used again";
  keep_alive(kept);
}

TEST(Noise, ArraysAvoidTheBlocksThatAStalePointerLeadsInto) {
  if (passes_alone("min_heap=1g,young_size=512m")) return;
  static volatile Word stale;
  for (const Bytes size : {16'000, 20'000, 300'000}) {
    stale = Address::of(gc_new<Link>()).value() + 8_MiB + 1000;
    collect_fully();
    Word highest = 0;
    for (Bytes made = 0; made < 20_MiB; made += size) {
      const Word address = Address::of(gc_new_array<Link*>(size / sizeof(Word))).value();
      ASSERT_GE(stale - address, size);
      highest = std::max(highest, address);
    }
    EXPECT_GT(highest, stale) << "the heap did not grow there";
    stale = 0;
    collect_fully();
  }
}

TEST(Noise, DanglingPointersAllOverTheHeapDoNotUseItUp) {
  if (passes_alone("max_heap=64m")) return;
  static std::array<Link** volatile, 3000> table;
  for (auto& array : table) array = gc_new_array<Link*>(2000);
  collect_fully();  // What is deleted during a cycle stays for as long as anything points at it.
  for (auto& array : table) gc_delete(array);
  collect_fully();
  std::vector<Link**> arrays(table.size());
  for (Link**& array : arrays) ASSERT_NO_THROW(array = gc_new_array<Link*>(2000));
  keep_alive(arrays.data());
}

TEST(Noise, TheHeapGrowsAroundWhatUnalignedWordsPointAt) {
  if (passes_alone("min_heap=1g,young_size=512m")) return;
  constexpr std::size_t kWords = 100;
  constexpr Bytes kSpacing = 64_KiB;
  const Word hidden = ~(Address::of(gc_new<Link>()) + 16_MiB).value();
  std::vector<char> noise(16 * kWords);
  for (std::size_t index = 0; index < kWords; ++index)
    Address::of(&noise[16 * index + 3]).store((~hidden + index * kSpacing) | kTag);
  collect_fully();
  std::size_t neighbours = 0;
  for (Bytes made = 0; made < 40_MiB; made += sizeof(Link)) {
    const Bytes offset = Address::of(gc_new<Link>()).value() - ~hidden;
    if (offset >= kWords * kSpacing) continue;
    ASSERT_NE(offset % kSpacing, 0);
    neighbours += offset % kSpacing == sizeof(Link) ? 1 : 0;
  }
  EXPECT_GT(neighbours, kWords / 2) << "the heap did not grow there";
  keep_alive(noise.data());
}

TEST(Noise, AnEndlessQueueBesideItStaysSmall) {
  if (passes_alone("")) return;
  static Link* volatile head;
  static Link* volatile tail;
  std::vector<double> samples(8 << 20);
  std::mt19937_64 random(1);
  fill_with_noise(samples, random);
  leaving_no_trace([] {
    tail = gc_new<Link>();
    head = tail;
    for (int index = 0; index < 40'000'000; ++index) {
      tail->next = gc_new<Link>();
      tail = tail->next;
      if (index >= 1000) head = head->next;
    }
  });
  collect_fully();
  EXPECT_LT(stats().live_bytes, 70_MiB);
  keep_alive(samples.data());
}

TEST(StaleWords, TheAllocatorLeavesNoneInTheDeadStack) {
  struct First {
    First* next;
  };
  std::thread([] {
    const Word hidden = ~Address::of(gc_new<First>()).value();
    const auto* frame = static_cast<const volatile Word*>(__builtin_frame_address(0));
    int copies = 0;
    // From well below the frames that the wipe itself returns through.
    for (int word = 32; word < 128; ++word) copies += ~frame[-word] == hidden ? 1 : 0;
    EXPECT_EQ(copies, 0);
  }).join();
}

/// Counts the words that `call` leaves in the vector registers, and that point at most 64 MiB below `limit`. The starts
/// of chunks are left out.
[[gnu::noinline]] int count_left_in_registers(Address limit, FunctionRef<void()> call) {
  constexpr unsigned kVectorState = 0xe6;
  alignas(64) static std::array<volatile Word, 512> saved;
  platform::wipe_registers();
  call();
  asm volatile("xsave %0" : "+m"(saved) : "a"(kVectorState), "d"(0));
  int count = 0;
  for (const Word word : saved) count += limit.value() - word - 1 < 64_MiB && word % kHugePageBytes != 0 ? 1 : 0;
  return count;
}

// The tables of samples and of freed slots hold addresses, which memmove copies through registers.
TEST(StaleWords, MallocLeavesNoEarlierBlockInTheVectorRegisters) {
  if (passes_alone("min_heap=1g")) return;
  std::vector<void*> blocks(8000);
  void* last = blocks[0] = std::malloc(5000);
  int by_malloc = 0, by_free = 0;
  for (void*& block : std::span(blocks).subspan(1))
    by_malloc += count_left_in_registers(Address::of(last).down(32_KiB), [&] { last = block = std::malloc(5000); });
  for (void* block : blocks) by_free += count_left_in_registers(Address::of(block), [&] { std::free(block); });
  EXPECT_EQ(by_malloc, 0);
  EXPECT_EQ(by_free, 0);
}

TEST(Statistics, ReclaimedBytesNeverWrap) {
  if (passes_alone("tracking=off,snapshots=off")) return;
  Link* list = nullptr;
  while (stats().full_collections < 3) {
    list = gc_new<Link>(list);
    if (Address::of(list).value() % 1024 == 0) {
      keep_alive(gc_new_array<char>(Address::of(list).value() / 1024 % 200));
      ASSERT_LE(stats().reclaimed_bytes, stats().allocated_bytes);
    }
  }
}

}  // namespace
}  // namespace gleaner::test
