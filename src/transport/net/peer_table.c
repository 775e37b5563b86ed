/* Gathering the peer table, and what follows from it. A rank assigns only its host's NICs. */
#include "transport/net/peer_table.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/format.h"
#include "topology/topology.h"
#include "transport/net/nic/nic_health.h"

enum { STREAMS_PER_RANK = 640 };

/* A RoCE QP uses one physical port of a bonded port, and one path through the switches. */
enum { INFINIBAND_QPS = 1, ROCE_QPS = 2 };

static struct peer_entry *entry_at(const struct peer_table *table, int rank)
{
    return (struct peer_entry *)(table->entries + (size_t)rank * table->entry_bytes);
}

const struct peer_entry *peer_table_entry(const struct peer_table *table, int rank)
{
    return entry_at(table, rank);
}

static struct ip_address *addresses_of(const struct peer_entry *entry)
{
    return (struct ip_address *)(entry->nics + entry->nic_count);
}

static size_t entry_size(size_t nics, size_t addresses)
{
    return size_round_up(sizeof(struct peer_entry) + nics * sizeof(struct nic) +
                             addresses * sizeof(struct ip_address),
                         _Alignof(struct peer_entry));
}

/* The NICs beyond the level, for a rank that uses GPUDirect RDMA by its own NICs. */
static uint32_t distant_nics(const struct peer_entry *entry)
{
    return entry->own & ~entry->gdr_nics ? 0 : entry->beyond_level;
}

uint32_t peer_table_distant_nics(const struct peer_table *table, int rank)
{
    return distant_nics(entry_at(table, rank));
}

void peer_table_nic_list(const struct peer_entry *entry, struct nic_list *list)
{
    *list = (struct nic_list){.host = entry->host,
                              .net_namespace = entry->net_namespace,
                              .count = entry->nic_count,
                              .own = entry->own,
                              .assigned = entry->assigned,
                              .refused = entry->refused,
                              .same_rail_only = entry->same_rail_only};
    memcpy(list->distances, entry->distances, sizeof list->distances);
    memcpy(list->nics, entry->nics, entry->nic_count * sizeof(struct nic));
}

static muster_status fill_entry(const struct peer_table *table, const struct network_config *config,
                                struct peer_entry *entry, muster_error *error)
{
    struct ip_interface found[IP_MAX_INTERFACES];
    int count = 0;
    TRY(ip_interfaces(config->settings, found, &count, error));
    entry->nic_count = (uint8_t)table->provider->nic_count;
    entry->address_count = (uint8_t)count;
    for (int i = 0; i < count; i++) {
        addresses_of(entry)[i] = found[i].address;
        entry->last_resorts |= (uint32_t)found[i].last_resort << i;
    }
    const struct net_provider *provider = table->provider;
    entry->host = config->host;
    entry->net_namespace = host_net_namespace();
    entry->conns = (uint8_t)size_min((uint64_t)provider->conns_per_pair, MAX_CONNS_PER_PAIR);
    entry->threaded = provider->threads > 0;
    entry->same_rail_only = config->settings->cross_nic == 0;
    for (int i = 0; i < provider->nic_count; i++) {
        entry->nics[i] = provider->nics[i];
        entry->distances[i] =
            topology_nic_distance(config->topology, config->gpu_bus, provider->nics[i].bus);
        muster_error why;
        if (config->gpu_bus && table->ops->reaches_gpu(table->provider, i, entry->distances[i],
                                                       config->gpu_has_dma_buf, &why))
            entry->gdr_nics |= 1U << i;
        entry->beyond_level |= (uint32_t)(entry->distances[i] > config->settings->gdr_level) << i;
    }
    return MUSTER_OK;
}

static muster_status check_entries(const struct peer_table *table, muster_error *error)
{
    for (int rank = 0; rank < table->ranks; rank++) {
        struct peer_entry *entry = entry_at(table, rank);
        if (entry->nic_count == 0 || entry->nic_count > MAX_NICS ||
            entry_size(entry->nic_count, entry->address_count) > table->entry_bytes ||
            (!table->rdma && entry->conns <= entry->threaded) ||
            entry->conns > MAX_CONNS_PER_PAIR || entry->address_count > IP_MAX_INTERFACES)
            return FAIL(error, MUSTER_PEER, "rank %d described its NICs wrongly", rank);
        for (int i = 0; i < entry->nic_count; i++)
            entry->nics[i].name[NIC_NAME_SIZE - 1] = entry->nics[i].bus[BUS_ID_SIZE - 1] = '\0';
    }
    return MUSTER_OK;
}

