// Keeps objects in every usual kind of root, from two threads, while collections run and things go wrong.
//
//   workload [EARLY [MIDWAY]]    each a mishap (see mishaps.hpp): one before the runtime starts, and one halfway
//   through workload EARLY exec PROGRAM...
//
// EARLY may also be main_exits, and MIDWAY may be fill.
// Prints the counters of the second half. Exits 0 if nothing was lost, 1 if something was, and 3 on std::bad_alloc.
#include <pthread.h>

#include <array>
#include <cstdio>
#include <vector>

#include "gleaner/gc.hpp"
#include "tests/roots/mishaps.hpp"

namespace {

constexpr std::size_t kSlots = 64;
constexpr std::size_t kRounds = 1500;

struct Leaf {
  explicit Leaf(std::size_t mark) : number(mark) {}
  ~Leaf() { *const_cast<volatile std::size_t*>(&number) = 0; }
  std::size_t number;
};
struct Node {
  Leaf* leaf;
  std::size_t number;
};
using Table = std::array<Node*, kSlots>;

// Large enough to be tracked.
std::array<std::array<Table, 2048>, 2> in_statics;
thread_local Table in_thread_locals;

[[noreturn]] void finish(int status, const char* message) {
  mishaps::say(message);
  _exit(status);
}

void check(const Node* node) {
  if (node != nullptr && (node->leaf == nullptr || node->leaf->number != node->number))
    finish(1, "an object was lost\n");
}

void work(std::size_t thread, void (*midway)()) try {
  Table on_stack{};
  const std::vector<Table> in_vector(1);
  in_statics[thread].fill({});
  const std::array tables{&on_stack, &in_thread_locals, &in_statics[thread][1000], const_cast<Table*>(in_vector.data()),
                          gleaner::gc_new<Table>()};
  std::size_t serial = thread << 40;
  for (std::size_t round = 0; round < kRounds; ++round) {
    if (round == kRounds / 2) midway();
    for (Table* table : tables) {
      // Some nodes are new. Others are old by now, and get a young leaf.
      Node*& node = (*table)[round % kSlots];
      check(node);
      if (node == nullptr || round % 3 == 0) node = gleaner::gc_new<Node>();
      node->number = ++serial;
      node->leaf = gleaner::gc_new<Leaf>(serial);
    }
    for (int i = 0; i < 32; ++i) gleaner::keep_alive(gleaner::gc_new<Node>());
    for (int i = 0; i < 16; ++i) gleaner::keep_alive(gleaner::gc_new<Table>());
  }
  gleaner::collect();
  for (const Table* table : tables) {
    for (const Node* node : *table) check(node);
  }
} catch (const std::bad_alloc&) {
  finish(3, "std::bad_alloc\n");
}

/// Keeps allocating until that fails, and drops it all.
[[gnu::noinline]] void fill_heap() {
  std::vector<Table*> kept;
  try {
    for (;;) kept.emplace_back(gleaner::gc_new<Table>())->fill(nullptr);
  } catch (const std::bad_alloc&) {
    const std::size_t mebibytes = kept.size() * sizeof(Table) >> 20;
    kept = std::vector<Table*>();
    gleaner::collect();
    std::printf("filled=%zu\n", mebibytes);
  }
}

const char* midway_mishap = "";
gleaner::statistics at_midway;
pthread_t helper;
bool has_helper = false;

void* run(void* /*unused*/) {
  const auto help = [](void* same) {
    work(1, [] {});
    return same;
  };
  has_helper = pthread_create(&helper, nullptr, help, nullptr) == 0;
  work(0, [] {
    const pid_t before = getpid();
    mishaps::bring_about(midway_mishap);
    if (std::string_view(midway_mishap) == "fill") {
      if (std::exchange(has_helper, false)) pthread_join(helper, nullptr);
      fill_heap();
    }
    has_helper = has_helper && getpid() == before;
    at_midway = gleaner::stats();
  });
  if (has_helper) pthread_join(helper, nullptr);
  mishaps::check_aftermath();
  const gleaner::statistics now = gleaner::stats();
  std::array<char, 200> line{};
  std::snprintf(line.data(), line.size(), "young=%lu full=%lu skipped=%lu reclaimed=%lu mappings=%d\n",
                now.young_collections - at_midway.young_collections, now.full_collections - at_midway.full_collections,
                now.skipped_collections - at_midway.skipped_collections,
                now.reclaimed_bytes - at_midway.reclaimed_bytes, mishaps::count_mappings());
  mishaps::say(line.data());
  std::exit(0);
}

void before_any_library(int count, char** arguments, char** /*environment*/) {
  if (count > 1) mishaps::bring_about(arguments[1]);
}
[[gnu::section(".preinit_array"), gnu::used]] void (*const early_hook)(int, char**, char**) = before_any_library;

}  // namespace

int main(int count, char** arguments) {
  if (count > 2) midway_mishap = arguments[2];
  if (count > 3) return execv(arguments[3], arguments + 3);
  pthread_t successor{};
  if (count > 1 && std::string_view(arguments[1]) == "main_exits" &&
      pthread_create(&successor, nullptr, run, nullptr) == 0) {
    pthread_exit(nullptr);
  }
  run(nullptr);
}
