/*
 * Using the sets of scratch in turn. Only a fill sends a signal. With enough sets, the signal of a
 * later fill also says that an earlier set has been drained.
 */
#include "engine/algorithms/scratch_ring.h"

static void send_signal(struct scratch_ring *ring)
{
    plan_signal_island(ring->plan);
    ring->signals++;
}

static void await_signals(struct scratch_ring *ring, int count)
{
    while (ring->signals < count)
        send_signal(ring);
    for (; ring->waits < count; ring->waits++)
        plan_await_island(ring->plan);
}

int scratch_ring_begin_fill(struct scratch_ring *ring)
{
    const int set = ring->fills % ring->shape.sets;
    await_signals(ring, ring->free_after[set]);
    return set * ring->shape.width;
}

void scratch_ring_end_fill(struct scratch_ring *ring)
{
    send_signal(ring);
    ring->full_after[ring->fills++ % ring->shape.sets] = ring->signals;
}

int scratch_ring_drain(struct scratch_ring *ring)
{
    const int set = ring->drains++ % ring->shape.sets;
    await_signals(ring, ring->full_after[set]);
    ring->free_after[set] = ring->signals + 1;
    return set * ring->shape.width;
}