static muster_status assign_host_nics(const struct peer_table *table, struct nic_health *health,
                                      muster_error *error)
{
    const uint64_t host = entry_at(table, table->rank)->host;
    size_t local_ranks = 1;
    for (int rank = 0; rank < table->ranks; rank++)
        local_ranks += rank != table->rank && entry_at(table, rank)->host == host;
    int count = 0, mine = 0;
    struct nic_list *lists = calloc(local_ranks, sizeof *lists);
    struct nic_list **order = calloc(local_ranks, sizeof(struct nic_list *));
    const bool allocated = lists && order;
    for (int rank = 0; rank < table->ranks && allocated; rank++) {
        if (entry_at(table, rank)->host != host)
            continue;
        if (rank == table->rank)
            mine = count;
        peer_table_nic_list(entry_at(table, rank), &lists[count]);
        order[count] = &lists[count];
        count++;
    }
    if (allocated) {
        nics_assign(order, count);
        nic_health_compute(order, count, mine, health);
        host_name(health->host);
        SET_TEXT(health->faulty, table->provider->faulty);
        SET_TEXT(health->faulty_nics, table->provider->faulty_nics);
    }
    free(order);
    free(lists);
    return allocated ? MUSTER_OK : FAIL_MEMORY(error, "no memory to divide the NICs");
}

static void read_nic_health(struct peer_table *table, struct nic_health *healths,
                            struct network_facts *facts)
{
    uint64_t mbps = UINT32_MAX, host_mbps = UINT32_MAX;
    for (int rank = 0; rank < table->ranks; rank++) {
        struct nic_health *health = &healths[rank];
        health->host[sizeof health->host - 1] = health->faulty[sizeof health->faulty - 1] =
            health->slow[sizeof health->slow - 1] =
                health->faulty_nics[sizeof health->faulty_nics - 1] = '\0';
        entry_at(table, rank)->own = health->own;
        entry_at(table, rank)->assigned = health->assigned;
        mbps = size_min(mbps, health->mbps);
        host_mbps = size_min(host_mbps, health->rails.mbps);
    }
    table->provider->standby_nics = ~healths[table->rank].own;
    facts->gbps = (double)mbps / MEGABITS_PER_GIGABYTE;
    facts->host_gbps = (double)host_mbps / MEGABITS_PER_GIGABYTE;
    muster_error note;
    if (table->rdma) {
        facts->degraded |= nic_health_find_fault(healths, table->ranks, &note);
        nic_health_record(healths, table->ranks, table->facts);
    } else {
        facts->degraded |= down_interfaces_report(healths, table->ranks, table->facts, &note);
    }
    SET_TEXT(facts->warnings[NETWORK_WARNING_PORTS], note.text);
}

static muster_status gather_nic_health(struct peer_table *table,
                                       const struct network_config *config,
                                       struct network_facts *facts, muster_error *error)
{
    struct nic_health mine;
    TRY(assign_host_nics(table, &mine, error));
    if (!table->rdma)
        TRY(down_interfaces_find(table, config->settings, &mine, error));
    struct nic_health *healths = calloc((size_t)table->ranks, sizeof *healths);
    if (!healths)
        return FAIL_MEMORY(error, "no memory for the ranks' NICs");
    const muster_status status =
        bootstrap_all_gather(config->bootstrap, &mine, sizeof mine, healths, error);
    if (status == MUSTER_OK)
        read_nic_health(table, healths, facts);
    free(healths);
    return status;
}

static void check_own_nics(const struct peer_table *table, const struct network_config *config,
                           struct network_facts *facts)
{
    const struct peer_entry *entry = entry_at(table, table->rank);
    facts->gpu_direct = config->gpu_bus != NULL;
    for (int i = 0; i < entry->nic_count; i++) {
        const bool own = entry->own >> i & 1;
        log_line(config->log, LOG_INFO, "NIC %s: %s", entry->nics[i].name,
                 own ? "this rank sends by it" : "stands by");
        muster_error why;
        if (own && facts->gpu_direct &&
            !table->ops->reaches_gpu(table->provider, i, entry->distances[i],
                                     config->gpu_has_dma_buf, &why)) {
            facts->gpu_direct = false;
            SET_TEXT(facts->no_gdr_reason, why.text);
            const int level = config->settings->gdr_level;
            const bool forbidden =
                level == PCI_LOC ||
                (entry->distances[i] > level ? entry->distances[i] <= PCI_PXB
                                             : config->settings->dma_buf == FEATURE_OFF);
            facts->no_gdr_source = forbidden ? SOURCE_SETTING : SOURCE_UNSUPPORTED;
        }
    }
}

