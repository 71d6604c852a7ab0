// An unmodified C program with known leaks. The first argument picks how it behaves, and the second is its exit status.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "on_thread.h"

void* volatile sink;
void* still_reachable;

static inline __attribute__((always_inline)) void* inlined_helper(size_t size) {
  return malloc(size);  // LINE:inlined_helper
}

__attribute__((noinline)) void leak_small(void) {
  for (int count = 0; count < 10; ++count) sink = inlined_helper(24);  // LINE:leak_small
  sink = NULL;
}

__attribute__((noinline)) void leak_large(void) {
  sink = calloc(1000, 100);  // LINE:leak_large
  sink = NULL;
}

__attribute__((noinline)) void leak_resized(void) {
  sink = strdup("text");
  sink = realloc(sink, 17);  // LINE:leak_resized
  sink = NULL;
}

static void* leak_all(void* unused) {
  leak_small();
  leak_large();
  leak_resized();
  return unused;
}

static void churn(void) {
  for (int count = 0; count < 2000; ++count) {
    sink = malloc(1000);
    free(sink);
  }
}

static volatile uintptr_t hidden;

static void* hide(void* unused) {
  hidden = ~(uintptr_t)malloc(200);
  return unused;
}

static void close_streams(void) {
  fclose(stdout);
  fclose(stderr);
}

__attribute__((noinline)) void leave(int status) {
  if (sink == NULL) exit(status);
}

int main(int argc, char** argv) {
  const int status = argc > 2 ? atoi(argv[2]) : 0;
  still_reachable = malloc(4242);
  if (strcmp(argv[1], "leak") == 0) leak_all(NULL);
  if (strcmp(argv[1], "collected") == 0) {
    on_thread(leak_all);
    churn();
    atexit(close_streams);
  }
  if (strcmp(argv[1], "hide") == 0) {
    on_thread(hide);
    churn();
    free((void*)~hidden);
  }
  if (strcmp(argv[1], "exit") == 0) {
    char* in_use = malloc(77);
    leave(status);
    sink = in_use;
  }
  if (strcmp(argv[1], "wait") == 0) {
    on_thread(leak_all);
    puts("ready");
    fflush(stdout);
    getchar();
  }
  puts("done");
  return status;
}
