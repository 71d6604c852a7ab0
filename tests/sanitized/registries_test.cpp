// The tables of types, of call stacks and of leak samples, each as an object of the test's own.

#include <gtest/gtest.h>

#include <gleaner/detail/describe.hpp>

#include "runtime/allocation/sample_table.hpp"
#include "runtime/allocation/site_table.hpp"
#include "runtime/heap/type_registry.hpp"

namespace gleaner::runtime {
namespace {

struct Plain {
  void* pointer;
};
struct Closing {
  volatile int descriptor;
  ~Closing() { descriptor = -1; }
};

TEST(TypeRegistry, AddsATypeOnceAndNotesItsTraits) {
  TypeRegistry registry;
  registry.create();
  int firsts = 0;
  const auto add = [&](const detail::type_info& info) { return registry.find_or_add(info, [&] { ++firsts; }); };

  const Type* plain = add(detail::describe<Plain, detail::shape::single>());
  EXPECT_EQ(add(detail::describe<Plain, detail::shape::single>()), plain);
  EXPECT_TRUE(plain->name.ends_with("Plain"));
  EXPECT_EQ(registry.class_with_id(plain->classes[0].id).type, plain);
  EXPECT_FALSE(registry.has(TypeRegistry::Trait::finalizable));

  EXPECT_EQ(add(detail::describe<Closing, detail::shape::array>())->classes.size(), kArrayClasses);
  EXPECT_TRUE(registry.has(TypeRegistry::Trait::finalizable));
  EXPECT_FALSE(registry.has(TypeRegistry::Trait::skipping));
  EXPECT_EQ(registry.collected_count(), 2);
  EXPECT_EQ(firsts, 1);
}

TEST(SiteTable, NumbersEachStackOnce) {
  SiteTable sites;
  const std::array stack{Address(0x1000), Address(0x2000), Address(0x3000)};
  const std::uint32_t whole = sites.find_or_add(stack);
  const std::uint32_t part = sites.find_or_add(std::span(stack).first(2));
  EXPECT_NE(part, whole);
  EXPECT_EQ(sites.find_or_add(stack), whole);
  EXPECT_EQ(sites.count(), 3);
  EXPECT_TRUE(std::ranges::equal(sites.stack_of(whole), stack));

  sites.add_allocated(part, {1, 16});
  sites.add_allocated(part, {2, 32});
  EXPECT_EQ(sites.allocated_at(part).bytes, 48);
  EXPECT_EQ(sites.allocated_at(whole).bytes, 0);
}

using leak_samples::Sample;
using leak_samples::SampleTable;

TEST(SampleTable, StaysBoundedAndKeepsTheWeightOfCurrentSamples) {
  constexpr Bytes kAdded = 10 * SampleTable::kMostSamples, kWeight = 1000;
  const auto is_current = [](const Sample& sample) { return sample.block.value() % 32 == 0; };
  SampleTable table;
  for (Word number = 1; number <= kAdded; ++number) table.add({Address(16 * number), kWeight, {}}, is_current);
  table.drop_unless(is_current);
  EXPECT_EQ(table.find(Address(16 * (kAdded - 1))), nullptr);
  EXPECT_NE(table.find(Address(16 * kAdded)), nullptr);

  std::size_t count = 0;
  Bytes weight = 0;
  table.for_each([&](const Sample& sample) {
    ++count;
    weight += sample.weight;
  });
  EXPECT_LE(count, SampleTable::kMostSamples);
  EXPECT_GT(weight, kAdded / 2 * kWeight * 9 / 10);
  EXPECT_LT(weight, kAdded / 2 * kWeight * 11 / 10);
}

}  // namespace
}  // namespace gleaner::runtime
