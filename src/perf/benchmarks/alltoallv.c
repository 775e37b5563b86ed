/* alltoallv_perf: an alltoall of uneven amounts, packed in rank order in both buffers. */
#include <inttypes.h>

#include "common/error.h"
#include "perf/workload/alltoallv_traffic.h"
#include "perf/workload/p2p.h"
#include "perf/workload/shapes.h"

typedef uint64_t traffic_measure(const struct alltoallv_traffic *, uint64_t shard, int rank,
                                 int other);

/* One of alltoallv_traffic.h's measures, in elements. */
static uint64_t count_of(traffic_measure *measure, const struct buffer_shape *shape, int rank,
                         int other)
{
    const size_t element_size = shape->role.element_size;
    return measure(shape->role.state, shape->count * element_size, rank, other) / element_size;
}

static bool fixed_size(const void *state, uint64_t *bytes)
{
    const struct alltoallv_traffic *traffic = state;
    *bytes = traffic->max_rank_bytes;
    return traffic->from_matrix;
}

static bool describe_rank(const struct buffer_shape *shape, char *text, size_t size)
{
    const struct rank_role role = shape->role;
    const int lost = alltoallv_traffic_cells_rounded_away(role.state, role.rank);
    snprintf(text, size, "rank=%d send_bytes=%" PRIu64 " recv_bytes=%" PRIu64 "%s", role.rank,
             shape->input_count * role.element_size, shape->output_count * role.element_size,
             lost ? phrase("; cells of its row that are below %d bytes and send nothing: %d",
                           SHARD_ALIGNMENT, lost)
                        .text
                  : "");
    return lost || ((const struct alltoallv_traffic *)role.state)->summary;
}

static struct buffer_shape shape_of(uint64_t elements, struct rank_role role)
{
    const struct alltoallv_traffic *traffic = role.state;
    struct buffer_shape shape = shape_shards(traffic->from_matrix ? 0 : elements, role);
    shape.input_count = count_of(alltoallv_traffic_sent, &shape, role.rank, role.ranks);
    shape.output_count = count_of(alltoallv_traffic_received, &shape, role.rank, role.ranks);
    /* Without a matrix, all ranks are equally busy. */
    shape.total =
        traffic->from_matrix ? traffic->max_rank_bytes / role.element_size : shape.input_count;
    shape.max_count = shape.total;
    return shape;
}

static muster_status run(struct session *session, const struct op_args *args,
                         const struct buffer_shape *shape)
{
    uint64_t sent = 0;
    uint64_t received = 0;
    TRY(session->backend->group_begin(session));
    for (int peer = 0; peer < shape->role.ranks; peer++) {
        const uint64_t to_peer = count_of(alltoallv_traffic_bytes, shape, shape->role.rank, peer);
        const uint64_t from_peer = count_of(alltoallv_traffic_bytes, shape, peer, shape->role.rank);
        TRY(p2p_send(session, args, sent, to_peer, peer));
        TRY(p2p_receive(session, args, received, from_peer, peer));
        sent += to_peer;
        received += from_peer;
    }
    return session->backend->group_end(session);
}

static struct span expect(const struct pattern *pattern, const struct buffer_shape *shape,
                          uint64_t at)
{
    const int rank = shape->role.rank;
    for (int source = 0;; source++) {
        const uint64_t count = count_of(alltoallv_traffic_bytes, shape, source, rank);
        if (at < count)
            return (struct span){*pattern, source,
                                 count_of(alltoallv_traffic_sent, shape, source, rank) + at,
                                 count - at};
        at -= count;
    }
}

const struct benchmark benchmark_alltoallv = {
    .name = "alltoallv",
    .operation = OPERATION_P2P,
    .unchecked_in_place = true,
    .configure = alltoallv_traffic_create,
    .digest = alltoallv_traffic_digest,
    .digest_subject = "the NCCL_TESTS_ALLTOALLV_* variables or the matrix",
    .fixed_size = fixed_size,
    .describe_rank = describe_rank,
    .shape = shape_of,
    .bus_factor = factor_other_shards,
    .run = run,
    .expect = expect,
};
