/*
 * Rounds of link trials. All ranks open, measure and close together: allocating or freeing GPU
 * memory would disturb the trials of other threads, and could wait for a kernel that waits for this
 * one.
 */
#include "tools/links/rounds.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "tools/judge/links/link_judgement.h"
#include "tools/judge/thresholds/link_thresholds.h"
#include "tools/links/link_trial.h"

/* Retests may take these seconds, plus RETEST_FACTOR times as long as the rounds took. */
enum { QUICK_RETEST_SECONDS = 60, RETEST_SECONDS = 120, RETEST_FACTOR = 8 };

/* How long a batch lasts: usually, and with --quick. */
static const uint64_t batch_ms[][2] = {[MEDIUM_SHARED] = {10, 4},
                                       [MEDIUM_SOFTWARE] = {150, 50},
                                       [MEDIUM_PCIE] = {25, 6},
                                       [MEDIUM_RDMA] = {60, 15},
                                       [MEDIUM_NVLINK] = {60, 10}};

/* With --once, batches are longer, so that those of many hosts are sure to overlap. */
enum { ONCE_BATCH_FACTOR = 4 };

/* From end 0 of a link to rank 0. */
struct trial_report {
    bool sent;
    int link;
    muster_status status;
    struct link_reading directions[2];
    muster_error error;
};

/* One rank's part in a round. */
struct round_task {
    int link; /* -1 for none */
    unsigned methods, metrics;
    bool alone;
};

struct rounds_ctx {
    struct rank_state *state;
    struct shared_results *shared;
    uint32_t serial;

    /* Only at rank 0. */
    struct trial_report *reports;
    struct link_judgement judgement;
    int retests_done;
};

static void record_reports(struct rounds_ctx *ctx, enum link_method method, bool alone)
{
    struct link_graph *graph = &ctx->state->graph;
    pthread_mutex_lock(&ctx->shared->lock);
    for (struct trial_report *report = ctx->reports; report < ctx->reports + graph->rank_count;
         report++) {
        if (!report->sent)
            continue;
        link_result_add(&graph->results[report->link][method], report->directions, alone,
                        report->status, report->error.text);
    }
    pthread_mutex_unlock(&ctx->shared->lock);
}

static muster_status run_trial(struct rounds_ctx *ctx, struct round_task *task,
                               enum link_method method, muster_error *error)
{
    struct rank_state *state = ctx->state;
    const struct graph_link *link = task->link < 0 ? NULL : &state->graph.links[task->link];
    const bool takes_part = link && link->uses[method] && task->methods >> method & 1;
    struct link_trial trial = {
        .state = state, .link = link, .method = method, .alone = task->alone};
    trial.serial = ++ctx->serial;
    const int turns = method == METHOD_ENGINE ? state->graph.open_turns : 1;
    for (int turn = 0; turn < turns; turn++) {
        if (takes_part && turn == link->open_turn % turns)
            link_trial_open(&trial);
        TRY(bootstrap_barrier(state->bootstrap, error));
    }
    const uint64_t ns_per_batch_ms = (state->job->measures_once ? ONCE_BATCH_FACTOR : 1) * NS_PER_MS
                                     << task->alone;

    /* Links load what they share only if they send at the same time, so they start in step. */
    for (enum link_metric metric = 0; metric < METRICS; metric++) {
        if (metric > 0 && method == METHOD_RAW && !task->alone)
            TRY(bootstrap_barrier(state->bootstrap, error));
        if (takes_part)
            link_trial_measure(&trial,
                               task->metrics & (metric_bit(metric, 0) | metric_bit(metric, 1)),
                               batch_ms[link->medium][state->job->quick] * ns_per_batch_ms);
    }

    /* Report before closing, because closing may never finish on a GPU that has hung. */
    const struct trial_report report = {takes_part && trial.end == 0,
                                        task->link,
                                        trial.status,
                                        {trial.directions[0], trial.directions[1]},
                                        trial.error};
    TRY(bootstrap_all_gather(state->bootstrap, &report, sizeof report, ctx->reports, error));
    if (ctx->reports)
        record_reports(ctx, method, task->alone);
    if (takes_part)
        link_trial_close(&trial);

    /* The engine would only wait out the same dead link, for longer. */
    if (link_status_is_dead(trial.status))
        task->methods = 0;
    watchdog_progress(state->job->watchdog);
    return bootstrap_barrier(state->bootstrap, error);
}

static muster_status run_both_methods(struct rounds_ctx *ctx, struct round_task task,
                                      muster_error *error)
{
    TRY(run_trial(ctx, &task, METHOD_RAW, error));
    return run_trial(ctx, &task, METHOD_ENGINE, error);
}

