/* The memory between an executor and the network. */
#include "transport/proxy/staging.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"

/* The largest page of any host, and the unit in which a GPU shows its memory to a NIC. */
#define PAGE_BYTES (64 * KIB)

/* A segment adds at least this much, and a quarter. NET_SEGMENTS of them then exceed a terabyte. */
#define MIN_SEGMENT_BYTES MIB
enum { GROWTH_DIVISOR = 4 };

/* `start` is set as soon as there is memory to unmap, and `on_device` once it is pinned. */
static muster_status map_pinned(const struct device_ops *device, uint64_t bytes, char **start,
                                char **on_device, muster_error *error)
{
    uint64_t available = 0;
    TRY(device_host.available(&available, error));
    if (bytes > available)
        return FAIL(error, MUSTER_NO_MEMORY,
                    "the network's buffers need %" PRIu64 " bytes of host memory, and %" PRIu64
                    " are available",
                    bytes, available);
    char *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return FAIL_ERRNO(error, "cannot map %" PRIu64 " bytes for the network's buffers", bytes);
    *start = mapped;

    /* After a fork, a write would move the parent's page away from under the NIC and the GPU. */
    (void)madvise(mapped, bytes, MADV_DONTFORK);
    return device->pin(mapped, bytes, (void **)on_device, error);
}

static void unmap_pinned(const struct device_ops *device, uint64_t bytes, char **start,
                         char **on_device)
{
    if (*on_device)
        device->unpin(*start);
    if (*start)
        munmap(*start, bytes);
    *start = *on_device = NULL;
}

static muster_status open_in_host(struct staging *staging, enum net_region_kind kind,
                                  uint64_t bytes, muster_error *error)
{
    struct net_region *region = &staging->regions[kind];
    *region = (struct net_region){.bytes = bytes, .dma_buf = -1, .segment = staging->segment};
    TRY(map_pinned(staging->device, bytes, &region->start, &staging->on_device[kind], error));
    return staging->reg_mr(staging->context, kind, region, error);
}

static muster_status copy_and_wait(const struct staging *staging, char *to, const char *from,
                                   uint32_t bytes, muster_error *error)
{
    TRY(staging->device->copy(to, from, bytes, staging->copy_stream, error));
    return device_wait(staging->device, staging->copy_stream, staging->copy_timeout_ns, error);
}

static bool copy_mirrored(void *context, char *to, const char *from, uint32_t bytes)
{
    struct staging *staging = context;
    if (staging->copy_status == MUSTER_OK)
        staging->copy_status = copy_and_wait(staging, to, from, bytes, &staging->copy_error);
    return staging->copy_status == MUSTER_OK;
}

/* The first copies run now, because the driver may prepare them by calls that wait for kernels. */
static muster_status open_mirror(struct staging *staging, muster_error *error)
{
    struct net_region *region = &staging->regions[REGION_DATA];
    struct net_mirror *mirror = &region->mirror;
    *mirror = (struct net_mirror){.copy = copy_mirrored,
                                  .context = staging->first ? staging->first : staging};
    TRY(map_pinned(staging->device, region->bytes, &mirror->start, &staging->mirror_on_device,
                   error));
    if (staging->first)
        return MUSTER_OK;
    TRY(staging->device->stream_create(&staging->copy_stream, error));
    const uint32_t bytes = (uint32_t)size_min(region->bytes, NET_MESSAGE_MAX_BYTES);
    TRY(copy_and_wait(staging, region->start, mirror->start, bytes, error));
    return copy_and_wait(staging, mirror->start, region->start, bytes, error);
}

static void close_mirror(struct staging *staging)
{
    struct net_region *region = &staging->regions[REGION_DATA];
    if (staging->copy_stream)
        staging->device->stream_destroy(staging->copy_stream);
    staging->copy_stream = NULL;
    unmap_pinned(staging->device, region->bytes, &region->mirror.start, &staging->mirror_on_device);
}

static void close_in_gpu(struct staging *staging)
{
    struct net_region *region = &staging->regions[REGION_DATA];
    if (region->on_gpu && region->dma_buf >= 0)
        close(region->dma_buf);
    staging->device->release(staging->gpu_allocation); /* waits for a copy that was given up */
    close_mirror(staging);
    staging->gpu_allocation = staging->on_device[REGION_DATA] = NULL;
    *region = (struct net_region){0};
}

