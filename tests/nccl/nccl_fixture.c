/* Ranks that one thread drives through NCCL's interface. */
#include "tests/nccl/nccl_fixture.h"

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

void *fixture_new_stream(void)
{
    cr_assert_lt(stream_count, MOST_STREAMS);
    cr_assert_eq(device->stream_create(&all_streams[stream_count], NULL), MUSTER_OK);
    return all_streams[stream_count++];
}

static void prepare(const char *kind, const struct device_ops *ops)
{
    setenv("MUSTER_DEVICE", kind, 1);
    setenv("MUSTER_TIMEOUT", "30", 1);
    setenv("MUSTER_RECORD_DIR", temp_folder_path(), 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_MAX_CTAS", "8", 1);
    device = ops;
    copying = fixture_new_stream();
    EACH_RANK (rank)
        streams[rank] = fixture_new_stream();
}

void fixture_in_host_memory(void)
{
    prepare("cpu", &device_host);
}

void fixture_on_gpu(void)
{
    require_gpu();
    prepare("gpu", &device_cuda);
}

void fixture_clean_up(void)
{
    EACH_RANK (rank)
        (void)ncclCommAbort(comms[rank]);
    while (buffer_count > 0)
        (void)ncclMemFree(buffers[--buffer_count]);
    temp_folder_remove();
}

void fixture_init_comms(void)
{
    OK(ncclCommInitAll(comms, JOB_RANKS, (int[JOB_RANKS]){0}));
}

nccl_config fixture_config(void)
{
    return (nccl_config){sizeof(nccl_config), NCCL_CONFIG_MAGIC, NCCL_ABI_VERSION, NCCL_UNSET,
                         NCCL_UNSET,          NCCL_UNSET,        NCCL_UNSET};
}

static void copy(void *to, const void *from, size_t count)
{
    cr_assert_eq(device->copy(to, from, count * sizeof(int32_t), copying, NULL), MUSTER_OK);
    cr_assert_eq(device_wait(device, copying, 60 * NS_PER_S, NULL), MUSTER_OK);
}

void fixture_set_series(int32_t *numbers, size_t count, int32_t first, int32_t step)
{
    int32_t *series = malloc(count * sizeof *series);
    cr_assert_not_null(series);
    for (size_t i = 0; i < count; i++)
        series[i] = first + (int32_t)i * step;
    copy(numbers, series, count);
    free(series);
}

int32_t *fixture_new_series(size_t count, int32_t first, int32_t step)
{
    cr_assert_lt(buffer_count, MOST_BUFFERS);
    OK(ncclMemAlloc(&buffers[buffer_count], count * sizeof(int32_t)));
    fixture_set_series(buffers[buffer_count], count, first, step);
    return buffers[buffer_count++];
}

void fixture_require_series(const int32_t *numbers, size_t count, int32_t first, int32_t step)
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

nccl_result fixture_wait_result(nccl_comm *comm)
{
    for (nccl_result result = NCCL_IN_PROGRESS;; clock_sleep(NS_PER_MS)) {
        OK(ncclCommGetAsyncError(comm, &result));
        if (result != NCCL_IN_PROGRESS)
            return result;
    }
}
