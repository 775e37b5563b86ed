/*
 * Rounds of bouts. All ranks open, measure and close together: allocating or freeing GPU memory
 * would disturb the bouts of other threads, and could wait for a kernel that waits for this one.
 */
#include "tools/links/run.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "tools/judge/link_rules.h"
#include "tools/judge/links.h"
#include "tools/links/link_test.h"

/* Retests may take these seconds, and so many times as long as the rounds took. */
enum { QUICK_RETEST_SECONDS = 60, RETEST_SECONDS = 120, RETEST_FACTOR = 8 };

/* How long a shipment lasts: usually, and with --quick. */
static const uint64_t spans_ms[][2] = {[MEDIUM_SHARED] = {10, 4},
                                       [MEDIUM_SOFTWARE] = {150, 50},
                                       [MEDIUM_PCIE] = {25, 6},
                                       [MEDIUM_RDMA] = {60, 15},
                                       [MEDIUM_NVLINK] = {60, 10}};

/* From end 0 of a tie to rank 0. */
struct score {
    bool sent;
    int tie;
    muster_status status;
    struct reading ways[2];
    muster_error error;
};

/* One rank's part in a round. */
struct heat {
    int tie; /* -1 for none */
    unsigned methods, figures;
    bool alone;
};

struct course {
    struct outpost *outpost;
    struct scoreboard *board;
    uint32_t serial;

    /* Only at rank 0. */
    struct score *scores;
    struct links_judgement judgement;
    int retests_done;
};

static void post_scores(struct course *course, enum tie_method method, bool alone)
{
    struct mesh *mesh = &course->outpost->mesh;
    pthread_mutex_lock(&course->board->lock);
    for (struct score *score = course->scores; score < course->scores + mesh->rank_count; score++) {
        if (!score->sent)
            continue;
        mesh_record(&mesh->gaugings[score->tie][method], score->ways, alone, score->status,
                    score->error.text);
    }
    pthread_mutex_unlock(&course->board->lock);
}

static muster_status run_bout(struct course *course, struct heat *heat, enum tie_method method,
                              muster_error *error)
{
    struct outpost *outpost = course->outpost;
    const struct tie *tie = heat->tie < 0 ? NULL : &outpost->mesh.ties[heat->tie];
    const bool takes_part = tie && tie->uses[method] && heat->methods >> method & 1;
    struct bout bout = {.outpost = outpost, .tie = tie, .method = method, .alone = heat->alone};
    bout.serial = ++course->serial;
    const int waves = method == BY_ENGINE ? outpost->mesh.waves : 1;
    for (int wave = 0; wave < waves; wave++) {
        if (takes_part && wave == tie->wave % waves)
            bout_open(&bout);
        TRY(bootstrap_barrier(outpost->table, error));
    }
    /* Links load what they share only if they send at the same time, so they start in step. */
    for (enum figure figure = 0; figure < FIGURES; figure++) {
        if (figure > 0 && method == BY_RAW && !heat->alone)
            TRY(bootstrap_barrier(outpost->table, error));
        if (takes_part)
            bout_measure(&bout, heat->figures & (figure_bit(figure, 0) | figure_bit(figure, 1)),
                         spans_ms[tie->medium][outpost->party->quick] * NS_PER_MS << heat->alone);
    }

    /* Before closing, which a GPU that has hung may never get through. */
    const struct score score = {takes_part && bout.end == 0,
                                heat->tie,
                                bout.status,
                                {bout.ways[0], bout.ways[1]},
                                bout.error};
    TRY(bootstrap_all_gather(outpost->table, &score, sizeof score, course->scores, error));
    if (course->scores)
        post_scores(course, method, heat->alone);
    if (takes_part)
        bout_close(&bout);

    /* The engine would only wait out the same dead link, for longer. */
    if (mesh_means_dead(bout.status))
        heat->methods = 0;
    watchdog_progress(outpost->party->watchdog);
    return bootstrap_barrier(outpost->table, error);
}

static muster_status run_heat(struct course *course, struct heat heat, muster_error *error)
{
    TRY(run_bout(course, &heat, BY_RAW, error));
    return run_bout(course, &heat, BY_ENGINE, error);
}

