/*
 * Raw copies inside a host: cudaMemcpyAsync, or memcpy. A rank pushes into its peer's memory, which
 * it has mapped, so it does not matter whether that is another process's, or a GPU that CUDA hides.
 */
#include "common/clock.h"
#include "common/error.h"
#include "tools/links/link_test.h"

/* Enough that the wait for the last hardly counts. */
enum { TAP_COPIES = 8 * TAPS };

static char *target_of(const struct bout *bout, int way)
{
    return bout->landings[way] ? bout->landings[way]
                               : bout->outpost->share.views[bout_peer(bout)] + bout->bytes;
}

static muster_status find_memory(struct bout *bout, muster_error *error)
{
    const struct outpost *outpost = bout->outpost;
    TRY(bout_use(bout, &outpost->own, error));
    if (bout->tie->kind == TIE_PAIR)
        return outpost->share.views[bout_peer(bout)]
                   ? MUSTER_OK
                   : FAIL(error, MUSTER_UNSUPPORTED,
                          "the ranks cannot map each other's memory; let each process see all of "
                          "its host's GPUs (%s)",
                          outpost->unshared.text);
    if (!outpost->host.start)
        return FAIL(error, MUSTER_NO_MEMORY, "%s", outpost->host.lack.text);
    bout->bytes = outpost->host.bytes;
    bout->sources[1] = outpost->host.start;
    bout->landings[0] = outpost->host.start + bout->bytes;
    return MUSTER_OK;
}

static muster_status open_copies(struct bout *bout, muster_error *error)
{
    return line_swap(bout, find_memory(bout, error), NULL, 0, error);
}

/* It spins, since a sleep would count against the link. */
static muster_status await_copies(const struct bout *bout, const bool ways[2], uint64_t start,
                                  uint64_t ns[2], muster_error *error)
{
    const struct outpost *outpost = bout->outpost;
    const uint64_t patience = party_link_patience(outpost->party);
    for (bool idle[2] = {!ways[0], !ways[1]}; !idle[0] || !idle[1];) {
        const bool late = clock_now() - start > patience;
        for (int way = 0; way < 2; way++) {
            if (idle[way])
                continue;
            TRY(outpost->party->device->stream_query(outpost->streams[way], &idle[way], error));
            ns[way] = clock_now() - start;
            if (late && !idle[way])
                return FAIL(error, MUSTER_TIMEOUT, "a copy did not finish in %g s",
                            (double)patience / NS_PER_S);
        }
    }
    return MUSTER_OK;
}

static muster_status ship(struct bout *bout, const struct shipment *shipment, uint64_t ns[2],
                          muster_error *error)
{
    const struct outpost *outpost = bout->outpost;
    const bool ways[2] = {shipment->ways[0] && bout->sources[0],
                          shipment->ways[1] && bout->sources[1]};
    const uint64_t start = clock_now();
    for (uint64_t i = 0; i < shipment->count; i++)
        for (int way = 0; way < 2; way++)
            if (ways[way])
                TRY(outpost->party->device->copy(target_of(bout, way), bout->sources[way],
                                                 shipment->bytes, outpost->streams[way], error));
    return await_copies(bout, ways, start, ns, error);
}

static muster_status tap(struct bout *bout, uint64_t ns[2], muster_error *error)
{
    for (int way = 0; way < 2; way++) {
        TRY(ship(bout, &(struct shipment){{way == 0, way == 1}, TAP_BYTES, TAP_COPIES}, ns, error));
        ns[way] /= TAP_COPIES;
    }
    return MUSTER_OK;
}

static void close_copies(struct bout *bout)
{
    (void)bout;
}

const struct carrier_ops carrier_copy = {open_copies, tap, ship, close_copies};
