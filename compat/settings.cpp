// Boehm's variables, with their setters and getters. All work before GC_init.

#include "compat/layer.hpp"

extern "C" {
gleaner::Word GC_free_space_divisor = gleaner::libgc::kUsualDivisor, GC_max_retries = 0, GC_non_gc_bytes = 0;
unsigned long GC_time_limit = gleaner::libgc::kNoTimeLimit;
int GC_all_interior_pointers = 1, GC_finalize_on_demand = 0, GC_java_finalization = 1, GC_dont_expand = 0,
    GC_use_entire_heap = 0, GC_full_freq = gleaner::libgc::kUsualFullFrequency, GC_no_dls = 0, GC_dont_precollect = 0;
void* (*GC_oom_fn)(gleaner::Bytes) = [](gleaner::Bytes) -> void* { return nullptr; };
void (*GC_on_heap_resize)(gleaner::Word) = nullptr;
void (*GC_finalizer_notifier)() = nullptr;
}

namespace gleaner::libgc {
namespace {

struct TimeLimit {
  unsigned long milliseconds, nanoseconds;
};

}  // namespace

constinit Settings settings{};

abi::Settings current_settings() {
  using namespace std::chrono_literals;
  abi::Settings runtime_settings{
      .min_heap = settings.initial_heap, .max_heap = settings.max_heap, .workers = settings.markers};
  if (settings.incremental && GC_time_limit < kNoTimeLimit) {
    runtime_settings.max_pause =
        std::max<Duration>(std::chrono::milliseconds(GC_time_limit) + Duration(settings.time_limit_nanoseconds), 10us);
  }
  // A heap that is not to grow is collected twice as often.
  const Word divisor = std::max<Word>(GC_free_space_divisor, 1) * (GC_dont_expand != 0 ? 2 : 1);
  runtime_settings.headroom = static_cast<double>(kUsualDivisor) / static_cast<double>(divisor);
  return runtime_settings;
}

void pass_on_settings() {
  if (!is_started) return;
  const abi::Settings runtime_settings = current_settings();
  gleaner_libgc_configure(&runtime_settings);
}

#define GLEANER_SETTING(name, variable)                                  \
  GLEANER_EXPORT decltype(variable) GC_get_##name() { return variable; } \
  GLEANER_EXPORT void GC_set_##name(decltype(variable) value) {          \
    variable = value;                                                    \
    pass_on_settings();                                                  \
  }

GLEANER_SETTING(free_space_divisor, GC_free_space_divisor)
GLEANER_SETTING(dont_expand, GC_dont_expand)
GLEANER_SETTING(time_limit, GC_time_limit)
GLEANER_SETTING(full_freq, GC_full_freq)
GLEANER_SETTING(finalize_on_demand, GC_finalize_on_demand)
GLEANER_SETTING(finalizer_notifier, GC_finalizer_notifier)
GLEANER_SETTING(allocd_bytes_per_finalizer, settings.bytes_per_finalizer)
GLEANER_SETTING(oom_fn, GC_oom_fn)
GLEANER_SETTING(on_heap_resize, GC_on_heap_resize)
// What these ask for always holds, or they only permit a saving.
GLEANER_SETTING(java_finalization, GC_java_finalization)
GLEANER_SETTING(no_dls, GC_no_dls)
GLEANER_SETTING(dont_precollect, GC_dont_precollect)
GLEANER_SETTING(max_retries, GC_max_retries)
GLEANER_SETTING(min_bytes_allocd, settings.least_allocation)
GLEANER_SETTING(rate, settings.rate)
GLEANER_SETTING(max_prior_attempts, settings.prior_attempts)
GLEANER_SETTING(manual_vdb_allowed, settings.manual_barrier)

#undef GLEANER_SETTING

GLEANER_EXPORT int GC_get_all_interior_pointers() { return GC_all_interior_pointers; }
GLEANER_EXPORT void GC_set_all_interior_pointers(int all) {
  GC_all_interior_pointers = all != 0 ? 1 : 0;
  if (is_started) settings.unneeded_spare = all != 0 ? 0 : 1;
}

GLEANER_EXPORT void GC_set_max_heap_size(Bytes limit) {
  settings.max_heap = limit;
  pass_on_settings();
}

GLEANER_EXPORT int GC_expand_hp(Bytes more) {
  ensure_started();
  const Bytes size = heap_size();
  if (more > (settings.max_heap != 0 ? saturating_sub(settings.max_heap, size) : 1024_GiB)) return 0;
  settings.initial_heap = size + more;
  pass_on_settings();
  return 1;
}

GLEANER_EXPORT void GC_set_markers_count(unsigned markers) {
  if (!is_started) settings.markers = markers;
}

GLEANER_EXPORT TimeLimit GC_get_time_limit_tv() { return {GC_time_limit, settings.time_limit_nanoseconds}; }
GLEANER_EXPORT void GC_set_time_limit_tv(TimeLimit limit) {
  settings.time_limit_nanoseconds = limit.nanoseconds;
  GC_set_time_limit(limit.milliseconds);
}

/// Generations and concurrent marking are on wherever the kernel allows. This puts the limits on them into force.
GLEANER_EXPORT void GC_enable_incremental() {
  ensure_started();
  settings.incremental = !settings.never_incremental;
  pass_on_settings();
}
GLEANER_EXPORT int GC_is_incremental_mode() { return settings.incremental ? 1 : 0; }
/// No page is ever protected in a way that the program could notice.
GLEANER_EXPORT int GC_incremental_protection_needs() { return 0; }

GLEANER_EXPORT int GC_get_force_unmap_on_gcollect() { return settings.unmap_on_collect ? 1 : 0; }
GLEANER_EXPORT void GC_set_force_unmap_on_gcollect(int unmap) { settings.unmap_on_collect = unmap != 0; }
GLEANER_EXPORT int GC_get_disable_automatic_collection() { return settings.no_automatic ? 1 : 0; }
GLEANER_EXPORT void GC_set_disable_automatic_collection(int disable) { settings.no_automatic = disable != 0; }

GLEANER_EXPORT int GC_get_pages_executable() { return settings.executable ? 1 : 0; }
GLEANER_EXPORT void GC_set_pages_executable(int executable) { settings.executable = executable != 0; }

}  // namespace gleaner::libgc
