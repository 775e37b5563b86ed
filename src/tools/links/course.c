/*
 * Rounds of bouts. All ranks open, measure and close together: allocating or freeing GPU memory
 * would disturb the bouts of other threads, and could wait for a kernel that waits for this one.
 */
#include "tools/links/course.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "tools/links/blame.h"
#include "tools/links/bout.h"
#include "tools/links/outliers.h"

enum { QUICK_SUSPECT_SECONDS = 40, SUSPECT_SECONDS = 90 };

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
    struct score *scores; /* only at rank 0 */
    uint32_t serial;
};

static void post_scores(struct course *course, enum tie_method method, bool alone)
{
    struct mesh *mesh = &course->outpost->mesh;
    pthread_mutex_lock(&course->board->lock);
    for (struct score *score = course->scores; score < course->scores + mesh->rank_count; score++) {
        if (!score->sent)
            continue;
        struct gauging *gauging = &mesh->gaugings[score->tie][method];
        gauging->alone += alone;
        mesh_record(gauging, score->ways, score->status, score->error.text);
    }
    pthread_mutex_unlock(&course->board->lock);
}

static muster_status run_bout(struct course *course, struct heat *heat, enum tie_method method,
                              muster_error *error)
{
    struct outpost *outpost = course->outpost;
    const struct tie *tie = heat->tie < 0 ? NULL : &outpost->mesh.ties[heat->tie];
    const bool takes_part = tie && tie->uses[method] && heat->methods >> method & 1;
    struct bout bout = {.outpost = outpost, .tie = tie, .method = method};
    bout.serial = ++course->serial;
    const int waves = method == BY_ENGINE ? outpost->mesh.waves : 1;
    for (int wave = 0; wave < waves; wave++) {
        if (takes_part && wave == tie->wave % waves)
            bout_open(&bout);
        TRY(bootstrap_barrier(outpost->table, error));
    }
    if (takes_part)
        bout_measure(&bout, heat->figures,
                     spans_ms[tie->medium][outpost->party->quick] * NS_PER_MS << heat->alone);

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
    if (blame_means_dead(bout.status))
        heat->methods = 0;
    watchdog_progress(outpost->party->watchdog);
    return bootstrap_barrier(outpost->table, error);
}

static muster_status run_heat(struct course *course, struct heat heat, muster_error *error)
{
    TRY(run_bout(course, &heat, BY_RAW, error));
    return run_bout(course, &heat, BY_ENGINE, error);
}

static bool is_mine(const struct outpost *outpost, int tie)
{
    const struct tie *ends = &outpost->mesh.ties[tie];
    return ends->ranks[0] == outpost->rank || ends->ranks[1] == outpost->rank;
}

static muster_status run_rounds(struct course *course, muster_error *error)
{
    const struct outpost *outpost = course->outpost;
    const struct mesh *mesh = &outpost->mesh;
    for (int round = 0; round < mesh->rounds; round++) {
        struct heat heat = {-1, 1 << BY_RAW | 1 << BY_ENGINE, ALL_FIGURES, false};
        for (int tie = 0; tie < mesh->tie_count; tie++)
            if (mesh->ties[tie].round == round && is_mine(outpost, tie))
                heat.tie = tie;
        watchdog_describe(outpost->party->watchdog, "in round %d of %d", round + 1, mesh->rounds);
        TRY(run_heat(course, heat, error));
    }
    return MUSTER_OK;
}

static muster_status choose_suspect(struct scoreboard *board, struct suspect *next, int *charges,
                                    muster_error *error)
{
    struct mesh_findings findings = {0};
    pthread_mutex_lock(&board->lock);
    muster_status status = board->compared ? MUSTER_OK : outliers_set_usual(board->mesh, error);
    board->compared = true;
    if (status == MUSTER_OK)
        status = blame_parts(board->mesh, &findings, next, error);
    pthread_mutex_unlock(&board->lock);
    *charges = findings.count;
    free(findings.list);
    return status;
}

static muster_status run_suspects(struct course *course, muster_error *error)
{
    const struct outpost *outpost = course->outpost;
    const uint64_t patience =
        (outpost->party->quick ? QUICK_SUSPECT_SECONDS : SUSPECT_SECONDS) * NS_PER_S;
    uint64_t deadline = clock_now() + patience;
    for (int fewest = INT32_MAX, charges = INT32_MAX;;) {
        struct suspect next = {.tie = -1};
        if (course->scores && clock_now() < deadline)
            TRY(choose_suspect(course->board, &next, &charges, error));

        /* In a large fabric many flows collide, and each is cleared on its own. */
        if (charges < fewest) {
            fewest = charges;
            deadline = clock_now() + patience;
        }
        TRY(bootstrap_broadcast(outpost->table, 0, true, &next, sizeof next, error));
        if (next.tie < 0)
            return MUSTER_OK;
        watchdog_describe(outpost->party->watchdog, "measuring %s again",
                          mesh_way_name(&outpost->mesh, &outpost->mesh.ties[next.tie], 0).text);
        const int tie = is_mine(outpost, next.tie) ? next.tie : -1;
        TRY(run_heat(course, (struct heat){tie, next.methods, next.figures, true}, error));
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
    muster_status status = run_rounds(&course, error);
    if (status == MUSTER_OK)
        status = run_suspects(&course, error);
    free(course.scores);
    return status;
}
