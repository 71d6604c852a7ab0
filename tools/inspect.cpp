// The subcommands that look into a heap, and their arguments.
#include <unistd.h>

#include <csignal>
#include <memory>

#include "tools/command.hpp"
#include "tools/inspect/actions.hpp"
#include "tools/option_flags.hpp"

namespace gleaner::tools {
namespace {

struct InspectArguments {
  std::string source, type, path, every;
  unsigned count = 0;
  int process = 0;
  bool as_json = false, for_prometheus = false;
};

using AddArguments = void (*)(CLI::App&, InspectArguments&);
Command::Action define_inspection(CLI::App& app, AddArguments add, void (*run)(const InspectArguments&)) {
  auto given = std::make_shared<InspectArguments>();
  add(app, *given);
  return [given, run] {
    run(*given);
    if (!std::cout.flush()) throw Failure("cannot write to standard output");
    return 0;
  };
}

void add_process(CLI::App& app, InspectArguments& given) {
  app.add_option("PID", given.source, "The id of a process that runs on the collector")->required();
}

void add_source(CLI::App& app, InspectArguments& given) {
  app.add_option("PID", given.source, "The id of a process that runs on the collector, or a dump of one")->required();
}

void add_process_and_file(CLI::App& app, InspectArguments& given) {
  add_process(app, given);
  app.add_option("FILE", given.path, "The file to write, which only you can read")->required();
}

void add_stat_arguments(CLI::App& app, InspectArguments& given) {
  add_process(app, given);
  CLI::Option* every = app.add_option("--every", given.every, "Repeat at this interval, such as 1s or 250ms");
  app.add_option("--count", given.count, "Stop after this many readings")->needs(every)->check(CLI::PositiveNumber);
  CLI::Option* json = app.add_flag("--json", given.as_json, "One JSON object a line, in bytes and nanoseconds");
  app.add_flag("--prometheus", given.for_prometheus, "In Prometheus's text format")->excludes(json, every);
}

void run_stat(const InspectArguments& given) {
  const Duration every = given.every.empty() ? Duration::zero() : duration_argument("--every", given.every);
  if (!given.every.empty() && every < std::chrono::milliseconds(1))
    throw Failure("--every must be at least 1ms", kUsageStatus);
  using enum inspect::CounterFormat;
  inspect::show_counters(given.source, every, given.count,
                         given.for_prometheus ? prometheus
                         : given.as_json      ? json
                                              : text);
}

void add_histo_arguments(CLI::App& app, InspectArguments& given) {
  add_source(app, given);
  app.add_option("--top", given.count, "Show only this many rows")->check(CLI::PositiveNumber);
  app.add_flag("--json", given.as_json, "As one JSON object");
}

void add_leaks_arguments(CLI::App& app, InspectArguments& given) {
  add_process(app, given);
  app.add_option("--top", given.count = 20, "Show only this many sites (20)")->check(CLI::PositiveNumber);
  app.add_option("--suppressions", given.path, "Leaks to leave out, in LeakSanitizer's format")->type_name("FILE");
  app.add_flag("--json", given.as_json, "As one JSON object");
}

void add_why_arguments(CLI::App& app, InspectArguments& given) {
  add_source(app, given);
  app.add_option("TYPE", given.type, "A name from `gleaner histo`, part of one, or an object's address")->required();
  app.add_option("--paths", given.count = 5, "Show paths from this many roots (5)")->check(CLI::PositiveNumber);
}

void add_report_arguments(CLI::App& app, InspectArguments& given) {
  app.add_option("TRACE", given.source, "A file written by the trace option")->required();
  app.add_option("-o,--output", given.path, "The page to write")->required();
  app.add_option("--pid", given.process, "Which process, if several shared the trace")->check(CLI::PositiveNumber);
}

Command::Action define_render(CLI::App& app) {
  auto path = std::make_shared<std::string>();
  app.group("");  // Hidden.
  app.add_option("FILE", *path);
  const CLI::Option* holders = app.add_flag("--holders");
  return [path, holders] {
    // The runtime starts this with all signals blocked, and reads only its standard error.
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    if (holders->empty()) return inspect::render_capture(*path);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    inspect::render_holders();
    return 0;
  };
}

const Command kStatCommand("stat", "Show a process's counters, without pausing it",
                           [](CLI::App& app) { return define_inspection(app, add_stat_arguments, run_stat); });
const Command kHistoCommand("histo", "Count objects and bytes by type or allocation site", [](CLI::App& app) {
  return define_inspection(app, add_histo_arguments, [](const InspectArguments& given) {
    inspect::show_histogram(given.source, given.count, given.as_json);
  });
});
const Command kLeaksCommand("leaks", "List the malloc blocks that a process has lost, by call stack",
                            [](CLI::App& app) {
                              return define_inspection(app, add_leaks_arguments, [](const InspectArguments& given) {
                                inspect::show_leaks(given.source, given.path, given.count, given.as_json);
                              });
                            });
const Command kStackCommand("stack", "Show each thread's frames, and the objects that they hold", [](CLI::App& app) {
  return define_inspection(app, add_process, [](const InspectArguments& given) { inspect::show_stacks(given.source); });
});
const Command kWhyCommand("why", "Show what keeps objects of a type alive", [](CLI::App& app) {
  return define_inspection(app, add_why_arguments, [](const InspectArguments& given) {
    inspect::show_holders(given.source, given.type, given.count);
  });
});
const Command kDumpCommand("dump", "Write a .heapsnapshot for Chrome DevTools", [](CLI::App& app) {
  return define_inspection(app, add_process_and_file,
                           [](const InspectArguments& given) { inspect::dump_heap(given.source, given.path); });
});
const Command kProfileCommand("profile", "Write the pprof profile so far of a process that keeps one",
                              [](CLI::App& app) {
                                return define_inspection(app, add_process_and_file, [](const InspectArguments& given) {
                                  inspect::dump_profile(given.source, given.path);
                                });
                              });
const Command kReportCommand("report", "Turn a trace into a page of charts and advice", [](CLI::App& app) {
  return define_inspection(app, add_report_arguments, [](const InspectArguments& given) {
    inspect::write_report(given.source, given.path, given.process);
  });
});
const Command kRenderCommand("render", "What the runtime runs for its dumps, profiles and leaks", define_render);

}  // namespace
}  // namespace gleaner::tools
