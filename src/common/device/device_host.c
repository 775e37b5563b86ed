/* The device table for host memory. Work is done at once, so a stream is always idle. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/cgroup.h"
#include "common/device/device.h"
#include "common/error.h"

static muster_status count_hosts(int *count, muster_error *error)
{
    (void)error;
    *count = 1;
    return MUSTER_OK;
}

static int usable_cores(void)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0)
        return CPU_COUNT(&cores);
    /* The machine has more cores than a cpu_set_t holds. */
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

static muster_status describe(int device, struct device_info *info, muster_error *error)
{
    (void)device;
    (void)error;
    *info = (struct device_info){
        .name = "CPU (host memory)", .bus_id = "0000:00:00", .processors = usable_cores()};
    return MUSTER_OK;
}

static muster_status select_host(int device, muster_error *error)
{
    (void)device;
    (void)error;
    return MUSTER_OK;
}

static void *save(void)
{
    return NULL;
}

/* The host has no context to restore, no pinned memory and no stream. */
static void do_nothing(void *object)
{
    (void)object;
}

static int ignore_captures(void)
{
    return 0;
}

static void heed_captures(int mode)
{
    (void)mode;
}

static int current(void)
{
    return MUSTER_HOST;
}

static muster_status available(uint64_t *bytes, muster_error *error)
{
    return cgroup_available("", bytes, error);
}

static muster_status allocate(void **memory, size_t bytes, muster_error *error)
{
    if (posix_memalign(memory, (size_t)sysconf(_SC_PAGESIZE), bytes ? bytes : 1) != 0)
        return FAIL_MEMORY(error, "cannot allocate %zu bytes of host memory", bytes);
    return MUSTER_OK;
}

static muster_status pin(void *memory, size_t bytes, void **on_device, muster_error *error)
{
    (void)bytes;
    (void)error;
    *on_device = memory;
    return MUSTER_OK;
}

static muster_status stream_create(void **stream, muster_error *error)
{
    (void)error;
    *stream = NULL;
    return MUSTER_OK;
}

static muster_status stream_query(void *stream, bool *idle, muster_error *error)
{
    (void)stream;
    (void)error;
    *idle = true;
    return MUSTER_OK;
}

static muster_status copy(void *to, const void *from, size_t bytes, void *stream,
                          muster_error *error)
{
    (void)stream;
    (void)error;
    if (bytes > 0)
        memmove(to, from, bytes);
    return MUSTER_OK;
}

static muster_status fill(void *memory, int byte, size_t bytes, void *stream, muster_error *error)
{
    (void)stream;
    (void)error;
    if (bytes > 0)
        memset(memory, byte, bytes);
    return MUSTER_OK;
}

const struct device_ops device_host = {
    .count = count_hosts,
    .describe = describe,
    .save = save,
    .restore = do_nothing,
    .ignore_captures = ignore_captures,
    .heed_captures = heed_captures,
    .select = select_host,
    .current = current,
    .available = available,
    .allocate = allocate,
    .release = free,
    .pin = pin,
    .unpin = do_nothing,
    .stream_create = stream_create,
    .stream_destroy = do_nothing,
    .stream_query = stream_query,
    .copy = copy,
    .fill = fill,
};
