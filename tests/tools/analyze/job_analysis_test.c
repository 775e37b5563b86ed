/* The verdict on simulated jobs of many communicators. MUSTER_TEST_SEED gives other jobs. */
#include <criterion/criterion.h>

#include "tests/support/rng.h"
#include "tests/tools/analyze/simulated_job.h"
#include "tools/analyze/report.h"

TestSuite(analyze_job, .timeout = 120);
TestSuite(slow_analyze_job, .timeout = 600);

static const char *const fault_names[SIMULATED_FAULTS] = {
    "runs",    "ends",   "all pause", "all are killed", "checkpoints",  "dies",   "exits",
    "freezes", "sleeps", "skips",     "mismatches",     "loses a link", "is slow"};

static json_t *analyze_index(struct record_index *index)
{
    struct job_analysis analysis = {.records = {index, .number = index->comms->job}};
    struct job_summary summary = {0};
    cr_assert_eq(job_analysis_make(&analysis, NULL), MUSTER_OK);
    cr_assert_eq(job_summary_make(&summary, &analysis.records, NULL, NULL), MUSTER_OK);
    json_t *result = report_job_json(&analysis, &summary);
    free(summary.rows);
    job_analysis_free(&analysis);
    return result;
}

static json_t *analyze(const struct simulated_job *job)
{
    struct record_index index;
    simulated_job_index(job, &index);
    json_t *result = analyze_index(&index);
    simulated_job_free_index(&index);
    return result;
}

static bool lists(const json_t *list, json_t *item)
{
    bool found = false;
    for (size_t i = 0; i < json_array_size(list); i++)
        found |= json_equal(json_array_get(list, i), item);
    json_decref(item);
    return found;
}

static bool names_the_culprit(const struct simulated_job *job, const json_t *cause)
{
    static const char *const kinds[SIMULATED_FAULTS] = {
        [SIMULATED_DIES] = "died",      [SIMULATED_EXITS] = "died",
        [SIMULATED_FREEZES] = "frozen", [SIMULATED_SLEEPS] = "absent",
        [SIMULATED_SKIPS] = "absent",   [SIMULATED_MISMATCHES] = "mismatch",
        [SIMULATED_LOSES_LINK] = "link"};
    const json_t *ranks = json_object_get(cause, "ranks"), *found = json_object_get(cause, "kinds");
    const bool may_doubt = job->fault == SIMULATED_FREEZES && job->is_torn_down;
    return lists(ranks, json_integer(job->culprit)) &&
           json_array_size(ranks) == 1 + (job->fault == SIMULATED_LOSES_LINK) &&
           (may_doubt || json_is_false(json_object_get(cause, "in_doubt"))) &&
           (lists(found, json_string(kinds[job->fault])) ||
            (job->fault == SIMULATED_SKIPS && lists(found, json_string("mismatch"))));
}

static void require_verdict(const struct simulated_job *job)
{
    json_t *result = analyze(job);
    const json_t *causes = json_object_get(result, "causes");
    const json_t *stragglers = json_object_get(result, "stragglers");
    const size_t findings = json_array_size(causes) + json_array_size(stragglers);
    bool is_right = findings == (job->fault >= SIMULATED_DIES);
    if (job->fault == SIMULATED_IS_SLOW)
        is_right &= json_array_size(stragglers) == 1 &&
                    json_integer_value(json_object_get(json_array_get(stragglers, 0), "rank")) ==
                        job->culprit;
    else if (job->fault >= SIMULATED_DIES)
        is_right &= names_the_culprit(job, json_array_get(causes, 0));
    json_object_del(result, "summary");
    char *text = json_dumps(result, 0);
    cr_expect(is_right, "seed %d, %d x %d ranks on %s%s, rank %d %s: %s", (int)job->seed,
              job->tensor_ranks, job->data_ranks, job->from_nccl ? "NCCL" : "the engine",
              job->is_torn_down ? ", torn down" : "", job->culprit, fault_names[job->fault], text);
    free(text);
    json_decref(result);
}

/* The engine's ranks would have recorded their failures before they were torn down. */
static void try_each_fault(bool from_nccl, int rounds)
{
    static const int shapes[][2] = {{2, 4}, {4, 2}, {2, 2}, {8, 2}, {4, 3}, {2, 8}};
    for (int seed = 0; seed < rounds * SIMULATED_FAULTS; seed++) {
        struct rng rng = rng_create((uint64_t)seed + 1000000);
        const int *shape = shapes[rng_below(&rng, COUNT_OF(shapes))];
        require_verdict(&(struct simulated_job){(uint64_t)seed, shape[0], shape[1], 30,
                                                seed % SIMULATED_FAULTS,
                                                (int)rng_below(&rng, (uint64_t)shape[0] * shape[1]),
                                                from_nccl, from_nccl && rng_one_in(&rng, 2)});
    }
}

Test(analyze_job, on_nccl_the_culprit_alone_is_named_and_nobody_in_a_healthy_job)
{
    try_each_fault(true, 8);
}

Test(analyze_job, on_the_engine_the_culprit_alone_is_named_and_nobody_in_a_healthy_job)
{
    try_each_fault(false, 4);
}

