/*
 * A file that grows by whole pieces, at a cost that does not depend on its size.
 *
 * One write is not enough for that, because SIGKILL stops a write between two pages. So the file
 * has a hidden shadow, which is one piece behind. The shadow gets that piece and the new one, and
 * then the two files swap names atomically. Where that fails, as on NFS or a full disk, the shadow
 * is dropped, and each piece is one write in place, which is undone if it fails half way.
 */
#include "formats/atomic_append.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"

enum { MAX_NUMBERED_NAMES = 100000 };

static int create_new(const char *path)
{
    return open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
}

/* The two files swap names, so both need the lock that shows a temporary file to be in use. */
static void create_shadow(struct atomic_append_file *file)
{
    file->shadow = temporary_create(&file->shadow_name, file->path);
    if (file->shadow >= 0)
        (void)flock(file->descriptor, LOCK_EX | LOCK_NB);
}

muster_status atomic_append_create(struct atomic_append_file *file, const char *path,
                                   muster_error *error)
{
    *file = (struct atomic_append_file){.descriptor = -1, .shadow = -1};
    /* A path that is cut short here is still too long for open. */
    snprintf(file->path, sizeof file->path, "%s", path);
    for (int number = 0; (file->descriptor = create_new(file->path)) < 0; number++) {
        if (errno != EEXIST)
            return FAIL_FILE(error, "cannot create '%.200s'", file->path);
        if (number == MAX_NUMBERED_NAMES)
            return FAIL(error, MUSTER_INVALID, "'%.200s' exists, and so do its %d numbered names",
                        path, MAX_NUMBERED_NAMES);
        snprintf(file->path, sizeof file->path, "%s.%d", path, number);
    }
    create_shadow(file);
    if (file->shadow >= 0 || !error_is_shortage(errno))
        return MUSTER_OK;
    const muster_status status = FAIL_ERRNO(error, "cannot create a file beside '%.200s'", path);
    unlink(file->path);
    return status;
}

/* Returns an errno, or 0. */
static int write_at(int descriptor, const char *text, size_t size, off_t offset)
{
    for (size_t done = 0; done < size;) {
        const ssize_t written = pwrite(descriptor, text + done, size - done, offset + (off_t)done);
        if (written > 0)
            done += (size_t)written;
        else if (written == 0 || errno != EINTR)
            return written == 0 ? ENOSPC : errno;
    }
    return 0;
}

/* Someone may have moved the file, and put another in its place. */
static bool has_its_name(const struct atomic_append_file *file)
{
    struct stat opened;
    struct stat named;
    return fstat(file->descriptor, &opened) == 0 && lstat(file->path, &named) == 0 &&
           opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

static bool add_through_shadow(struct atomic_append_file *file, const struct append_piece *piece,
                               off_t at)
{
    const int shadow = file->shadow;
    if (shadow < 0 || write_at(shadow, file->last.text, file->last.ending_at, file->last_at) != 0 ||
        write_at(shadow, piece->text, piece->size, at) != 0 || !has_its_name(file) ||
        renameat2(AT_FDCWD, file->shadow_name.path, AT_FDCWD, file->path, RENAME_EXCHANGE) != 0)
        return false;
    file->shadow = file->descriptor;
    file->descriptor = shadow;
    return true;
}

static int add_in_place(const struct atomic_append_file *file, const struct append_piece *piece,
                        off_t at)
{
    const int cause = write_at(file->descriptor, piece->text, piece->size, at);
    /* The old ending needs no room that the file did not have, so this works on a full disk. */
    const size_t size = atomic_append_ending_size(file);
    if (cause != 0 && ftruncate(file->descriptor, at + (off_t)size) == 0 && size > 0)
        (void)write_at(file->descriptor, file->last.text + file->last.ending_at, size, at);
    return cause;
}

int atomic_append_piece(struct atomic_append_file *file, struct append_piece piece)
{
    const off_t at = file->last_at + (off_t)file->last.ending_at;
    if (!add_through_shadow(file, &piece, at)) {
        atomic_append_drop_shadow(file);
        const int cause = add_in_place(file, &piece, at);
        if (cause != 0) {
            free(piece.text);
            return cause;
        }
    }
    free(file->last.text);
    file->last = piece;
    file->last_at = at;
    return 0;
}

void atomic_append_drop_shadow(struct atomic_append_file *file)
{
    if (file->shadow < 0)
        return;
    close(file->shadow);
    unlink(file->shadow_name.path);
    file->shadow = -1;
    (void)flock(file->descriptor, LOCK_UN);
}

int atomic_append_sync(const struct atomic_append_file *file)
{
    /* Some file systems do not support this call. */
    return fdatasync(file->descriptor) == 0 || errno == EINVAL ? 0 : errno;
}

void atomic_append_close(struct atomic_append_file *file)
{
    atomic_append_drop_shadow(file);
    if (file->descriptor >= 0)
        close(file->descriptor);
    free(file->last.text);
}
