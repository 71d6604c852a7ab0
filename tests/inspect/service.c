// An unmodified server that leaks a little on each request. The first argument picks how it behaves, and the second is
// the number of requests. It then waits for the end of its input.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "on_thread.h"

#define APART __attribute__((noinline))

enum { kCached = 5000 };
void* volatile sink;
void* cache[kCached];
static long requests;

APART void* xmalloc(size_t size) {
  void* block = malloc(size);
  if (block == NULL) abort();
  return memset(block, 1, size);
}

APART void lose_header(void) {
  sink = xmalloc(100);  // LINE:lose_header
}

APART void lose_cookie(void) {
  sink = xmalloc(100);  // LINE:lose_cookie
}

APART void lose_body(void) {
  sink = calloc(1, 1000);  // LINE:lose_body
}

// These two use blocks of the sizes that leak, and so do the slots that the leaks then get.
APART void use_scratch(void) {
  for (int count = 0; count < 10; ++count) {
    sink = xmalloc(count % 2 ? 100 : 1000);
    free(sink);
  }
}

APART void refill_cache(long request) {
  free(cache[request % kCached]);
  cache[request % kCached] = xmalloc(100);
}

APART void* make_name(void) {
  char* name = malloc(40);
  return strcpy(name, "a name");
}

APART void* open_plugin(void) {
  sink = calloc(1, 200);
  return sink;
}

APART void lose_plugin(void) {
  void** plugin = open_plugin();
  plugin[0] = make_name();
  sink = plugin;
}

APART void descend(int depth) {
  depth > 0 ? descend(depth - 1) : lose_plugin();
  sink = NULL;
}

APART void start_plugins(void) {
  descend(15);
  sink = NULL;
}

// The bits of a path choose the way to one malloc, the lowest first. All the ways are equally deep.
static void take_turn(unsigned path);
APART void turn_left(unsigned path) {
  take_turn(path);
  sink = NULL;
}
APART void turn_right(unsigned path) {
  take_turn(path);
  sink = cache[0];
}
static APART void take_turn(unsigned path) {
  if (path == 1) {
    sink = malloc(16);
    return;
  }
  (path % 2 ? turn_right : turn_left)(path / 2);
  sink = NULL;
}

static void* branch(void* unused) {
  for (unsigned round = 0; round < 320; ++round) {
    for (unsigned path = round / 10; path < 32; ++path) take_turn(32 + path);
  }
  return unused;
}

static void* serve(void* unused) {
  for (long request = 0; request < requests; ++request) {
    use_scratch();
    lose_header();
    lose_header();
    lose_header();
    refill_cache(request);
    lose_cookie();
    lose_body();
  }
  sink = NULL;
  return unused;
}

static void* load(void* unused) {
  start_plugins();
  if (requests > 0) sink = make_name();
  sink = NULL;
  return unused;
}

static void forbid_opening(void) {
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const struct sock_fprog program = {4, code};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) abort();
}

int main(int argc, char** argv) {
  requests = argc > 2 ? atol(argv[2]) : 0;
  if (strcmp(argv[1], "plugin") == 0 || strcmp(argv[1], "branches") == 0) {
    on_thread(argv[1][0] == 'p' ? load : branch);
    return 0;
  }
  if (strcmp(argv[1], "confined") == 0) forbid_opening();
  if (strcmp(argv[1], "holed") == 0) {
    // Collections stop while a page of the heap is missing.
    void* page = valloc(65536);
    munmap(page, 4096);
    serve(NULL);
    if (mmap(page, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != page) abort();
    free(page);
    requests *= 2;
  }
  on_thread(serve);
  puts("ready");
  fflush(stdout);
  getchar();
}
