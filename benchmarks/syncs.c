/* Preloaded into a program, this makes each fsync and fdatasync take SYNC_DELAY_MS longer. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int slowly(long call, int file) {
    const char *delay = getenv("SYNC_DELAY_MS");
    long milliseconds = delay ? atol(delay) : 0;
    struct timespec pause = {milliseconds / 1000, milliseconds % 1000 * 1000000};
    if (milliseconds) syscall(SYS_nanosleep, &pause, NULL);
    return syscall(call, file);
}

int fsync(int file) { return slowly(SYS_fsync, file); }

int fdatasync(int file) { return slowly(SYS_fdatasync, file); }
