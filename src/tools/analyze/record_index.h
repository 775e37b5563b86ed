/* The flight records of some folders and hosts, sorted by communicator and by job. */
#ifndef MUSTER_TOOLS_ANALYZE_RECORD_INDEX_H
#define MUSTER_TOOLS_ANALYZE_RECORD_INDEX_H

#include <jansson.h>

#include "tools/analyze/record_digest.h"

/* Where this process looks for records. */
struct record_source {
    char *const *paths; /* up to a NULL; each is a record or a folder tree */
    bool in_place;      /* it is the folder that this host's jobs write, and not copies */
    bool may_be_absent; /* a path need not exist */

    /* Its keys are the hosts whose records other processes read. May be NULL. */
    const json_t *other_hosts;
};

struct indexed_record {
    char *path; /* NULL if another host has sent it */
    struct record_head head;
    struct record_state state;
    uint64_t wait_ns; /* its longest wait, or CLOCK_NEVER after a failure; only with a path */
    uint64_t calls;   /* likewise */
    bool is_outdated; /* its host has sent it earlier, and no longer answers */
    struct record_digest *digest; /* NULL until it is loaded, and if it cannot be */
};

/* The records of one communicator, by rank, and at most one of each. */
struct comm_records {
    struct indexed_record *records;
    int count;
    int job; /* the same for all communicators that shared processes link */
    struct record_rank_info
        *rank_infos; /* from a record's table, if ranks have no record; or NULL */
};

/* Start from zeros. */
struct record_index {
    struct indexed_record *records;
    int count;
    struct comm_records *comms; /* oldest first */
    int comm_count;
    bool in_place;        /* so a rank that has no record may have removed it */
    json_t *skipped;      /* the files that are no records, each with "path" and "reason" */
    json_t *silent_hosts; /* its keys are the hosts that have not answered; or NULL */
};

/* Reads only the front of each record. */
muster_status record_index_scan(struct record_index *index, const struct record_source *source,
                                muster_error *error);

/* Adds a record of another host. The digest stays the caller's. */
muster_status record_index_add(struct record_index *index, struct record_digest *digest,
                               bool is_outdated, muster_error *error);

/* Call it once all records have been added. */
muster_status record_index_group(struct record_index *index, muster_error *error);

/* The job of the communicator whose id begins with `prefix`, or of the newest if that is NULL. */
muster_status record_index_choose(const struct record_index *index, const char *prefix, int *job,
                                  muster_error *error);

/* Makes the digests of a job's records. */
muster_status record_index_load(struct record_index *index, int job, muster_error *error);

/* Reads a record again. If that fails, because its job has removed it, it is listed as skipped. */
bool record_index_read(struct record_index *index, const struct indexed_record *file,
                       struct record *record, bool with_rank_infos, struct record_extent *extent);

/* Says on stderr which files were skipped. */
void record_index_warn(const struct record_index *index);

void record_index_free(struct record_index *index);

muster_error record_index_comm_id(const struct comm_records *comm);

/* Whether the record's process is alive, or was so within that time. */
static inline bool indexed_record_is_recent(const struct indexed_record *file, uint64_t span_ns)
{
    return record_state_is_alive(&file->state) || file->state.quiet_ns < span_ns;
}

/* NULL if the record is missing, or lacks the waits, without which it is useless. */
static inline struct snapshot *indexed_record_snapshot(const struct indexed_record *file)
{
    return file->digest && file->digest->extent.has_waits && !file->is_outdated
               ? &file->digest->snapshot
               : NULL;
}

#endif