static muster_status gather_entries(struct peer_table *table, const struct peer_entry *mine,
                                    muster_error *error)
{
    int64_t bytes = (int64_t)entry_size(mine->nic_count, mine->address_count);
    TRY(bootstrap_max(table->bootstrap, &bytes, error));
    table->entry_bytes = size_min(bytes, entry_size(MAX_NICS, IP_MAX_INTERFACES));
    table->entries = calloc((size_t)table->ranks, table->entry_bytes);
    if (!table->entries)
        return FAIL_MEMORY(error, "no memory for the ranks' NICs");
    TRY(bootstrap_all_gather(table->bootstrap, mine, table->entry_bytes, table->entries, error));
    return check_entries(table, error);
}

muster_status peer_table_open(struct peer_table *table, const struct network_config *config,
                              uint16_t port, struct network_facts *facts, muster_error *error)
{
    const struct bootstrap_config *job = bootstrap_config(config->bootstrap);
    *table = (struct peer_table){.rank = job->rank,
                                 .ranks = job->ranks,
                                 .facts = config->facts,
                                 .bootstrap = config->bootstrap};
    *facts = (struct network_facts){0};
    TRY(net_select_provider(table, config, facts, error));
    struct peer_entry *mine = calloc(1, entry_size(MAX_NICS, IP_MAX_INTERFACES));
    if (!mine)
        return FAIL_MEMORY(error, "no memory for the ranks' NICs");
    mine->port = port;
    muster_status status = fill_entry(table, config, mine, error);
    if (status == MUSTER_OK)
        status = gather_entries(table, mine, error);
    free(mine);
    TRY(status);
    TRY(gather_nic_health(table, config, facts, error));
    log_line(config->log, LOG_INFO, "network: %s; listening at port %u", facts->transport, port);
    check_own_nics(table, config, facts);
    return MUSTER_OK;
}

/* One NIC of a rank, and the peer that it concerns. */
struct nic_issue {
    uint32_t nics; /* a bit for each; 0 if the rank has nothing to tell */
    int32_t peer;
    uint32_t has_mirror;
};

/* The first peer on another host that this rank sends to by a NIC that is not its own. */
static struct nic_issue find_borrowed_nic(const struct peer_table *table)
{
    const struct peer_entry *mine = entry_at(table, table->rank);
    for (int peer = 0; peer < table->ranks; peer++) {
        if (entry_at(table, peer)->host == mine->host)
            continue;
        struct nic_pair_list pair_list;
        peer_table_nic_pairs(table, peer, &pair_list);
        const int end = table->rank > peer;
        for (const struct nic_pair *pair = pair_list.pairs;
             pair < pair_list.pairs + pair_list.count; pair++)
            if (pair->sends[end] && !(mine->own >> pair->nics[end] & 1))
                return (struct nic_issue){1U << pair->nics[end], .peer = peer};
    }
    return (struct nic_issue){0};
}

static void record_issue(const struct peer_table *table, enum network_warning kind, int rank,
                         int peer, const char *nic)
{
    static const struct {
        enum fallback_kind kind;
        enum fact_source source;
        const char *text;
    } facts[NETWORK_WARNING_COUNT] = {
        [NETWORK_WARNING_GDR_REFUSED] = {FALLBACK_NO_STANDBY_NIC, SOURCE_HARDWARE,
                                         "a standby NIC refuses the GPU's memory"},
        [NETWORK_WARNING_GDR_LEVEL] =
            {FALLBACK_NO_STANDBY_NIC, SOURCE_UNSUPPORTED,
             "a standby NIC is beyond NCCL_NET_GDR_LEVEL, and has no host memory to stage in"},
        [NETWORK_WARNING_OTHER_NIC] = {FALLBACK_OTHER_NIC, SOURCE_UNSUPPORTED,
                                       "the rank's own NIC has no partner at the peer"}};
    struct run_fact fact = run_fact_make(FACT_FALLBACK, facts[kind].kind, facts[kind].source, rank,
                                         "%s", facts[kind].text);
    fact.peer = kind == NETWORK_WARNING_OTHER_NIC ? peer : -1;
    SET_TEXT(fact.nic, nic);
    fact_list_add(table->facts, fact);
}

