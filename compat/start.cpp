// GC_init, and Boehm's environment variables.

#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <span>
#include <string_view>

#include "compat/layer.hpp"
#include "platform/launch.hpp"
#include "platform/message.hpp"
#include "runtime/base/option_parser.hpp"

extern "C" GLEANER_API void* first_stack_end asm("__libc_stack_end");

namespace gleaner::libgc {
namespace {

bool is_set(const char* variable) { return secure_getenv(variable) != nullptr; }

/// Gives zero if the variable is unset or empty. It is read as one of our own options would be.
std::uint64_t number_in(const char* variable, runtime::OptionKind kind, std::uint64_t most) {
  const char* text = secure_getenv(variable);
  if (text == nullptr || *text == '\0') return 0;
  const runtime::OptionSpec spec{.name = variable,
                                 .kind = kind,
                                 .help = {},
                                 .most = most,
                                 .store = [](runtime::Options& into, std::uint64_t value) { into.max_heap = value; }};
  runtime::Options parsed;
  if (const runtime::Complaint complaint = runtime::set_option(spec, text, parsed)) {
    platform::warn("%s", complaint->c_str());
    platform::exit_at_once(runtime::kBadOptionsStatus);
  }
  return parsed.max_heap;
}

/// As in Boehm's collector, the environment overrides what the program has set so far.
void read_environment() {
  using enum runtime::OptionKind;
  const auto read = [](auto& setting, const char* variable, runtime::OptionKind kind, std::uint64_t most) {
    if (const std::uint64_t value = number_in(variable, kind, most)) setting = value;
  };
  read(settings.initial_heap, "GC_INITIAL_HEAP_SIZE", size, 65536_GiB);
  read(settings.max_heap, "GC_MAXIMUM_HEAP_SIZE", size, 65536_GiB);
  if (settings.markers == 0) read(settings.markers, "GC_NPROCS", count, 4096);
  read(settings.markers, "GC_MARKERS", count, 4096);
  read(GC_free_space_divisor, "GC_FREE_SPACE_DIVISOR", count, 1'000'000);
  read(GC_full_freq, "GC_FULL_FREQUENCY", count, 1'000'000'000);
  read(GC_time_limit, "GC_PAUSE_TIME_TARGET", count, kNoTimeLimit);
  if (is_set("GC_DONT_GC")) GC_dont_gc = 1;
  if (is_set("GC_ALL_INTERIOR_POINTERS")) GC_all_interior_pointers = 1;
  settings.never_incremental = is_set("GC_DISABLE_INCREMENTAL");
  settings.incremental = !settings.never_incremental && (settings.incremental || is_set("GC_ENABLE_INCREMENTAL"));
  if (const char* unmap = secure_getenv("GC_FORCE_UNMAP_ON_GCOLLECT"))
    settings.unmap_on_collect = std::string_view(unmap) != "0";
  if (is_set("GC_FIND_LEAK")) GC_find_leak = 1;
  settings.aborts_on_leak = is_set("GC_ABORT_ON_LEAK");
}

/// Gives where the collection log goes, or null. It may write the path to `room`.
const char* log_path(std::span<char> room) {
  if (!is_set("GC_PRINT_STATS") && !is_set("GC_PRINT_VERBOSE_STATS")) return nullptr;
  if (const char* file = secure_getenv("GC_LOG_FILE")) return file;
  if (log_descriptor() == STDERR_FILENO) return "/dev/stderr";
  std::snprintf(room.data(), room.size(), "/dev/fd/%d", log_descriptor());
  return room.data();
}

void start_once() {
  read_environment();
  settings.unneeded_spare = GC_all_interior_pointers != 0 ? 0 : 1;
  if (GC_stackbottom == nullptr) GC_stackbottom = static_cast<char*>(first_stack_end);
  connection.disabled = &GC_dont_gc;
  const abi::Settings runtime_settings = current_settings();
  std::array<char, 32> path{};
  gleaner_libgc_attach(&connection, &runtime_settings, log_path(path));
  GC_least_plausible_heap_addr = abi::gleaner_libgc_heap_range().begin.as();
  GC_greatest_plausible_heap_addr = abi::gleaner_libgc_heap_range().end.as();
  register_first_thread();
  if (GC_find_leak != 0) start_finding_leaks();
  is_started.store(true, std::memory_order_release);
}

}  // namespace

constinit abi::Connection connection{.hooks = {.allows_automatic = allows_automatic,
                                               .before_pause = before_pause,
                                               .after_pause = after_pause,
                                               .before_marking = before_marking,
                                               .push_roots = push_roots,
                                               .after_marking = after_marking,
                                               .before_resume = before_resume,
                                               .mark_object = mark_object,
                                               .toggle = state_of_toggle,
                                               .on_finalizable = announce_finalizable,
                                               .dispose = dispose}};

constinit std::atomic<bool> is_started{false};

void start() {
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_once);
}

GLEANER_EXPORT void GC_init() { ensure_started(); }
GLEANER_EXPORT int GC_is_init_called() { return is_started ? 1 : 0; }
/// There is nothing to dispose of on this system.
GLEANER_EXPORT void GC_deinit() {}
GLEANER_EXPORT unsigned GC_get_version() { return 8U << 16 | 2U << 8 | 2U; }

}  // namespace gleaner::libgc
