/* Swapping cards, and what follows from them. Each rank works out only its own host's NICs. */
#include "transport/net/peer_table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"
#include "topology/topology.h"
#include "transport/net/nic/down_interfaces.h"

enum { STREAMS_PER_RANK = 640 };

#define SET_TEXT(field, text) snprintf(field, sizeof(field), "%.*s", (int)sizeof(field) - 1, text)

static struct card *card_at(const struct roster *roster, int rank)
{
    return (struct card *)(roster->cards + (size_t)rank * roster->card_bytes);
}

const struct card *roster_card(const struct roster *roster, int rank)
{
    return card_at(roster, rank);
}

void card_expand(const struct card *card, struct nic_list *list)
{
    *list = (struct nic_list){.host = card->host,
                              .stack = card->stack,
                              .count = card->nic_count,
                              .own = card->own,
                              .assigned = card->assigned,
                              .refused = card->refused,
                              .same_rail_only = card->same_rail_only};
    memcpy(list->distances, card->distances, sizeof list->distances);
    memcpy(list->nics, card->nics, card->nic_count * sizeof(struct nic));
}

static muster_status fill_card(const struct roster *roster, const struct network_config *config,
                               struct card *card, muster_error *error)
{
    struct ip_interface found[IP_MAX_INTERFACES];
    int count = 0;
    TRY(ip_interfaces(config->settings, found, &count, error));
    card->address_count = (uint8_t)count;
    for (int i = 0; i < count; i++) {
        card->addresses[i] = found[i].address;
        card->last_resorts |= (uint32_t)found[i].last_resort << i;
    }
    const struct net_provider *provider = roster->provider;
    card->host = config->host;
    card->stack = host_net_namespace();
    card->conns = (uint8_t)size_min((uint64_t)provider->conns_per_pair, MAX_CONNS_PER_PAIR);
    card->threaded = provider->threads > 0;
    card->same_rail_only = config->settings->cross_nic == 0;
    card->nic_count = (uint8_t)provider->nic_count;
    for (int i = 0; i < provider->nic_count; i++) {
        card->nics[i] = provider->nics[i];
        card->distances[i] =
            topology_nic_distance(config->topology, config->gpu_bus, provider->nics[i].bus);
    }
    return MUSTER_OK;
}

static muster_status check_cards(const struct roster *roster, int most_nics, muster_error *error)
{
    for (int rank = 0; rank < roster->ranks; rank++) {
        struct card *card = card_at(roster, rank);
        if (card->nic_count == 0 || card->nic_count > most_nics || card->conns <= card->threaded ||
            card->conns > MAX_CONNS_PER_PAIR || card->address_count > IP_MAX_INTERFACES)
            return FAIL(error, MUSTER_PEER, "rank %d described its NICs wrongly", rank);
        for (int i = 0; i < card->nic_count; i++)
            card->nics[i].name[NIC_NAME_SIZE - 1] = card->nics[i].bus[BUS_ID_SIZE - 1] = '\0';
    }
    return MUSTER_OK;
}

static muster_status survey_host(const struct roster *roster, struct nic_health *health,
                                 muster_error *error)
{
    const uint64_t host = card_at(roster, roster->rank)->host;
    size_t neighbours = 1;
    for (int rank = 0; rank < roster->ranks; rank++)
        neighbours += rank != roster->rank && card_at(roster, rank)->host == host;
    int count = 0, mine = 0;
    struct nic_list *lists = calloc(neighbours, sizeof *lists);
    struct nic_list **order = calloc(neighbours, sizeof(struct nic_list *));
    const bool room = lists && order;
    for (int rank = 0; rank < roster->ranks && room; rank++) {
        if (card_at(roster, rank)->host != host)
            continue;
        if (rank == roster->rank)
            mine = count;
        card_expand(card_at(roster, rank), &lists[count]);
        order[count] = &lists[count];
        count++;
    }
    if (room) {
        nics_assign(order, count);
        nic_health_compute(order, count, mine, health);
        host_name(health->host);
        SET_TEXT(health->faulty, roster->provider->faulty);
        SET_TEXT(health->faulty_nics, roster->provider->faulty_nics);
    }
    free(order);
    free(lists);
    return room ? MUSTER_OK : FAIL_MEMORY(error, "no memory to divide the NICs");
}

