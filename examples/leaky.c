// A plain C program that forgets to free the requests that it has served. Argument: MiB to leak.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { kBodyBytes = 200, kRecent = 1000 };

struct Request {
  long number;
  char* body;
};

static struct Request* recent[kRecent];

static struct Request* receive(long number) {
  struct Request* request = malloc(sizeof *request);
  char* body = malloc(kBodyBytes);
  if (request == NULL || body == NULL) abort();
  *request = (struct Request){number, memset(body, (int)(number % 128), kBodyBytes)};
  return request;
}

int main(int argc, char** argv) {
  const long mebibytes = argc > 1 ? atol(argv[1]) : 512;
  const long requests = (mebibytes << 20) / (long)(kBodyBytes + sizeof(struct Request));
  for (long number = 0; number < requests; ++number) {
    const struct Request* old = recent[number % kRecent];
    if (old != NULL && (old->number != number - kRecent || old->body[kBodyBytes - 1] != old->number % 128)) abort();
    recent[number % kRecent] = receive(number);  // The leak: `old` is never freed.
  }
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  printf("served %ld requests, leaked %ld MiB, peak memory %ld MiB\n", requests, mebibytes, usage.ru_maxrss / 1024);
  return 0;
}
