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
#include "common/record/record_upgrade.h"

/* A pipe must not hold up the reader. */
enum { FOR_READING = O_RDONLY | O_CLOEXEC | O_NONBLOCK };

bool record_has_suffix(const char *name)
{
    const char *suffix = strrchr(name, '.');
    return suffix && strcmp(suffix, RECORD_SUFFIX) == 0;
}

/* A full disk or a file size limit must show now, and not later as SIGBUS or SIGXFSZ. */
static int reserve(int file, size_t bytes)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes)
        return EFBIG;
    return posix_fallocate(file, 0, (off_t)bytes);
}

/* On failure returns NULL with errno set, and leaves no file. */
static struct record *map_new_file(const char *path, size_t bytes)
{
    const int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return NULL;
    errno = reserve(file, bytes);
    void *mapped =
        errno ? MAP_FAILED : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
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
    /* Under NCCL_COMM_ID, NCCL gives the same id to every run. */
    const muster_error pid = phrase("-%d", head->rank_info.pid);
    if (asprintf(&path, "%s/muster-%016" PRIx64 "-%u%s" RECORD_SUFFIX, folder, head->job,
                 head->rank, record_is_from_nccl(head) ? pid.text : "") < 0)
        return FAIL_MEMORY(error, "out of memory");
    if (named)
        folders_make_parents(path, 0700);
    else
        record_prune(folder);
    file->record = map_new_file(path, record_size(head));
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
        file->record = malloc(record_size(head));
    if (!file->record)
        return FAIL_MEMORY(error, "out of memory");
    /* Takes every page fault now. */
    memset(file->record, 0, record_size(head));
    struct record_head *mine = &file->record->front.head;
    *mine = *head;
    memcpy(mine->magic, RECORD_MAGIC, sizeof mine->magic);
    mine->version = RECORD_VERSION;
    mine->bytes = (uint32_t)record_size(head);
    return MUSTER_OK;
}

void record_close(struct record_file *file, bool keep)
{
    if (file->path && !keep)
        unlink(file->path);
    if (file->path)
        munmap(file->record, file->record->front.head.bytes);
    else
        free(file->record);
    free(file->path);
    *file = (struct record_file){0};
}

/* Reads a part of the file, and fills what the file lacks with zeros. Adds the rest to `*bytes`. */
static muster_status read_part(int file, void *start, size_t from, size_t to, size_t *bytes,
                               muster_error *error)
{
    ssize_t got = 1;
    size_t at = from;
    for (; at < to && got > 0; at += got > 0 ? (size_t)got : 0)
        got = pread(file, (char *)start + at, to - at, (off_t)at);
    memset((char *)start + at, 0, to - at);
    *bytes = at > from ? at : *bytes;
    return got < 0 ? FAIL_ERRNO(error, "cannot be read") : MUSTER_OK;
}

/* Reads the head, the failure and the heartbeat. */
static muster_status read_start(int file, struct record_front *front, muster_error *error)
{
    const struct record_head *head = &front->head;
    size_t bytes = 0;
    TRY(read_part(file, front, 0, offsetof(struct record_front, calls), &bytes, error));
    const bool is_old = head->version == 1;
    if (bytes == 0)
        return FAIL(error, MUSTER_INVALID, "is empty");
    if (memcmp(head->magic, RECORD_MAGIC, size_min(bytes, sizeof head->magic)) != 0)
        return FAIL(error, MUSTER_INVALID, "is no flight record");
    if (bytes < (is_old ? RECORD_V1_HEAD_BYTES : sizeof *head))
        return FAIL(error, MUSTER_INVALID, "ends after %zu bytes, before it says whose it is",
                    bytes);
    if (!is_old && head->version != RECORD_VERSION)
        return FAIL(error, MUSTER_INVALID,
                    "is of version %u, and this Muster reads versions 1 to %d; use the one that "
                    "wrote it",
                    head->version, RECORD_VERSION);
    if (is_old)
        record_upgrade_start(front);
    if (head->ranks > (is_old ? RECORD_V1_MAX_RANKS : RECORD_MAX_RANKS) ||
        head->rank >= head->ranks || head->bytes != (is_old ? RECORD_V1_BYTES : record_size(head)))
        return FAIL(error, MUSTER_INVALID, "is damaged");
    return MUSTER_OK;
}

muster_status record_read_front(const char *path, struct record_front *front, muster_error *error)
{
    const size_t rest = offsetof(struct record_front, calls);
    const int file = open(path, FOR_READING);
    if (file < 0)
        return FAIL_ERRNO(error, "cannot be opened");
    memset(front, 0, sizeof *front);
    muster_status status = read_start(file, front, error);
    if (status == MUSTER_OK && front->head.version > 1)
        status = read_part(file, front, rest, sizeof *front, &(size_t){0}, error);
    close(file);
    TRY(status);
    record_sanitize_front(front);
    return MUSTER_OK;
}

static muster_status read_version_1(int file, struct record *record, struct record_extent *extent,
                                    muster_error *error)
{
    void *old = malloc(RECORD_V1_BYTES);
    size_t bytes = 0;
    const muster_status status = old ? read_part(file, old, 0, RECORD_V1_BYTES, &bytes, error)
                                     : FAIL_MEMORY(error, "cannot be read: out of memory");
    if (status == MUSTER_OK) {
        memset(&record->front.calls, 0, sizeof *record - offsetof(struct record, front.calls));
        *extent = record_upgrade(record, old, bytes);
    }
    free(old);
    return status;
}

static muster_status read_version_2(int file, struct record *record, bool with_rank_infos,
                                    struct record_extent *extent, muster_error *error)
{
    const struct record_front *front = &record->front;
    const size_t table = (size_t)((char *)record_rank_infos(record) - (char *)record);
    size_t bytes = 0;
    TRY(read_part(file, record, offsetof(struct record, front.calls), sizeof *record, &bytes,
                  error));
    const bool has_messages = front->calls != front->collectives;
    if (has_messages)
        TRY(read_part(file, record, sizeof *record, table, &bytes, error));
    if (with_rank_infos || front->network.failovers)
        TRY(read_part(file, record, table, front->head.bytes, &bytes, error));
    *extent = (struct record_extent){
        .has_waits = bytes >= offsetof(struct record, front.network),
        .has_network = bytes >= offsetof(struct record, front.methods),
        .has_calls =
            bytes >=
            (has_messages ? table : offsetof(struct record, calls) + record_used_call_bytes(front)),
        .is_whole = pread(file, &(char){0}, 1, front->head.bytes - 1) == 1,
        .rank_infos =
            (uint32_t)((bytes - size_min(bytes, table)) / sizeof(struct record_rank_info))};
    return MUSTER_OK;
}

struct record *record_allocate(void)
{
    return malloc(record_size(&(struct record_head){.ranks = RECORD_MAX_RANKS}));
}

muster_status record_read(const char *path, struct record *record, bool with_rank_infos,
                          struct record_extent *extent, muster_error *error)
{
    const int file = open(path, FOR_READING);
    if (file < 0)
        return FAIL_ERRNO(error, "cannot be opened");
    muster_status status = read_start(file, &record->front, error);
    if (status == MUSTER_OK)
        status = record->front.head.version == 1
                     ? read_version_1(file, record, extent, error)
                     : read_version_2(file, record, with_rank_infos, extent, error);
    close(file);
    TRY(status);
    record_sanitize_front(&record->front);
    for (struct record_rank_info *at = record_rank_infos(record);
         at < record_rank_infos(record) + extent->rank_infos; at++)
        record_sanitize_text(at->host, sizeof at->host);
    return MUSTER_OK;
}