static void read_surveys(struct roster *roster, struct nic_health *healths,
                         struct network_facts *facts)
{
    uint64_t mbps = UINT32_MAX, host_mbps = UINT32_MAX;
    for (int rank = 0; rank < roster->ranks; rank++) {
        struct nic_health *health = &healths[rank];
        health->host[sizeof health->host - 1] = health->faulty[sizeof health->faulty - 1] =
            health->slow[sizeof health->slow - 1] =
                health->faulty_nics[sizeof health->faulty_nics - 1] = '\0';
        card_at(roster, rank)->own = health->own;
        card_at(roster, rank)->assigned = health->assigned;
        mbps = size_min(mbps, health->mbps);
        host_mbps = size_min(host_mbps, health->rails.mbps);
    }
    roster->provider->standby_nics = ~healths[roster->rank].own;
    facts->gbps = (double)mbps / MEGABITS_PER_GIGABYTE;
    facts->host_gbps = (double)host_mbps / MEGABITS_PER_GIGABYTE;
    muster_error note;
    if (roster->rdma) {
        facts->degraded |= nic_health_find_fault(healths, roster->ranks, &note);
        nic_health_record(healths, roster->ranks, roster->facts);
    } else {
        facts->degraded |= down_interfaces_report(healths, roster->ranks, roster->facts, &note);
    }
    SET_TEXT(facts->warnings[NETWORK_WARNING_PORTS], note.text);
}

static muster_status swap_surveys(struct roster *roster, const struct network_config *config,
                                  struct network_facts *facts, muster_error *error)
{
    struct nic_health mine;
    TRY(survey_host(roster, &mine, error));
    if (!roster->rdma)
        TRY(down_interfaces_find(roster, config->settings, &mine, error));
    struct nic_health *healths = calloc((size_t)roster->ranks, sizeof *healths);
    if (!healths)
        return FAIL_MEMORY(error, "no memory for the ranks' NICs");
    const muster_status status =
        bootstrap_all_gather(config->bootstrap, &mine, sizeof mine, healths, error);
    if (status == MUSTER_OK)
        read_surveys(roster, healths, facts);
    free(healths);
    return status;
}

static void judge_own_nics(const struct roster *roster, const struct network_config *config,
                           struct network_facts *facts)
{
    const struct card *card = card_at(roster, roster->rank);
    facts->gpu_direct = config->gpu_bus != NULL;
    for (int i = 0; i < card->nic_count; i++) {
        const bool own = card->own >> i & 1;
        log_line(config->log, LOG_INFO, "NIC %s: %s", card->nics[i].name,
                 own ? "this rank sends by it" : "stands by");
        muster_error why;
        if (own && facts->gpu_direct &&
            !roster->ops->reaches_gpu(roster->provider, i, card->distances[i],
                                      config->gpu_has_dma_buf, &why)) {
            facts->gpu_direct = false;
            SET_TEXT(facts->no_gdr_reason, why.text);
            const int level = config->settings->gdr_level;
            const bool forbidden =
                level == PCI_LOC || (card->distances[i] > level && card->distances[i] <= PCI_PXB);
            facts->no_gdr_source = forbidden ? SOURCE_SETTING : SOURCE_UNSUPPORTED;
        }
    }
}

