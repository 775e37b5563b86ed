/* Cuts on a real stack in the middle of checked traffic. */
#include "tests/transport/net/cut_scenarios.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

static struct flow *flow_of(struct station *station)
{
    return &station->cargo.flows[!station->seat->rank];
}

static void step(struct station *station)
{
    CHECK_STATUS(station->seat, station_step(station), MUSTER_OK);
}

static void use_every_slot_again(struct station *station)
{
    const struct flow *flow = flow_of(station);
    for (const uint64_t enough = flow->sent + UINT64_C(2) * CARGO_SLOTS; flow->credited < enough;)
        step(station);
}

void ordeal_begin(struct station *station)
{
    flow_of(station)->to_send = UINT64_MAX;
    use_every_slot_again(station);
}

void ordeal_command(struct station *station, const char *command)
{
    station_meet(station);
    if (station->seat->rank != 0)
        return;
    pid_t shell;
    char *const words[] = {"sh", "-c", (char *)command, NULL};
    CHECK(posix_spawnp(&shell, "sh", NULL, NULL, words, environ) == 0);
    int status = -1;
    while (waitpid(shell, &status, WNOHANG) == 0)
        station_step(station);
    CHECK(status == 0);
}

struct failover ordeal_cause(struct station *station, const char *command, enum failover_kind kind)
{
    const int before = station_failovers(station, kind, NULL);
    ordeal_command(station, command);
    struct failover news;
    while (station_failovers(station, kind, &news) == before)
        step(station);
    use_every_slot_again(station);
    CHECK(station_failovers(station, kind, NULL) == before + 1);
    return news;
}

void ordeal_end(struct station *station)
{
    struct seat *seat = station->seat;
    struct flow *flow = flow_of(station);
    uint64_t sent[2];
    station_meet(station);
    flow->to_send = flow->sent;
    CHECK_STATUS(
        seat, bootstrap_all_gather(seat->bootstrap, &flow->sent, sizeof *sent, sent, &seat->error),
        MUSTER_OK);
    flow->to_receive = sent[!seat->rank];
    station_finish(station);
}