/* Says how many ranks have an issue, and gives the first as an example. */
static void summarize_issues(const struct peer_table *table, const struct nic_issue *issues,
                             enum network_warning kind, struct network_facts *facts)
{
    int count = 0, first = 0;
    const char *nic = NULL;
    for (int rank = table->ranks - 1; rank >= 0; rank--) {
        const struct peer_entry *entry = entry_at(table, rank);
        if (!issues[rank].nics || __builtin_ctz(issues[rank].nics) >= entry->nic_count)
            continue;
        count++;
        first = rank;
        nic = entry->nics[__builtin_ctz(issues[rank].nics)].name;
        record_issue(table, kind, rank, issues[rank].peer, nic);
    }
    if (nic && kind == NETWORK_WARNING_GDR_REFUSED)
        snprintf(facts->warnings[kind], sizeof facts->warnings[kind],
                 "%d of %d ranks do without a standby NIC that refuses their GPU's memory, as rank "
                 "%d without %s",
                 count, table->ranks, first, nic);
    else if (nic && kind == NETWORK_WARNING_GDR_LEVEL)
        snprintf(
            facts->warnings[kind], sizeof facts->warnings[kind],
            "%d of %d ranks cannot fail over to NICs beyond NCCL_NET_GDR_LEVEL, as rank %d to %s; "
            "they have no host memory to stage in, which may need `ulimit -l unlimited`",
            count, table->ranks, first, nic);
    else if (nic)
        snprintf(facts->warnings[kind], sizeof facts->warnings[kind],
                 "%d of %d ranks must send by a NIC that is not their own, which has no partner at "
                 "the peer: rank %d to rank %d by %s",
                 count, table->ranks, first, issues[first].peer, nic);
}

muster_status peer_table_check_nics(struct peer_table *table, bool has_mirror,
                                    struct network_facts *facts, muster_error *error)
{
    struct bootstrap *bootstrap = table->bootstrap;
    struct nic_issue all[table->ranks];
    struct nic_issue mine = {.nics = table->provider->refused, .has_mirror = has_mirror};
    TRY(bootstrap_all_gather(bootstrap, &mine, sizeof mine, all, error));
    for (int rank = 0; rank < table->ranks; rank++) {
        entry_at(table, rank)->refused = all[rank].nics;
        entry_at(table, rank)->mirrored =
            all[rank].has_mirror ? peer_table_distant_nics(table, rank) & ~all[rank].nics : 0;
        all[rank].nics &= ~peer_table_distant_nics(table, rank);
    }
    summarize_issues(table, all, NETWORK_WARNING_GDR_REFUSED, facts);

    for (int rank = 0; rank < table->ranks; rank++) {
        const struct peer_entry *entry = entry_at(table, rank);
        all[rank].nics = entry->refused & peer_table_distant_nics(table, rank);
        if (entry->mirrored)
            SET_TEXT(facts->warnings[NETWORK_WARNING_GDR_LEVEL],
                     "If a rail fails, NICs beyond NCCL_NET_GDR_LEVEL may take its traffic, which "
                     "is then copied through host memory");
    }
    summarize_issues(table, all, NETWORK_WARNING_GDR_LEVEL, facts);

    mine = find_borrowed_nic(table);
    TRY(bootstrap_all_gather(bootstrap, &mine, sizeof mine, all, error));
    summarize_issues(table, all, NETWORK_WARNING_OTHER_NIC, facts);
    return MUSTER_OK;
}

void peer_table_close(struct peer_table *table)
{
    if (table->provider)
        table->ops->close(table->provider);
    free(table->entries);
}

/*
 * Returns whether the link is staged. That is decided before GPU memory is registered, so it does
 * not depend on which NICs refuse that memory. A staged link can use those NICs too.
 */
static bool find_pairs(const struct peer_table *table, int peer,
                       const struct peer_entry *entries[2], struct nic_pair_list *pair_list)
{
    struct nic_list lists[2];
    for (int end = 0; end < 2; end++) {
        entries[end] = entry_at(table, end == (table->rank > peer) ? table->rank : peer);
        peer_table_nic_list(entries[end], &lists[end]);
        lists[end].refused = 0;
    }
    pair_list->count = nic_pairs_between(&lists[0], &lists[1], table->rdma, pair_list->pairs);
    for (const struct nic_pair *pair = pair_list->pairs; pair < pair_list->pairs + pair_list->count;
         pair++)
        for (int end = 0; end < 2; end++)
            if ((pair->sends[0] || pair->sends[1]) &&
                distant_nics(entries[end]) >> pair->nics[end] & 1)
                return true;
    lists[0].refused = entries[0]->refused;
    lists[1].refused = entries[1]->refused;
    if (lists[0].refused || lists[1].refused)
        pair_list->count = nic_pairs_between(&lists[0], &lists[1], table->rdma, pair_list->pairs);
    return false;
}

