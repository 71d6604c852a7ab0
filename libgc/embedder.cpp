#include "libgc/embedder.hpp"

#include "runtime/allocation/thread_heap.hpp"

namespace gleaner::libgc {
namespace {

/// The program's mark procedures and hooks may call malloc. While one of these lives, new blocks start marked.
class [[nodiscard]] AllocatingMarked {
 public:
  explicit AllocatingMarked(Trace trace) : trace_(trace) {
    heap.new_state = static_cast<SlotState>(usual_ & ~bit_of(trace));
  }
  ~AllocatingMarked() {
    heap.new_state = usual_;
    // A young pause has emptied the threads' caches already, and its sweep takes back all cached slots.
    if (trace_ != Trace::young) return;
    drop_all_runs();
    drop_all_caches();
  }
  AllocatingMarked(const AllocatingMarked&) = delete;
  AllocatingMarked& operator=(const AllocatingMarked&) = delete;

 private:
  Trace trace_;
  SlotState usual_ = heap.new_state;
};

class LibgcEmbedder final : public Embedder {
 public:
  void with_permission(Reason reason, FunctionRef<void()> collect) override {
    const Permission permission(reason);
    if (!permission) return;
    collect();
    tables.disposal.hand_over();
  }
  const char* refusal() override { return Permission::refusal(); }
  bool needs_one_pause() override {
    return tables.links.needs_hiding() || tables.tracing.is_long() || !tables.tracing.allows_cycle();
  }
  bool allows_young() override { return tables.tracing.allows_young(); }
  bool allows_moving() override { return tables.tracing.allows_moving(); }
  void on_idle() override {
    is_idle_ = true;
    client.ask_for_attention();
  }
  bool update_options() override { return client.apply_settings(); }
  void withdraw_settings(runtime::Options& copy) override { client.withdraw_settings(copy); }
  void restore_settings(runtime::Options& copy) override { client.restore_settings(copy); }
  double headroom_scale() override { return client.headroom_scale(); }

  void before_pause() override {
    is_announced_ = true;
    tables.tracing.forget_mark_bits();
    tables.roots.prepare_for_pause();
    client.hooks().before_pause();
  }
  void after_pause() override {
    is_announced_ = false;
    tables.finalizers.publish();
    client.hooks().after_pause();
  }
  void amend_roots(RootScope scope, platform::OwnVector<Root>& roots) override {
    const Trace trace = scope == RootScope::young ? Trace::young : Trace::whole;
    tables.roots.clear_held();
    tables.finalizers.for_each_root(trace, [](Address object) { tables.roots.hold(object); });
    for (const Address object : tables.disposal.waiting()) tables.roots.hold(object);
    tables.roots.amend(trace, roots);
  }
  void before_trace(Trace trace, bool concurrent) override {
    client.hooks().before_marking();
    tables.links.hide(trace, concurrent);
  }
  void after_trace(collectors::Marker& marker, unsigned workers) override;
  void before_resume() override {
    tables.links.restore_hidden();
    if (is_announced_) client.hooks().before_resume();
  }

  void run_signal_handler(FunctionRef<void()> handler) override {
    const bool in_call = set_in_call(false);  // The handler may never return to that call.
    handler();
    set_in_call(in_call);
  }

  bool take_idle_request() { return is_idle_ && is_idle_.exchange(false); }

 private:
  std::atomic<bool> is_idle_{false};
  /// The client has been told of the present pause. The collector lock guards this.
  bool is_announced_ = false;
};

void LibgcEmbedder::after_trace(collectors::Marker& marker, unsigned workers) {
  const Trace trace = marker.trace();
  const AllocatingMarked allocating_marked(trace);
  auto& [finalizers, links, roots, disposal, tracing] = tables;
  // A malloc block that holds a hidden link has been marked by now, so the marker will not read the link again.
  links.restore_hidden();
  tracing.begin(marker, workers);
  disposal.mark_children(tracing);
  tracing.run([] { client.hooks().after_marking(); });
  links.clear(LinkKind::short_link, trace);
  tracing.start_reviving();
  finalizers.find_dead(tracing);
  links.clear(LinkKind::long_link, trace);
  links.end_trace(trace);
  roots.end_trace(trace);
  disposal.find_dead(tracing);
  tracing.end();

  Connection& connection = client.connection();
  connection.young_in_a_row = trace == Trace::young ? connection.young_in_a_row + 1 : 0;
  ++connection.collections;
}

constinit LibgcEmbedder instance;

}  // namespace

constinit ClientTables tables;

void become_embedder() { current_embedder.store(&instance, std::memory_order_release); }
bool take_idle_request() { return instance.take_idle_request(); }

}  // namespace gleaner::libgc