Test(analyze_job, the_summary_covers_more_operations_than_a_record_holds)
{
    const json_int_t steps = 800;
    json_t *result =
        analyze(&(struct simulated_job){1, 8, 2, (int)steps, SIMULATED_ENDS, .from_nccl = true});
    const json_t *rows = json_object_get(result, "summary");
    json_int_t called = 0, counted = 0, all_reduces = 0;
    cr_assert_eq(
        json_unpack(result, "{s:{s:I, s:I}}", "coverage", "called", &called, "counted", &counted),
        0);
    cr_assert(called == steps * (1 + 2 * 3 + 8 * 2) && counted == called, "%lld of %lld", counted,
              called);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (json_integer_value(json_object_get(row, "ranks")) != 8)
            continue;
        all_reduces += json_integer_value(json_object_get(row, "count"));
        const double best = json_real_value(json_object_get(row, "best_busbw"));
        cr_expect_float_eq(best, SIMULATED_RATE * 2 * 7 / 8.0, 0.01);
        cr_expect_lt(json_real_value(json_object_get(row, "busbw")), best);
        cr_expect_gt(json_real_value(json_object_get(row, "reference_busbw")), 200);
        cr_expect(json_is_true(json_object_get(row, "slow")));
    }
    cr_assert_eq(all_reduces, steps * 2 * 3);
    json_decref(result);
}

static void require_no_cause(struct record_index *index)
{
    json_t *result = analyze_index(index);
    cr_expect_eq(json_array_size(json_object_get(result, "causes")), 0);
    json_decref(result);
    simulated_job_free_index(index);
}

/* Every rank has since ended an operation in the communicator that has the most. */
Test(analyze_job, a_stall_that_the_program_has_aborted_and_survived_is_no_cause)
{
    struct record_index index;
    simulated_job_index(&(struct simulated_job){1, 4, 2, 30, SIMULATED_SLEEPS, .from_nccl = true},
                        &index);
    for (struct indexed_record *at = index.records; at < index.records + index.count; at++) {
        struct snapshot *snapshot = &at->digest->snapshot;
        snapshot->front.heartbeat.closed_ns = snapshot->front.heartbeat.beat_ns;
        if (at->head.ranks == 4)
            snapshot->ops[0].end_ns = snapshot->front.heartbeat.closed_ns + 5 * NS_PER_S;
    }
    require_no_cause(&index);
}

/* The second host was copied later, while it waited for a moment. */
Test(analyze_job, an_early_copy_of_a_running_job_is_no_death)
{
    struct record_index early, late;
    simulated_job_index(
        &(struct simulated_job){1, 8, 2, 4, SIMULATED_ALL_KILLED, .from_nccl = true}, &early);
    simulated_job_index(
        &(struct simulated_job){1, 8, 2, 900, SIMULATED_ALL_KILLED, .from_nccl = true}, &late);
    for (int i = 0; i < late.count; i++) {
        struct record_digest *digest = late.records[i].digest;
        if (strcmp(late.records[i].head.rank_info.host, "node0") == 0) {
            late.records[i].digest = early.records[i].digest;
            early.records[i].digest = digest;
        }
        late.records[i].digest->state =
            (struct record_state){.quiet_ns = CLOCK_NEVER, .process = PROCESS_HIDDEN};
    }
    simulated_job_free_index(&early);
    require_no_cause(&late);
}

/* Its other communicators see only that its process is gone. */
Test(analyze_job, a_rank_of_the_engine_that_exits_after_its_timeout_has_not_died)
{
    const struct simulated_job job = {1, 4, 2, 30, SIMULATED_SLEEPS, .culprit = 6};
    struct record_index index;
    simulated_job_index(&job, &index);
    for (struct indexed_record *at = index.records; at < index.records + index.count; at++) {
        struct record_front *front = &at->digest->snapshot.front;
        if (at->head.rank_info.device != 1)
            continue;
        at->digest->state.process = PROCESS_GONE;
        if (front->waits[0].number)
            front->failure = (struct record_failure){front->heartbeat.beat_ns, MUSTER_TIMEOUT, ""};
    }
    json_t *result = analyze_index(&index);
    const json_t *causes = json_object_get(result, "causes");
    cr_expect(json_array_size(causes) == 1 && names_the_culprit(&job, json_array_get(causes, 0)));
    json_decref(result);
    simulated_job_free_index(&index);
}

/* The second host has answered before, or it has never answered. */
Test(analyze_job, the_ranks_of_a_silent_host_are_out_of_reach)
{
    for (uint64_t seed = 0; seed < 12; seed++) {
        const bool has_answered = seed % 2;
        struct record_index all, seen = {.silent_hosts = json_pack("{s:n}", "node1")};
        simulated_job_index(
            &(struct simulated_job){seed, 8, 2, 30, SIMULATED_DIES, 9, .from_nccl = true}, &all);
        for (const struct indexed_record *at = all.records; at < all.records + all.count; at++) {
            const bool is_silent = strcmp(at->head.rank_info.host, "node1") == 0;
            if (!is_silent || has_answered)
                cr_assert_eq(record_index_add(&seen, at->digest, is_silent, NULL), MUSTER_OK);
        }
        cr_assert_eq(record_index_group(&seen, NULL), MUSTER_OK);
        json_t *result = analyze_index(&seen);
        char *causes = json_dumps(json_object_get(result, "causes"), 0);
        cr_expect(strstr(causes, "\"ranks\": [8, 9, 10, 11, 12, 13, 14, 15]") &&
                      strstr(causes, "are out of reach") &&
                      json_array_size(json_object_get(result, "causes")) == 1,
                  "%s", causes);
        free(causes);
        json_decref(result);
        record_index_free(&seen);
        simulated_job_free_index(&all);
    }
}

Test(slow_analyze_job, a_skipped_call_is_found_among_thousands_of_ranks)
{
    require_verdict(
        &(struct simulated_job){1, 8, 512, 5, SIMULATED_SKIPS, 3333, .from_nccl = true});
}
