// What the platform layer reads about the process in /proc.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/io_uring.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>
#include <vector>

#include "platform/async_io.hpp"
#include "platform/descriptor.hpp"
#include "platform/lines.hpp"

namespace gleaner::platform {
namespace {

void read_status_after_main_thread() {
  std::thread([] {
    std::array<char, 4_KiB> text{};
    while (read_file("/proc/self/status", text).find("(zombie)") == std::string_view::npos) std::this_thread::yield();
    _exit(status_number("VmPin") == 0 && status_number("RssAnon") > 0 ? 0 : 1);
  }).detach();
  syscall(SYS_exit, 2);
}

TEST(Status, GivesMemoryOnceTheMainThreadHasExited) {
  EXPECT_EXIT(read_status_after_main_thread(), testing::ExitedWithCode(0), "");
}

void look_for_pins_with_limit(rlim_t descriptors) {
  const rlimit limit{descriptors, descriptors};
  setrlimit(RLIMIT_NOFILE, &limit);
  while (open("/dev/null", O_RDONLY) >= 0) {
  }
  _exit(pinned_bytes() != 0 ? 1 : 0);
}

TEST(Pins, AreCountedWithNoDescriptorFreeAndAssumedIfTheyCannotBe) {
  EXPECT_EXIT(look_for_pins_with_limit(8), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(look_for_pins_with_limit(0), testing::ExitedWithCode(1), "");
}

TEST(AsyncIo, FindsARingAmongManyDescriptorsPartByPart) {
  std::vector<int> descriptors(800);
  for (int& descriptor : descriptors) descriptor = open("/dev/null", O_RDWR);
  io_uring_params parameters{};
  const int ring = static_cast<int>(syscall(SYS_io_uring_setup, 1, &parameters));
  AsyncIo io;
  std::vector<bool> found;
  for (int part = 0; part < 8; ++part) {
    io.survey_next_part();
    found.push_back(io.has_rings());
  }
  for (const int descriptor : descriptors) close(descriptor);
  if (ring < 0) GTEST_SKIP() << "no io_uring here";
  close(ring);
  EXPECT_FALSE(found.front());
  EXPECT_EQ(std::ranges::count(found, true), 2);
}

}  // namespace
}  // namespace gleaner::platform
