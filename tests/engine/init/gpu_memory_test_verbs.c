/*
 * The GPU memory of a communicator on servers with 8 GPUs and 8 NICs, as the fake GPUs count it. A
 * job of two hosts is really started. For more hosts, the parts that grow are computed by the
 * engine's own functions. network_links_test.c shows that an all_reduce adds nothing.
 */
#include <stdlib.h>

#include "common/error.h"
#include "engine/algorithms/rail_trees.h"
#include "tests/engine/fake_cluster.h"
#include "tests/support/temp_folder.h"
#include "tests/transport/net/verbs/fake_verbs.h"
#include "transport/proxy/relay_set.h"

static void stop(void)
{
    fake_cluster_stop();
    temp_folder_remove();
}

TestSuite(memory_count, .timeout = 120, .init = fake_cluster_start, .fini = stop);

enum { GPUS = 8, LIMIT_MIB = 256 };

static struct verbs_library library;

static muster_status open_fake(struct net_provider **provider,
                               const struct local_settings *settings, const struct log *log,
                               muster_error *error)
{
    return verbs_open(provider, &library, settings, log, error);
}

/* The links that plans name, the table of links, the cursors and the plans. */
static uint64_t growing_bytes(muster_comm *comm)
{
    uint64_t bytes[REGION_COUNT] = {0};
    for (int link = 0; link < TRAFFIC_CLASS_COUNT * comm->ranks; link++) {
        const struct relay_spec spec = {.sizes = network_links_sizes(comm, link)};
        if (link < comm->ranks && comm->plans.peers[link])
            relay_spec_add_bytes(&spec, bytes);
        bytes[REGION_DATA] +=
            sizeof(struct fifo_link) + spec.sizes.channels * sizeof(struct fifo_cursor);
    }
    return bytes[REGION_DATA] + comm->plans.device_bytes;
}

/* The host whose rank has the most neighbours on the rail's ring and in its trees. */
static int busiest_host(int hosts)
{
    int busiest = 0, most = 0;
    for (int host = 0; host < hosts; host++) {
        int far = 0;
        for (int tree = 0; tree < 2; tree++) {
            const struct tree_node node = rail_tree_node(hosts, tree, host);
            far += node.parent != NO_NODE && abs(node.parent - host) > 1;
            for (int child = 0; child < node.child_count; child++)
                far += abs(node.children[child] - host) > 1;
        }
        busiest = far > most ? host : busiest;
        most = far > most ? far : most;
    }
    return busiest;
}

/* For the first rank of a host, which also has a neighbour on another rail. */
static uint64_t growing_bytes_among(const muster_comm *real, int hosts)
{
    muster_comm *comm = calloc(1, sizeof *comm);
    int *keys = calloc((size_t)hosts * GPUS, sizeof *keys);
    CHECK(comm && keys);
    comm->ranks = hosts * GPUS;
    comm->rank = busiest_host(hosts) * GPUS;
    for (int rank = 0; rank < comm->ranks; rank++)
        keys[rank] = rank / GPUS;
    const struct layout *layout = &comm->link_map.layout;
    layout_make(&comm->link_map.layout, keys, comm->ranks);
    methods_init(&comm->methods, &real->methods.model, layout, &real->settings);
    for (int i = 0; i < ALGORITHM_COUNT; i++)
        comm->plans.wanted[i] = methods_use(&comm->methods, algorithms[i]);
    comm->transports.network_links.two_phase = methods_use(&comm->methods, &alltoall_two_phase);
    comm->plans.defers_roots = real->plans.defers_roots;
    CHECK(plan_store_build(&comm->plans, layout, comm->rank, comm->methods.plans, NULL) ==
          MUSTER_OK);
    CHECK(plan_store_upload(&comm->plans, &device_host, NULL, NS_PER_S, NULL) == MUSTER_OK);
    const uint64_t bytes = growing_bytes(comm);
    plan_store_free(&comm->plans, &device_host);
    free(keys);
    free(comm);
    return bytes;
}

static void count(struct test_rank *self, muster_comm *comm)
{
    CHECK_COMM(comm, muster_comm_status(comm));
    CHECK(comm->transports.network.gpu_direct && comm->nvls.scratch);
    const uint64_t counted = fake_gpu_allocated();
    const uint64_t fixed = comm->transports.links.device_bytes + comm->nvls.scratch->bytes;
    CHECK(llabs((long long)(counted - fixed - growing_bytes(comm))) < (long long)MIB);
    static const int hosts[] = {2, 13, 128, PLAN_MAX_RANKS / GPUS - 2};
    for (size_t i = 0; i < COUNT_OF(hosts) && self->rank == 0; i++) {
        const uint64_t bytes = counted - growing_bytes(comm) + growing_bytes_among(comm, hosts[i]);
        fprintf(stderr, "GPU memory among %d ranks: %.1f MiB\n", hosts[i] * GPUS,
                (double)bytes / MIB);
        CHECK(bytes < LIMIT_MIB * MIB);
    }
}

/* A B200 has NVLinks of twice the rate, and so more channels on one host. */
Test(memory_count, a_communicator_across_hosts_starts_with_less_than_256_mib)
{
    unsetenv("NCCL_IB_DISABLE");
    setenv("NCCL_NET_GDR_LEVEL", "SYS", 1);
    for (int nic = 0; nic < GPUS; nic++)
        fake_add_infiniband(phrase("mlx5_%d", nic).text);
    fake_load_peermem();
    library = fake_library();
    struct net_provider_ops verbs = net_provider_verbs;
    verbs.open = open_fake;
    cluster->platform.verbs = &verbs;
    cluster->gpus->processors = 132;
    for (int gpu = 0; gpu < 2 * GPUS; gpu++) {
        cluster->gpus->gpus[gpu].host = gpu / GPUS;
        cluster->topology.gpus[gpu].nvlink_gbps = 50;
    }
    fake_cluster_run_processes(2 * GPUS, count);
}
