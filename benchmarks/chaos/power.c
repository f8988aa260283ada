/* Preloaded into a program, this records what a power cut would leave. Each sync that has returned adds an entry to
   the file SYNC_RECORD: `INODE/SIZE` for a file, and `INODE/` then `INODE/NAME/` for each file in a folder.
   A file that is deleted or replaced is first linked into the folder SYNC_DELETED, so that it can come back. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int (*next_fsync)(int), (*next_fdatasync)(int);

__attribute__((constructor)) static void find_next(void) {
    next_fsync = dlsym(RTLD_NEXT, "fsync");
    next_fdatasync = dlsym(RTLD_NEXT, "fdatasync");
}

static void list(int folder, FILE *entry) {
    DIR *names = fdopendir(openat(folder, ".", O_RDONLY | O_CLOEXEC));
    if (!names) return;
    struct stat found;
    for (struct dirent *each; (each = readdir(names));)
        if (fstatat(folder, each->d_name, &found, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(found.st_mode))
            fprintf(entry, "%ju/%s/", found.st_ino, each->d_name);
    closedir(names);
}

static int recording(int (*sync)(int), int file) {
    struct stat before;
    if (fstat(file, &before) != 0) return -1;
    char *text;
    size_t length;
    FILE *entry = open_memstream(&text, &length);
    fprintf(entry, "%ju/", before.st_ino);
    if (S_ISDIR(before.st_mode)) list(file, entry);
    else fprintf(entry, "%jd", before.st_size);
    fclose(entry);
    int result = sync(file), error = errno;
    if (result == 0) {
        int record = open(getenv("SYNC_RECORD"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
        if (write(record, text, length + 1) < 0) abort();
        close(record);
    }
    free(text);
    errno = error;
    return result;
}

static void keep(int folder, const char *name) {
    struct stat found;
    char kept[PATH_MAX];
    if (fstatat(folder, name, &found, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(found.st_mode)) return;
    snprintf(kept, sizeof kept, "%s/%ju", getenv("SYNC_DELETED"), found.st_ino);
    linkat(folder, name, AT_FDCWD, kept, 0);
}

int fsync(int file) { return recording(next_fsync, file); }

int fdatasync(int file) { return recording(next_fdatasync, file); }

int unlinkat(int folder, const char *name, int flags) {
    keep(folder, name);
    return syscall(SYS_unlinkat, folder, name, flags);
}

int renameat2(int from_folder, const char *from, int to_folder, const char *to, unsigned flags) {
    keep(to_folder, to);
    return syscall(SYS_renameat2, from_folder, from, to_folder, to, flags);
}

int unlink(const char *name) { return unlinkat(AT_FDCWD, name, 0); }

int renameat(int from_folder, const char *from, int to_folder, const char *to) {
    return renameat2(from_folder, from, to_folder, to, 0);
}

int rename(const char *from, const char *to) { return renameat(AT_FDCWD, from, AT_FDCWD, to); }