muster_status roster_open(struct roster *roster, const struct network_config *config,
                          const struct wire_token *secret, uint16_t port,
                          struct network_facts *facts, muster_error *error)
{
    const struct bootstrap_config *job = bootstrap_config(config->bootstrap);
    *roster = (struct roster){.rank = job->rank, .ranks = job->ranks, .facts = config->facts};
    *facts = (struct network_facts){0};
    int most_nics = 0;
    TRY(net_select_provider(roster, config, facts, &most_nics, error));
    roster->card_bytes = size_round_up(sizeof(struct card) + (size_t)most_nics * sizeof(struct nic),
                                       _Alignof(struct card));
    /* This rank's own card lies after the others, while they are swapped. */
    roster->cards = calloc((size_t)roster->ranks + 1, roster->card_bytes);
    if (!roster->cards)
        return FAIL_MEMORY(error, "no memory for the ranks' NICs");
    struct card *mine = card_at(roster, roster->ranks);
    mine->secret = *secret;
    mine->port = port;
    TRY(fill_card(roster, config, mine, error));
    TRY(bootstrap_all_gather(config->bootstrap, mine, roster->card_bytes, roster->cards, error));
    TRY(check_cards(roster, most_nics, error));
    TRY(swap_surveys(roster, config, facts, error));
    log_line(config->log, LOG_INFO, "network: %s; listening at port %u", facts->transport, port);
    judge_own_nics(roster, config, facts);
    return MUSTER_OK;
}

/* One NIC of a rank, and the peer that it concerns. */
struct finding {
    uint32_t nics; /* a bit for each; 0 if the rank has nothing to tell */
    int32_t peer;
};

/* The first peer on another host that this rank sends to by a NIC that is not its own. */
static struct finding find_detour(const struct roster *roster)
{
    const struct card *mine = card_at(roster, roster->rank);
    for (int peer = 0; peer < roster->ranks; peer++) {
        if (card_at(roster, peer)->host == mine->host)
            continue;
        struct nic_pair_list pair_list;
        roster_nic_pairs(roster, peer, &pair_list);
        const int end = roster->rank > peer;
        for (const struct nic_pair *pair = pair_list.pairs;
             pair < pair_list.pairs + pair_list.count; pair++)
            if (pair->sends[end] && !(mine->own >> pair->nics[end] & 1))
                return (struct finding){1U << pair->nics[end], peer};
    }
    return (struct finding){0};
}

static void record_finding(const struct roster *roster, enum network_warning kind, int rank,
                           int peer, const char *nic)
{
    const bool refuses = kind == NETWORK_WARNING_GDR_REFUSED;
    struct run_fact fact =
        refuses ? run_fact_make(FACT_FALLBACK, FALLBACK_NO_STANDBY_NIC, SOURCE_HARDWARE, rank,
                                "a standby NIC refuses the GPU's memory")
                : run_fact_make(FACT_FALLBACK, FALLBACK_OTHER_NIC, SOURCE_UNSUPPORTED, rank,
                                "the rank's own NIC has no partner at the peer");
    fact.peer = refuses ? -1 : peer;
    SET_TEXT(fact.nic, nic);
    fact_list_add(roster->facts, fact);
}

/* Says how many ranks have a finding, and gives the first as an example. */
static void remark_on(const struct roster *roster, const struct finding *findings,
                      enum network_warning kind, struct network_facts *facts)
{
    int count = 0, first = 0;
    const char *nic = NULL;
    for (int rank = roster->ranks - 1; rank >= 0; rank--) {
        const struct card *card = card_at(roster, rank);
        if (!findings[rank].nics || __builtin_ctz(findings[rank].nics) >= card->nic_count)
            continue;
        count++;
        first = rank;
        nic = card->nics[__builtin_ctz(findings[rank].nics)].name;
        record_finding(roster, kind, rank, findings[rank].peer, nic);
    }
    if (nic && kind == NETWORK_WARNING_GDR_REFUSED)
        snprintf(facts->warnings[kind], sizeof facts->warnings[kind],
                 "%d of %d ranks do without a standby NIC that refuses their GPU's memory, as rank "
                 "%d without %s",
                 count, roster->ranks, first, nic);
    else if (nic)
        snprintf(facts->warnings[kind], sizeof facts->warnings[kind],
                 "%d of %d ranks must send by a NIC that is not their own, which has no partner at "
                 "the peer: "
                 "rank %d to rank %d by %s",
                 count, roster->ranks, first, findings[first].peer, nic);
}

