/*
 * Ordering a communicator's groups with CUDA events. Every group waits for an event, and then
 * records it. Recording cannot wait until the stream changes, since the old stream may be gone.
 *
 * A graph does the same once, with a node before its first group and a node after its last. Such a
 * node takes longer than a small collective. No one says which group is the last, so the recording
 * node hangs on the newest group, and nothing depends on it. These nodes do not order the branches
 * of one graph, so there a second event makes the edges.
 */
#include <stdlib.h>

#include "common/device/cuda_status.h"
#include "common/device/device.h"
#include "nccl/stream_order.h"

/* So many captures may be open at once. Each has an event, from FIRST_CAPTURED on. */
enum { CAPTURES = 8 };
enum { LAST, SIDE_STREAM, FIRST_CAPTURED, EVENTS = FIRST_CAPTURED + CAPTURES };

/* CUDA 13 gave the plain names to the forms that know of edge data. */
#if CUDART_VERSION < 13000
#undef cudaStreamGetCaptureInfo
#define cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_v3
#define cudaGraphAddDependencies cudaGraphAddDependencies_v2
#define cudaGraphRemoveDependencies cudaGraphRemoveDependencies_v2
#endif

struct capture {
    unsigned long long id;
    cudaGraphNode_t record; /* records LAST; NULL before the first group */
    cudaGraphNode_t newest; /* the node that `record` depends on */
};

struct stream_order {
    int device;
    void *context; /* of that device */
    cudaEvent_t events[EVENTS];
    struct capture captures[CAPTURES];
    unsigned captures_seen;
    int done; /* the event of the current group */
    bool has_stream;
    unsigned long long stream; /* the id of the stream that recorded LAST most recently */
};

typedef cudaError_t order_step(struct stream_order *order, struct stream_list streams);

/* The default streams are those of the current device. */
static muster_status on_device(struct stream_order *order, order_step *step,
                               struct stream_list streams, const char *action, muster_error *error)
{
    void *before = NULL;
    muster_status status =
        device_enter(&device_cuda, order->device, order->context, &before, error);
    if (status == MUSTER_OK)
        status = cuda_status(step(order, streams), action, error);
    device_cuda.restore(before);
    return status;
}

static cudaError_t create_events(struct stream_order *order, struct stream_list streams)
{
    (void)streams;
    order->context = device_cuda.save();
    cudaError_t result = cudaSuccess;
    for (int i = 0; i < EVENTS && result == cudaSuccess; i++)
        result = cudaEventCreateWithFlags(&order->events[i], cudaEventDisableTiming);
    return result;
}

static void close_order(struct stream_order *order)
{
    void *previous = NULL;
    if (device_enter(&device_cuda, order->device, order->context, &previous, NULL) == MUSTER_OK)
        for (int i = 0; i < EVENTS && order->events[i]; i++)
            (void)cudaEventDestroy(order->events[i]);
    device_cuda.restore(previous);
    free(order);
}

static muster_status open_order(struct stream_order **opened, int device, muster_error *error)
{
    struct stream_order *order = calloc(1, sizeof *order);
    if (!order)
        return FAIL_MEMORY(error, "out of memory");
    order->device = device;
    const muster_status status =
        on_device(order, create_events, (struct stream_list){0}, "create events", error);
    if (status == MUSTER_OK)
        *opened = order;
    else
        close_order(order);
    return status;
}

/* Once a graph exists, any of its launches may have recorded the event. */
static cudaError_t wait_on_stream(struct stream_order *order, cudaStream_t stream)
{
    unsigned long long id = 0;
    cudaError_t result = cudaStreamGetId(stream, &id);
    order->done = LAST;
    if (result != cudaSuccess ||
        (order->captures_seen == 0 && order->has_stream && id == order->stream))
        return result;
    result = cudaStreamWaitEvent(stream, order->events[LAST], cudaEventWaitDefault);
    order->has_stream = result == cudaSuccess;
    order->stream = id;
    return result;
}

static cudaError_t wait_in_graph(struct stream_order *order, cudaStream_t stream,
                                 unsigned long long id)
{
    for (int i = 0; i < CAPTURES; i++) {
        order->done = FIRST_CAPTURED + i;
        if (order->captures[i].id == id && order->captures[i].record)
            return cudaStreamWaitEvent(stream, order->events[order->done], cudaEventWaitDefault);
    }
    const int place = (int)(order->captures_seen++ % CAPTURES);
    order->captures[place] = (struct capture){.id = id};
    order->done = FIRST_CAPTURED + place;
    return cudaStreamWaitEvent(stream, order->events[LAST], cudaEventWaitExternal);
}

