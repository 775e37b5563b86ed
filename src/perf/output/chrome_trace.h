/* A trace in Chrome's format, which Perfetto opens. Its file is valid JSON at all times. */
#ifndef MUSTER_PERF_OUTPUT_CHROME_TRACE_H
#define MUSTER_PERF_OUTPUT_CHROME_TRACE_H

#include "engine/flight/trace_chunk.h"

struct chrome_trace;

/* Takes the first free name of PATH, PATH.0 and so on. `origin_ns` is by rank 0's clock. */
muster_status chrome_trace_open(struct chrome_trace **trace, const char *path, uint64_t origin_ns,
                                muster_error *error);

const char *chrome_trace_path(const struct chrome_trace *trace);

/* A record's trace chunks must come in their order. */
muster_status chrome_trace_add(struct chrome_trace *trace, const struct trace_chunk *chunks,
                               size_t count, muster_error *error);

/* The operations of all ranks that had left their records before they were taken. */
uint64_t chrome_trace_lost_operations(const struct chrome_trace *trace);

/* From any thread, for a process that will end without closing it. Both accept NULL. */
void chrome_trace_freeze(struct chrome_trace *trace);
void chrome_trace_close(struct chrome_trace *trace);

#endif