bool peer_table_is_staged(const struct peer_table *table, int peer)
{
    const struct peer_entry *entries[2];
    struct nic_pair_list pair_list;
    return find_pairs(table, peer, entries, &pair_list);
}

static uint64_t conns_wanted(const struct peer_entry *entry, int nic)
{
    return entry->conns ? entry->conns : entry->nics[nic].infiniband ? INFINIBAND_QPS : ROCE_QPS;
}

/* A fabric that joins its rails must never need a mirror, whose copies depend on the GPU's driver.
 */
static void mark_awaited_pairs(const struct peer_entry *const entries[2],
                               struct nic_pair_list *pair_list)
{
    struct nic_pair *const pairs = pair_list->pairs;
    bool needs_mirror = false;
    for (int i = 0; i < pair_list->count; i++)
        for (int end = 0; end < 2; end++)
            needs_mirror |= entries[end]->mirrored >> pairs[i].nics[end] & 1;
    for (int i = 0; i < pair_list->count; i++)
        pairs[i].awaited = pairs[i].tentative && needs_mirror;
}

void peer_table_nic_pairs(const struct peer_table *table, int peer, struct nic_pair_list *pair_list)
{
    const struct peer_entry *entries[2];
    if (!find_pairs(table, peer, entries, pair_list))
        mark_awaited_pairs(entries, pair_list);
    pair_list->threaded = entries[0]->threaded && entries[1]->threaded;

    /* On loopback the sending thread does all the work, so more streams only add system calls. */
    const bool one_stream = !table->rdma && !pair_list->threaded &&
                            entries[0]->net_namespace == entries[1]->net_namespace;
    uint64_t conns = one_stream ? 1 : MAX_CONNS_PER_PAIR;

    /* Each stream is a descriptor, and in a large job many peers keep the threads busy. */
    if (!table->rdma)
        conns = size_min(conns, size_max(2, STREAMS_PER_RANK / table->ranks));
    for (int i = 0; i < pair_list->count; i++) {
        const uint8_t *nics = pair_list->pairs[i].nics;
        pair_list->conns[i] = (uint8_t)size_min(
            conns, size_min(conns_wanted(entries[0], nics[0]), conns_wanted(entries[1], nics[1])));
        pair_list->mbps[i] =
            (uint32_t)size_min(entries[0]->nics[nics[0]].mbps, entries[1]->nics[nics[1]].mbps);
    }
}

enum address_class { ADDRESS_IN_SUBNET, ADDRESS_ROUTED, ADDRESS_LAST_RESORT, ADDRESS_OF_OWN_HOST };

static enum address_class class_of(const struct peer_entry *mine, const struct peer_entry *theirs,
                                   int index)
{
    const struct ip_address *address = &addresses_of(theirs)[index];
    bool is_own = ip_is_loopback(address), in_subnet = false;
    for (int i = 0; i < mine->address_count; i++) {
        is_own |= memcmp(&addresses_of(mine)[i], address, sizeof *address) == 0;
        in_subnet |= ip_same_subnet(&addresses_of(mine)[i], address);
    }
    if (is_own && mine->net_namespace != theirs->net_namespace)
        return ADDRESS_OF_OWN_HOST;
    if (theirs->last_resorts >> index & 1)
        return ADDRESS_LAST_RESORT;
    return in_subnet ? ADDRESS_IN_SUBNET : ADDRESS_ROUTED;
}

void peer_table_add_targets(const struct peer_table *table, int peer, uint16_t port,
                            struct dialer *dialer)
{
    const struct peer_entry *mine = entry_at(table, table->rank), *theirs = entry_at(table, peer);
    for (enum address_class wanted = ADDRESS_IN_SUBNET; wanted < ADDRESS_OF_OWN_HOST; wanted++)
        for (int i = 0; i < theirs->address_count; i++)
            if (class_of(mine, theirs, i) == wanted)
                dialer_add(dialer, &addresses_of(theirs)[i], port, NULL, NULL);
}
