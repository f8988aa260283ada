/* Preloaded into a program, this makes each fsync and fdatasync take SYNC_DELAY_MS longer.
   If SYNC_RECORD names a file, each sync that has returned adds a line to it: the inode, and the size that is safe. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int slowly(long call, int file) {
    const char *delay = getenv("SYNC_DELAY_MS"), *record = getenv("SYNC_RECORD");
    struct stat before;
    int is_file = fstat(file, &before) == 0 && S_ISREG(before.st_mode);
    long milliseconds = delay ? atol(delay) : 0;
    struct timespec pause = {milliseconds / 1000, milliseconds % 1000 * 1000000};
    if (milliseconds) syscall(SYS_nanosleep, &pause, NULL);
    if (syscall(call, file) != 0) return -1;
    if (record && is_file) {
        int out = open(record, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
        dprintf(out, "%llu %lld\n", (unsigned long long)before.st_ino, (long long)before.st_size);
        close(out);
    }
    return 0;
}

int fsync(int file) { return slowly(SYS_fsync, file); }

int fdatasync(int file) { return slowly(SYS_fdatasync, file); }
