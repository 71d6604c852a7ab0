/* Blocking transfers move all their bytes, once each, however long the other end takes. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include "hazard.h"

ssize_t __write(int, const void*, size_t);
ssize_t __send(int, const void*, size_t, int);

enum { CALLS = 7, BYTES = 1 << 20, PIECE = 16384 };
static unsigned char data[BYTES];
static int ends[CALLS][2];
static atomic_int left = CALLS;
static volatile pid_t ids[CALLS];

static void* writer(void* arg) {
  int which = (int)(intptr_t)arg, fd = ends[which][1];
  struct iovec parts[] = {{data, 300001}, {data, 0}, {data + 300001, BYTES - 300001}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = 3};
  long done;
  ids[which] = gettid();
  switch (which) {
    case 0:
      done = write(fd, data, BYTES);
      break;
    case 1:
      done = writev(fd, parts, 3);
      break;
    case 2:
      done = __write(fd, data, BYTES);
      break;
    case 3:
      done = bare_syscall(SYS_write, fd, (long)data, BYTES, 0);
      break;
    case 4:
      done = bare_syscall(SYS_writev, fd, (long)parts, 3, 0);
      break;
    case 5:
      done = __send(fd, data, BYTES, 0);
      break;
    default:
      done = bare_syscall(SYS_sendmsg, fd, (long)&message, 0, 0);
  }
  if (done != BYTES) fprintf(stderr, "call %d wrote %ld bytes\n", which, done);
  CHECK(done == BYTES && !close(fd));
  return 0;
}
static void* reader(void* arg) {
  unsigned char piece[PIECE];
  long done = 0;
  while (!churned) usleep(20000);
  for (long count; (count = read(ends[(intptr_t)arg][0], piece, PIECE)); done += count) {
    CHECK(count > 0 && done + count <= BYTES && !memcmp(piece, data + done, count));
    usleep(1000);
  }
  CHECK(done == BYTES);
  left--;
  return 0;
}
int main(void) {
  pthread_t t;
  for (int i = 0; i < BYTES; i++) data[i] = (unsigned char)(i % 251);
  for (intptr_t i = 0; i < CALLS; i++) {
    CHECK(!(i < 5 ? pipe(ends[i]) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends[i])));
    CHECK(!pthread_create(&t, 0, writer, (void*)i) && !pthread_create(&t, 0, reader, (void*)i));
  }
  await_sleepers(ids, CALLS);
  while (left) churn();
}
