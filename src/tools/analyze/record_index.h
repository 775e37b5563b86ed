/* The flight records in some folders, sorted by communicator. Only their heads are read. */
#ifndef MUSTER_TOOLS_ANALYZE_RECORD_INDEX_H
#define MUSTER_TOOLS_ANALYZE_RECORD_INDEX_H

#include <time.h>

#include "common/record/record.h"

struct indexed_record {
    char *path;
    struct record_head head;
    uint64_t bytes;
    time_t written;
};

/* The records of one communicator, by rank, and at most one of each. */
struct comm_records {
    const struct indexed_record *records;
    size_t count;
    bool chosen;
};

struct record_index {
    struct indexed_record *records;
    size_t count;
    struct comm_records *comms; /* oldest first */
    size_t comm_count;

    bool in_place; /* the records are in the folder that this host's jobs write, not copies */

    /* Is told why a file is skipped. */
    void (*warn)(void *context, const char *path, const char *reason);
    void *context;
};

/* Start from zeros, with `warn` set. Each path, up to a NULL, is a record or a folder tree. */
muster_status record_index_build(struct record_index *index, char *const *paths,
                                 muster_error *error);

/*
 * Chooses a job: the communicator whose id begins with `prefix`, or the newest if that is NULL, and
 * all that are linked to it by shared processes.
 */
muster_status record_index_choose(struct record_index *index, const char *prefix,
                                  muster_error *error);

void record_index_free(struct record_index *index);

muster_error record_index_comm_id(const struct comm_records *comm);

#endif
