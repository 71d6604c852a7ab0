// The watch on free memory, with made-up cgroups and a made-up clock.

#include "collectors/collections/snapshot_room.hpp"
#include "platform/memory_headroom.hpp"
#include "tests/support/process.hpp"

namespace gleaner::test {
namespace {

using namespace std::chrono_literals;

class Machine {
 public:
  Machine() { write("proc/meminfo", "MemTotal: 9999999 kB\nMemAvailable:    1048576 kB\n"); }
  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }
  ~Machine() { gauge_.close(); }
  void remove(const std::string& name) const { std::filesystem::remove_all(root_ / name); }
  [[nodiscard]] Bytes headroom() const { return gauge_.read(); }

 private:
  Scratch root_;
  std::string top_ = root_ / "";
  mutable platform::MemoryHeadroom gauge_{top_.c_str()};
};

TEST(Headroom, IsWhatTheMachineHasWithoutALimit) {
  const Machine machine;
  machine.write("proc/self/cgroup", "0::/a\n");
  machine.write("sys/fs/cgroup/a/memory.max", "max\n");
  EXPECT_EQ(machine.headroom(), 1_GiB);
}

TEST(Headroom, IsThatOfTheFullestAncestor) {
  const Machine machine;
  machine.write("proc/self/cgroup", "0::/a/b\n");
  machine.write("sys/fs/cgroup/a/b/memory.max", "5000\n");
  machine.write("sys/fs/cgroup/a/b/memory.current", "1000\n");
  machine.write("sys/fs/cgroup/a/memory.high", "9000\n");
  machine.write("sys/fs/cgroup/a/memory.current", "8500\n");
  machine.write("sys/fs/cgroup/a/memory.stat", "active_file 7\ninactive_file 200\n");
  EXPECT_EQ(machine.headroom(), 700U);
}

TEST(Headroom, FindsAVersion1GroupThatIsMountedAsTheTop) {
  const Machine machine;
  machine.write("proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/1234\n");
  machine.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  machine.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "4000\n");
  EXPECT_EQ(machine.headroom(), 1000U);
}

TEST(Headroom, OpensNoFileAfterTheFirstReading) {
  const Machine machine;
  machine.write("proc/self/cgroup", "0::/a\n");
  machine.write("sys/fs/cgroup/a/memory.max", "5000\n");
  machine.write("sys/fs/cgroup/a/memory.current", "1000\n");
  EXPECT_EQ(machine.headroom(), 4000U);
  machine.write("sys/fs/cgroup/a/memory.current", "3000\n");
  machine.remove("proc");
  machine.remove("sys");
  EXPECT_EQ(machine.headroom(), 2000U);
}

Bytes free_memory = 0;
int readings = 0;

Bytes read_gauge() {
  ++readings;
  return free_memory;
}

TEST(Room, IsReadSeldomWhileThereIsPlenty) {
  collectors::SnapshotRoom room(read_gauge);
  free_memory = 16_GiB;
  readings = 0;
  EXPECT_TRUE(room.allows_start(Instant(1s), 1_GiB, 2));
  for (Instant now(1s); now < Instant(1500ms); now += 1ms) EXPECT_FALSE(room.has_run_out(now, 1_GiB, 2));
  EXPECT_EQ(readings, 1);
}

TEST(Room, RunsOutBeforeTheMemoryDoesAndThenAsksForMore) {
  collectors::SnapshotRoom room(read_gauge);
  Instant now(1s);
  free_memory = 100_MiB;
  EXPECT_FALSE(room.allows_start(now, 1_GiB, 2));
  free_memory = 400_MiB;
  EXPECT_TRUE(room.allows_start(now += 1ms, 1_GiB, 2));
  while (!room.has_run_out(now += 1ms, 1_GiB, 2)) {
    ASSERT_GT(free_memory, 16_MiB);
    free_memory -= 10_MiB;
  }
  free_memory = 400_MiB;
  EXPECT_FALSE(room.allows_start(now += 1s, 1_GiB, 2));
  free_memory = 600_MiB;
  EXPECT_TRUE(room.allows_start(now += 1s, 1_GiB, 2));
}

}  // namespace
}  // namespace gleaner::test
