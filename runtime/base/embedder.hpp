// The embedder is another collector's interface that runs on our heap, such as that of libgc.so.1.
//
// Its programs were written for that collector, so it has a say in when a collection may happen, in what the roots are,
// and in what survives. This class is all that the core knows of it. Its own functions do what is right when there is
// no embedder.
#pragma once

#include <atomic>
#include <cstdint>

#include "platform/function_ref.hpp"
#include "platform/own_memory.hpp"

namespace gleaner::collectors {
class Marker;
}

namespace gleaner::runtime {

struct Options;
struct Root;
enum class RootScope : std::uint8_t;
enum class Trace : std::uint8_t;

class Embedder {
 public:
  enum class Reason : std::uint8_t { heap_grew, requested };

  /// Runs `collect` with the right to reclaim objects, or not at all if the program may not be collected now. The
  /// caller is outside any NoStop, and does not hold the collector lock.
  virtual void with_permission(Reason /*reason*/, FunctionRef<void()> collect) { collect(); }
  /// Null, or why this thread may not reclaim objects now. Only an answer given in a pause is final.
  virtual const char* refusal() { return nullptr; }
  /// Whether the whole heap must be traced within one pause.
  virtual bool needs_one_pause() { return false; }
  /// Whether the next collection may be a young one. The answer changes only in after_trace().
  virtual bool allows_young() { return true; }
  /// Whether objects may move. They may not if the embedder has pointers that only it can find.
  virtual bool allows_moving() { return true; }
  /// The heap has gone quiet, and the background thread would collect it if there were no embedder. The caller holds
  /// the collector lock.
  virtual void on_idle() {}
  /// Puts what the program has asked for into the options, and says whether anything changed. The caller holds the
  /// collector lock.
  virtual bool update_options() { return false; }
  /// configure() works on a copy of the options. The first takes out of it what update_options() has put in. The second
  /// takes note of the edited copy, and puts that in again. The caller holds the collector lock.
  virtual void withdraw_settings(Options& /*copy*/) {}
  virtual void restore_settings(Options& /*copy*/) {}
  /// Scales the room that the heap gets above its live bytes. The caller holds the collector lock.
  virtual double headroom_scale() { return 1; }

  /// These two bracket each pause that may find objects dead. The world is running during both.
  virtual void before_pause() {}
  virtual void after_pause() {}
  /// Runs in a pause, once all other roots are listed. It may add roots, and take some out.
  virtual void amend_roots(RootScope /*scope*/, platform::OwnVector<Root>& /*roots*/) {}
  /// Runs in a pause that may find objects dead, before the roots are scanned. `concurrent` says that the pause is part
  /// of a concurrent cycle.
  virtual void before_trace(Trace /*trace*/, bool /*concurrent*/) {}
  /// Runs in the pause that ends a trace, before anything is swept. It may mark more.
  virtual void after_trace(collectors::Marker& /*marker*/, unsigned /*workers*/) {}
  /// Runs at the end of every pause, while the world is still stopped.
  virtual void before_resume() {}

  /// Runs the program's signal handler, which is not part of any call that the signal interrupted.
  virtual void run_signal_handler(FunctionRef<void()> handler) { handler(); }

 protected:
  ~Embedder() = default;
};

struct NoEmbedder final : Embedder {};
inline constinit NoEmbedder no_embedder;
/// An embedder stores itself here once, under the collector lock. Release and acquire publish what it has set up.
inline constinit std::atomic<Embedder*> current_embedder{&no_embedder};

inline Embedder& embedder() { return *current_embedder.load(std::memory_order_acquire); }
inline bool has_embedder() { return &embedder() != &no_embedder; }

}  // namespace gleaner::runtime