static cudaError_t wait_for_earlier_work(struct stream_order *order, struct stream_list streams)
{
    cudaStream_t lead = streams.list[0];
    cudaError_t result = cudaSuccess;
    for (size_t i = 1; i < streams.count && result == cudaSuccess; i++) {
        result = cudaEventRecord(order->events[SIDE_STREAM], streams.list[i]);
        if (result == cudaSuccess)
            result = cudaStreamWaitEvent(lead, order->events[SIDE_STREAM], cudaEventWaitDefault);
    }
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    unsigned long long id = 0;
    if (result == cudaSuccess)
        result = cudaStreamGetCaptureInfo(lead, &status, &id, NULL, NULL, NULL, NULL);
    if (result != cudaSuccess)
        return result;
    return status == cudaStreamCaptureStatusNone ? wait_on_stream(order, lead)
                                                 : wait_in_graph(order, lead, id);
}

/* A group that launched nothing may follow any number of nodes. An empty node then stands for them.
 */
static cudaError_t find_newest_node(cudaStream_t stream, cudaGraph_t *graph,
                                    cudaGraphNode_t *newest)
{
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const cudaGraphNode_t *nodes = NULL;
    const cudaGraphEdgeData *edges = NULL;
    size_t count = 0;
    const cudaError_t result =
        cudaStreamGetCaptureInfo(stream, &status, NULL, graph, &nodes, &edges, &count);
    if (result != cudaSuccess)
        return result;
    if (status != cudaStreamCaptureStatusActive)
        return cudaErrorStreamCaptureInvalidated;
    if (count != 1)
        return cudaGraphAddEmptyNode(newest, *graph, nodes, count);
    *newest = nodes[0];
    return cudaSuccess;
}

static cudaError_t move_record_node(struct capture *capture, cudaEvent_t event, cudaStream_t stream)
{
    cudaGraph_t graph = NULL;
    cudaGraphNode_t older = capture->newest;
    cudaError_t result = find_newest_node(stream, &graph, &capture->newest);
    if (result != cudaSuccess || capture->newest == older)
        return result;
    if (!capture->record)
        return cudaGraphAddEventRecordNode(&capture->record, graph, &capture->newest, 1, event);

    /* A graph that allocates memory keeps all its edges. The new edge implies the older edge. */
    if (cudaGraphRemoveDependencies(graph, &older, &capture->record, NULL, 1) != cudaSuccess)
        (void)cudaGetLastError();
    return cudaGraphAddDependencies(graph, &capture->newest, &capture->record, NULL, 1);
}

static cudaError_t record_completion(struct stream_order *order, struct stream_list streams)
{
    cudaStream_t lead = streams.list[0];
    cudaEvent_t done = order->events[order->done];
    cudaError_t result = cudaSuccess;
    if (order->done != LAST)
        result = move_record_node(&order->captures[order->done - FIRST_CAPTURED],
                                  order->events[LAST], lead);
    if (result == cudaSuccess)
        result = cudaEventRecord(done, lead);
    for (size_t i = 1; i < streams.count && result == cudaSuccess; i++)
        result = cudaStreamWaitEvent(streams.list[i], done, cudaEventWaitDefault);
    return result;
}

static muster_status before(struct stream_order *order, struct stream_list streams,
                            muster_error *error)
{
    return on_device(order, wait_for_earlier_work, streams, "wait on the stream", error);
}

static muster_status after(struct stream_order *order, struct stream_list streams,
                           muster_error *error)
{
    return on_device(order, record_completion, streams, "record on the stream", error);
}

/* The capture mode is relaxed, or the query would invalidate any thread's capture. */
static cudaError_t query_last(const struct stream_order *order)
{
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    const cudaError_t result = cudaEventQuery(order->events[LAST]);
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    return result;
}

static muster_status query_idle(struct stream_order *order, bool *idle, muster_error *error)
{
    void *previous = NULL;
    const muster_status status =
        device_enter(&device_cuda, order->device, order->context, &previous, error);
    const cudaError_t result = query_last(order);
    device_cuda.restore(previous);
    *idle = result == cudaSuccess;
    TRY(status);
    return result == cudaErrorNotReady ? MUSTER_OK
                                       : cuda_status(result, "finish work on the GPU", error);
}

const struct stream_order_ops stream_order_cuda = {open_order, close_order, before, after,
                                                   query_idle};
