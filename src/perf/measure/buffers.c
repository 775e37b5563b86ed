/*
 * A rank's buffers. Allocating or freeing on a GPU can wait for its kernels, and the kernels
 * can be waiting for this rank, so barriers separate the stages.
 */
#include "perf/measure/buffers.h"

#include <inttypes.h>

#include "common/error.h"
#include "common/sizes.h"
#include "perf/measure/sweep.h"
#include "perf/rank.h"

/* For links that a backend connects on first use, and for the rounding of allocations. */
#define GPU_RESERVE_PER_RANK (512 * MIB)

/* Up to this size, a buffer grows to give every operation of a checked batch its own memory. */
#define MAX_BATCH_BYTES (64 * MIB)

uint64_t buffers_limit(uint64_t available, int ranks_on_device, bool on_gpu)
{
    /* Host memory has other users, and the kernel kills where a GPU would refuse. */
    const uint64_t half = available / 2;
    const uint64_t reserve = on_gpu ? size_min(half, GPU_RESERVE_PER_RANK * ranks_on_device) : half;
    const uint64_t each = (available - reserve) / (uint64_t)ranks_on_device / 2;
    return each - size_min(each, 2 * (uint64_t)GUARD_BYTES);
}

/* At most, since the element's size changes under -d all. */
static uint64_t unaligned_bytes(const struct options *options)
{
    return (uint64_t)options->unalign * sizeof(uint64_t);
}

/* A group can be checked only with memory for two operations. */
static uint64_t largest_size(const struct options *options, uint64_t room)
{
    if (options->aggregated == 1)
        return room;
    return room / 2 - size_min(room / 2, GUARD_BYTES);
}

static uint64_t wanted_bytes(const struct options *options, uint64_t capacity)
{
    const uint64_t layout = buffers_guarded_bytes(capacity);
    const uint64_t batch =
        (uint64_t)options->aggregated * (options->soak_seconds > 0 ? SOAK_BATCH_ITERATIONS : 1);
    const uint64_t least = options->aggregated == 1 ? 1 : 2;
    const uint64_t layouts = size_max(size_min(batch, MAX_BATCH_BYTES / layout), least);
    return capacity + (layouts - 1) * layout;
}

struct rank_limit {
    uint64_t bytes;
    int64_t rank;
};

static void keep_tightest(const struct job *job, void *total, const void *next)
{
    (void)job;
    struct rank_limit *tightest = total;
    const struct rank_limit *other = next;
    if (other->bytes < tightest->bytes)
        *tightest = *other;
}

static muster_status agree_on_size(struct rank *rank, uint64_t *room, uint64_t *limit)
{
    const struct job *job = rank->job;
    uint64_t available = 0;
    TRY(rank_barrier(rank));
    TRY(job->device->available(&available, &rank->error));
    struct rank_limit tightest = {
        buffers_limit(available, rank->place.ranks_on_device, rank->info->device != MUSTER_HOST),
        rank->index};
    TRY(rank_all_reduce(rank, &tightest, sizeof tightest, keep_tightest));
    if (job->options.bitwise_repeats)
        tightest.bytes = tightest.bytes / 3 * 2;
    *room = tightest.bytes - size_min(tightest.bytes, unaligned_bytes(&job->options));
    *limit = largest_size(&job->options, *room);

    if ((uint64_t)job->options.min_bytes > *limit)
        return FAIL(&rank->error, MUSTER_NO_MEMORY,
                    "-b %" PRId64 " does not fit: the free %s memory of rank %d allows sizes up to "
                    "%" PRIu64 " bytes",
                    job->options.min_bytes, rank->info->device == MUSTER_HOST ? "host" : "GPU",
                    (int)tightest.rank, *limit);
    return MUSTER_OK;
}

static uint64_t buffer_bytes(const struct rank *rank)
{
    return buffers_guarded_bytes(size_round_up(
        rank->buffers.usable_bytes + unaligned_bytes(&rank->job->options), GUARD_BYTES));
}

static muster_status allocate(struct rank *rank, struct rank_buffer *buffer)
{
    const struct job *job = rank->job;
    void *memory = NULL;
    if (job->options.registration == REGISTER_NONE)
        TRY(job->device->allocate(&memory, buffer_bytes(rank), &rank->error));
    else
        TRY(job->backend->allocate(rank->session, &memory, buffer_bytes(rank)));
    buffer->memory = memory;

    /* Takes the first-touch page faults now, in pieces that show progress. */
    const uint64_t piece = 256 * MIB;
    for (uint64_t done = 0; done < buffer_bytes(rank); done += piece) {
        TRY(job->device->fill(buffer->memory + done, 0x3c,
                              size_min(piece, buffer_bytes(rank) - done), rank->stream,
                              &rank->error));
        TRY(rank_synchronize(rank));
    }
    return MUSTER_OK;
}

static muster_status register_buffer(struct rank *rank, struct rank_buffer *buffer)
{
    const struct job *job = rank->job;
    if (job->options.registration != REGISTER_NONE)
        TRY(job->backend->register_buffer(rank->session, buffer->memory, buffer_bytes(rank),
                                          &buffer->registration));
    return rank_barrier(rank);
}

muster_status buffers_create(struct rank *rank, uint64_t *limit)
{
    uint64_t room = 0;
    TRY(agree_on_size(rank, &room, limit));
    rank->buffers.max_size = sweep_max_size(&rank->job->sweep, *limit);
    rank->buffers.usable_bytes =
        size_min(wanted_bytes(&rank->job->options, rank->buffers.max_size), room);
    TRY(allocate(rank, &rank->buffers.input));
    TRY(allocate(rank, &rank->buffers.output));
    if (rank->job->options.bitwise_repeats)
        TRY(rank->job->device->allocate(&rank->buffers.reference, rank->buffers.max_size,
                                        &rank->error));
    TRY(rank_barrier(rank));
    TRY(register_buffer(rank, &rank->buffers.input));
    return register_buffer(rank, &rank->buffers.output);
}

muster_status buffers_destroy(struct rank *rank)
{
    const struct job *job = rank->job;
    TRY(rank_barrier(rank));
    job->device->release(rank->buffers.reference);
    if (job->options.registration == REGISTER_NONE) {
        job->device->release(rank->buffers.input.memory);
        job->device->release(rank->buffers.output.memory);
        return MUSTER_OK;
    }
    job->backend->deregister_buffer(rank->session, rank->buffers.input.registration);
    job->backend->deregister_buffer(rank->session, rank->buffers.output.registration);
    TRY(rank_barrier(rank));
    job->backend->release(rank->session, rank->buffers.input.memory);
    job->backend->release(rank->session, rank->buffers.output.memory);
    return MUSTER_OK;
}
