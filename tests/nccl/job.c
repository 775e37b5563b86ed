#include "tests/nccl/job.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/device/device.h"
#include "tests/support/gpu.h"
#include "tests/support/temp_folder.h"

enum { MOST_BUFFERS = 64, MOST_STREAMS = 16 };

nccl_comm *comms[JOB_RANKS];
void *streams[JOB_RANKS];

static const struct device_ops *device;
static void *buffers[MOST_BUFFERS], *all_streams[MOST_STREAMS], *copying;
static int buffer_count, stream_count;

void *job_stream(void)
{
    cr_assert_lt(stream_count, MOST_STREAMS);
    cr_assert_eq(device->stream_create(&all_streams[stream_count], NULL), MUSTER_OK);
    return all_streams[stream_count++];
}

static void prepare(const char *kind, const struct device_ops *ops)
{
    setenv("MUSTER_DEVICE", kind, 1);
    setenv("MUSTER_TIMEOUT", "30", 1);
    setenv("MUSTER_RECORD_DIR", folder_path(), 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_MAX_CTAS", "8", 1);
    device = ops;
    copying = job_stream();
    EACH_RANK (rank)
        streams[rank] = job_stream();
}

void job_in_host_memory(void)
{
    prepare("cpu", &device_host);
}

void job_on_gpu(void)
{
    require_gpu();
    prepare("gpu", &device_cuda);
}

void job_clean_up(void)
{
    EACH_RANK (rank)
        (void)ncclCommAbort(comms[rank]);
    while (buffer_count > 0)
        (void)ncclMemFree(buffers[--buffer_count]);
    folder_remove();
}

void job_open(void)
{
    OK(ncclCommInitAll(comms, JOB_RANKS, (int[JOB_RANKS]){0}));
}

nccl_config job_config(void)
{
    return (nccl_config){sizeof(nccl_config), NCCL_CONFIG_MAGIC, NCCL_ABI_VERSION, NCCL_UNSET,
                         NCCL_UNSET,          NCCL_UNSET,        NCCL_UNSET};
}

static void copy(void *to, const void *from, size_t count)
{
    cr_assert_eq(device->copy(to, from, count * sizeof(int32_t), copying, NULL), MUSTER_OK);
    cr_assert_eq(device_wait(device, copying, 60 * NS_PER_S, NULL), MUSTER_OK);
}

void job_set(int32_t *numbers, size_t count, int32_t first, int32_t step)
{
    int32_t *series = malloc(count * sizeof *series);
    cr_assert_not_null(series);
    for (size_t i = 0; i < count; i++)
        series[i] = first + (int32_t)i * step;
    copy(numbers, series, count);
    free(series);
}

int32_t *job_numbers(size_t count, int32_t first, int32_t step)
{
    cr_assert_lt(buffer_count, MOST_BUFFERS);
    OK(ncclMemAlloc(&buffers[buffer_count], count * sizeof(int32_t)));
    job_set(buffers[buffer_count], count, first, step);
    return buffers[buffer_count++];
}

void job_require(const int32_t *numbers, size_t count, int32_t first, int32_t step)
{
    int32_t *found = malloc(count * sizeof *found);
    cr_assert_not_null(found);
    for (int i = 0; i < stream_count; i++)
        cr_assert_eq(device_wait(device, all_streams[i], 60 * NS_PER_S, NULL), MUSTER_OK);
    copy(found, numbers, count);
    for (size_t i = 0; i < count; i++)
        if (found[i] != first + (int32_t)i * step)
            cr_assert_fail("element %zu is %d, not %d", i, found[i], first + (int32_t)i * step);
    free(found);
}

nccl_result job_outcome(nccl_comm *comm)
{
    for (nccl_result result = NCCL_IN_PROGRESS;; clock_sleep(NS_PER_MS)) {
        OK(ncclCommGetAsyncError(comm, &result));
        if (result != NCCL_IN_PROGRESS)
            return result;
    }
}
