// What the runtime and the gleaner command agree on: the page of counters, a request, and the capture that answers it.
// The page and the capture each begin by stating their version. The page is read only by the same one. A capture may be
// kept in a file, and its layout has not changed since 0.1.0: a change needs a reader for the old one.
#pragma once

#include <ucontext.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "gleaner/control.hpp"
#include "platform/units.hpp"
#include "runtime/base/root_kind.hpp"

namespace gleaner::wire {

/// The one layout that no version may change.
struct Identity {
  std::array<char, 8> magic{"GLEANER"};
  std::array<char, 24> version{GLEANER_VERSION};
  bool operator==(const Identity&) const = default;
};

struct Counters {
  statistics stats;
  /// In slots that are not free, garbage included.
  std::uint64_t used_bytes;
  /// In malloc blocks that nothing reaches and that are kept, and in those of them that have left memory.
  std::uint64_t leaked_bytes, swapped_bytes;
};
using CounterWords = std::array<std::uint64_t, sizeof(Counters) / sizeof(std::uint64_t)>;

enum class Task : std::uint8_t { collecting, shedding_leaks };
/// Why the runtime cannot do a task.
struct Obstacle {
  Instant since;
  /// Empty if it can.
  std::array<char, 376> reason;
};

/// Shared memory that only the runtime writes, a word at a time.
struct Beacon {
  Identity identity;
  CounterWords counters;
  /// Odd while `obstacles` changes, and greater afterwards.
  std::uint64_t obstacle_changes;
  /// By Task.
  std::array<Obstacle, 2> obstacles;
};

/// The exit status of a leak check that fails, as LeakSanitizer's. `gleaner render` gives it if it listed a leak.
inline constexpr int kLeakStatus = 23;

enum class Request : std::uint32_t { histogram, stacks, graph, profile, leaks };

/// A capture is an Identity and then chunks, each padded to eight bytes. It ends with `end` or `failure`.
enum class Chunk : std::uint32_t {
  header,
  mapping,  // Followed by its name.
  thread,
  memory,  // An Address, followed by a copy of a stack from there on.
  label,   // Followed by its name. Labels are numbered in their order, and so are sites and nodes.
  site,    // Followed by return addresses, innermost first.
  roots,   // These three are arrays, and each goes on in the next chunk of its kind.
  nodes,
  edges,
  failure,  // The reason.
  end,
};
struct ChunkHead {
  Chunk kind;
  std::uint32_t size;
};

struct Header {
  Request request;
  pid_t process;
  Range heap;
  /// The mean distance between samples. Zero if none are taken, or, for leaks, if each block's site is known.
  Bytes sample_interval;
  /// The program has used a malloc block that looked unreachable.
  std::uint64_t hides_pointers;
  std::array<char, 16> name;
};

struct Mapping {
  Range range;
  std::uint64_t inode;
  std::int64_t protection;
};

struct Thread {
  pid_t id;
  /// If not, it stands at a return address, and only its callee-saved registers count.
  std::uint32_t interrupted;
  std::array<char, 16> name;
  std::array<Word, NGREG> registers;
};

/// What objects have in common that a histogram counts together.
struct Label {
  enum Flag : std::uint32_t {
    kArray = 1,
    kMalloc = 2,
    kDynamic = 4,  // The name is mangled, from the type information of `virtual_table`. Empty if there is none.
  };
  std::uint32_t flags;
  /// Zero unless every malloc block's site is recorded.
  std::uint32_t site;
  /// Zero for large objects.
  Bytes slot_size;
  Bytes element_size;
  Address virtual_table;
  std::uint64_t objects;
  Bytes bytes;
};

struct Amount {
  double objects;
  Bytes bytes;

  void operator+=(Amount more) { *this = {objects + more.objects, bytes + more.bytes}; }
};
/// Site 0 is the unknown one. In answer to Request::leaks, `live` is what has leaked. Otherwise both are estimates.
struct Site {
  Amount allocated;
  Amount live;
};

/// How a word leads to its target. With none of these, it is aligned and holds the target's first address.
namespace link {
inline constexpr std::uint32_t kDeclared = 1, kInterior = 2, kUnaligned = 4, kTagged = 8, kBefore = 16;
/// No word: the target is a weak map's value, and the holder is its key.
inline constexpr std::uint32_t kAttached = 32;
}  // namespace link

/// Beyond runtime::RootKind: what is kept although no root reaches it.
enum class Keeper : std::uint8_t { root, destructor_queue, uncollectable, unreachable_malloc };

struct Root {
  Address where;
  Word word;
  Range object;
  std::uint32_t node;
  std::uint32_t label;
  pid_t thread;
  std::uint8_t links;
  Keeper keeper;
  runtime::RootKind kind;
  /// The object would be kept even if no thread held anything.
  std::uint8_t is_held_globally;
};

struct Node {
  Range object;
  std::uint32_t label;
  /// It owns this many of the edges, which are in the order of the nodes.
  std::uint32_t edges;
};

struct Edge {
  static constexpr std::uint32_t kLastWord = (1U << 26) - 1;
  std::uint32_t node;
  /// The word's index in its object, at most kLastWord.
  std::uint32_t word : 26;
  std::uint32_t links : 6;
};

}  // namespace gleaner::wire
