/* The flight records in some folders, sorted by communicator. Only their heads are read. */
#ifndef MUSTER_TOOLS_ANALYZE_RECORD_INDEX_H
#define MUSTER_TOOLS_ANALYZE_RECORD_INDEX_H

#include <time.h>

#include "common/record/record.h"

struct shelved {
    char *path;
    struct record_head head;
    uint64_t bytes;
    time_t written;
};

/* The records of one communicator, by rank, and at most one of each. */
struct bundle {
    const struct shelved *records;
    size_t count;
    bool chosen;
};

struct shelf {
    struct shelved *records;
    size_t count;
    struct bundle *bundles; /* oldest first */
    size_t bundle_count;

    bool in_place; /* they lie where this host's jobs write them, and are no selection of copies */

    /* Hears why a file is passed over. */
    void (*warn)(void *context, const char *path, const char *reason);
    void *context;
};

/* Start from zeros but for `warn`. Each path, up to a NULL, is a record or a tree that holds some.
 */
muster_status shelf_fill(struct shelf *shelf, char *const *paths, muster_error *error);

/*
 * Chooses a job: the communicator whose id begins with `prefix`, or the newest if that is NULL, and
 * all that are linked to it by shared processes.
 */
muster_status shelf_choose(struct shelf *shelf, const char *prefix, muster_error *error);

void shelf_free(struct shelf *shelf);

struct bundle_id {
    char text[17];
};

struct bundle_id bundle_id(const struct bundle *bundle);

#endif
