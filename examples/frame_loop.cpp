// A game loop that gives the collector 3 ms between frames, so that no pause falls inside one.
//
// Usage: frame_loop [FRAMES [LIVE_MIB [FRAMES_PER_SECOND]]]. The defaults are 1800, 64 and 60.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <gleaner/gc.hpp>
#include <random>
#include <thread>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;
using gleaner::gc_new;

constexpr std::size_t kMebibyte = 1 << 20;

struct Entity {
  Entity* next;
  /// It points back, so each squad is full of cycles.
  struct Squad* squad;
  std::array<float, 10> pose;
  std::uint64_t serial;
};

struct Squad {
  static constexpr std::size_t kMembers = 63;
  Entity* members;
  std::uint64_t serial;
};

/// It lasts for one frame.
struct DrawCommand {
  const DrawCommand* next;
  const Entity* entity;
  std::array<float, 12> transform;
};

class World {
 public:
  explicit World(std::size_t bytes) : squads_(bytes / (Squad::kMembers * sizeof(Entity))) {
    for (Squad*& squad : squads_) squad = spawn();
  }

  /// Replaces 128 KiB of long-lived objects, and makes 1 MiB that dies at once. False if an object was damaged.
  bool play_frame() {
    for (int i = 0; i < 32; ++i) any_squad() = spawn();
    const DrawCommand* commands = nullptr;
    for (int i = 0; i < 256; ++i) {
      const Squad* squad = any_squad();
      if (!is_whole(squad)) return false;
      squad->members->pose[0] += 1;
      for (const Entity* entity = squad->members; entity != nullptr; entity = entity->next) {
        commands = gc_new<DrawCommand>(commands, entity);
      }
    }
    gleaner::keep_alive(commands);
    return true;
  }

  [[nodiscard]] bool is_whole() const {
    return std::all_of(squads_.begin(), squads_.end(), [](const Squad* squad) { return is_whole(squad); });
  }

 private:
  static bool is_whole(const Squad* squad) {
    std::size_t count = 0;
    for (const Entity* entity = squad->members; entity != nullptr; entity = entity->next, ++count) {
      if (entity->squad != squad || entity->serial != squad->serial) return false;
    }
    return count == Squad::kMembers;
  }

  Squad* spawn() {
    auto* squad = gc_new<Squad>(nullptr, ++spawned_);
    for (std::size_t i = 0; i < Squad::kMembers; ++i) {
      squad->members = gc_new<Entity>(squad->members, squad, std::array<float, 10>{}, squad->serial);
    }
    return squad;
  }

  Squad*& any_squad() { return squads_[random_() % squads_.size()]; }

  gleaner::vector<Squad*> squads_;
  std::uint64_t spawned_ = 0;
  std::minstd_rand random_;
};

}  // namespace

int main(int argc, char** argv) {
  const auto argument = [&](int index, long usual) { return argc > index ? std::atol(argv[index]) : usual; };
  const long frames = argument(1, 1800), live = argument(2, 64), rate = argument(3, 60);
  if (argc > 4 || frames < 4 || live < 1 || rate < 1) {
    std::fprintf(stderr, "usage: frame_loop [FRAMES [LIVE_MIB [FRAMES_PER_SECOND]]], with at least 4 frames\n");
    return 2;
  }

  // A loading screen can bear any pause, so the collector catches up here.
  World world(static_cast<std::size_t>(live) * kMebibyte);
  gleaner::collect();

  const gleaner::statistics at_start = gleaner::stats();
  std::vector<Milliseconds> calls;
  std::array<std::uint64_t, 4> peak_heap{};
  long paused_frames = 0;
  Clock::time_point next_frame = Clock::now();
  for (long frame = 0; frame < frames; ++frame) {
    const Clock::time_point start = Clock::now();
    gleaner::collect_for(3ms);
    calls.emplace_back(Clock::now() - start);

    // The wait for the display counts as part of the frame, so any pause outside collect_for() shows.
    const std::uint64_t pauses = gleaner::stats().pauses;
    std::this_thread::sleep_until(next_frame += std::chrono::nanoseconds(1s) / rate);
    if (!world.play_frame()) break;
    const gleaner::statistics now = gleaner::stats();
    if (now.pauses != pauses) ++paused_frames;
    std::uint64_t& peak = peak_heap[static_cast<std::size_t>(4 * frame / frames)];
    peak = std::max(peak, now.heap_bytes);
  }
  if (!world.is_whole()) {
    std::fprintf(stderr, "an object was damaged\n");
    return 1;
  }

  const gleaner::statistics end = gleaner::stats();
  std::sort(calls.begin(), calls.end());
  std::printf("%ld of %ld frames held a pause\n", paused_frames, frames);
  std::printf("collect_for(3ms): median %.2f ms, 99%% within %.2f ms, longest %.2f ms\n",
              calls[calls.size() / 2].count(), calls[(calls.size() * 99 + 99) / 100 - 1].count(), calls.back().count());
  std::printf("largest heap in each quarter of the run: %zu, %zu, %zu and %zu MiB\n", peak_heap[0] / kMebibyte,
              peak_heap[1] / kMebibyte, peak_heap[2] / kMebibyte, peak_heap[3] / kMebibyte);
  std::printf("%zu MiB reclaimed in %zu young collections, %zu concurrent cycles and %zu full collections\n",
              (end.reclaimed_bytes - at_start.reclaimed_bytes) / kMebibyte,
              end.young_collections - at_start.young_collections, end.concurrent_cycles - at_start.concurrent_cycles,
              end.full_collections - at_start.full_collections);
}
