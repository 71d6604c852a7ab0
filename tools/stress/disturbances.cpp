#include "tools/stress/disturbances.hpp"

#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "platform/units.hpp"
#include "tools/installation.hpp"
#include "tools/stress/plugin.hpp"

namespace gleaner::stress {
namespace {

bool signals_started = false;
std::atomic<Node*> traded_chain;
std::atomic<std::uint64_t> signal_count;
thread_local std::atomic<Node*> thread_chain;

void overwrite_free_slots() {
  for (int i = 0; i < 200; ++i) keep_alive(make_chain(64));
}

/// For a while, only the handler's frame on the alternate stack holds the thread's list.
void on_timer(int /*signal*/) {
  Node* chain = thread_chain.exchange(nullptr);
  for (int i = 0; i < 20 && chain != nullptr; ++i) check_chain(chain);
  thread_chain = chain;
  ++signal_count;
}

void mask_timer(int how) {
  sigset_t timer;
  sigemptyset(&timer);
  sigaddset(&timer, SIGALRM);
  pthread_sigmask(how, &timer, nullptr);
}

template <class Function>
Function* plugin_function(void* plugin, const char* name) {
  void* address = plugin != nullptr ? dlsym(plugin, name) : nullptr;
  if (address == nullptr) fail(std::string("cannot use the plugin: ") + dlerror());
  return reinterpret_cast<Function*>(address);
}

}  // namespace

void fork_and_audit(Graph& graph) {
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const auto before = stats().full_collections;
    collect_and_destroy();
    if (stats().full_collections == before) fail("no collection happened in a forked child");
    overwrite_free_slots();
    graph.audit();
    _exit(0);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) {
    fail("cannot fork and wait: " + std::generic_category().message(errno));
  }
  if (status != 0) fail("a forked child ended with wait status " + std::to_string(status));
}

void visit_plugin() {
  static const std::string kPath = tools::installed_file("stress-plugin.so");
  void* plugin = dlopen(kPath.c_str(), RTLD_NOW | RTLD_LOCAL);
  auto* exchange = plugin_function<decltype(stress_plugin_exchange)>(plugin, "stress_plugin_exchange");
  auto* litter = plugin_function<decltype(stress_plugin_litter)>(plugin, "stress_plugin_litter");
  exchange(make_chain(32));
  overwrite_free_slots();
  check_chain(static_cast<Node*>(exchange(nullptr)));
  for (int i = 0; i < 20; ++i) litter(Ticket::issue(), [](Ticket ticket) { ticket.redeem(); });
  dlclose(plugin);
}

void trade_chain() {
  if (Node* chain = traded_chain.exchange(make_chain(16))) check_chain(chain);
}

ThreadRoots::ThreadRoots() : alternate_stack_(signals_started ? 64_KiB : 0) {
  thread_chain = make_chain(16);
  if (!signals_started) return;
  const stack_t stack{alternate_stack_.data(), 0, alternate_stack_.size()};
  sigaltstack(&stack, nullptr);
  mask_timer(SIG_UNBLOCK);
}

ThreadRoots::~ThreadRoots() {
  if (!signals_started) return;
  mask_timer(SIG_BLOCK);
  const stack_t none{nullptr, SS_DISABLE, 0};
  sigaltstack(&none, nullptr);
}

void ThreadRoots::renew() { check_chain(thread_chain.exchange(make_chain(16))); }

void start_signals() {
  signals_started = true;
  mask_timer(SIG_BLOCK);
  struct sigaction action {};
  action.sa_handler = on_timer;
  action.sa_flags = SA_RESTART | SA_ONSTACK;
  sigaction(SIGALRM, &action, nullptr);
  const itimerval every{{0, 500}, {0, 500}};
  setitimer(ITIMER_REAL, &every, nullptr);
}

std::uint64_t signals_taken() { return signal_count; }

}  // namespace gleaner::stress
