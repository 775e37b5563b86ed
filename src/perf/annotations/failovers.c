/* Bringing each rank's failovers to rank 0. Without any, this costs one small exchange. */
#include "perf/annotations/failovers.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/list.h"
#include "perf/output/output.h"
#include "perf/rank.h"

enum { BATCH_SIZE = 8, MAX_SHOWN = 64, MAX_HARMLESS = 16 };

#define RECONNECT_MESSAGE "the connection to rank 0 fell silent and took another path"

struct event_counts {
    int failovers;
    unsigned reconnects;
    bool degrades;
};

struct failover_batch {
    int count;
    struct timed_failover failovers[BATCH_SIZE];
};

/* Reads the failover at a cursor, and moves on. False after the last, or at any `end`. */
static bool read_next(const struct rank *rank, struct failover_cursor *at,
                      const struct failover_cursor *end, struct timed_failover *timed)
{
    /* After a start-up that failed half way, a rank without a session may lack its job too. */
    if (!rank->session)
        return false;
    struct failover *found = &timed->failover;
    const struct backend *backend = rank->job->backend;
    for (int source = 0; backend->failover && source < SCOPES; source++) {
        if ((end && at->next[source] == end->next[source]) ||
            !backend->failover(rank->session, source, at->next[source], found))
            continue;
        at->next[source]++;
        timed->unix_us = clock_unix_us(found->at_ns);
        found->rank = rank->index;
        if (source == SCOPE_GROUP)
            found->peer = rank_in_job(rank, found->peer);
        return true;
    }
    return false;
}

/* Only process 0 knows the hosts of other processes' ranks. */
static muster_error describe_end(const struct job *job, int rank, const char *nic)
{
    const bool is_local = rank >= 0 && rank / job->local_ranks == job->processes.launch.process;
    const char *host = job->rank_infos && rank >= 0 && rank < job->ranks
                           ? job->rank_infos[rank].host
                       : is_local ? job->local_infos->host
                                  : "";
    return phrase("rank %d (%s%s%s)", rank, host, *host ? " " : "", nic);
}

static muster_error describe(const struct job *job, const struct timed_failover *timed)
{
    const struct failover *failover = &timed->failover;
    muster_error line;
    error_format(&line, "Failover: rail %s from %s to %s%s%s", failover_kind_names[failover->kind],
                 describe_end(job, failover->rank, failover->nic).text,
                 describe_end(job, failover->peer, failover->peer_nic).text,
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

static void publish(struct rank *rank, const struct failover_batch *batch)
{
    struct job *job = rank->job;
    for (int i = 0; i < batch->count; i++) {
        const struct failover *failover = &batch->failovers[i].failover;
        const bool harmless = failover->kind == FAILOVER_UNREACHABLE && !failover->degrades;
        rank->failovers.harmless += harmless;
        if (!harmless || rank->failovers.harmless <= MAX_HARMLESS)
            text_output_comment(&job->output.text, "%s", describe(job, &batch->failovers[i]).text);
        else if (rank->failovers.harmless == MAX_HARMLESS + 1)
            text_output_comment(
                &job->output.text,
                "More rails that were not needed are unreachable, and are not shown");
    }
    results_file_failovers(job->output.results, batch->failovers, batch->count);
}

/* Only those before `end`, which have been counted in the verdict. */
static muster_status report_batch(struct rank *rank, const struct failover_cursor *end)
{
    struct job *job = rank->job;
    struct failover_batch mine = {0};
    struct failover_cursor at = rank->failovers.cursor;
    while (mine.count < BATCH_SIZE && read_next(rank, &at, end, &mine.failovers[mine.count]))
        mine.count++;
    TRY(rank_gather(rank, &mine, sizeof mine));
    const struct failover_batch *all = rank->gathered;
    for (int other = 0; all && other < job->ranks; other++)
        publish(rank, &all[other]);
    pthread_mutex_lock(&job->session_lock);
    rank->failovers.cursor = at;
    pthread_mutex_unlock(&job->session_lock);
    return MUSTER_OK;
}

static void report_reconnects(struct job *job, const struct event_counts *all)
{
    struct fact_list found = {0};
    int count = 0, first = 0;
    for (int rank = 0; rank < job->ranks; rank++) {
        if (all[rank].reconnects == 0)
            continue;
        if (count++ == 0)
            first = rank;
        fact_list_add(&found, run_fact_make(FACT_FALLBACK, FALLBACK_BOOTSTRAP_PATH, SOURCE_MUSTER,
                                            rank, RECONNECT_MESSAGE));
    }
    results_file_facts(job->output.results, &found);
    fact_list_free(&found);
    if (count > 0)
        output_note(job, "Bootstrap: " RECONNECT_MESSAGE ", for %d of %d ranks (first rank %d, %s)",
                    count, job->ranks, first, job->rank_infos[first].host);
}

static struct event_counts count_new_events(struct rank *rank, struct failover_cursor *at)
{
    struct event_counts news = {.reconnects = bootstrap_reconnects(rank->bootstrap) -
                                              rank->failovers.reconnects};
    rank->failovers.reconnects += news.reconnects;
    for (struct timed_failover found; read_next(rank, at, NULL, &found); news.failovers++)
        news.degrades |= found.failover.degrades;
    return news;
}

/* It keeps the most failovers of any rank. */
static void fold_counts(const struct job *job, void *total, const void *next)
{
    (void)job;
    struct event_counts *so_far = total;
    const struct event_counts *other = next;
    so_far->failovers = other->failovers > so_far->failovers ? other->failovers : so_far->failovers;
    so_far->degrades |= other->degrades;
}

muster_status failovers_report(struct rank *rank)
{
    struct job *job = rank->job;
    struct failover_cursor counted = rank->failovers.cursor;
    struct event_counts counts = count_new_events(rank, &counted);
    TRY(rank_all_reduce(rank, &counts, sizeof counts, fold_counts));
    rank->summary.fails_for_failover |= counts.degrades && !job->options.allow_degraded;
    if (rank->index == 0)
        report_reconnects(job, rank->gathered);
    for (int reported = 0; reported < counts.failovers; reported += BATCH_SIZE)
        TRY(report_batch(rank, &counted));
    return MUSTER_OK;
}

void failovers_after_failure(struct job *job, const char *error)
{
    struct timed_failover *found = NULL;
    int count = 0;
    pthread_mutex_lock(&job->session_lock);
    for (int local = 0; job->locals && local < job->local_ranks; local++) {
        struct failover_cursor at = job->locals[local].failovers.cursor;
        for (struct timed_failover one; read_next(&job->locals[local], &at, NULL, &one);)
            if (list_append(&found, &count, &one, sizeof one, NULL) != MUSTER_OK)
                break;
    }
    pthread_mutex_unlock(&job->session_lock);

    /* The file goes first here, since a full pipe may be why the run has stalled. */
    results_file_failovers(job->output.results, found, count);
    results_file_error(job->output.results, error);
    struct text_output text = {.program = job->program, .descriptor = STDOUT_FILENO};
    for (int i = 0; i < count && i < MAX_SHOWN; i++) {
        if (job->processes.launch.process == 0)
            text_output_comment(&text, "%s", describe(job, &found[i]).text);
        else
            text_output_error(job->program, "%s", describe(job, &found[i]).text);
    }
    if (count > MAX_SHOWN)
        text_output_error(job->program, "%d more failovers are not shown", count - MAX_SHOWN);
    free(found);
}
