/* Meeting the other processes, and dividing the GPUs. Processes may hold unequal numbers. */
#include "tools/links/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/exec/layout.h"
#include "common/hash.h"
#include "common/host.h"
#include "launch/gpu_assignment.h"
#include "topology/sources.h"
#include "transport/p2p/ipc_exchange.h"

enum { LINK_SECONDS = 5, QUICK_LINK_SECONDS = 2, ENGINE_SECONDS = 10 };

struct guest {
    uint64_t terms; /* what all must agree on */
    uint64_t host, machine, stack;
    uint8_t first_gpu[16];
    int visible, ranks;
};

static uint64_t at_most(const struct party *party, uint64_t seconds)
{
    return size_min(seconds * NS_PER_S, (uint64_t)(party->options.timeout_seconds * NS_PER_S));
}

uint64_t party_link_patience(const struct party *party)
{
    return at_most(party, party->quick ? QUICK_LINK_SECONDS : LINK_SECONDS);
}

uint64_t party_engine_patience(const struct party *party)
{
    return at_most(party, ENGINE_SECONDS);
}

uint64_t party_patience(const struct party *party)
{
    return (uint64_t)(party->options.timeout_seconds * NS_PER_S) + 3 * party_engine_patience(party);
}

static muster_status agree(struct party *party, muster_status status, muster_error *error)
{
    return party->launch.processes > 1 ? share_outcome(party->meeting, status, error) : status;
}

static void say_waiting(void *context, const char *text)
{
    const struct launch *launch = context;
    if (launch->process == 0 || !launch->holds_output)
        fprintf(stderr, "muster links: %s\n", text);
}

static muster_status meet(struct party *party, muster_error *error)
{
    struct launch *launch = &party->launch;
    const struct meeting_request request = {
        .config = {.rank = launch->process,
                   .ranks = launch->processes,
                   .timeout_ns = (uint64_t)(party->options.timeout_seconds * NS_PER_S),
                   .alarm = watchdog_fail,
                   .context = party->watchdog},
        .notice = say_waiting,
        .context = launch};
    struct bootstrap *meeting = NULL;
    TRY(launcher_meet(launch, &request, &meeting, &(bool){false}, error));
    party->meeting = meeting;
    launcher_finish(launch);
    return MUSTER_OK;
}

static muster_status look_round(struct party *party, struct guest *mine, muster_error *error)
{
    TRY(local_settings_read(&party->local, error));
    TRY(seating_choose_here(&party->options, &party->device, error));
    const bool on_gpu = party->device != &device_host;
    muster_error terms;
    error_format(&terms, "%s %d %d %d %d", MUSTER_VERSION, on_gpu, party->quick, party->skips_rails,
                 party->limits.raw_only);
    mine->terms = hash_text(HASH_START, terms.text);
    mine->host = host_identity(&party->local);
    mine->machine = host_machine();
    mine->stack = host_stack();
    mine->ranks = (int)party->options.gpus;
    if (!on_gpu)
        return MUSTER_OK;
    struct device_info info;
    TRY(party->device->count(&mine->visible, error));
    TRY(party->device->describe(0, &info, error));
    memcpy(mine->first_gpu, info.uuid, sizeof info.uuid);
    const bool single = mine->visible == 1 || mine->ranks == 1;
    const struct discovery how = {.only_gpu = single ? info.bus_id : NULL,
                                  .overlay = party->local.topo_file};
    return topology_discover(&party->topology, &how, error);
}

/* How many of the first `count` see the same GPUs as `guest`. */
static int rivals(const struct guest *guests, int count, const struct guest *guest)
{
    int found = 0;
    for (const struct guest *other = guests; other < guests + count; other++)
        found += other->machine == guest->machine &&
                 memcmp(other->first_gpu, guest->first_gpu, sizeof guest->first_gpu) == 0;
    return found;
}

