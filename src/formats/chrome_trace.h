/* A timeline in Chrome's trace format, which Perfetto opens. Its file is whole JSON at all times.
 */
#ifndef MUSTER_FORMATS_CHROME_TRACE_H
#define MUSTER_FORMATS_CHROME_TRACE_H

#include "engine/flight/trace_chunk.h"

struct timeline;

/* Takes the first free name of PATH, PATH.0 and so on. Times count from `origin_ns` of rank 0's
 * clock. */
muster_status timeline_open(struct timeline **timeline, const char *path, uint64_t origin_ns,
                            muster_error *error);

const char *timeline_path(const struct timeline *timeline);

/* A record's excerpts must come in their order. */
muster_status timeline_add(struct timeline *timeline, const struct excerpt *excerpts, size_t count,
                           muster_error *error);

/* The operations of all ranks that had left their records before they were taken. */
uint64_t timeline_lost(const struct timeline *timeline);

/* From any thread, for a process that will end without closing it. Both accept NULL. */
void timeline_abandon(struct timeline *timeline);
void timeline_close(struct timeline *timeline);

#endif