/* This rank's link in a round; or -1. */
static int my_link(const struct rank_state *state, int round)
{
    for (int i = 0; i < state->graph.link_count; i++) {
        const struct graph_link *link = &state->graph.links[i];
        if (link->round == round &&
            (link->ranks[0] == state->rank || link->ranks[1] == state->rank))
            return i;
    }
    return -1;
}

static muster_status run_rounds(struct rounds_ctx *ctx, muster_error *error)
{
    const struct rank_state *state = ctx->state;
    const int rounds = state->graph.rounds;
    for (int round = 0; round < rounds; round++) {
        const struct round_task task = {my_link(state, round), 1 << METHOD_RAW | 1 << METHOD_ENGINE,
                                        ALL_METRICS, false};
        watchdog_set_activity(state->job->watchdog, "in round %d of %d", round + 1, rounds);
        TRY(run_both_methods(ctx, task, error));
    }
    return MUSTER_OK;
}

/* From rank 0 to all: which ranks measure their link of a round again. */
struct retest_step {
    int32_t round; /* -1 when there is nothing more to measure */
    uint8_t methods, metrics;
    bool alone;
    uint8_t ranks[BOOTSTRAP_MAX_RANKS / 8];
};

/* Judges the links again whenever the retests that the last judgement asked for are done. */
static muster_status choose_step(struct rounds_ctx *ctx, struct retest_step *step,
                                 muster_error *error)
{
    struct shared_results *shared = ctx->shared;
    struct link_judgement *judgement = &ctx->judgement;
    if (ctx->retests_done == judgement->retest_count) {
        pthread_mutex_lock(&shared->lock);
        muster_status status =
            shared->has_usual ? MUSTER_OK : link_thresholds_set_usual(shared->graph, error);
        shared->has_usual = true;
        if (status == MUSTER_OK)
            status = link_judgement_make(judgement, shared->graph, error);
        pthread_mutex_unlock(&shared->lock);
        ctx->retests_done = 0;
        TRY(status);
    }
    const struct link_retest *first = NULL;
    for (; ctx->retests_done < judgement->retest_count; ctx->retests_done++) {
        const struct link_retest *retest = &judgement->retests[ctx->retests_done];
        const struct graph_link *link = &shared->graph->links[retest->link];
        first = first ? first : retest;
        if (retest->step != first->step)
            break;
        step->round = link->round;
        step->methods = retest->methods;
        step->metrics = retest->metrics;
        step->alone = retest->alone;
        for (int end = 0; end < 2; end++)
            step->ranks[link->ranks[end] / 8] |= 1 << link->ranks[end] % 8;
    }
    return MUSTER_OK;
}

static muster_status run_retests(struct rounds_ctx *ctx, uint64_t rounds_ns, muster_error *error)
{
    const struct rank_state *state = ctx->state;
    const uint64_t deadline =
        clock_now() + RETEST_FACTOR * rounds_ns +
        (state->job->quick ? QUICK_RETEST_SECONDS : RETEST_SECONDS) * NS_PER_S;
    for (;;) {
        struct retest_step step = {.round = -1};
        if (ctx->reports && clock_now() < deadline)
            TRY(choose_step(ctx, &step, error));
        const size_t bytes =
            offsetof(struct retest_step, ranks) + size_divide_up(state->graph.rank_count, 8);
        TRY(bootstrap_broadcast(state->bootstrap, 0, &step, bytes, error));
        if (step.round < 0)
            return MUSTER_OK;
        watchdog_set_activity(state->job->watchdog, "measuring links of round %d again",
                              step.round + 1);
        const bool takes_part = step.ranks[state->rank / 8] >> state->rank % 8 & 1;
        const int link = takes_part ? my_link(state, step.round) : -1;
        TRY(run_both_methods(ctx, (struct round_task){link, step.methods, step.metrics, step.alone},
                             error));
    }
}

muster_status rounds_run(struct rank_state *state, struct shared_results *shared,
                         muster_error *error)
{
    struct rounds_ctx ctx = {.state = state, .shared = shared};
    if (state->rank == 0) {
        TRY(link_graph_alloc_results(&state->graph, error));
        ctx.reports = calloc((size_t)state->graph.rank_count, sizeof *ctx.reports);
        if (!ctx.reports)
            return FAIL(error, MUSTER_NO_MEMORY, "no memory for the results");
        pthread_mutex_lock(&shared->lock);
        shared->graph = &state->graph;
        pthread_mutex_unlock(&shared->lock);
    }
    const uint64_t began = clock_now();
    muster_status status = run_rounds(&ctx, error);
    if (status == MUSTER_OK && !state->job->measures_once)
        status = run_retests(&ctx, clock_now() - began, error);
    link_judgement_free(&ctx.judgement);
    free(ctx.reports);
    return status;
}
