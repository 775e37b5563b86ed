/* The FIFO sizes of links across a network, for jobs of every size. */
#include <criterion/criterion.h>
#include <string.h>

#include "engine/tuning/link_model.h"
#include "kernels/executor.h"
#include "tests/transport/p2p/link_map_fixture.h"

TestSuite(link_model, .timeout = 60);

static struct link_model model_of(struct link_map *link_map, int hosts, int each, bool gpu,
                                  bool rdma)
{
    int keys[PLAN_MAX_RANKS];
    for (int rank = 0; rank < hosts * each; rank++)
        keys[rank] = rank / each;
    layout_make(&link_map->layout, keys, hosts * each);
    link_map_fill(link_map, gpu ? P2P_TYPE_NVLINK : P2P_TYPE_CPU);
    struct link_model model =
        link_model_for(link_map, (struct gpu_sharing){1, 132}, &(struct settings){0});
    link_model_add_network(&model, &link_map->layout, gpu, &(struct network_facts){.rdma = rdma});
    return model;
}

/* The bytes of rank 0's p2p FIFOs, after checking that executors can use each. */
static uint64_t message_bytes(const struct link_model *model, const struct layout *layout)
{
    const struct fifo_sizes most = link_model_collective_fifos(model, layout);
    uint64_t bytes = 0;
    for (int peer = layout->max_island_size; peer < layout->ranks; peer++) {
        for (int traffic_class = TRAFFIC_P2P; traffic_class < TRAFFIC_CLASS_COUNT;
             traffic_class++) {
            const struct fifo_sizes link =
                link_model_network_fifos(model, layout, traffic_class, peer);
            if (link.channels < 1 || link.channels > most.channels || link.ctrl_bytes % 128 != 0 ||
                link.slot_bytes[PROTOCOL_LL] > most.slot_bytes[PROTOCOL_LL] ||
                link.slot_bytes[PROTOCOL_SIMPLE] % 512 != 0 ||
                link.slot_bytes[PROTOCOL_SIMPLE] > model->net.slot_bytes)
                cr_assert_fail("%d ranks: the link with rank %d cannot be used", layout->ranks,
                               peer);
            bytes += fifo_ctrl_size(&link, link.channels) + fifo_simple_size(&link, link.channels);
        }
    }
    return bytes;
}

Test(link_model, a_ranks_memory_for_messages_is_bounded_and_grows_no_faster_than_its_peers)
{
    static struct link_map link_map;
    for (int kind = 0; kind < 4; kind++) {
        for (int each = 1; each <= 8; each *= 8) {
            uint64_t per_peer = UINT64_MAX;
            for (int hosts = 2; hosts * each <= PLAN_MAX_RANKS; hosts *= 2) {
                const struct link_model model =
                    model_of(&link_map, hosts, each, kind & 1, kind & 2);
                const uint64_t bytes = message_bytes(&model, &link_map.layout);
                const uint64_t peers = (uint64_t)(hosts - 1) * each;

                /* Beyond about 1,024 peers, their slots cannot become any smaller. */
                const uint64_t beyond = peers - size_min(peers, 1024);
                cr_expect(bytes / peers <= per_peer && bytes <= 450 * MIB + beyond * 192 * KIB,
                          "kind %d, %d x %d: %lu bytes", kind, hosts, each, bytes);
                per_peer = bytes / peers;
            }
        }
    }
}

Test(link_model, neighbours_in_a_ring_or_a_hypercube_keep_a_whole_window_in_the_largest_job)
{
    static struct link_map link_map;
    const struct link_model model = model_of(&link_map, 125, 8, true, true);
    static const int distances[] = {1, 8, 512, 999};
    for (size_t i = 0; i < COUNT_OF(distances); i++) {
        const struct fifo_sizes link =
            link_model_network_fifos(&model, &link_map.layout, TRAFFIC_P2P, distances[i]);
        cr_expect(link.channels == model.net.channels &&
                  link.slot_bytes[PROTOCOL_SIMPLE] == model.net.slot_bytes);
    }
}