static muster_status count_ranks(struct party *party, struct guest *guests, int *most,
                                 muster_error *error)
{
    const int processes = party->launch.processes;
    party->one_stack = true;
    for (int process = 0; process < processes; process++) {
        struct guest *guest = &guests[process];
        if (guest->terms != guests[0].terms)
            return FAIL(error, MUSTER_INVALID,
                        "processes 0 and %d differ in their version, their device or their options",
                        process);
        const int share = guest->visible ? guest->visible / rivals(guests, processes, guest)
                                         : 1 + (processes == 1);
        if (guest->ranks == OPTION_UNSET)
            guest->ranks = share > 0 ? share : 1;
        if (process == party->launch.process) {
            party->first = party->ranks;
            party->options.gpus = guest->ranks;
        }
        party->ranks += guest->ranks;
        party->one_stack &= guest->machine == guests[0].machine && guest->stack == guests[0].stack;
        *most = guest->ranks > *most ? guest->ranks : *most;
    }
    if (party->ranks > BOOTSTRAP_MAX_RANKS || *most > ISLAND_MAX_RANKS)
        return FAIL(error, MUSTER_INVALID,
                    "a job has at most %d ranks, and a process at most %d; lower -g",
                    BOOTSTRAP_MAX_RANKS, ISLAND_MAX_RANKS);
    return MUSTER_OK;
}

/* `seats` has `most` places for each process, and then for this one's own. */
static muster_status swap_seats(struct party *party, const struct guest *guests, size_t most,
                                struct seat *seats, muster_error *error)
{
    const int process = party->launch.process, processes = party->launch.processes;
    struct seat *mine = seats + most * processes;
    const int order = rivals(guests, process, &guests[process]);
    TRY(agree(party, seating_assign(&party->options, party->device, order, mine, error), error));
    for (size_t i = 0; i < most && party->local.host_id[0]; i++)
        snprintf(mine[i].host, sizeof mine[i].host, "%.64s", party->local.host_id);
    TRY(bootstrap_all_gather(party->meeting, mine, most * sizeof *mine, seats, error));
    for (int other = 0, rank = 0; other < processes; other++) {
        for (int i = 0; i < guests[other].ranks; i++, rank++) {
            seats[rank] = seats[most * other + i];
            party->hosts[rank] = guests[other].host;
        }
    }
    struct options even = party->options;
    even.gpus = (size_t)party->ranks == most * processes ? (int64_t)most : 1;
    return seating_check(&even, seats, party->ranks / (int)even.gpus, error);
}

static muster_status take_seats(struct party *party, struct guest *guests, muster_error *error)
{
    struct guest mine = {0};
    int most = 1;
    TRY(agree(party, look_round(party, &mine, error), error));
    TRY(bootstrap_all_gather(party->meeting, &mine, sizeof mine, guests, error));
    TRY(count_ranks(party, guests, &most, error));
    TRY(agree(party, settings_read(&party->settings, party->ranks, error), error));
    party->seats = calloc((size_t)most * (party->launch.processes + 1), sizeof *party->seats);
    party->hosts = calloc((size_t)party->ranks + 1, sizeof *party->hosts);
    if (!party->seats || !party->hosts)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    return swap_seats(party, guests, (size_t)most, party->seats, error);
}

static muster_status open_hub(struct party *party, muster_error *error)
{
    if (party->launch.process != 0)
        return MUSTER_OK;
    TRY(wire_token_create(&party->secret, error));
    return launcher_listen(party->one_stack, &party->id, error);
}

muster_status party_join(struct party *party, muster_error *error)
{
    TRY(meet(party, error));
    struct guest *guests = calloc((size_t)party->launch.processes, sizeof *guests);
    const muster_status status = guests ? take_seats(party, guests, error)
                                        : FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    free(guests);
    TRY(status);
    TRY(agree(party, open_hub(party, error), error));
    TRY(bootstrap_broadcast(party->meeting, 0, true, &party->secret, sizeof party->secret, error));
    return bootstrap_broadcast(party->meeting, 0, true, &party->id, sizeof party->id, error);
}

void party_leave(struct party *party)
{
    bootstrap_leave(party->meeting);
    free(party->hosts);
    free(party->seats);
    free(party->topology);
}
