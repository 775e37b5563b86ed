/* Collecting flight records: from this host's folders, and from the other hosts of a host group. */
#ifndef MUSTER_TOOLS_ANALYZE_COLLECTOR_H
#define MUSTER_TOOLS_ANALYZE_COLLECTOR_H

#include "perf/output/chrome_trace.h"
#include "tools/analyze/host_group.h"
#include "tools/analyze/job.h"

struct digest_list {
    char *data;
    size_t bytes;
};

/* Call collector_open on zeros, and then set the first two fields. */
struct collector {
    struct record_source source;
    bool is_watching; /* so files that are no records are not worth a warning each time */
    struct host_group group;
    struct digest_list *lists; /* by process: the last that it has sent */
};

void collector_open(struct collector *collector);

/* What the fronts of the recent records show. It costs far less than an analysis. */
struct job_signs {
    uint64_t recent, alive; /* how many records */
    uint64_t calls;         /* their sum */
    uint64_t wait_ns;       /* as in struct indexed_record */
};

/* `recent_ns` is as for indexed_record_is_recent. */
muster_status collector_read_signs(struct collector *collector, uint64_t recent_ns,
                                   struct job_signs *signs, muster_error *error);

/*
 * Fills in a grouped index, which is valid until the next call. Free it even after a failure.
 * Unless `all_jobs` is set, the other hosts send only their jobs that run, and their newest jobs.
 */
muster_status collector_read_index(struct collector *collector, bool all_jobs,
                                   struct record_index *index, muster_error *error);

/* Writes the timeline of a job of that index. Close it even after a failure. */
muster_status collector_write_trace(struct collector *collector, const struct job_records *job,
                                    const char *path, struct chrome_trace **trace,
                                    muster_error *error);

/* As host_group_close. */
enum exit_status collector_close(struct collector *collector, enum exit_status status);

#endif
