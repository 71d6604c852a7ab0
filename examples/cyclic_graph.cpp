// Builds one road map after another, full of cycles, and never deletes anything. Memory stays flat.
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <gleaner/gc.hpp>
#include <random>
#include <string>
#include <vector>

namespace {

struct Town {
  std::string name;
  std::vector<Town*> roads;  // The collector sees into standard containers, and runs their destructors.
};

/// A ring of towns with random two-way roads across it.
Town* build_map(std::size_t size, std::minstd_rand& random) {
  Town** towns = gleaner::gc_new_array<Town*>(size);
  for (std::size_t i = 0; i < size; ++i) towns[i] = gleaner::gc_new<Town>("Town " + std::to_string(i));
  for (std::size_t i = 0; i < size; ++i) {
    towns[i]->roads.reserve(8);
    towns[i]->roads.push_back(towns[(i + 1) % size]);
  }
  for (std::size_t i = 0; i < size; ++i) {
    Town* other = towns[random() % size];
    towns[i]->roads.push_back(other);
    other->roads.push_back(towns[i]);
  }
  return towns[0];
}

std::size_t ring_length(const Town* start) {
  std::size_t length = 1;
  for (const Town* town = start->roads[0]; town != start; town = town->roads[0]) ++length;
  return length;
}

double mebibytes(std::size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }
double milliseconds(std::chrono::duration<double, std::milli> time) { return time.count(); }

std::size_t resident_bytes() {
  std::size_t mapped_pages = 0;
  std::size_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * getpagesize();
}

}  // namespace

int main() {
  constexpr std::size_t kTowns = 2'000;
  std::minstd_rand random;
  const Town* kept = build_map(kTowns, random);

  std::puts("    towns   allocated   reclaimed   pauses   longest pause   resident");
  for (std::size_t maps = 1; maps <= 3'000; ++maps) {
    if (ring_length(build_map(kTowns, random)) != kTowns) return 1;
    if (maps % 500 != 0) continue;
    const gleaner::statistics now = gleaner::stats();
    std::printf("%9zu %7.0f MiB %7.0f MiB %8zu %12.1f ms %6.0f MiB\n", maps * kTowns, mebibytes(now.allocated_bytes),
                mebibytes(now.reclaimed_bytes), now.pauses, milliseconds(now.longest_pause),
                mebibytes(resident_bytes()));
  }
  std::printf("The first map, still in use, has %zu of its %zu towns.\n", ring_length(kept), kTowns);
  return ring_length(kept) == kTowns ? 0 : 1;
}
