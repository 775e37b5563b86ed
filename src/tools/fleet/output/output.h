/* The outputs of a fleet's judgement. Each is made from its JSON alone. */
#ifndef MUSTER_TOOLS_FLEET_OUTPUT_OUTPUT_H
#define MUSTER_TOOLS_FLEET_OUTPUT_OUTPUT_H

#include <stdio.h>

#include "tools/judge/fleet_hosts/fleet_judgement.h"

/* Both print to the standard output. The list has the hosts whose verdict is `least` or worse. */
muster_status fleet_print(const json_t *fleet, muster_error *error);
void fleet_print_drain_list(const json_t *fleet, enum verdict least);

/* The caller checks the stream for write errors. */
muster_status fleet_page_write(FILE *stream, const json_t *fleet, muster_error *error);
muster_status fleet_junit_write(FILE *stream, const json_t *fleet, muster_error *error);

/* With a NULL `fleet`, the file says that there is no verdict yet. */
muster_status fleet_metrics_write(const char *path, const json_t *fleet, muster_error *error);

/* ---- digest.c: what the outputs share. A function that returns NULL has run out of memory. */

enum verdict fleet_verdict_of(const json_t *fleet_or_host);
enum host_state fleet_host_state(const json_t *host);

/* The lowest figure under a key of the host's speeds; NAN if there is none. */
double fleet_host_lowest(const json_t *host, const char *key);

/* A finding as "check: text". One about no single host also has its hosts or its source. */
muster_error fleet_finding_text(const json_t *finding, bool is_of_host);

/* The number of findings that are no warnings. They are the first in the list. */
size_t fleet_count_faults(const json_t *fleet_or_host);

/* Whether a host's finding is shown at once. A slow host has many that say the same. */
bool fleet_is_main_finding(const json_t *host, size_t index);

/* Hosts of which the same is said. */
struct host_group {
    const json_t *host; /* the first of them */
    muster_error text;
    muster_error names; /* as "gpu[001-004]", which may be shortened */
    size_t count;
};

enum host_topic {
    TOPIC_FAULTS,   /* the hosts that did not pass, by their worst finding; the worst first */
    TOPIC_WARNINGS, /* these two have the largest groups first */
    TOPIC_CHANGES
};

/* Returns a list from malloc. */
struct host_group *fleet_group_hosts(const json_t *fleet, enum host_topic topic, size_t *count);

#endif
