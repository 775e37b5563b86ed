/* The NICs and rails of real kinds of servers: two hosts of eight GPUs, over all pairs of ranks. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "common/sizes.h"
#include "transport/net/nic/nic_health.h"

TestSuite(nic_servers, .timeout = 60);

enum { GPUS = 8, NO_GPU = -1, STORAGE = 20 };

enum fabric { NONE, INFINIBAND, ROUTED, SUBNET_PER_RAIL, FLAT };

struct server {
    const char *name;
    enum fabric rails, storage;
    int storage_gbps, storage_gpu; /* whose switch it is on */
    int gpus_per_switch;
    bool renumbered; /* the second host's storage port comes first, and shifts the names */
};

static const struct server servers[] = {
    {"InfiniBand", INFINIBAND, NONE, 0, NO_GPU, 1, false},
    {"a subnet for each rail", SUBNET_PER_RAIL, NONE, 0, NO_GPU, 1, false},
    {"one subnet", FLAT, NONE, 0, NO_GPU, 2, false},
    {"routed, with a bond", ROUTED, FLAT, 200, NO_GPU, 1, false},
    {"routed, with InfiniBand storage", ROUTED, INFINIBAND, 200, NO_GPU, 1, false},
    {"storage beside a GPU", INFINIBAND, INFINIBAND, 200, 3, 1, false},
    {"storage beside two GPUs", INFINIBAND, INFINIBAND, 200, 3, 2, false},
    {"RoCE storage beside a GPU", INFINIBAND, FLAT, 200, 3, 1, false},
    {"fast RoCE storage beside a GPU", INFINIBAND, FLAT, 400, 3, 1, true},
    {"fast storage", INFINIBAND, INFINIBAND, 400, NO_GPU, 1, false},
    {"names that differ", INFINIBAND, INFINIBAND, 200, NO_GPU, 1, true},
};

static struct nic_list lists[2][GPUS];

/* The third byte of an address tells the rail that its NIC is cabled to. */
static void add_nic(int host, enum fabric fabric, int rail, int gbps, int gpu, int per_switch)
{
    for (int rank = 0; rank < GPUS; rank++) {
        struct nic_list *list = &lists[host][rank];
        struct nic *nic = &list->nics[list->count];
        const uint8_t last = (uint8_t)(2 * host + 2);
        *nic = (struct nic){.infiniband = fabric == INFINIBAND, .mbps = (uint32_t)gbps * 1000};
        snprintf(nic->name, sizeof nic->name, "mlx5_%u:1", list->count);
        nic->address = (struct ip_address){4,
                                           fabric == ROUTED ? 31
                                           : fabric == FLAT ? 16
                                                            : 24,
                                           {10, rail == STORAGE, (uint8_t)rail, last}};
        if (nic->infiniband)
            nic->address = (struct ip_address){6, 64, {0xfe, 0x80, [10] = (uint8_t)rail, last}};
        const bool near = gpu != NO_GPU && rank / per_switch == gpu / per_switch;
        list->distances[list->count++] = near ? PCI_PXB : rank / 4 == gpu / 4 ? PCI_PHB : PCI_SYS;
        list->host = list->net_namespace = (uint64_t)host + 1;
    }
}

static int rail_of(const struct nic_list *list, int index)
{
    const struct nic *nic = &list->nics[index];
    return nic->address.bytes[nic->infiniband ? 10 : 2];
}

static void build(const struct server *server)
{
    memset(lists, 0, sizeof lists);
    for (int host = 0; host < 2; host++) {
        const int storage_at = host && server->renumbered ? 0 : GPUS;
        for (int rail = 0; rail <= GPUS; rail++) {
            if (rail == storage_at && server->storage)
                add_nic(host, server->storage, STORAGE, server->storage_gbps, server->storage_gpu,
                        server->gpus_per_switch);
            if (rail < GPUS)
                add_nic(host, server->rails, rail, 400, rail, server->gpus_per_switch);
        }
    }
}

/* For a job of `ranks` on each host, from GPU `first`. */
static void assign(int host, int first, int ranks, struct nic_health *health)
{
    struct nic_list *order[GPUS];
    for (int rank = 0; rank < ranks; rank++)
        order[rank] = &lists[host][first + rank];
    nics_assign(order, ranks);
    nic_health_compute(order, ranks, 0, health);
    snprintf(health->host, sizeof health->host, "node%d", host);
}

static bool find_fault(int ranks, const char *faulty, muster_error *note)
{
    struct nic_health healths[2];
    for (int host = 0; host < 2; host++)
        assign(host, 0, ranks, &healths[host]);
    snprintf(healths[1].faulty, sizeof healths[1].faulty, "%s", faulty);
    struct fact_list facts = {0};
    nic_health_record(healths, 2, &facts);
    const bool found = nic_health_find_fault(healths, 2, note);
    cr_assert_eq(facts.count, found + (*faulty && *note->text));
    for (const struct fact_entry *at = facts.entries; at < facts.entries + facts.count; at++)
        cr_assert(at->fact.degrades == found && (!*faulty || at->ranks[0] == 2));
    fact_list_free(&facts);
    return found;
}

