/*
 * Temporary files and folders that a later run removes.
 *
 * The kernel drops a lock when its holder dies, and a lock also shows from another container or
 * host, where a pid means nothing. NFS cannot lock a folder, so a folder has a lock file beside it.
 */
#include "common/temporary.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/host.h"

#define PREFIX ".muster-temporary-"
#define FOLDER_SUFFIX ".d"

/* True if the folder is gone. A child of its owner may still be adding files. */
static bool remove_folder(int parent, const char *path)
{
    const int descriptor = openat(parent, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0)
        return errno == ENOENT || errno == ENOTDIR;
    DIR *folder = fdopendir(descriptor);
    if (!folder) {
        close(descriptor);
        return false;
    }
    for (const struct dirent *entry; (entry = readdir(folder));)
        unlinkat(descriptor, entry->d_name, 0);
    closedir(folder);
    return unlinkat(parent, path, AT_REMOVEDIR) == 0;
}

static void remove_if_abandoned(int parent, const char *name)
{
    const int file = openat(parent, name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return;
    struct stat facts;
    if (fstat(file, &facts) == 0 && facts.st_uid == geteuid() &&
        flock(file, LOCK_EX | LOCK_NB) == 0) {
        char folder[NAME_MAX + sizeof FOLDER_SUFFIX];
        snprintf(folder, sizeof folder, "%s" FOLDER_SUFFIX, name);
        if (remove_folder(parent, folder))
            unlinkat(parent, name, 0);
    }
    close(file);
}

static void remove_abandoned(const char *path)
{
    DIR *folder = opendir(*path ? path : ".");
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) == 0)
            remove_if_abandoned(dirfd(folder), entry->d_name);
    closedir(folder);
}

int temporary_create(struct temporary *file, const char *neighbour)
{
    const char *slash = strrchr(neighbour, '/');
    snprintf(file->path, PATH_MAX, "%.*s", slash ? (int)(slash + 1 - neighbour) : 0, neighbour);
    remove_abandoned(file->path);
    const size_t length = strlen(file->path);
    for (;;) {
        snprintf(file->path + length, sizeof file->path - length, PREFIX "%" PRIx64 "-%" PRIx64,
                 host_process_hash() + (uint64_t)gettid(), clock_now());
        const int descriptor = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        /* Without locks, nothing is removed. With them, another run may remove the file first. */
        if (descriptor < 0 || flock(descriptor, LOCK_EX) != 0 || access(file->path, F_OK) == 0)
            return descriptor;
        close(descriptor);
    }
}

FILE *temporary_open_draft(struct temporary *draft, const char *target)
{
    const int descriptor = temporary_create(draft, target);
    FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (descriptor >= 0 && !stream) {
        unlink(draft->path);
        close(descriptor);
    }
    return stream;
}

bool temporary_close_draft(const struct temporary *draft, FILE *stream, const char *target)
{
    /* Some file systems cannot be asked to sync. */
    const bool renamed = target && fflush(stream) == 0 && !ferror(stream) &&
                         (fsync(fileno(stream)) == 0 || errno == EINVAL) &&
                         rename(draft->path, target) == 0;
    const int cause = errno;
    if (!renamed)
        unlink(draft->path);
    fclose(stream);
    errno = cause;
    return renamed;
}

bool temporary_folder_create(struct temporary_folder *folder, const char *parent)
{
    char inside[PATH_MAX];
    snprintf(inside, sizeof inside, "%.*s/", PATH_MAX - 2, parent);
    folder->path[0] = '\0';
    folder->lock = temporary_create(&folder->lock_file, inside);
    if (folder->lock < 0)
        return false;
    snprintf(folder->path, sizeof folder->path, "%s" FOLDER_SUFFIX, folder->lock_file.path);
    if (mkdir(folder->path, 0700) == 0)
        return true;
    const int cause = errno;
    temporary_folder_remove(folder);
    errno = cause;
    return false;
}

void temporary_folder_remove(struct temporary_folder *folder)
{
    if (!folder->path[0])
        return;
    if (remove_folder(AT_FDCWD, folder->path))
        unlink(folder->lock_file.path);
    close(folder->lock);
    folder->path[0] = '\0';
}
