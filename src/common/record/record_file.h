/* Creating and reading the files of flight records. */
#ifndef MUSTER_COMMON_RECORD_RECORD_FILE_H
#define MUSTER_COMMON_RECORD_RECORD_FILE_H

#include "common/record/record.h"
#include "common/settings/settings.h"

#define RECORD_SUFFIX ".flight"

/* Pages there are never written to disk. That would sometimes delay the rank that writes them. */
#define RECORD_DEFAULT_FOLDER "/dev/shm"

static inline const char *record_folder(const struct local_settings *settings)
{
    return *settings->record_dir ? settings->record_dir : RECORD_DEFAULT_FOLDER;
}

struct record_file {
    struct record *record; /* starts as zeros, except for its head */
    char *path;            /* NULL if the record has no file */
};

/*
 * If the default folder cannot take the file, the record is kept in memory, and `note` says why. A
 * folder that the user has named is created, and is MUSTER_INVALID if it cannot take the file.
 */
muster_status record_create(struct record_file *file, const struct local_settings *settings,
                            const struct record_head *head, muster_error *note,
                            muster_error *error);

/* Accepts zeros. */
void record_close(struct record_file *file, bool keep);

/* Which parts of a record its file holds. */
struct record_extent {
    bool has_waits;
    bool has_network;
    bool has_calls; /* with their times, and the counts of their messages */
    bool is_whole;
    uint32_t rank_infos; /* how many entries of that table were read */
};

static inline size_t record_used_call_bytes(const struct record_front *front)
{
    return (size_min(front->calls, TIMESTAMP_COUNT - 1) + 1) * sizeof(struct record_call);
}

/* Room for record_read, from malloc. */
struct record *record_allocate(void);

/*
 * Reads and sanitizes a record of any version. What the file lacks is zeros. A file that is not a
 * record, or ends within its head, is MUSTER_INVALID.
 *
 * Reading the tables by rank from every record of a job would take quadratic time. So it reads
 * each table only if the record's operations or failovers need it, or `with_rank_infos` is set.
 */
muster_status record_read(const char *path, struct record *record, bool with_rank_infos,
                          struct record_extent *extent, muster_error *error);

/* Reads and sanitizes only the front; of version 1, only as far as the heartbeat. */
muster_status record_read_front(const char *path, struct record_front *front, muster_error *error);

bool record_has_suffix(const char *name);

/*
 * A job is all communicators that share processes. Gives each record the index of its job's first
 * record. `heads` points to the first of `count` heads, which lie `stride` bytes apart.
 */
muster_status record_group_into_jobs(const struct record_head *heads, size_t stride, int count,
                                     int *jobs, muster_error *error);

/* The default folder is in memory, and is small in a container. */
enum { RECORDS_KEPT = 64 };

/*
 * Considers this user's jobs whose processes have all ended. Keeps the newest jobs until they have
 * RECORDS_KEPT records in all, and the newest job that met a failure. Removes the other jobs whole.
 *
 * Only a process's first call does anything, since the cost grows with the number of records.
 */
void record_prune(const char *folder);

#endif
