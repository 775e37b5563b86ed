/* Captured calls replay correctly, on fresh data, between calls that are launched as usual. */
#include <cuda_runtime_api.h>

#include "tests/engine/round.h"

TestSuite(gpu_graph, .timeout = 120);

/* Enough to take every slot more than once, and to wrap flags of six bits. */
enum { REPLAYS = 24 };

static void require_cuda(const struct team *team, cudaError_t result, const char *action)
{
    REQUIRE(team, result == cudaSuccess, "cannot %s a graph: %s", action,
            cudaGetErrorString(result));
}

static void add_every_path(struct round *round)
{
    static const struct call calls[] = {
        {.type = MUSTER_FLOAT, .count = 3},
        {.type = MUSTER_HALF, .op = MUSTER_MULSUM, .count = 4 * MIB + 1, .in_place = true},
        {.kind = CALL_RELAY, .plain_outputs = ALL_RANKS},
        {.type = MUSTER_INT32, .count = 20001, .placing = PLACE_SCATTERED, .plain_inputs = 1},
        {.operation = OPERATION_BROADCAST, .count = 999, .root = 1},
        {.operation = OPERATION_ALLTOALL, .count = 5001},
        {.operation = OPERATION_REDUCE, .count = MIB / 2, .root = 1},
        {CALL_SHIFT, MUSTER_UINT8, .count = 77, .distance = 1},
        {CALL_SHIFT, MUSTER_UINT8, .count = 8 * MIB, .distance = 1},
        {CALL_SHIFT, MUSTER_UINT8, .count = 8 * MIB, .plain_outputs = ALL_RANKS, .distance = 2,
         .joins = true},
    };
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        round_add(round, calls[i]);
}

/* Uploads the graphs, because a first launch might allocate while another rank's kernel waits. */
static void capture(struct round *round, cudaGraphExec_t *graphs)
{
    struct team *team = round->team;
    for (int i = 0; i < team->count; i++)
        require_cuda(
            team,
            cudaStreamBeginCapture(team_player(team, i)->stream, cudaStreamCaptureModeThreadLocal),
            "begin");
    round_launch(round);
    cudaGraph_t captured[TEAM_MAX_RANKS] = {0};
    for (int i = 0; i < team->count; i++)
        require_cuda(team, cudaStreamEndCapture(team_player(team, i)->stream, &captured[i]), "end");
    for (int i = 0; i < team->count; i++) {
        cudaStream_t stream = team_player(team, i)->stream;
        require_cuda(team, cudaGraphInstantiateWithFlags(&graphs[i], captured[i], 0), "build");
        require_cuda(team, cudaGraphUpload(graphs[i], stream), "upload");
        require_cuda(team, cudaGraphDestroy(captured[i]), "destroy");
    }
    team_settle(team);
}

static void replay(struct team *team, const cudaGraphExec_t *graphs)
{
    for (int i = 0; i < team->count; i++)
        require_cuda(team, cudaGraphLaunch(graphs[i], team_player(team, i)->stream), "launch");
}

static void play_graph(struct team *team, const void *context)
{
    (void)context;
    struct round captured = {.team = team};
    cudaGraphExec_t graphs[TEAM_MAX_RANKS] = {0};
    add_every_path(&captured);
    capture(&captured, graphs);

    struct dice dice = dice_for(team->config.ranks);
    for (int turn = 0; turn < REPLAYS; turn++) {
        struct round plain = {.team = team, .end = captured.end, .number = REPLAYS + turn};
        round_draw(&plain, &dice, turn % 4, 4 * MIB);
        round_fill(&captured);
        round_fill(&plain);
        if (turn % 2)
            round_launch(&plain);
        replay(team, graphs);
        if (turn % 2 == 0)
            round_launch(&plain);
        round_check(&captured);
        round_check(&plain);
    }
    for (int i = 0; i < team->count; i++)
        require_cuda(team, cudaGraphExecDestroy(graphs[i]), "destroy");
}

Test(gpu_graph, replays_are_exact_between_plain_launches)
{
    static const char *const protocols[] = {NULL, "LL", "Simple"};
    for (size_t i = 0; i < COUNT_OF(protocols); i++)
        team_run(&(struct team_config){.gpu = true,
                                       .ranks = 4 - (int)i,
                                       .window = WINDOW_MUSTER_ALLOC,
                                       .arena_bytes = 96 * MIB,
                                       .protocol = protocols[i]},
                 play_graph, NULL);
}

/* The host sees no call after the captures, so only a history on the GPU can tell. */
static void play_other_graphs(struct team *team, const void *context)
{
    (void)context;
    cudaGraphExec_t graphs[2][TEAM_MAX_RANKS] = {0};
    for (int root = 0; root < 2; root++) {
        struct round round = {.team = team};
        round_add(&round,
                  (struct call){.operation = OPERATION_BROADCAST, .count = 4, .root = root});
        capture(&round, graphs[root]);
    }
    replay(team, (cudaGraphExec_t[TEAM_MAX_RANKS]){graphs[0][0], graphs[1][1]});
    replay(team, graphs[0]);
    team_wait(team);
    REQUIRE(team, muster_comm_status(team->players[1].comm) == MUSTER_INVALID, "rank 1 says \"%s\"",
            muster_comm_error(team->players[1].comm));
    for (int i = 0; i < 4; i++)
        require_cuda(team, cudaGraphExecDestroy(graphs[i / 2][i % 2]), "destroy");
}

Test(gpu_graph, ranks_that_have_replayed_different_graphs_take_no_data_from_each_other)
{
    team_run(&(struct team_config){.gpu = true, .ranks = 2, .arena_bytes = MIB}, play_other_graphs,
             NULL);
}

Test(gpu_graph, replays_are_exact_across_hosts)
{
    static const char *const hosts[] = {"aabb", "abc"};
    for (size_t i = 0; i < COUNT_OF(hosts); i++)
        team_run(
            &(struct team_config){
                .gpu = true, .ranks = 4 - (int)i, .arena_bytes = 96 * MIB, .hosts = hosts[i]},
            play_graph, NULL);
}
