/*
 * A rank's two buffers. Allocating or freeing on a GPU can wait for its kernels, and those can be
 * waiting for this rank, so barriers fence off each stage.
 */
#include "perf/buffers.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/sizes.h"
#include "perf/seating.h"
#include "perf/sweep.h"
#include "perf/waiting.h"

/* For links that an engine connects on first use, and for the rounding of allocations. */
#define GPU_RESERVE_PER_RANK (512 * MIB)

uint64_t buffers_limit(uint64_t available, int sharers, bool on_gpu)
{
    /* Host memory has other users, and the kernel kills where a GPU would refuse. */
    const uint64_t half = available / 2;
    const uint64_t reserve = on_gpu ? size_min(half, GPU_RESERVE_PER_RANK * sharers) : half;
    const uint64_t each = (available - reserve) / (uint64_t)sharers / 2;
    return each - size_min(each, 2 * (uint64_t)GUARD_BYTES);
}

static muster_status agree_on_limit(struct rank *rank, uint64_t *limit)
{
    const struct job *job = rank->job;
    uint64_t available = 0;
    TRY(wait_barrier(rank));
    TRY(job->device->available(&available, &rank->error));
    const uint64_t mine =
        buffers_limit(available, seating_sharers(job->seats, job->ranks, rank->seat),
                      rank->seat->device != MUSTER_HOST);
    void *gathered = NULL;
    TRY(wait_gather(rank, &mine, sizeof mine, &gathered));
    const uint64_t *limits = gathered;
    int tightest = 0;
    for (int other = 1; other < job->ranks; other++)
        tightest = limits[other] < limits[tightest] ? other : tightest;
    *limit = limits[tightest];
    free(gathered);

    if ((uint64_t)job->options.min_bytes > *limit)
        return FAIL(&rank->error, MUSTER_NO_MEMORY,
                    "-b %" PRId64 " does not fit: the free %s memory of rank %d allows sizes up to "
                    "%" PRIu64 " bytes",
                    job->options.min_bytes, rank->seat->device == MUSTER_HOST ? "host" : "GPU",
                    tightest, *limit);
    return MUSTER_OK;
}

static uint64_t buffer_bytes(const struct rank *rank)
{
    return size_round_up(rank->capacity, GUARD_BYTES) + 2 * (uint64_t)GUARD_BYTES;
}

static muster_status allocate(struct rank *rank, struct buffer *buffer)
{
    const struct job *job = rank->job;
    void *memory = NULL;
    if (job->options.registration == REGISTER_NONE)
        TRY(job->device->allocate(&memory, buffer_bytes(rank), &rank->error));
    else
        TRY(job->engine->allocate(rank->session, &memory, buffer_bytes(rank)));
    buffer->memory = memory;

    /* Takes the first-touch page faults now, in pieces that show progress. */
    const uint64_t piece = 256 * MIB;
    for (uint64_t done = 0; done < buffer_bytes(rank); done += piece) {
        TRY(job->device->fill(buffer->memory + done, 0x3c,
                              size_min(piece, buffer_bytes(rank) - done), rank->stream,
                              &rank->error));
        TRY(wait_finished(rank));
    }
    return MUSTER_OK;
}

static muster_status attach(struct rank *rank, struct buffer *buffer)
{
    const struct job *job = rank->job;
    if (job->options.registration != REGISTER_NONE)
        TRY(job->engine->attach(rank->session, buffer->memory, buffer_bytes(rank),
                                &buffer->handle));
    return wait_barrier(rank);
}

muster_status buffers_create(struct rank *rank, uint64_t *limit)
{
    TRY(agree_on_limit(rank, limit));
    rank->capacity = sweep_top(&rank->job->sweep, *limit);
    TRY(allocate(rank, &rank->input));
    TRY(allocate(rank, &rank->output));
    TRY(wait_barrier(rank));
    TRY(attach(rank, &rank->input));
    return attach(rank, &rank->output);
}

muster_status buffers_destroy(struct rank *rank)
{
    const struct job *job = rank->job;
    TRY(wait_barrier(rank));
    if (job->options.registration == REGISTER_NONE) {
        job->device->release(rank->input.memory);
        job->device->release(rank->output.memory);
        return MUSTER_OK;
    }
    job->engine->detach(rank->session, rank->input.handle);
    job->engine->detach(rank->session, rank->output.handle);
    TRY(wait_barrier(rank));
    job->engine->release(rank->session, rank->input.memory);
    job->engine->release(rank->session, rank->output.memory);
    return MUSTER_OK;
}
