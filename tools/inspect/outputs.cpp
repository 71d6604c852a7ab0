// The subcommands that turn a capture into a file.
#include <csignal>
#include <iostream>

#include "tools/inspect/actions.hpp"
#include "tools/inspect/leaks.hpp"
#include "tools/inspect/pprof.hpp"
#include "tools/inspect/snapshot.hpp"
#include "tools/inspect/target.hpp"

namespace gleaner::tools::inspect {

// Each opens its file first, so that no process is stopped for a path that cannot be written.

void dump_heap(const std::string& source, const std::string& path) {
  OutputFile file(path, OutputFile::Readers::owner);
  const Source found(source, wire::Request::graph);
  if (!found.capture) throw std::runtime_error("'" + source + "' is not a process id");
  write_snapshot(*found.capture, file);
}

void dump_profile(const std::string& process, const std::string& path) {
  OutputFile file(path, OutputFile::Readers::owner);
  write_profile(Target(process).capture(wire::Request::profile), file);
}

int render_capture(const std::string& path) {
  constexpr std::size_t kMostSites = 100;
  const Capture capture(MappedFile(STDIN_FILENO, "the capture"));
  if (capture.header.request == wire::Request::leaks) {
    const LeakList list(capture, Suppressions(path));
    std::cerr << list.text("gleaner: ", kMostSites);
    return list.empty() ? 0 : wire::kLeakStatus;
  }
  OutputFile file(path, OutputFile::Readers::owner);
  capture.header.request == wire::Request::profile ? write_profile(capture, file) : write_snapshot(capture, file);
  return 0;
}

}  // namespace gleaner::tools::inspect