/* This rank's tie in a round; or -1. */
static int my_tie(const struct outpost *outpost, int round)
{
    for (int i = 0; i < outpost->mesh.tie_count; i++) {
        const struct tie *tie = &outpost->mesh.ties[i];
        if (tie->round == round &&
            (tie->ranks[0] == outpost->rank || tie->ranks[1] == outpost->rank))
            return i;
    }
    return -1;
}

static muster_status run_rounds(struct course *course, muster_error *error)
{
    const struct outpost *outpost = course->outpost;
    const int rounds = outpost->mesh.rounds;
    for (int round = 0; round < rounds; round++) {
        const struct heat heat = {my_tie(outpost, round), 1 << BY_RAW | 1 << BY_ENGINE, ALL_FIGURES,
                                  false};
        watchdog_describe(outpost->party->watchdog, "in round %d of %d", round + 1, rounds);
        TRY(run_heat(course, heat, error));
    }
    return MUSTER_OK;
}

/* From rank 0 to all: which ranks measure their tie of a round again. */
struct retest_step {
    int32_t round; /* -1 when there is nothing more to measure */
    uint8_t methods, figures;
    bool alone;
    uint8_t ranks[BOOTSTRAP_MAX_RANKS / 8];
};

/* Judges the links again whenever the retests that the last judgement asked for are done. */
static muster_status choose_step(struct course *course, struct retest_step *step,
                                 muster_error *error)
{
    struct scoreboard *board = course->board;
    struct links_judgement *judgement = &course->judgement;
    if (course->retests_done == judgement->retest_count) {
        pthread_mutex_lock(&board->lock);
        muster_status status =
            board->compared ? MUSTER_OK : link_rules_set_usual(board->mesh, error);
        board->compared = true;
        if (status == MUSTER_OK)
            status = judge_links(judgement, board->mesh, error);
        pthread_mutex_unlock(&board->lock);
        course->retests_done = 0;
        TRY(status);
    }
    const struct link_retest *first = NULL;
    for (; course->retests_done < judgement->retest_count; course->retests_done++) {
        const struct link_retest *retest = &judgement->retests[course->retests_done];
        const struct tie *tie = &board->mesh->ties[retest->tie];
        first = first ? first : retest;
        if (retest->step != first->step)
            break;
        step->round = tie->round;
        step->methods = retest->methods;
        step->figures = retest->figures;
        step->alone = retest->alone;
        for (int end = 0; end < 2; end++)
            step->ranks[tie->ranks[end] / 8] |= 1 << tie->ranks[end] % 8;
    }
    return MUSTER_OK;
}

static muster_status run_retests(struct course *course, uint64_t rounds_ns, muster_error *error)
{
    const struct outpost *outpost = course->outpost;
    const uint64_t deadline =
        clock_now() + RETEST_FACTOR * rounds_ns +
        (outpost->party->quick ? QUICK_RETEST_SECONDS : RETEST_SECONDS) * NS_PER_S;
    for (;;) {
        struct retest_step step = {.round = -1};
        if (course->scores && clock_now() < deadline)
            TRY(choose_step(course, &step, error));
        TRY(bootstrap_broadcast(outpost->table, 0, true, &step, sizeof step, error));
        if (step.round < 0)
            return MUSTER_OK;
        watchdog_describe(outpost->party->watchdog, "measuring links of round %d again",
                          step.round + 1);
        const bool takes_part = step.ranks[outpost->rank / 8] >> outpost->rank % 8 & 1;
        const int tie = takes_part ? my_tie(outpost, step.round) : -1;
        TRY(run_heat(course, (struct heat){tie, step.methods, step.figures, step.alone}, error));
    }
}

muster_status course_run(struct outpost *outpost, struct scoreboard *board, muster_error *error)
{
    struct course course = {.outpost = outpost, .board = board};
    if (outpost->rank == 0) {
        TRY(mesh_keep_results(&outpost->mesh, error));
        course.scores = calloc((size_t)outpost->mesh.rank_count, sizeof *course.scores);
        if (!course.scores)
            return FAIL(error, MUSTER_NO_MEMORY, "no memory for the results");
        pthread_mutex_lock(&board->lock);
        board->mesh = &outpost->mesh;
        pthread_mutex_unlock(&board->lock);
    }
    const uint64_t began = clock_now();
    muster_status status = run_rounds(&course, error);
    if (status == MUSTER_OK)
        status = run_retests(&course, clock_now() - began, error);
    links_judgement_free(&course.judgement);
    free(course.scores);
    return status;
}
