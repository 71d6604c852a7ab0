/* Closes every descriptor again and again, and fills all the numbers with files that must stay untouched. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include "hazard.h"

static void* volatile slot[N];
int main(void) {
  struct stat status;
  CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256}));
  for (int i = 0; i < N; i++) slot[i] = make(i);
  for (int round = 0; round < 3; round++) {
    churn();
    closefrom(3);
    CHECK(memfd_create("file", 0) == 3 && write(3, "abc", 3) == 3 && lseek(3, 1, SEEK_SET) == 1);
    for (int fd = 32; fd < 256; fd++) CHECK(dup2(3, fd) == fd);
    churn();
    for (int fd = 32; fd < 256; fd++) CHECK(!fstat(fd, &status) && status.st_size == 3 && lseek(fd, 0, SEEK_CUR) == 1);
    closefrom(3);
  }
  for (int i = 0; i < N; i++) CHECK(intact(slot[i], i));
}
