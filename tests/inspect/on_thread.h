// Runs work on a thread that then ends, so that no stale word of its stack keeps a block that the work lost.
#pragma once

#include <pthread.h>

static inline void on_thread(void* (*work)(void*)) {
  pthread_t thread;
  pthread_create(&thread, NULL, work, NULL);
  pthread_join(thread, NULL);
}
