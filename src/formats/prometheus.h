/*
 * Gauges in Prometheus' text format, in a file that node_exporter's textfile collector reads. If
 * the new file cannot be written, the earlier file is removed, because it is outdated.
 */
#ifndef MUSTER_FORMATS_PROMETHEUS_H
#define MUSTER_FORMATS_PROMETHEUS_H

#include <jansson.h>

#include "common/temporary.h"
#include "muster.h"

enum { PROMETHEUS_MAX_LABEL_BYTES = 128 };

struct prometheus_file {
    const char *path, *prefix;
    struct temporary draft;
    FILE *stream;
    const char *gauge;
    json_t *series; /* the label sets that this gauge has so far; NULL once memory has run out */
};

/*
 * Starts a draft, with the gauge PREFIX_timestamp_seconds. It is MUSTER_INVALID if `path` holds
 * anything but an earlier file with this prefix. If it succeeds, prometheus_close must follow.
 */
muster_status prometheus_open(struct prometheus_file *file, const char *path, const char *prefix,
                              muster_error *error);

/* Starts the gauge PREFIX_NAME. Start each gauge once. `help` is one line without a backslash. */
void prometheus_gauge(struct prometheus_file *file, const char *name, const char *help);

/*
 * Adds a sample to the last gauge. The labels are pairs of a name and a value, and end with NULL.
 * A value may be any bytes; it is cut to PROMETHEUS_MAX_LABEL_BYTES, and left out if it is empty
 * or NULL. The collector refuses a repeated set of labels, so only its first sample is written.
 */
void prometheus_sample(struct prometheus_file *file, double value, ...) __attribute__((sentinel));

/* Replaces the file atomically. */
muster_status prometheus_close(struct prometheus_file *file, muster_error *error);

#endif
