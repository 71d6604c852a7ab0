/* The only references are the data of requests made with io_submit. */
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <sys/syscall.h>
#include "hazard.h"

HELPER void submit(aio_context_t context, int fd) {
  struct iocb* request = calloc(1, sizeof *request);
  *request =
      (struct iocb){.aio_data = (uintptr_t)make(7), .aio_fildes = fd, .aio_buf = (uintptr_t)make(0), .aio_nbytes = 1};
  CHECK(syscall(SYS_io_submit, context, 1L, &request) == 1);
}
int main(void) {
  aio_context_t context = 0;
  struct io_event events[N];
  if (syscall(SYS_io_setup, N, &context)) skip("the kernel refuses io_setup");
  int fd = open("/proc/self/exe", O_RDONLY);
  for (int i = 0; i < N; i++) submit(context, fd);
  churn();
  CHECK(syscall(SYS_io_getevents, context, (long)N, (long)N, events, NULL) == N);
  for (int i = 0; i < N; i++) {
    CHECK(intact((void*)events[i].data, 7) && ((struct iocb*)events[i].obj)->aio_data == events[i].data);
  }
}
