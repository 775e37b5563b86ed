/* What the user asks of an acceptance. */
#ifndef MUSTER_TOOLS_ACCEPT_DEMANDS_H
#define MUSTER_TOOLS_ACCEPT_DEMANDS_H

#include "common/types.h"
#include "tools/command.h"
#include "tools/runs/saved_run.h"

enum { SWEPT_COUNT = 4, NOT_GIVEN = -1, ACCEPT_FLAG_COUNT = 12 };

extern const enum operation swept[SWEPT_COUNT];
extern const struct flag accept_flags[ACCEPT_FLAG_COUNT];

struct demands {
    /* These are the same in all processes. */
    bool quick, on_cpu, oversubscribe;
    double soak_seconds, timeout_seconds;
    int64_t gpus;       /* of each process; or NOT_GIVEN */
    uint64_t max_bytes; /* or 0 */

    /* These count in process 0. */
    int64_t expected_gpus, expected_nics; /* of each host; or NOT_GIVEN */
    double min_busbw[SWEPT_COUNT];        /* or 0 */
    struct saved_runs baseline;
    const char *out;
};

/* Only a process that `leads` reads the baseline. Free that whether or not this succeeds. */
muster_status demands_read(struct demands *demands, const struct call_line *line, bool leads,
                           muster_error *error);

uint64_t demands_digest(const struct demands *demands);

/* The baseline's run of a collective, Muster's own if there are several; or NULL. */
const struct saved_run *demands_baseline(const struct demands *demands, enum operation operation);

#endif