/* Each end must have its own NIC to send by, whether or not the rails are joined. */
static void check_link(const char *name, const int gpus[2], bool crosses)
{
    const struct nic_list *ends[2] = {&lists[0][gpus[0]], &lists[1][gpus[1]]};
    struct nic_pair pairs[MAX_NICS];
    const int count = nic_pairs_between(ends[0], ends[1], true, pairs);
    int senders[2] = {0}, sure[2] = {0}, expected = 0;
    for (const struct nic_pair *pair = pairs; pair < pairs + count; pair++) {
        const int rails[2] = {rail_of(ends[0], pair->nics[0]), rail_of(ends[1], pair->nics[1])};
        cr_assert_eq(pair->expected, rails[0] == rails[1] && rails[0] != STORAGE,
                     "%s, %d-%d: %d-%d", name, gpus[0], gpus[1], rails[0], rails[1]);
        expected += pair->expected;
        for (int end = 0; end < 2; end++) {
            if (!pair->sends[end] && !pair->is_fallback[end])
                continue;
            cr_assert_eq(rails[end], gpus[end], "%s, %d-%d", name, gpus[0], gpus[1]);
            senders[end] += pair->sends[end] && rails[!end] == gpus[crosses ? !end : end];
            sure[end] += pair->expected;
        }
    }
    cr_assert(senders[0] == 1 && senders[1] == 1 && sure[0] == 1 && sure[1] == 1 &&
                  expected == GPUS,
              "%s, %d-%d", name, gpus[0], gpus[1]);
    cr_assert(pairs[1].expected, "%s: a rail must stand by before storage does", name);
}

Test(nic_servers, a_healthy_cluster_sends_by_own_nics_and_expects_only_what_is_cabled)
{
    for (const struct server *server = servers; server < servers + COUNT_OF(servers); server++) {
        muster_error note;
        build(server);
        cr_assert(!find_fault(GPUS, "", &note) && !note.text[0], "%s: %s", server->name, note.text);
        for (int pair = 0; pair < GPUS * GPUS; pair++)
            check_link(server->name, (const int[]){pair / GPUS, pair % GPUS}, true);
        for (int rank = 0; rank < GPUS; rank++)
            lists[1][rank].same_rail_only = true;
        for (int pair = 0; pair < GPUS * GPUS; pair++)
            check_link(server->name, (const int[]){pair / GPUS, pair % GPUS}, false);
    }
}

static void remove_nic(int host, int index)
{
    for (struct nic_list *list = lists[host]; list < lists[host] + GPUS; list++) {
        for (uint32_t i = (uint32_t)index; i + 1 < list->count; i++) {
            list->nics[i] = list->nics[i + 1];
            list->distances[i] = list->distances[i + 1];
        }
        list->count--;
    }
}

static void require_words(const muster_error *note, const char *words)
{
    cr_assert(strstr(note->text, words), "no '%s' in '%s'", words, note->text);
}

Test(nic_servers, a_host_with_a_rail_down_or_slow_is_named_and_degrades_the_run)
{
    for (const struct server *server = servers; server < servers + COUNT_OF(servers); server++) {
        muster_error note;
        build(server);
        remove_nic(1, 2);
        cr_assert(find_fault(GPUS, "mlx5_2:1: port down", &note), "%s", server->name);
        require_words(&note, "Host node1 has poorer RDMA rails than node0");
        require_words(&note, "passed over mlx5_2:1: port down");
        for (uint32_t gbps = 100; gbps <= 200; gbps += 100) {
            build(server);
            for (int rank = 0; rank < GPUS; rank++)
                lists[0][rank].nics[2].mbps = gbps * 1000;
            cr_assert(find_fault(GPUS, "", &note), "%s at %u", server->name, gbps);
            require_words(&note, "Host node0");
            require_words(&note, "mlx5_2:1 at ");
        }
    }
}

Test(nic_servers, ports_that_are_down_everywhere_are_stated_only_if_ranks_share_nics)
{
    muster_error note;
    build(&servers[0]);
    cr_assert(!find_fault(GPUS, "mlx5_8:1: port down", &note) && !note.text[0]);
    remove_nic(0, 7);
    remove_nic(1, 7);
    cr_assert(!find_fault(GPUS, "mlx5_7:1: port down", &note));
    require_words(&note, "share 7 RDMA ports; it passed over mlx5_7:1");
}

Test(nic_servers, a_job_that_gets_other_gpus_of_equal_hosts_is_not_degraded)
{
    struct nic_health healths[2];
    muster_error note;
    build(&servers[2]);
    assign(0, 0, 2, &healths[0]);
    assign(1, 1, 2, &healths[1]);
    cr_assert_neq(healths[0].rails.count, healths[1].rails.count);
    cr_assert_not(nic_health_find_fault(healths, 2, &note), "%s", note.text);
}

Test(nic_servers, a_port_that_refuses_gpu_memory_is_in_no_rail)
{
    muster_error note;
    struct nic_pair pairs[MAX_NICS];
    build(&servers[0]);
    find_fault(GPUS, "", &note);
    lists[1][0].refused = 1U << 5;
    const int count = nic_pairs_between(&lists[0][0], &lists[1][0], true, pairs);
    cr_assert_geq(count, GPUS - 1);
    for (int i = 0; i < count; i++)
        cr_assert(pairs[i].nics[1] != 5 && (pairs[i].nics[0] != 5 || !pairs[i].expected));
}
