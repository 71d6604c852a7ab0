#include "runtime/roots/unseen_writers.hpp"

#include "platform/async_io.hpp"
#include "platform/sync.hpp"
#include "runtime/base/options.hpp"
#include "runtime/base/relaxed.hpp"

namespace gleaner::runtime {
namespace {

constinit bool saw_native_aio = false;
/// A thread that sets it does so before it uses the ring, and the pause that reads it has stopped that thread.
constinit Relaxed<bool> saw_io_uring;
/// The same holds for this. It is never null again.
constinit Relaxed<const char*> known_writer;

/// A ring in the program's own memory shows only as a descriptor. Where leaks are judged, every whole-heap trace looks.
/// Otherwise looking gets a small share of the time, since syscall() reports most such rings.
void look_for_unmapped_rings(RootScope scope) {
  constexpr int kTimeRatio = 1000;
  static constinit platform::AsyncIo io;
  static constinit Instant next_look;
  if (saw_io_uring || may_miss_roots()) return;
  const bool judges_leaks = (scope == RootScope::all || scope == RootScope::cycle_end) &&
                            (options.leaks == LeakPolicy::reclaim || options.leaks == LeakPolicy::report);
  const Instant start = platform::now();
  if (start < next_look && !judges_leaks) return;
  if (judges_leaks || scope == RootScope::all) {
    io.survey();
  } else {
    io.survey_next_part();  // A server may have more descriptors than a short pause has time for.
  }
  if (io.has_rings()) note_io_uring();
  next_look = start + kTimeRatio * (platform::now() - start);
}

}  // namespace

const char* unseen_writer() { return known_writer; }

bool uses_io_uring() { return saw_io_uring; }

bool uses_native_aio() { return saw_native_aio; }

void note_io_uring() {
  saw_io_uring = true;
  known_writer = "the program uses io_uring";
}

void note_unseen_writer(const char* reason) { known_writer = reason; }

void look_for_unseen_writers(const platform::Mappings& mappings, RootScope scope) {
  for (const platform::Mapping& mapping : mappings.all()) {
    if (mapping.is_io_uring()) note_io_uring();
    if (mapping.is_rdma()) known_writer = "the program uses RDMA";
    if (mapping.is_native_aio()) {
      saw_native_aio = true;
      known_writer = kUsesNativeAio;
    }
  }
  look_for_pinned_memory();
  look_for_unmapped_rings(scope);
}

// A ring may have no mapping, and other drivers pin buffers too. Some kernels do not count what a process with
// CAP_IPC_LOCK pins for a ring. A count that cannot be read is not zero.
void look_for_pinned_memory() {
  if (known_writer == nullptr && !may_miss_roots() && platform::pinned_bytes() != 0)
    known_writer = "the program may have pinned memory for a device";
}

}  // namespace gleaner::runtime
