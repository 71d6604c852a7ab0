// What the platform layer reads about the process in /proc.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/io_uring.h>
#include <sys/syscall.h>
#include <unistd.h>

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

TEST(AsyncIo, FindsARingAmongManyDescriptorsPartByPart) {
  std::vector<int> descriptors(800);
  for (int& descriptor : descriptors) descriptor = open("/dev/null", O_RDWR);
  io_uring_params parameters{};
  const int ring = static_cast<int>(syscall(SYS_io_uring_setup, 1, &parameters));
  AsyncIo io;
  std::vector<bool> found;
  for (int part = 0; part < 6; ++part) {
    io.survey_next_part();
    found.push_back(io.has_rings());
  }
  for (const int descriptor : descriptors) close(descriptor);
  if (ring < 0) GTEST_SKIP() << "no io_uring here";
  close(ring);
  EXPECT_EQ(found, (std::vector{false, false, true, false, false, true}));
}

}  // namespace
}  // namespace gleaner::platform
