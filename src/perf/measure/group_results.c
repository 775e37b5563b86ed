/* Collecting each group's figures in rank 0. Groups may differ in their ranks, and so in sizes. */
#include "perf/measure/group_results.h"

#include <stdlib.h>

#include "common/doubles.h"
#include "common/error.h"
#include "common/format.h"
#include "perf/measure/timing.h"

/* One rank's part of a row. */
struct rank_row {
    int64_t first_of_group;
    uint64_t bytes;
    uint64_t count;
    double microseconds[PLACEMENTS];
    uint64_t wrong[PLACEMENTS];
};

static muster_status list_groups(struct job *job, const struct rank_row *all, muster_error *error)
{
    struct group_results *results = &job->group_results;
    results->list = calloc((size_t)job->split.groups, sizeof *results->list);
    results->of_rank = calloc((size_t)job->ranks, sizeof *results->of_rank);
    if (!results->list || !results->of_rank)
        return FAIL_MEMORY(error, "out of host memory");
    for (int rank = 0; rank < job->ranks; rank++) {
        if (all[rank].first_of_group == rank) {
            results->list[results->count] =
                (struct group_result){job->rank_infos[rank].group, .first_rank = rank};
            results->of_rank[rank] = results->count++;
        }
        results->of_rank[rank] = results->of_rank[all[rank].first_of_group];
        results->list[results->of_rank[rank]].ranks++;
    }
    return MUSTER_OK;
}

static void add_rank(struct group_result *group, const struct rank_row *row, bool is_first,
                     int64_t average)
{
    group->bytes = row->bytes;
    group->count = row->count;
    for (int placement = 0; placement < PLACEMENTS; placement++) {
        struct group_figures *half = &group->halves[placement];
        const double time = row->microseconds[placement];
        half->microseconds = is_first ? time : timing_fold(average, half->microseconds, time);
        half->wrong = (is_first ? 0 : half->wrong) + row->wrong[placement];
    }
}

static void find_rates(const struct job *job, struct group_result *group)
{
    for (struct group_figures *half = group->halves; half < group->halves + PLACEMENTS; half++) {
        if (job->options.average == AVERAGE_MEAN)
            half->microseconds /= group->ranks;
        half->algorithm_bandwidth =
            benchmark_algbw(job->benchmark, group->ranks, group->bytes, half->microseconds);
        half->bus_bandwidth = half->algorithm_bandwidth * job->benchmark->bus_factor(group->ranks);
        group->bus_bandwidth_sum += half->bus_bandwidth;
    }
}

muster_status group_results_collect(struct rank *rank, struct result_row *result)
{
    struct job *job = rank->job;
    struct group_results *results = &job->group_results;
    if (job->split.groups == 1)
        return MUSTER_OK;
    struct rank_row mine = {rank_in_job(rank, 0), .bytes = result->bytes, .count = result->count};
    for (int placement = 0; placement < PLACEMENTS; placement++) {
        mine.microseconds[placement] = result->halves[placement].own_microseconds;
        mine.wrong[placement] = result->halves[placement].own_wrong;
    }
    TRY(rank_gather(rank, &mine, sizeof mine));
    const struct rank_row *all = rank->gathered;
    if (!all)
        return MUSTER_OK;
    if (!results->list)
        TRY(list_groups(job, all, &rank->error));
    for (int other = 0; other < job->ranks; other++) {
        struct group_result *group = &results->list[results->of_rank[other]];
        add_rank(group, &all[other], other == group->first_rank, job->options.average);
    }
    for (int i = 0; i < results->count; i++)
        find_rates(job, &results->list[i]);
    result->groups = results->list;
    result->group_count = results->count;
    return MUSTER_OK;
}

muster_status group_results_finish(struct rank *rank)
{
    struct group_results *results = &rank->job->group_results;
    struct slowest_group *slowest = &rank->summary.slowest_group;
    if (rank->index != 0 || results->count == 0)
        return MUSTER_OK;
    double *averages = calloc((size_t)results->count, sizeof *averages);
    if (!averages)
        return FAIL_MEMORY(&rank->error, "out of host memory");
    int count = 0;
    for (const struct group_result *group = results->list; group < results->list + results->count;
         group++) {
        /* A single rank uses no link, so its busbw means nothing. */
        if (group->ranks == 1)
            continue;
        const double average = group->bus_bandwidth_sum / (double)rank->summary.measurements;
        if (count == 0 || average < slowest->average)
            *slowest = (struct slowest_group){.group = group->group,
                                              .ranks = group->ranks,
                                              .first_rank = group->first_rank,
                                              .average = average};
        averages[count++] = average;
    }
    slowest->groups = count;
    slowest->median = doubles_median(averages, (size_t)count);
    SET_TEXT(slowest->host, rank->job->rank_infos[slowest->first_rank].host);
    free(averages);
    group_results_close(results);
    return MUSTER_OK;
}

void group_results_close(struct group_results *results)
{
    free(results->list);
    free(results->of_rank);
    *results = (struct group_results){0};
}
