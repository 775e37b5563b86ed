/* Failovers on their way from each rank's engine to rank 0. With none, that is one small exchange.
 */
#include "perf/measure/failovers.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/list.h"
#include "perf/output/output.h"
#include "perf/waiting.h"

enum { BATCH_SIZE = 8, MOST_SHOWN = 64, MOST_HARMLESS = 16 };

#define DETOUR "the connection to rank 0 fell silent and took another path"

struct news {
    int failovers;
    unsigned detours;
    bool degrades;
};

struct batch {
    int count;
    struct dated_failover failovers[BATCH_SIZE];
};

/* Reads the failover at a cursor, and moves on. False after the last, or at `end` if there is one.
 */
static bool read_next(const struct rank *rank, struct failover_cursor *at,
                      const struct failover_cursor *end, struct dated_failover *dated)
{
    /* After a start-up that failed half way, a rank without a session may lack its job too. */
    if (!rank->session)
        return false;
    struct failover *found = &dated->failover;
    const struct engine *engine = rank->job->engine;
    for (int source = 0; engine->failover && source < SCOPES; source++) {
        if ((end && at->next[source] == end->next[source]) ||
            !engine->failover(rank->session, source, at->next[source], found))
            continue;
        at->next[source]++;
        dated->unix_us = clock_unix_us(found->at_ns);
        found->rank = rank->index;
        if (source == SCOPE_GROUP)
            found->peer = rank_in_job(rank, found->peer);
        return true;
    }
    return false;
}

static muster_error describe(const struct job *job, const struct dated_failover *dated)
{
    const struct failover *failover = &dated->failover;
    const bool known = failover->peer >= 0 && failover->peer < job->ranks;
    muster_error line;
    error_format(&line, "Failover: rail %s from rank %d (%s %s) to rank %d (%s %s)%s%s",
                 failover_kind_names[failover->kind], failover->rank,
                 job->seats[failover->rank].host, failover->nic, failover->peer,
                 known ? job->seats[failover->peer].host : "?", failover->peer_nic,
                 *failover->cause ? ": " : "", failover->cause);
    if (failover->kind == FAILOVER_LOST && failover->silent_ns > 0)
        error_format(&line, "%s; silent for %.3f ms", line.text,
                     (double)failover->silent_ns / NS_PER_MS);
    if (failover->kind == FAILOVER_LOST && failover->switch_ns > 0)
        error_format(&line, "%s; traffic moved in %.3f ms", line.text,
                     (double)failover->switch_ns / NS_PER_MS);
    if (failover->kind != FAILOVER_RESTORED && !failover->degrades)
        error_format(&line, "%s; it was not needed", line.text);
    return line;
}

static void publish(struct job *job, const struct batch *batch)
{
    for (int i = 0; i < batch->count; i++) {
        const struct failover *failover = &batch->failovers[i].failover;
        const bool harmless = failover->kind == FAILOVER_UNREACHABLE && !failover->degrades;
        job->harmless_failovers += harmless;
        if (!harmless || job->harmless_failovers <= MOST_HARMLESS)
            text_comment(&job->text, "%s", describe(job, &batch->failovers[i]).text);
        else if (job->harmless_failovers == MOST_HARMLESS + 1)
            text_comment(&job->text,
                         "More rails that were not needed are unreachable, and are not shown");
    }
    results_file_failovers(job->results, batch->failovers, batch->count);
}

/* Only those before `end`, which have been counted in the verdict. */
static muster_status report_batch(struct rank *rank, const struct failover_cursor *end)
{
    struct job *job = rank->job;
    struct batch mine = {0};
    struct failover_cursor at = rank->failovers_told;
    while (mine.count < BATCH_SIZE && read_next(rank, &at, end, &mine.failovers[mine.count]))
        mine.count++;
    void *all = NULL;
    TRY(wait_collect(rank, &mine, sizeof mine, &all));
    for (int other = 0; all && other < job->ranks; other++)
        publish(job, (const struct batch *)all + other);
    free(all);
    pthread_mutex_lock(&job->failover_lock);
    rank->failovers_told = at;
    pthread_mutex_unlock(&job->failover_lock);
    return MUSTER_OK;
}

static void record_detours(struct job *job, const struct news *all)
{
    struct fact_list found = {0};
    for (int rank = 0; rank < job->ranks; rank++)
        if (all[rank].detours > 0)
            fact_list_add(&found, run_fact_make(FACT_FALLBACK, FALLBACK_BOOTSTRAP_PATH,
                                                SOURCE_MUSTER, rank, DETOUR));
    results_file_records(job->results, &found);
    fact_list_free(&found);
}

static struct news own_news(struct rank *rank, struct failover_cursor *at)
{
    struct news news = {.detours = bootstrap_detours(rank->bootstrap) - rank->detours_told};
    rank->detours_told += news.detours;
    for (struct dated_failover found; read_next(rank, at, NULL, &found); news.failovers++)
        news.degrades |= found.failover.degrades;
    return news;
}

muster_status failovers_report(struct rank *rank)
{
    struct job *job = rank->job;
    struct failover_cursor counted = rank->failovers_told;
    const struct news mine = own_news(rank, &counted);
    void *gathered = NULL;
    TRY(wait_gather(rank, &mine, sizeof mine, &gathered));
    const struct news *all = gathered;
    int most = 0;
    int detoured = 0;
    int first_detoured = 0;
    for (int other = job->ranks - 1; other >= 0; other--) {
        most = all[other].failovers > most ? all[other].failovers : most;
        rank->summary.refused_failover |= all[other].degrades && !job->options.allow_degraded;
        detoured += all[other].detours > 0;
        first_detoured = all[other].detours > 0 ? other : first_detoured;
    }
    if (rank->index == 0)
        record_detours(job, all);
    free(gathered);
    if (rank->index == 0 && detoured > 0)
        output_note(job, "Bootstrap: " DETOUR ", for %d of %d ranks (first rank %d, %s)", detoured,
                    job->ranks, first_detoured, job->seats[first_detoured].host);
    for (int told = 0; told < most; told += BATCH_SIZE)
        TRY(report_batch(rank, &counted));
    return MUSTER_OK;
}

void failovers_salvage(struct job *job, const char *error)
{
    struct dated_failover *found = NULL;
    int count = 0;
    pthread_mutex_lock(&job->failover_lock);
    for (int local = 0; job->locals && local < job->local_ranks; local++) {
        struct failover_cursor at = job->locals[local].failovers_told;
        for (struct dated_failover one; read_next(&job->locals[local], &at, NULL, &one);)
            if (list_append(&found, &count, &one, sizeof one, NULL) != MUSTER_OK)
                break;
    }
    pthread_mutex_unlock(&job->failover_lock);

    /* The file goes first here, since a full pipe may be why the run has stalled. */
    results_file_failovers(job->results, found, count);
    results_file_error(job->results, error);
    struct text text = {.program = job->program, .descriptor = STDOUT_FILENO};
    for (int i = 0; i < count && i < MOST_SHOWN; i++) {
        if (job->launch.process == 0)
            text_comment(&text, "%s", describe(job, &found[i]).text);
        else
            text_complain(job->program, "%s", describe(job, &found[i]).text);
    }
    if (count > MOST_SHOWN)
        text_complain(job->program, "%d more failovers are not shown", count - MOST_SHOWN);
    free(found);
}