static muster_status open_in_gpu(struct staging *staging, uint64_t bytes, muster_error *error)
{
    TRY(staging->device->allocate(&staging->gpu_allocation, bytes + PAGE_BYTES, error));
    char *start = (char *)size_round_up((uintptr_t)staging->gpu_allocation, PAGE_BYTES);
    struct net_region *region = &staging->regions[REGION_DATA];
    *region = (struct net_region){start, bytes, .on_gpu = true, .dma_buf = -1,
                                  .segment = staging->segment};
    staging->on_device[REGION_DATA] = start;

    if (staging->first && staging->first->regions[REGION_DATA].mirror.start)
        TRY(open_mirror(staging, error));
    else if (staging->copy_timeout_ns &&
             open_mirror(staging, &staging->no_mirror_reason) != MUSTER_OK)
        close_mirror(staging);

    /* Without a dma-buf, nvidia_peermem may still register the memory. */
    muster_error unexported = {{0}};
    if (staging->export_dma_buf &&
        staging->export_dma_buf(start, bytes, &region->dma_buf, &unexported) != MUSTER_OK)
        region->dma_buf = -1;
    muster_error refusal;
    const muster_status status = staging->reg_mr(staging->context, REGION_DATA, region, &refusal);
    return status == MUSTER_OK ? MUSTER_OK
                               : FAIL(error, status, "%s%s%s", unexported.text,
                                      *unexported.text ? "; " : "", refusal.text);
}

muster_status staging_open(struct staging *staging, const uint64_t bytes[REGION_COUNT],
                           bool use_gdr, muster_error *error)
{
    const uint64_t data_bytes = size_round_up(bytes[REGION_DATA], PAGE_BYTES);
    staging->total_bytes[REGION_CONTROL] = size_round_up(bytes[REGION_CONTROL], PAGE_BYTES);
    staging->total_bytes[REGION_DATA] = data_bytes;
    TRY(open_in_host(staging, REGION_CONTROL, staging->total_bytes[REGION_CONTROL], error));
    if (data_bytes == 0) /* all links are staged */
        return MUSTER_OK;
    if (use_gdr && open_in_gpu(staging, data_bytes, &staging->no_gdr_reason) == MUSTER_OK)
        return MUSTER_OK;
    close_in_gpu(staging);
    return open_in_host(staging, REGION_DATA, data_bytes, error);
}

static muster_status add_segment(struct staging *first, enum net_region_kind kind, uint64_t bytes,
                                 muster_error *error)
{
    struct staging *earlier = first->later[kind];
    const int number = 1 + (earlier ? earlier->segment : 0);
    struct staging *segment = number < NET_SEGMENTS ? malloc(sizeof *segment) : NULL;
    if (!segment)
        return FAIL_MEMORY(error, "no memory for more of the network's buffers");
    *segment = (struct staging){first->device,    first->export_dma_buf, first->reg_mr,
                                first->context,   .earlier = earlier,    .first = first,
                                .segment = number};
    first->later[kind] = segment;
    first->total_bytes[kind] += bytes;
    const muster_status status = first->regions[kind].on_gpu
                                     ? open_in_gpu(segment, bytes, error)
                                     : open_in_host(segment, kind, bytes, error);
    if (status != MUSTER_OK) /* another thread may ask for room before it learns of this failure */
        segment->taken[kind] = segment->regions[kind].bytes;
    return status;
}

muster_status staging_take(struct staging *staging, const uint64_t bytes[REGION_COUNT],
                           const uint64_t most[REGION_COUNT], struct staging_place *place,
                           muster_error *error)
{
    for (int kind = 0; kind < REGION_COUNT; kind++) {
        struct staging *segment = staging->later[kind] ? staging->later[kind] : staging;
        if (bytes[kind] > segment->regions[kind].bytes - segment->taken[kind]) {
            const uint64_t usual =
                size_max(staging->total_bytes[kind] / GROWTH_DIVISOR, MIN_SEGMENT_BYTES);
            const uint64_t wanted = size_max(bytes[kind], size_min(usual, most[kind]));
            TRY(add_segment(staging, kind, size_round_up(wanted, PAGE_BYTES), error));
            segment = staging->later[kind];
        }
        const uint64_t offset = place->offsets[kind] = segment->taken[kind];
        place->in_host[kind] = bytes[kind] ? segment->regions[kind].start + offset : NULL;
        place->on_device[kind] = bytes[kind] ? segment->on_device[kind] + offset : NULL;
        place->segments[kind] = (uint8_t)segment->segment;
        segment->taken[kind] += bytes[kind];
    }
    return MUSTER_OK;
}

static void close_regions(struct staging *staging)
{
    if (staging->gpu_allocation)
        close_in_gpu(staging);
    for (int kind = 0; kind < REGION_COUNT; kind++)
        unmap_pinned(staging->device, staging->regions[kind].bytes, &staging->regions[kind].start,
                     &staging->on_device[kind]);
}

void staging_close(struct staging *staging)
{
    for (int kind = 0; kind < REGION_COUNT; kind++) {
        while (staging->later[kind]) {
            struct staging *segment = staging->later[kind];
            staging->later[kind] = segment->earlier;
            close_regions(segment);
            free(segment);
        }
    }
    close_regions(staging);
}
