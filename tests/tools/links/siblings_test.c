/* A raw rail and its siblings, between two ranks that count as two hosts, over loopback TCP. */
#include <criterion/criterion.h>
#include <string.h>

#include "common/clock.h"
#include "tests/support/check.h"
#include "tools/links/link_trial.h"

TestSuite(links_siblings, .timeout = 120);

static struct watchdog watchdog;
static struct links_job job = {
    .group.program = "muster links", .watchdog = &watchdog, .quick = true};

/* Measures the rail, and tells whether a sibling delivered the same data meanwhile. */
static bool sibling_carried(struct rank_state *state, int link, uint32_t serial, bool alone)
{
    muster_error error;
    char *const destination = state->nic_buffer.start + 2 * state->nic_buffer.bytes;
    struct link_trial trial = {state, &state->graph.links[link], METHOD_RAW, serial,
                               .alone = alone};
    memset(destination, 0, state->nic_buffer.bytes);
    link_trial_open(&trial);
    link_trial_measure(&trial, ALL_METRICS, 5 * NS_PER_MS);
    CHECK(trial.status == MUSTER_OK && trial.directions[0].wrong + trial.directions[1].wrong == 0);
    CHECK(trial.directions[0].metrics[METRIC_ONE_WAY] > 0 &&
          trial.directions[1].metrics[METRIC_BOTH_WAYS] > 0);
    CHECK(bootstrap_barrier(state->bootstrap, &error) == MUSTER_OK);
    link_trial_close(&trial);
    return memcmp(destination, (char[64]){0}, 64) != 0;
}

static void *run_rank(void *argument)
{
    struct rank_state *state = argument;
    struct link_graph *graph = &state->graph;
    muster_error error;
    CHECK(rank_state_open(state, &error) == MUSTER_OK && graph->link_count == 1);
    graph->links[0].has_siblings = true;
    struct graph_link sibling = graph->links[0];
    CHECK(link_graph_add_link(graph, &sibling, &error) == MUSTER_OK);
    CHECK(sibling_carried(state, 0, 1, false) && sibling_carried(state, 1, 2, false));
    CHECK(!sibling_carried(state, 0, 3, true));
    rank_state_close(state);
    link_graph_free(graph);
    return NULL;
}

Test(links_siblings, carry_traffic_beside_a_rail_unless_it_is_measured_alone)
{
    static struct rank_state states[2] = {{&job, .rank = 0}, {&job, .rank = 1}};
    muster_error error;
    clearenv();
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    job.group.launch.processes = 1;
    cr_assert_eq(
        options_parse(&job.options, 3, (char *[]){"links", "-g2", "--device=cpu", NULL}, &error),
        MUSTER_OK, "%s", error.text);
    cr_assert_eq(links_job_join(&job, &error), MUSTER_OK, "%s", error.text);
    job.hosts[1]++;
    pthread_t other;
    cr_assert_eq(pthread_create(&other, NULL, run_rank, &states[1]), 0);
    run_rank(&states[0]);
    pthread_join(other, NULL);
    process_group_leave(&job.group);
    links_job_free(&job);
}
