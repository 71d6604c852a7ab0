// The objects that hold the platform layer's state, each made afresh.

#include <gtest/gtest.h>
#include <linux/seccomp.h>

#include <memory>

#include "platform/own_allocator.hpp"
#include "platform/read_buffers.hpp"
#include "platform/seccomp_filters.hpp"

namespace gleaner::platform {
namespace {

std::array<sock_filter, 4> filter_that_kills(std::uint32_t number) {
  return {{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL),
           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
}

TEST(FilterSet, ObeysAFilterWhileItIsInstalledAndDropsItIfRefused) {
  const auto filters = std::make_unique<seccomp::FilterSet>();
  EXPECT_TRUE(filters->add(filter_that_kills(SYS_read), [] { return true; }));
  EXPECT_FALSE(filters->add(filter_that_kills(SYS_write), [&] {
    EXPECT_FALSE(filters->permits({SYS_write}));
    return false;
  }));
  EXPECT_FALSE(filters->permits({SYS_read}));
  EXPECT_TRUE(filters->permits({SYS_write}));
}

TEST(FilterSet, PermitsNothingOnceAFilterFindsNoPlace) {
  const auto filters = std::make_unique<seccomp::FilterSet>();
  for (std::size_t count = 0; count < seccomp::FilterSet::kMostFilters; ++count) {
    filters->add(filter_that_kills(SYS_read), [] { return true; });
  }
  filters->add(filter_that_kills(SYS_read), [] { return false; });
  EXPECT_TRUE(filters->permits({SYS_write}));
  filters->add(filter_that_kills(SYS_read), [] { return true; });
  EXPECT_FALSE(filters->permits({SYS_write}));
}

TEST(OwnAllocator, ReusesAFreedPieceZeroed) {
  OwnAllocator allocator;
  for (const Bytes size : {Bytes{24}, 100_KiB}) {
    auto* first = static_cast<char*>(allocator.allocate(size));
    ASSERT_TRUE(allocator.mapped().contains(Address::of(first)));
    std::memset(first, 1, size);
    allocator.free(first, size);
    ASSERT_EQ(allocator.allocate(size), first);
    EXPECT_EQ(static_cast<Bytes>(std::count(first, first + size, 0)), size);
    EXPECT_NE(allocator.allocate(size), first);
  }
  EXPECT_EQ(allocator.allocate(64_GiB), nullptr);
  unreserve(allocator.mapped());
}

TEST(ReadBuffers, AreThoseOfTheReadFamilyOnly) {
  const std::array<iovec, 2> pieces{};
  const std::array<Word, 6> arguments{0, Address::of(&pieces).value(), 2};
  const ReadBuffers plain(SYS_pread64, arguments), scattered(SYS_readv, arguments), other(SYS_write, arguments);
  ASSERT_EQ(plain.span().size(), 1U);
  EXPECT_EQ(plain.span()[0].iov_base, &pieces);
  EXPECT_EQ(plain.span()[0].iov_len, 2U);
  EXPECT_EQ(scattered.span().data(), pieces.data());
  EXPECT_EQ(scattered.span().size(), 2U);
  EXPECT_TRUE(other.span().empty());
}

}  // namespace
}  // namespace gleaner::platform
