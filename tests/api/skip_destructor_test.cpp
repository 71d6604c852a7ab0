// skip_destructor, and the containers on gleaner::allocator.
#include <span>

#include "tests/api/common.hpp"

namespace gleaner::test {
namespace {

std::atomic<int> skipped_destructions;

struct Skipped {
  std::vector<std::string> lines;
  gleaner::vector<std::string> collected_lines;
  std::vector<char> buffer;
  void* other = nullptr;
  ~Skipped() { ++skipped_destructions; }
};

struct Fails {
  Fails(void* unrelated, bool refuse) : unrelated(unrelated) {
    if (refuse) throw std::runtime_error("refused");
  }
  void* volatile unrelated;
  std::string name;
};

struct Catalogue {
  gleaner::string name;
  gleaner::vector<Link*> lists;
  gleaner::map<gleaner::string, Link*> ordered;
  gleaner::unordered_map<gleaner::string, Link*> hashed;
  gleaner::deque<Link*> queue;
  gleaner::list<Link*> chain;
  gleaner::unordered_set<int> numbers;
};

}  // namespace
}  // namespace gleaner::test

template <>
struct gleaner::skip_destructor<gleaner::test::Skipped> : std::true_type {};
template <>
struct gleaner::skip_destructor<gleaner::test::Fails> : std::true_type {};
template <>
struct gleaner::skip_destructor<gleaner::test::Catalogue> : std::true_type {};

