/* alltoallv_perf: an alltoall of uneven amounts, packed in rank order in both buffers. */
#include <inttypes.h>

#include "common/error.h"
#include "perf/workload/alltoallv_traffic.h"
#include "perf/workload/p2p.h"
#include "perf/workload/shapes.h"

typedef uint64_t traffic_measure(const struct traffic *, uint64_t share, int rank, int other);

/* One of alltoallv_traffic.h's measures, in elements. */
static uint64_t count_of(traffic_measure *measure, const struct shape *shape, int rank, int other)
{
    const size_t element = shape->role.element;
    return measure(shape->role.state, shape->count * element, rank, other) / element;
}

static muster_status configure(void **state, int ranks, muster_error *error)
{
    struct traffic *traffic = NULL;
    TRY(traffic_create(&traffic, ranks, error));
    *state = traffic;
    return MUSTER_OK;
}

static uint64_t digest(const void *state)
{
    return traffic_digest(state);
}

static bool fixed_size(const void *state, uint64_t *bytes)
{
    const struct traffic *traffic = state;
    *bytes = traffic->busiest;
    return traffic->from_matrix;
}

static bool describe_rank(const struct shape *shape, char *text, size_t size)
{
    const struct role role = shape->role;
    const int lost = traffic_rounded_away(role.state, role.rank);
    snprintf(text, size, "rank=%d send_bytes=%" PRIu64 " recv_bytes=%" PRIu64 "%s", role.rank,
             shape->input_count * role.element, shape->output_count * role.element,
             lost ? phrase("; cells of its row that are below %d bytes and send nothing: %d",
                           SHARE_ALIGNMENT, lost)
                        .text
                  : "");
    return lost || ((const struct traffic *)role.state)->summary;
}

static struct shape shape_of(uint64_t elements, struct role role)
{
    const struct traffic *traffic = role.state;
    struct shape shape = shape_shares(traffic->from_matrix ? 0 : elements, role);
    shape.input_count = count_of(traffic_sent, &shape, role.rank, role.ranks);
    shape.output_count = count_of(traffic_received, &shape, role.rank, role.ranks);
    /* Without a matrix, all ranks are equally busy. */
    shape.total = traffic->from_matrix ? traffic->busiest / role.element : shape.input_count;
    shape.extent = shape.total;
    return shape;
}

static muster_status run(struct session *session, const struct call *call,
                         const struct shape *shape)
{
    uint64_t sent = 0;
    uint64_t received = 0;
    TRY(session->engine->group_begin(session));
    for (int peer = 0; peer < shape->role.ranks; peer++) {
        const uint64_t to_peer = count_of(traffic_amount, shape, shape->role.rank, peer);
        const uint64_t from_peer = count_of(traffic_amount, shape, peer, shape->role.rank);
        TRY(message_send(session, call, sent, to_peer, peer));
        TRY(message_receive(session, call, received, from_peer, peer));
        sent += to_peer;
        received += from_peer;
    }
    return session->engine->group_end(session);
}

static struct span expect(const struct pattern *pattern, const struct shape *shape, uint64_t at)
{
    const int rank = shape->role.rank;
    for (int source = 0;; source++) {
        const uint64_t count = count_of(traffic_amount, shape, source, rank);
        if (at < count)
            return (struct span){*pattern, source, count_of(traffic_sent, shape, source, rank) + at,
                                 count - at};
        at -= count;
    }
}

const struct benchmark benchmark_alltoallv = {
    .name = "alltoallv",
    .operation = OPERATION_P2P,
    .unchecked_in_place = true,
    .configure = configure,
    .digest = digest,
    .digested = "the NCCL_TESTS_ALLTOALLV_* variables or the matrix",
    .fixed_size = fixed_size,
    .describe_rank = describe_rank,
    .shape = shape_of,
    .bus_factor = factor_other_shares,
    .run = run,
    .expect = expect,
};
