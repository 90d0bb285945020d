// Loaded into a broker with LD_PRELOAD, to slow its disk or to time its event loop.
//
//   SYNC_DELAY_US=N    every sync takes that much longer, as on network storage
//   STALL_FILE=PATH    keeps two doubles there: the longest that the main thread has gone between two polls for I/O, and the
//                      most processor time that it has used between two, in seconds. Write zeros to start again
//
// The first of the two counts whatever holds the loop up: the garbage collector, a wait for the GIL or the disk, and
// having no core to run on.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ({ static typeof(name) *real; real ? real : (real = dlsym(RTLD_NEXT, #name)); })

static long delay_us;
static double *longest;
static pthread_t main_thread;

__attribute__((constructor)) static void start(void) {
    const char *delay = getenv("SYNC_DELAY_US"), *path = getenv("STALL_FILE");
    main_thread = pthread_self();
    if (delay) delay_us = atol(delay);
    if (path) longest = mmap(0, 2 * sizeof *longest, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR | O_CLOEXEC), 0);
    if (longest == MAP_FAILED) abort();
}

static void delay(void) {
    for (struct timespec left = {delay_us / 1000000, delay_us % 1000000 * 1000}; delay_us && nanosleep(&left, &left);) {}
}
static void delay_if_synced(int fd, int flags) { if (delay_us && (flags & (RWF_DSYNC | RWF_SYNC) || fcntl(fd, F_GETFL) & O_DSYNC)) delay(); }

int fsync(int fd) { delay(); return REAL(fsync)(fd); }
int fdatasync(int fd) { delay(); return REAL(fdatasync)(fd); }
int syncfs(int fd) { delay(); return REAL(syncfs)(fd); }
ssize_t pwrite64(int fd, const void *p, size_t n, off64_t at) { delay_if_synced(fd, 0); return REAL(pwrite64)(fd, p, n, at); }
ssize_t pwritev64(int fd, const struct iovec *v, int n, off64_t at) { delay_if_synced(fd, 0); return REAL(pwritev64)(fd, v, n, at); }
ssize_t pwritev64v2(int fd, const struct iovec *v, int n, off64_t at, int flags) { delay_if_synced(fd, flags); return REAL(pwritev64v2)(fd, v, n, at, flags); }

static double read_clock(int which) {
    struct timespec t;
    clock_gettime(which ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
int epoll_wait(int fd, struct epoll_event *events, int count, int timeout) {
    static double woke[2];
    int is_timed = longest && pthread_equal(pthread_self(), main_thread);
    for (int i = 0; is_timed && i < 2; i++) {
        double busy = read_clock(i) - woke[i];
        if (woke[i] && busy > longest[i]) longest[i] = busy;
    }
    int result = REAL(epoll_wait)(fd, events, count, timeout), error = errno;
    for (int i = 0; is_timed && i < 2; i++) woke[i] = read_clock(i);
    errno = error;
    return result;
}
