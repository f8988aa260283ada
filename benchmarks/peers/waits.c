/* libfaketime does not know sem_clockwait, so a Python thread's timed wait would last until the true clock caught up
   with the faked one. This moves the deadline to the true clock. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define BILLION 1000000000LL
#define NANOSECONDS(time) ((time).tv_sec * BILLION + (time).tv_nsec)

int sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *deadline) {
    static int (*wait)(sem_t *, clockid_t, const struct timespec *);
    if (!wait) wait = dlsym(RTLD_NEXT, "sem_clockwait");
    struct timespec faked, real;
    clock_gettime(clock, &faked);
    syscall(SYS_clock_gettime, clock, &real);
    long long left = NANOSECONDS(*deadline) - NANOSECONDS(faked), end = NANOSECONDS(real) + (left > 0 ? left : 0);
    return wait(semaphore, clock, &(struct timespec){end / BILLION, end % BILLION});
}
