/* CUDA's graphs and events. */
#include "common/device/cuda_status.h"
#include "perf/measure/streams.h"

static muster_status capture_begin(void *stream, muster_error *error)
{
    return cuda_status(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal),
                       "begin to capture a graph", error);
}

static muster_status capture_end(void *stream, void **graph, muster_error *error)
{
    cudaGraph_t captured = NULL;
    cudaGraphExec_t built = NULL;
    TRY(cuda_status(cudaStreamEndCapture(stream, &captured), "capture a graph", error));
    const cudaError_t result = cudaGraphInstantiateWithFlags(&built, captured, 0);
    (void)cudaGraphDestroy(captured);
    TRY(cuda_status(result, "build a graph", error));
    *graph = built;
    return cuda_status(cudaGraphUpload(built, stream), "upload a graph", error);
}

static muster_status graph_launch(void *graph, void *stream, muster_error *error)
{
    return cuda_status(cudaGraphLaunch(graph, stream), "launch a graph", error);
}

static void graph_destroy(void *graph)
{
    (void)cudaGraphExecDestroy(graph);
}

static muster_status event_create(void **event, muster_error *error)
{
    return cuda_status(cudaEventCreate((cudaEvent_t *)event), "create an event", error);
}

static muster_status event_record(void *event, void *stream, muster_error *error)
{
    return cuda_status(cudaEventRecord(event, stream), "record an event", error);
}

static muster_status event_interval(void *from, void *to, double *microseconds, muster_error *error)
{
    float milliseconds = 0;
    TRY(cuda_status(cudaEventElapsedTime(&milliseconds, from, to), "time an iteration", error));
    *microseconds = 1e3 * milliseconds;
    return MUSTER_OK;
}

static void event_destroy(void *event)
{
    (void)cudaEventDestroy(event);
}

const struct stream_ops streams_cuda = {
    .capture_begin = capture_begin,
    .capture_end = capture_end,
    .graph_launch = graph_launch,
    .graph_destroy = graph_destroy,
    .event_create = event_create,
    .event_record = event_record,
    .event_interval = event_interval,
    .event_destroy = event_destroy,
};
