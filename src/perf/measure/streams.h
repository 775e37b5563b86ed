/* What only a GPU's streams can do: graphs and events. */
#ifndef MUSTER_PERF_MEASURE_STREAMS_H
#define MUSTER_PERF_MEASURE_STREAMS_H

#include "muster.h"

struct stream_ops {
    /*
     * Between these two, what this thread enqueues goes into a graph; other threads are not
     * affected. The end enqueues the graph's upload, so that no launch has to allocate.
     */
    muster_status (*capture_begin)(void *stream, muster_error *error);
    muster_status (*capture_end)(void *stream, void **graph, muster_error *error);
    muster_status (*graph_launch)(void *graph, void *stream, muster_error *error);
    void (*graph_destroy)(void *graph);

    muster_status (*event_create)(void **event, muster_error *error);
    muster_status (*event_record)(void *event, void *stream, muster_error *error);
    muster_status (*event_interval)(void *from, void *to, double *microseconds,
                                    muster_error *error);
    void (*event_destroy)(void *event);
};

/* Its address is NULL in a build without CUDA. */
extern const struct stream_ops streams_cuda __attribute__((weak));

#endif
