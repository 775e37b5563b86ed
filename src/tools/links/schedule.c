/* Packing links into rounds. */
#include "tools/links/schedule.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"

/* Two members are paired when their numbers add up to the round. With an even count, the last
 * member takes the member that would be paired with itself. */
int schedule_partner(int member_count, int round, int member)
{
    const int rounds = schedule_pairing_rounds(member_count);
    if (member == rounds)
        return round * (rounds + 1) / 2 % rounds;
    const int partner = (round + rounds - member) % rounds;
    return partner == member && rounds < member_count ? rounds : partner;
}

/* The ports of one card take turns, unless its PCIe link can carry all of them at once. */
static int card_of(const struct link_graph *graph, int nic)
{
    const struct graph_nic *port = &graph->nics[nic];
    const size_t length = strcspn(port->nic.bus, ".");
    int first = nic;
    double gbps = 0;
    for (int other = graph->nic_count - 1; other >= 0 && length > 0; other--) {
        const struct graph_nic *other_port = &graph->nics[other];
        if (graph->ranks[other_port->rank].host != graph->ranks[port->rank].host ||
            !other_port->is_rail || strncmp(other_port->nic.bus, port->nic.bus, length) != 0)
            continue;
        first = other;
        gbps += (double)other_port->nic.mbps / MEGABITS_PER_GIGABYTE;
    }
    return gbps > USABLE_PCIE * port->pci_gbps ? first : nic;
}

/* `busy_until` is by GPU, then by host, and then by NIC card. `cards` is by NIC. */
static bool try_reserve(const struct link_graph *graph, const struct graph_link *link,
                        const int *cards, int *busy_until)
{
    const struct graph_rank *ends[2] = {&graph->ranks[link->ranks[0]],
                                        &graph->ranks[link->ranks[1]]};
    int needs[4] = {ends[0]->first_on_gpu, ends[1]->first_on_gpu}, count = 2;
    for (int end = 0; end < 2 && link->kind == LINK_RAIL; end++)
        needs[count++] = graph->rank_count + graph->host_count + cards[link->nics[end]];
    if (link->kind != LINK_RAIL && link->medium != MEDIUM_NVLINK)
        needs[count++] = graph->rank_count + ends[0]->host;
    for (int i = 0; i < count; i++)
        if (busy_until[needs[i]] > graph->rounds)
            return false;
    for (int i = 0; i < count; i++)
        busy_until[needs[i]] = graph->rounds + 1;
    return true;
}

static bool share_host(const struct link_graph *graph, const struct graph_link *one,
                       const struct graph_link *other)
{
    for (int i = 0; i < 4; i++)
        if (link_graph_host_at(graph, one, i / 2) == link_graph_host_at(graph, other, i % 2))
            return true;
    return false;
}

/* Whether two links are pairs of one host, or links between the hosts of one NVLink domain. */
static bool open_in_turns(const struct link_graph *graph, const struct graph_link *link,
                          const struct graph_link *other)
{
    if (link->kind == LINK_GPU_PAIR)
        return share_host(graph, link, other);
    return link->kind == LINK_MNNVL && other->kind == LINK_MNNVL &&
           link_graph_domain_of(graph, link) == link_graph_domain_of(graph, other);
}

/* Opening a pair's communicator runs kernels that wait for each other, and allocates. */
static void set_open_turns(struct link_graph *graph)
{
    graph->open_turns = 1;
    for (struct graph_link *link = graph->links; link < graph->links + graph->link_count; link++) {
        link->open_turn = 0;
        for (int i = (int)(link - graph->links) - 1;
             i >= 0 && open_in_turns(graph, link, &graph->links[i]); i--) {
            const struct graph_link *other = &graph->links[i];
            if (other->round == link->round && share_host(graph, link, other))
                link->open_turn = (int)size_max(link->open_turn, other->open_turn + 1);
        }
        graph->open_turns =
            link->open_turn < graph->open_turns ? graph->open_turns : link->open_turn + 1;
    }
}

muster_status schedule_rounds(struct link_graph *graph, muster_error *error)
{
    const size_t places = (size_t)graph->rank_count + graph->host_count + graph->nic_count;
    int *busy_until = calloc(places + graph->nic_count, sizeof *busy_until);
    if (!busy_until)
        return FAIL(error, MUSTER_NO_MEMORY, "no memory for the schedule");
    int *const cards = busy_until + places;
    for (int nic = 0; nic < graph->nic_count; nic++)
        cards[nic] = card_of(graph, nic);
    struct graph_link *const end = graph->links + graph->link_count;
    for (struct graph_link *link = graph->links; link < end; link++)
        link->round = -1;

    /* A round has one kind of link, so that similar links are measured under similar load. */
    graph->rounds = 0;
    for (enum link_kind kind = 0; kind < LINK_KINDS;) {
        bool placed = false;
        for (struct graph_link *link = graph->links; link < end; link++) {
            if (link->kind != kind || link->round >= 0 ||
                !try_reserve(graph, link, cards, busy_until))
                continue;
            link->round = graph->rounds;
            placed = true;
        }
        graph->rounds += placed;
        kind += !placed;
    }
    free(busy_until);
    set_open_turns(graph);
    return MUSTER_OK;
}
