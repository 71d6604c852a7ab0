// The system as the private jemalloc sees it: one thread on one processor, with no files, environment or clock, and
// the runtime's own memory for its metadata. These stand in for its imports from libc (cmake/isolate_jemalloc.cmake).
#include <sys/mman.h>
#include <unistd.h>

#include <ctime>

#include "platform/message.hpp"
#include "platform/own_memory.hpp"
#include "platform/pages.hpp"
#include "platform/x86_64/syscall.hpp"

using namespace gleaner;
using namespace gleaner::platform;

// Defines gleaner_je_NAME as another name for TARGET, which ignores its arguments.
#define GLEANER_STAND_IN(name, target) \
  [[gnu::alias("gleaner_je_" #target)]] long stand_in_##name() asm("gleaner_je_" #name);

extern "C" {

long gleaner_je_zero() { return 0; }
long gleaner_je_one() { return 1; }
long gleaner_je_refuse() { return -1; }
/// Every import that has no stand-in leads here: those for profiling, background threads, guard pages and C++.
long gleaner_je_unreachable() { fatal("jemalloc used a feature that is switched off"); }

/// Metadata blocks are whole huge pages, which jemalloc maps again and trims unless they come aligned.
void* gleaner_je_mmap(void* at, size_t size) {
  const Bytes alignment = size >= kHugePageBytes ? kHugePageBytes : kPageBytes;
  void* memory = at == nullptr ? try_own_allocate_forever(size, alignment) : nullptr;
  return memory != nullptr ? memory : MAP_FAILED;
}

int gleaner_je_munmap(void* memory, size_t size) {
  release(Range::sized(Address::of(memory), size));
  return 0;
}

/// Only its error messages get through.
long gleaner_je_syscall(long number, int descriptor, const void* text, size_t size) {
  return number == SYS_write && descriptor == STDERR_FILENO ? raw_syscall(number, descriptor, text, size) : -1;
}

long gleaner_je_sysconf(int name) { return name == _SC_PAGESIZE ? long{kPageBytes} : 1; }

int gleaner_je_clock_gettime(clockid_t /*clock*/, timespec* time) {
  *time = {1, 0};
  return 0;
}

int* gleaner_je_errno_location() asm("gleaner_je___errno_location");
int* gleaner_je_errno_location() {
  static constinit int error = 0;
  return &error;
}

/// The pair holds the address of the thread state in place of a module's number, and then an offset.
Word gleaner_je_tls_get_addr(const Word* pair) asm("gleaner_je___tls_get_addr");
Word gleaner_je_tls_get_addr(const Word* pair) { return pair[0] + pair[1]; }

// One lock of ours surrounds every call, and one thread state serves all threads.
GLEANER_STAND_IN(__register_atfork, zero)
GLEANER_STAND_IN(pthread_key_create, zero)
GLEANER_STAND_IN(pthread_setspecific, zero)
GLEANER_STAND_IN(pthread_self, one)
GLEANER_STAND_IN(pthread_cond_init, zero)
GLEANER_STAND_IN(pthread_mutex_init, zero)
GLEANER_STAND_IN(pthread_mutex_lock, zero)
GLEANER_STAND_IN(pthread_mutex_trylock, zero)
GLEANER_STAND_IN(pthread_mutex_unlock, zero)
GLEANER_STAND_IN(pthread_mutexattr_destroy, zero)
GLEANER_STAND_IN(pthread_mutexattr_init, zero)
GLEANER_STAND_IN(pthread_mutexattr_settype, zero)
GLEANER_STAND_IN(sched_getaffinity, zero)
GLEANER_STAND_IN(sched_getcpu, zero)
GLEANER_STAND_IN(__sched_cpucount, one)

// MALLOC_CONF and /etc/malloc.conf are meant for the program's own jemalloc.
GLEANER_STAND_IN(secure_getenv, zero)
GLEANER_STAND_IN(readlink, refuse)
GLEANER_STAND_IN(dlsym, zero)
GLEANER_STAND_IN(sbrk, refuse)
GLEANER_STAND_IN(madvise, refuse)

}  // extern "C"
