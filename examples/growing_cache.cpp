// A server with the kind of leak that no collector can cure: a global cache that never forgets.
// docs/inspecting.md tracks it down. Usage: growing_cache [SECONDS]
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <gleaner/gc.hpp>
#include <string>
#include <thread>
#include <unordered_map>

using gleaner::gc_new;
using gleaner::gc_new_array;

struct Token {
  Token* next;
  char* text;
};

struct Response {
  int status;
  char* body;
};

struct Session {
  long user;
  Response* last_response;
};

std::unordered_map<long, Session*> session_cache;

/// Makes the garbage that real parsing would.
[[gnu::noinline]] Token* parse(long request) {
  Token* tokens = nullptr;
  for (int count = 0; count < 100; ++count) tokens = gc_new<Token>(tokens, gc_new_array<char>(8 + request % 64));
  return tokens;
}

[[gnu::noinline]] void serve(long request) {
  const Token* tokens = parse(request);
  auto* response = gc_new<Response>(tokens != nullptr ? 200 : 400, gc_new_array<char>(400));
  const long user = request;  // The bug: the cache was meant to have an entry for each user, not for each request.
  session_cache[user] = gc_new<Session>(user, response);
}

int main(int argc, char** argv) {
  using namespace std::chrono;
  const auto end = steady_clock::now() + duration<double>(argc > 1 ? std::atof(argv[1]) : 60);
  std::puts("ready");
  std::fflush(stdout);
  for (long request = 0; steady_clock::now() < end; ++request) {
    serve(request);
    if (request % 25 == 0) std::this_thread::sleep_for(1ms);
  }
  std::printf("served %zu requests\n", session_cache.size());
}
