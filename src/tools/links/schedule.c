/* Packing ties into rounds. */
#include "tools/links/schedule.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"

/* Players meet when their numbers add up to the day. One more takes whoever would meet itself. */
int schedule_opponent(int players, int day, int player)
{
    const int days = schedule_days(players);
    if (player == days)
        return day * (days + 1) / 2 % days;
    const int opponent = (day + days - player) % days;
    return opponent == player && days < players ? days : opponent;
}

/* The ports of one card take turns, unless its PCIe link can carry all of them at once. */
static int card_of(const struct mesh *mesh, int nic)
{
    const struct mesh_nic *port = &mesh->nics[nic];
    const size_t length = strcspn(port->nic.bus, ".");
    int first = nic;
    double gbps = 0;
    for (int other = mesh->nic_count - 1; other >= 0 && length > 0; other--) {
        const struct mesh_nic *twin = &mesh->nics[other];
        if (mesh->ranks[twin->rank].host != mesh->ranks[port->rank].host || !twin->is_rail ||
            strncmp(twin->nic.bus, port->nic.bus, length) != 0)
            continue;
        first = other;
        gbps += (double)twin->nic.mbps / MEGABITS_PER_GIGABYTE;
    }
    return gbps > USABLE_PCIE * port->pci_gbps ? first : nic;
}

/* `busy_until` is by unit, then by host, and then by NIC card. `cards` is by NIC. */
static bool take_place(const struct mesh *mesh, const struct tie *tie, const int *cards,
                       int *busy_until)
{
    const struct mesh_rank *ends[2] = {&mesh->ranks[tie->ranks[0]], &mesh->ranks[tie->ranks[1]]};
    int needs[4] = {ends[0]->unit, ends[1]->unit}, count = 2;
    for (int end = 0; end < 2 && tie->kind == TIE_RAIL; end++)
        needs[count++] = mesh->rank_count + mesh->host_count + cards[tie->nics[end]];
    if (tie->kind != TIE_RAIL && tie->medium != MEDIUM_NVLINK)
        needs[count++] = mesh->rank_count + ends[0]->host;
    for (int i = 0; i < count; i++)
        if (busy_until[needs[i]] > mesh->rounds)
            return false;
    for (int i = 0; i < count; i++)
        busy_until[needs[i]] = mesh->rounds + 1;
    return true;
}

/* Opening a pair's communicator runs kernels that wait for each other, and allocates. */
static void set_waves(struct mesh *mesh)
{
    mesh->waves = 1;
    for (struct tie *tie = mesh->ties; tie < mesh->ties + mesh->tie_count; tie++) {
        const int host = mesh->ranks[tie->ranks[0]].host;
        tie->wave = 0;
        for (int i = (int)(tie - mesh->ties) - 1; i >= 0 && tie->kind == TIE_PAIR; i--) {
            if (mesh->ranks[mesh->ties[i].ranks[0]].host != host)
                break;
            tie->wave += mesh->ties[i].round == tie->round;
        }
        mesh->waves = tie->wave < mesh->waves ? mesh->waves : tie->wave + 1;
    }
}

muster_status schedule_rounds(struct mesh *mesh, muster_error *error)
{
    const size_t places = (size_t)mesh->rank_count + mesh->host_count + mesh->nic_count;
    int *busy_until = calloc(places + mesh->nic_count, sizeof *busy_until);
    if (!busy_until)
        return FAIL(error, MUSTER_NO_MEMORY, "no memory for the schedule");
    int *const cards = busy_until + places;
    for (int nic = 0; nic < mesh->nic_count; nic++)
        cards[nic] = card_of(mesh, nic);
    struct tie *const end = mesh->ties + mesh->tie_count;
    for (struct tie *tie = mesh->ties; tie < end; tie++)
        tie->round = -1;

    /* Kinds do not mix, or like links would be measured beside unlike neighbours. */
    mesh->rounds = 0;
    for (enum tie_kind kind = 0; kind < TIE_KINDS;) {
        bool placed = false;
        for (struct tie *tie = mesh->ties; tie < end; tie++) {
            if (tie->kind != kind || tie->round >= 0 || !take_place(mesh, tie, cards, busy_until))
                continue;
            tie->round = mesh->rounds;
            placed = true;
        }
        mesh->rounds += placed;
        kind += !placed;
    }
    free(busy_until);
    set_waves(mesh);
    return MUSTER_OK;
}