static muster_status swap_findings(struct roster *roster, struct bootstrap *bootstrap,
                                   struct finding *all, struct network_facts *facts,
                                   muster_error *error)
{
    struct finding mine = {.nics = roster->provider->refused};
    TRY(bootstrap_all_gather(bootstrap, &mine, sizeof mine, all, error));
    for (int rank = 0; rank < roster->ranks; rank++)
        card_at(roster, rank)->refused = all[rank].nics;
    remark_on(roster, all, NETWORK_WARNING_GDR_REFUSED, facts);

    mine = find_detour(roster);
    TRY(bootstrap_all_gather(bootstrap, &mine, sizeof mine, all, error));
    remark_on(roster, all, NETWORK_WARNING_OTHER_NIC, facts);
    return MUSTER_OK;
}

muster_status roster_review(struct roster *roster, struct bootstrap *bootstrap,
                            struct network_facts *facts, muster_error *error)
{
    struct finding *all = calloc((size_t)roster->ranks, sizeof *all);
    if (!all)
        return FAIL_MEMORY(error, "no memory for the ranks' NICs");
    const muster_status status = swap_findings(roster, bootstrap, all, facts, error);
    free(all);
    return status;
}

void roster_close(struct roster *roster)
{
    if (roster->provider)
        roster->ops->close(roster->provider);
    free(roster->cards);
}

void roster_nic_pairs(const struct roster *roster, int peer, struct nic_pair_list *pair_list)
{
    const bool lower = roster->rank < peer;
    const struct card *cards[2] = {card_at(roster, lower ? roster->rank : peer),
                                   card_at(roster, lower ? peer : roster->rank)};
    struct nic_list lists[2];
    card_expand(cards[0], &lists[0]);
    card_expand(cards[1], &lists[1]);
    pair_list->count = nic_pairs_between(&lists[0], &lists[1], roster->rdma, pair_list->pairs);
    pair_list->threaded = cards[0]->threaded && cards[1]->threaded;

    /* Within one IP stack the sending thread does all the work, so more streams only add calls. */
    const bool one_stream =
        !roster->rdma && !pair_list->threaded && cards[0]->stack == cards[1]->stack;
    uint64_t conns = one_stream ? 1 : size_min(cards[0]->conns, cards[1]->conns);

    /* Each stream is a descriptor, and in a large job many peers keep the threads busy. */
    if (!roster->rdma)
        conns = size_min(conns, size_max(2, STREAMS_PER_RANK / roster->ranks));
    for (int i = 0; i < pair_list->count; i++) {
        const uint8_t *nics = pair_list->pairs[i].nics;
        pair_list->conns[i] = (uint8_t)conns;
        pair_list->mbps[i] =
            (uint32_t)size_min(cards[0]->nics[nics[0]].mbps, cards[1]->nics[nics[1]].mbps);
    }
}

enum door_merit { DOOR_IN_SUBNET, DOOR_ROUTED, DOOR_LAST_RESORT, DOOR_LEADS_HOME };

static enum door_merit merit_of(const struct card *mine, const struct card *theirs, int index)
{
    const struct ip_address *address = &theirs->addresses[index];
    bool home = ip_is_loopback(address), near = false;
    for (int i = 0; i < mine->address_count; i++) {
        home |= memcmp(&mine->addresses[i], address, sizeof *address) == 0;
        near |= ip_same_subnet(&mine->addresses[i], address);
    }
    if (home && mine->stack != theirs->stack)
        return DOOR_LEADS_HOME;
    if (theirs->last_resorts >> index & 1)
        return DOOR_LAST_RESORT;
    return near ? DOOR_IN_SUBNET : DOOR_ROUTED;
}

int roster_doors(const struct roster *roster, int peer, struct ip_address doors[MAX_NICS])
{
    const struct card *mine = card_at(roster, roster->rank), *theirs = card_at(roster, peer);
    int count = 0;
    for (enum door_merit merit = DOOR_IN_SUBNET; merit < DOOR_LEADS_HOME; merit++)
        for (int i = 0; i < theirs->address_count; i++)
            if (merit_of(mine, theirs, i) == merit)
                doors[count++] = theirs->addresses[i];
    return count;
}
