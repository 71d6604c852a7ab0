#include "inspect/occasions.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "collectors/control/driver.hpp"
#include "inspect/capture.hpp"
#include "inspect/perfetto.hpp"
#include "platform/error_stream.hpp"
#include "platform/plain_file.hpp"
#include "platform/process_layout.hpp"
#include "platform/signals.hpp"
#include "platform/threads.hpp"
#include "platform/tool_link.hpp"
#include "runtime/allocation/allocation.hpp"
#include "runtime/allocation/leak_samples.hpp"
#include "runtime/allocation/sites.hpp"
#include "runtime/base/output_path.hpp"
#include "runtime/threads/attach.hpp"

namespace gleaner::collectors {
namespace {

using platform::PlainFile;
using runtime::options;
using runtime::OutputPath;
using wire::Request;

constinit OutputPath dump_path, profile_path, suppressions_path;

Captured capture_quietly(Request request, long descriptor, Occasion occasion = Occasion::running) {
  Captured captured;
  with_quiet_heap([&] { captured = capture(request, descriptor, occasion); });
  return captured;
}

enum class Rendered : std::uint8_t { nothing, done, leaks };

/// Has the command turn the capture in `file` into what it is for. Says why, if it could not. For leaks, `path` is that
/// of the suppressions.
Rendered render(const Captured& captured, long file, const char* what, const char* path) {
  if (captured.failure != nullptr) {
    platform::warn("there is no %s: %s", what, captured.failure);
    return Rendered::nothing;
  }
  const CommandPath command = command_path(captured);
  if (!platform::is_executable(command.data())) {
    platform::warn("there is no %s: it needs the command %s", what, command.data());
    return Rendered::nothing;
  }
  const std::array<const char*, 5> arguments{command.data(), "render", "--", path, nullptr};
  const int status = platform::run_unnoticed(arguments.data(), file, STDERR_FILENO);
  if (status == 0 || status == wire::kLeakStatus) return status == 0 ? Rendered::done : Rendered::leaks;
  platform::warn("there is no %s: %s failed", what, command.data());
  return Rendered::nothing;
}

/// Gives whether there are leaks, or may be.
bool report_at_exit(Request request, Occasion occasion) {
  const PlainFile memory = PlainFile::in_memory();
  const long file = memory.descriptor();
  const Captured captured = capture_quietly(request, file, occasion);
  const bool is_profile = request == Request::profile;
  const Rendered rendered = render(captured, file, is_profile ? "profile" : "leak report",
                                   (is_profile ? profile_path : suppressions_path).expand().data());
  if (rendered != Rendered::nothing || is_profile) return rendered == Rendered::leaks;
  if (captured.failure != nullptr) return true;
  platform::warn("leaked blocks: %zu, of %zu bytes", static_cast<Bytes>(captured.leaked.objects),
                 captured.leaked.bytes);
  return captured.leaked.objects != 0;
}

/// If so, only libc's frames lie between here and _start, and all that the stack holds is stale.
bool has_main_returned() {
  constexpr Bytes kEntryBytes = 64;
  std::array<Address, 16> room;
  const std::span<Address> callers = runtime::sites::callers(room);
  const auto outside =
      std::ranges::find_if(callers, [](Address code) { return !platform::libc_range().contains(code); });
  return outside != callers.end() && *outside - platform::program_entry() < kEntryBytes;
}

/// Registered before the loader's own exit handler, so it runs after every library's destructors.
void on_exit_ending(int status, void* /*unused*/) {
  if (runtime::gate.depth != 0) return;
  const Occasion occasion = has_main_returned() ? Occasion::main_returned : Occasion::exit_called;
  bool leaked = false;
  runtime::run_as_collector([&] {
    end_trace_file();
    // Many programs close standard error in an exit handler.
    platform::reopen_error_stream(platform::saved_error_stream());
    if (runtime::sites::is_sampling()) report_at_exit(Request::profile, occasion);
    if (runtime::sites::is_recording()) leaked = report_at_exit(Request::leaks, occasion);
  });
  // glibc lets an exit handler call exit, and goes on with the handlers that are left.
  if (leaked && options.fail_on_leaks && status == 0) std::exit(wire::kLeakStatus);
}

[[gnu::constructor]] void register_exit_handlers() {
  runtime::ensure_started();
  if (!runtime::sites::is_recording() && !runtime::sites::is_sampling() && options.trace[0] == '\0') return;
  on_exit(on_exit_ending, nullptr);
  if (runtime::sites::is_recording()) platform::save_error_stream();
}

}  // namespace

void prepare_dump() {
  dump_path = {};
  dump_path.set("dump_on_oom", options.dump_on_oom);
}

void prepare_outputs() {
  prepare_dump();
  profile_path.set("profile", options.profile);
  suppressions_path.set("suppressions", options.suppressions);
}

void dump_on_oom(bool hopeless) {
  // libc seldom survives the failure of its first malloc, and would not say why it failed.
  if (!hopeless && runtime::block_pool::bytes_held() == 0 && runtime::heap.room < 64_MiB)
    platform::warn("no address space for a heap; raise `ulimit -v`");
  // One dump is enough, but a program that only asked for too much may yet fill its heap.
  static constinit std::atomic<unsigned> gravest{0};
  const unsigned gravity = hopeless ? 1 : 2;
  unsigned before = gravest;
  if (!dump_path.is_set() || before >= gravity || !gravest.compare_exchange_strong(before, gravity)) return;
  runtime::run_as_collector([] {
    OutputPath::Expanded path;
    with_collector_lock([&] { path = dump_path.expand(); });
    // The file is on disk, since one in memory would count toward the limit that was just reached.
    std::array<char, PATH_MAX + 32> raw{};
    std::snprintf(raw.data(), raw.size(), "%s.%d.raw", path.data(), platform::current_thread_id());
    const PlainFile file = PlainFile::create(raw.data());
    if (file.failure() != nullptr)
      return platform::warn("cannot write dump_on_oom=%s: %s", path.data(), file.failure());
    const Captured captured = capture_quietly(Request::graph, file.descriptor());
    const bool rendered = render(captured, file.descriptor(), "heap dump", path.data()) == Rendered::done;
    if (rendered || captured.failure != nullptr) platform::remove_file(raw.data());
    if (rendered) platform::warn("out of memory; the heap is dumped in %s", path.data());
    if (!rendered && captured.failure == nullptr) platform::warn("`gleaner dump %s FILE` makes one", raw.data());
  });
}

}  // namespace gleaner::collectors

void gleaner::runtime::collector::serve_tool(Word token) {
  using namespace collectors;
  ensure_started();
  // Also while it waits for the tool, this thread holds up no pause.
  run_as_collector([&] {
    platform::set_signal_mask(~platform::SignalSet{0});  // Another knock would break off a call on the socket.
    const PlainFile link(platform::call_back(token));
    const long socket = link.descriptor();
    if (socket < 0) return;
    Request request{};
    if (!platform::peer_may_inspect(socket)) {
      refuse_capture(socket, "only root, or the user who may debug it, can attach");
    } else if (link.receive(Range::of(request)) && request <= Request::leaks) {
      if (request == Request::leaks) runtime::leak_samples::intensify();
      capture_quietly(request, socket);
    }
  });
}
