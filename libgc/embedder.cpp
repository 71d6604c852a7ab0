#include "libgc/embedder.hpp"

#include "libgc/finalization.hpp"
#include "libgc/tables.hpp"
#include "runtime/base/embedder.hpp"

namespace gleaner::libgc {
namespace {

class LibgcEmbedder final : public runtime::Embedder {
 public:
  void with_permission(Reason reason, FunctionRef<void()> collect) override {
    if (const Turn turn(reason == Reason::heap_grew ? Turn::Reason::growth : Turn::Reason::demand); turn) collect();
  }
  const char* refusal() override { return libgc::refusal(); }
  bool needs_one_pause() override { return finalization::needs_one_pause(); }
  bool update_options() override { return apply_settings(); }
  double headroom_scale() override { return libgc::headroom_scale(); }

  void before_pause() override { attached.load()->before_pause(); }
  void after_pause() override { attached.load()->after_pause(); }
  void amend_roots(RootScope scope, platform::OwnVector<Root>& roots) override { libgc::amend_roots(scope, roots); }
  void before_trace(Trace trace, bool concurrent) override { finalization::hide_links(trace, concurrent); }
  void after_trace(collectors::Marker& marker, unsigned workers) override { finalization::process(marker, workers); }
  void before_resume() override { finalization::restore_links(); }

  void run_signal_handler(FunctionRef<void()> handler) override {
    const bool in_call = set_in_call(false);  // The handler may leave that call for good.
    handler();
    set_in_call(in_call);
  }
};

constinit LibgcEmbedder instance;

}  // namespace

void become_embedder() { runtime::current_embedder.store(&instance, std::memory_order_release); }

}  // namespace gleaner::libgc