namespace gleaner::test {
namespace {

/// A weak reference tells whether a malloc block has been reclaimed.
using Probe = weak<const char>;

TEST(SkippedDestructors, DoNotRunAndTheBlocksAreReclaimed) {
  std::vector<Probe> probes;
  const int before = skipped_destructions;
  leaving_no_trace([&] {
    for (int i = 0; i < 100; ++i) {
      Skipped* object = i % 2 == 0 ? gc_new<Skipped>() : gc_new_array<Skipped>(3) + 2;
      probes.emplace_back(object->lines.emplace_back(100, 'a').data());
      probes.emplace_back(object->collected_lines.emplace_back(100, 'b').data());
      object->buffer.resize(i % 10 == 0 ? 2_MiB : 10);
      probes.emplace_back(object->buffer.data());
    }
  });
  collect_fully();
  EXPECT_EQ(std::ranges::count_if(probes, [](Probe probe) { return !probe; }), 300);
  EXPECT_EQ(skipped_destructions, before);
}

TEST(SkippedDestructors, BlocksBehindACollectedContainerGoWhenItOutlivesItsOwner) {
  static const std::string* volatile storage;
  Probe text;
  weak<Skipped> owner;
  leaving_no_trace([&] {
    auto* object = gc_new<Skipped>();
    owner = object;
    text = object->collected_lines.emplace_back(100, 'b').data();
    storage = object->collected_lines.data();
    object->buffer.resize(10);
  });
  for (int round = 0; round < 2; ++round) collect_and_reuse();
  EXPECT_FALSE(owner);
  leaving_no_trace([] { EXPECT_EQ(*std::exchange(storage, nullptr), std::string(100, 'b')); });
  collect_fully();
  EXPECT_FALSE(text);
}

TEST(SkippedDestructors, StillRunForGcDelete) {
  const int before = skipped_destructions;
  gc_delete(gc_new<Skipped>());
  gc_delete(gc_new_array<Skipped>(4));
  EXPECT_EQ(skipped_destructions, before + 5);
}

TEST(SkippedDestructors, KeepFlatMemoryWhenYoungOwnersHoldOldBlocks) {
  if (passes_alone("")) return;
  for (int i = 0; i < 500; ++i) {
    gc_new<Skipped>()->buffer.assign(2_MiB, 1);
    make_garbage(1_MiB);
  }
  EXPECT_GT(collections(), 10);
  EXPECT_LT(status_bytes("VmHWM:"), 200_MiB);
}

TEST(SkippedDestructors, ARareOwnerOfAnOldBlockDoesNotLeakWithoutBound) {
  if (passes_alone("young_size=4m")) return;
  for (int round = 0; round < 120; ++round) {
    std::vector<char> old_buffer(2_MiB);
    for (int i = 0; i < 50'000; ++i) {
      auto* object = gc_new<Skipped>();
      if (i == 30'000) object->buffer.swap(old_buffer);
    }
  }
  collect_fully();
  EXPECT_LT(stats().live_bytes, 60_MiB);
}

TEST(SkippedDestructors, ABlockThatOutlivesItsOwnerStaysUsableAndThenGoes) {
  Probe probe;
  leaving_no_trace([&] {
    std::span<std::string> lines;
    leaving_no_trace([&] {
      auto* owner = gc_new<Skipped>();
      probe = owner->lines.emplace_back(100, 'a').data();
      lines = owner->lines;
    });
    for (int round = 0; round < 3; ++round) collect_and_reuse();
    EXPECT_TRUE(probe);
    EXPECT_EQ(lines[0], std::string(100, 'a'));
  });
  collect_fully();
  EXPECT_FALSE(probe);
}

TEST(SkippedDestructors, ABlockThatOthersHoldMayStillBeResizedAndFreed) {
  void* block = std::memset(std::malloc(64), 7, 64);
  leaving_no_trace([&] { gc_new<Skipped>()->other = block; });
  collect_and_reuse();
  auto* grown = static_cast<char*>(std::realloc(block, 4096));
  EXPECT_TRUE(grown != nullptr && grown[63] == 7);
  std::free(grown);
}

TEST(SkippedDestructors, LeaveHiddenBlocksThatTheyDidNotHold) {
  static volatile std::uintptr_t hidden = 0;
  expect_held_between(
      [](Counted* object) {
        void* block = new Counted*(object);
        hidden = ~Address::of(block).value();
        // Noise that only looks like a pointer once a tag is masked off, and an object that was never constructed.
        gc_new<Skipped>()->other = Address(Address::of(block).value() | Word{0x3fe5} << 48).as();
        EXPECT_THROW(gc_new<Fails>(block, true), std::runtime_error);
      },
      [] { return *std::unique_ptr<Counted*>(Address(~hidden).as<Counted*>()); });
}

TEST(SkippedDestructors, StayReadableForADestructorThatRuns) {
  struct Reader {
    Skipped* source;
    std::atomic<int>* intact;
    ~Reader() {
      for (int i = 0; i < 100; ++i) keep_alive(std::vector<std::string>(1, std::string(100, 'z')).data());
      *intact += source->lines[0] == std::string(100, 'a') ? 1 : 0;
    }
  };
  std::atomic<int>& intact = new_counter();
  leaving_no_trace([&] {
    auto* source = gc_new<Skipped>();
    source->lines.emplace_back(100, 'a');
    gc_new<Reader>(source, &intact);
  });
  collect_fully();
  EXPECT_EQ(intact, 1);
}

TEST(Containers, AliasesHoldTheirElementsAndNeedNoDestructor) {
  weak<Link> probe;
  leaving_no_trace([&] {
    auto* catalogue = gc_new<Catalogue>();
    const gleaner::string key(50, 'k');
    leaving_no_trace([&] {
      catalogue->name = key + "!";
      catalogue->lists.push_back(make_list(5));
      catalogue->ordered[key] = make_list(6);
      catalogue->hashed[key] = make_list(7);
      catalogue->queue.push_back(make_list(8));
      catalogue->chain.push_back(make_list(9));
      catalogue->numbers.insert(3);
      probe = catalogue->lists[0];
    });
    collect_and_reuse();
    EXPECT_EQ(std::string_view(catalogue->name), std::string(50, 'k') + "!");
    EXPECT_TRUE(is_whole(catalogue->lists[0], 5) && is_whole(catalogue->ordered.at(key), 6) &&
                is_whole(catalogue->hashed.at(key), 7) && is_whole(catalogue->queue[0], 8) &&
                is_whole(catalogue->chain.front(), 9) && catalogue->numbers.contains(3));
  });
  const std::uint64_t destructors = stats().destructors_run;
  collect_fully();
  EXPECT_FALSE(probe);
  EXPECT_EQ(stats().destructors_run, destructors);
}

}  // namespace
}  // namespace gleaner::test
