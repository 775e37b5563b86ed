/* Cuts on a real stack in the middle of checked traffic. */
#include "tests/transport/net/cut_scenarios.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

static struct peer_traffic *flow_of(struct rank_fixture *fixture)
{
    return &fixture->traffic.flows[!fixture->self->rank];
}

static void step(struct rank_fixture *fixture)
{
    CHECK_STATUS(fixture->self, fixture_step(fixture), MUSTER_OK);
}

static void use_every_slot_again(struct rank_fixture *fixture)
{
    const struct peer_traffic *flow = flow_of(fixture);
    for (const uint64_t enough = flow->sent + UINT64_C(2) * TRAFFIC_SLOTS; flow->credited < enough;)
        step(fixture);
}

void scenario_begin(struct rank_fixture *fixture)
{
    flow_of(fixture)->to_send = UINT64_MAX;
    use_every_slot_again(fixture);
}

void scenario_command(struct rank_fixture *fixture, const char *command)
{
    fixture_barrier(fixture);
    if (fixture->self->rank != 0)
        return;
    pid_t shell;
    char *const words[] = {"sh", "-c", (char *)command, NULL};
    CHECK(posix_spawnp(&shell, "sh", NULL, NULL, words, environ) == 0);
    int status = -1;
    while (waitpid(shell, &status, WNOHANG) == 0)
        fixture_step(fixture);
    CHECK(status == 0);
}

struct failover scenario_await_failover(struct rank_fixture *fixture, const char *command,
                                        enum failover_kind kind)
{
    const int before = fixture_failovers(fixture, kind, NULL);
    scenario_command(fixture, command);
    struct failover news;
    while (fixture_failovers(fixture, kind, &news) == before)
        step(fixture);
    use_every_slot_again(fixture);
    CHECK(fixture_failovers(fixture, kind, NULL) == before + 1);
    return news;
}

void scenario_end(struct rank_fixture *fixture)
{
    struct test_rank *self = fixture->self;
    struct peer_traffic *flow = flow_of(fixture);
    uint64_t sent[2];
    fixture_barrier(fixture);
    flow->to_send = flow->sent;
    CHECK_STATUS(
        self, bootstrap_all_gather(self->bootstrap, &flow->sent, sizeof *sent, sent, &self->error),
        MUSTER_OK);
    flow->to_receive = sent[!self->rank];
    fixture_finish(fixture);
}
