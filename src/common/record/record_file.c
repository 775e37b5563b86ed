/* Creating and reading the files of flight records. */
#include "common/record/record_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/folders.h"

/* A pipe must not hold up the reader. */
enum { FOR_READING = O_RDONLY | O_CLOEXEC | O_NONBLOCK };

bool record_has_suffix(const char *name)
{
    const char *suffix = strrchr(name, '.');
    return suffix && strcmp(suffix, RECORD_SUFFIX) == 0;
}

/* A full disk or a file size limit must show now, and not later as SIGBUS or SIGXFSZ. */
static int reserve(int file)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < sizeof(struct record))
        return EFBIG;
    return posix_fallocate(file, 0, sizeof(struct record));
}

/* On failure returns NULL with errno set, and leaves no file. */
static struct record *map_new_file(const char *path)
{
    const int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return NULL;
    errno = reserve(file);
    void *mapped =
        errno ? MAP_FAILED
              : mmap(NULL, sizeof(struct record), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    const int cause = errno;
    close(file);
    if (mapped == MAP_FAILED)
        unlink(path);
    errno = cause;
    return mapped == MAP_FAILED ? NULL : mapped;
}

/* If only the default folder is at fault, succeeds without a file, and says so in `note`. */
static muster_status create_file(struct record_file *file, const struct local_settings *settings,
                                 const struct record_head *head, muster_error *note,
                                 muster_error *error)
{
    const char *folder = record_folder(settings);
    const bool named = *settings->record_dir;
    char *path = NULL;
    if (asprintf(&path, "%s/muster-%016" PRIx64 "-%u" RECORD_SUFFIX, folder, head->job,
                 head->rank) < 0)
        return FAIL_MEMORY(error, "out of memory");
    if (named)
        folders_make_parents(path, 0700);
    else
        record_prune(folder);
    file->record = map_new_file(path);
    if (!file->record) {
        const bool shortage = error_is_shortage(errno);
        const bool is_user_error = named && !shortage;
        error_format_errno(error, "%scannot create a flight record in '%.300s'",
                           is_user_error ? "MUSTER_RECORD_DIR: " : "", folder);
        free(path);
        if (named || shortage)
            return shortage ? MUSTER_SYSTEM : MUSTER_INVALID;
        error_format(note, "%s; it is kept in memory, or set MUSTER_RECORD_DIR", error->text);
        return MUSTER_OK;
    }
    /* The program may change its directory. */
    file->path = realpath(path, NULL);
    if (file->path)
        free(path);
    else
        file->path = path;
    return MUSTER_OK;
}

muster_status record_create(struct record_file *file, const struct local_settings *settings,
                            const struct record_head *head, muster_error *note, muster_error *error)
{
    TRY(create_file(file, settings, head, note, error));
    if (!file->record)
        file->record = malloc(sizeof *file->record);
    if (!file->record)
        return FAIL_MEMORY(error, "out of memory");
    /* Takes every page fault now. */
    memset(file->record, 0, sizeof *file->record);
    struct record_head *mine = &file->record->front.head;
    *mine = *head;
    memcpy(mine->magic, RECORD_MAGIC, sizeof mine->magic);
    mine->version = RECORD_VERSION;
    mine->bytes = sizeof *file->record;
    return MUSTER_OK;
}

void record_close(struct record_file *file, bool keep)
{
    if (file->path && !keep)
        unlink(file->path);
    if (file->path)
        munmap(file->record, sizeof *file->record);
    else
        free(file->record);
    free(file->path);
    *file = (struct record_file){0};
}

static muster_status read_bytes(const char *path, void *place, size_t room, size_t *bytes,
                                muster_error *error)
{
    const int file = open(path, FOR_READING);
    if (file < 0)
        return FAIL_ERRNO(error, "cannot be opened");
    ssize_t got = 1;
    for (*bytes = 0; *bytes < room && got > 0; *bytes += got > 0 ? (size_t)got : 0)
        got = read(file, (char *)place + *bytes, room - *bytes);
    const muster_status status = got < 0 ? FAIL_ERRNO(error, "cannot be read") : MUSTER_OK;
    close(file);
    return status;
}

static muster_status check_head(const struct record_head *head, size_t bytes, muster_error *error)
{
    if (bytes == 0)
        return FAIL(error, MUSTER_INVALID, "is empty");
    if (memcmp(head->magic, RECORD_MAGIC, size_min(bytes, sizeof head->magic)) != 0)
        return FAIL(error, MUSTER_INVALID, "is no flight record");
    if (bytes < sizeof *head)
        return FAIL(error, MUSTER_INVALID, "ends after %zu bytes, before it says whose it is",
                    bytes);
    if (head->version != RECORD_VERSION)
        return FAIL(error, MUSTER_INVALID,
                    "is of version %u, and this Muster reads version %d; use the one that wrote it",
                    head->version, RECORD_VERSION);
    if (head->bytes != sizeof(struct record) || head->ranks > PLAN_MAX_RANKS ||
        head->rank >= head->ranks)
        return FAIL(error, MUSTER_INVALID, "is damaged");
    return MUSTER_OK;
}

muster_status record_read_head(const char *path, struct record_head *head, bool *failed,
                               muster_error *error)
{
    struct record_front front = {0};
    size_t bytes = 0;
    TRY(read_bytes(path, &front, offsetof(struct record_front, heartbeat), &bytes, error));
    *head = front.head;
    *failed = front.failure.at_ns != 0;
    record_sanitize_text(head->rank_info.host, sizeof head->rank_info.host);
    return check_head(head, bytes, error);
}

muster_status record_read(const char *path, struct record *record, size_t *bytes,
                          muster_error *error)
{
    TRY(read_bytes(path, record, sizeof *record, bytes, error));
    TRY(check_head(&record->front.head, *bytes, error));
    memset((char *)record + *bytes, 0, sizeof *record - *bytes);
    record_sanitize(record);
    return MUSTER_OK;
}
