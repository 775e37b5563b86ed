/* What the reader of logs finds in shortened logs, unusual tables, and the lines around them. */
#include <criterion/criterion.h>
#include <string.h>

#include "common/sizes.h"
#include "tools/readers/saved_run.h"

#define SAMPLES "tests/fuzz/runs.seeds/"
#define RANK(rank, group, host, device, gpu)                                               \
    "#  Rank " #rank " Group " #group " Pid 7 on " host " device " #device " [0x1" #device \
    "] " gpu "\n"
#define TABLE                                       \
    "1024 256 float sum -1 10 1 1.5 0 10 1 1.5 0\n" \
    "# Out of bounds values : 0 OK\n# Avg bus bandwidth : 1\n"
#define INFO(text) "a:7:7 [0] NCCL INFO " text "\n"

static struct saved_runs runs;
static muster_error error;

static void forget(void)
{
    saved_runs_free(&runs);
}

TestSuite(read_log, .timeout = 60, .fini = forget);

static const struct saved_run *read_sample(const char *path)
{
    forget();
    cr_assert_eq(saved_runs_read(&runs, path, &error), MUSTER_OK, "%s", error.text);
    cr_assert(runs.count == 1 && runs.list->end == RUN_PASSED, "%s", runs.list->reason.text);
    return runs.list;
}

static const struct saved_run *parse(const char *text)
{
    forget();
    cr_assert_eq(saved_runs_parse(&runs, text, "log", &error), MUSTER_OK, "%s", error.text);
    return runs.list;
}

static bool is_absent(const struct row_figures *half)
{
    return half->time_us == 0 && half->algbw == 0 && half->busbw == 0 &&
           half->wrong == WRONG_NOT_CHECKED;
}

Test(read_log, a_shortened_list_of_devices_is_read_by_its_last_line)
{
    const struct saved_run *run = read_sample(SAMPLES "last-rank-line.log");
    cr_expect(run->ranks == 4 && run->group_ranks == 4 && run->hosts == 1);
    cr_expect_str_eq(run->collective, "all_reduce");
    run = parse(RANK(0, 0, "a", 0, "X") "...\n" RANK(15, 0, "b", 7, "X") TABLE);
    cr_expect(run->ranks == 16 && run->hosts == 2);
    run = parse(RANK(15, 0, "b", 0, "X") TABLE);
    cr_expect(run->ranks == 16 && run->hosts == 0);
}

Test(read_log, the_list_of_devices_tells_groups_and_unusual_jobs)
{
    const struct saved_run *run = parse(RANK(0, 0, "a", 0, "X") RANK(1, 1, "a", 1, "X")
                                            RANK(2, 0, "b", 0, "X") RANK(3, 1, "b", 1, "X") TABLE);
    cr_expect(run->ranks == 4 && run->hosts == 2 && run->group_ranks == 2 && run->group_hosts == 2);
    cr_expect_not(run->shares_gpu || run->has_mixed_gpus || run->has_uneven_hosts);
    run = parse(RANK(0, 0, "a", 0, "X") RANK(1, 0, "a", 0, "X") RANK(2, 0, "b", 0, "Y") TABLE);
    cr_expect(run->shares_gpu && run->has_mixed_gpus && run->has_uneven_hosts);
    cr_expect(parse(RANK(0, 0, "a", -1, "CPU") TABLE)->in_host_memory);
}

Test(read_log, a_table_may_have_one_placement)
{
    const struct saved_run *run = read_sample(SAMPLES "one-placement.log");
    cr_assert_eq(run->row_count, 4);
    cr_expect(is_absent(&run->rows[3].placements[0]) && run->rows[3].placements[1].busbw == 150);

    run = read_sample(SAMPLES "broadcast-2017.log");
    cr_assert_eq(run->row_count, 4);
    cr_expect(is_absent(&run->rows[3].placements[1]) && run->rows[3].placements[0].busbw == 100);
    cr_expect_float_eq(run->rows[3].placements[0].time_us, 10737, 0.01);
    cr_expect_str_eq(run->collective, "broadcast");

    run = parse("# in-place\n# size count type redop root time algbw busbw #wrong\n"
                "1024 256 float sum -1 10 1 1.9 3\n");
    cr_expect(run->end == RUN_FAILED && run->rows->placements[1].wrong == 3);
    cr_expect_str_eq(run->collective, "all_reduce");
}

Test(read_log, only_the_whole_form_of_a_failure_fails_a_run)
{
    read_sample(SAMPLES "failed-zero.log");
    cr_expect_eq(parse("Test timeout: 600 s\n" TABLE "Test failures: 0\nTest NCCL failures: 0\n"
                       "Exited with exit code 0\n")
                     ->end,
                 RUN_PASSED);
    static const char *const failed[] = {TABLE " .. a pid 7: Test failure common.cu:1218\n",
                                         TABLE "a: Test timeout (60s) common.cu:9\n",
                                         TABLE "# Test failure: anything\n",
                                         TABLE "srun: error: a: task 0: Exited with exit code 7\n"};
    for (size_t i = 0; i < COUNT_OF(failed); i++)
        cr_expect_eq(parse(failed[i])->end, RUN_FAILED, "%s", failed[i]);
}

#define HEAD "# size count type redop root time algbw busbw #wrong "
#define END "# Out of bounds values : 0 OK\n# Avg bus bandwidth : 1\n"

Test(read_log, the_columns_of_tuning_are_no_figures_even_if_all_are_absent)
{
    const struct saved_run *run = read_sample(SAMPLES "tuning.json");
    cr_expect(run->row_count == 2 && run->rows[1].placements[1].busbw == 300);
    run = read_sample(SAMPLES "tuning.log");
    cr_assert_eq(run->row_count, 3);
    cr_expect(run->rows[0].placements[1].busbw == 280 && run->rows[2].placements[1].busbw == 300);
    cr_expect_str_eq(run->engine_version, "2.32.3");

    /* The first row has no header. A message of NCCL's cuts the second. */
    run = parse(
        "8 2 float sum -1 10 1 1.5 0 10 1 1.6 0 N/A N/A N/A N/A N/A N/A N/A N/A\n"
        "16 4 float sum -1 10 1 1.5 0" INFO("x") " 10 1 1.7 0 GEN TREE LL N/A N/A 1 20 N/A\n" END);
    cr_assert(run->end == RUN_PASSED && run->row_count == 2, "%s", run->reason.text);
    cr_expect(run->rows[0].placements[1].busbw == 1.6 && run->rows[1].placements[1].busbw == 1.7);
}

Test(read_log, bits_that_do_not_repeat_fail_a_run)
{
    const struct saved_run *run = parse(
        HEAD
        "#bitdiff i_min i_max i_p99 i_cv% time algbw busbw #wrong #bitdiff i_min i_max i_p99 i_cv% "
        "timestamp\n"
        "8 2 float sum -1 10 1 1.5 0 0 1 2 2 5 10 1 1.6 N/A N/A 1 2 2 5 2026-01-31 23:59:59\n" END);
    cr_expect(run->end == RUN_PASSED && run->rows->placements[1].busbw == 1.6, "%s",
              run->reason.text);
    cr_expect_eq(parse("8 2 float sum -1 10 1 1.5 0 0 10 1 1.5 0 3\n" END)->end, RUN_FAILED);
    cr_expect_eq(parse(TABLE "# Bitwise mismatches   : 1 FAILED\n")->end, RUN_FAILED);
}

Test(read_log, each_kind_of_group_is_represented_by_its_slowest)
{
    cr_assert_eq(saved_runs_read(&runs, SAMPLES "groups.log", &error), MUSTER_OK, "%s", error.text);
    cr_assert(runs.count == 2 && runs.list[0].row_count == 2 && runs.list[1].row_count == 2);
    cr_expect(runs.list[0].group_ranks == 2 && runs.list[0].rows[1].placements[0].busbw == 180);
    cr_expect(runs.list[1].group_ranks == 3 && runs.list[1].rows[1].placements[0].busbw == 320);
    cr_expect_str_eq(runs.list->group_note.text,
                     "group 1, which begins on node1, is the slowest of "
                     "the groups of 2 ranks, and the figures are its own");
}

Test(read_log, a_log_of_comm_ops_counts_only_if_it_failed)
{
#define COMM_OPS(verdict)                                      \
    "# Collective test starting: comm_ops_perf\n" RANK(        \
        0, 0, "a", 0, "X") "# Out of bounds values : " verdict \
                           "\n# Collective test concluded: comm_ops_perf\n"
    cr_expect(parse(COMM_OPS("0 OK") TABLE)->end == RUN_PASSED && runs.count == 1);
    cr_expect(parse(COMM_OPS("1 FAILED") TABLE)->end == RUN_FAILED && runs.count == 2);
}

Test(read_log, nccls_messages_belong_to_the_run_that_they_precede)
{
    parse(INFO("NCCL_ALGO set by environment to Ring") RANK(0, 0, "a", 0, "X")
              INFO("Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0/GDRDMA")
                  INFO("24 coll channels, 16 nvls channels, 32 p2p channels")
                      TABLE INFO("NCCL_ALGO set by environment to Ring,Tree")
                          INFO("Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0")
                              INFO("24 coll channels, 0 nvls channels, 32 p2p channels") TABLE);
    cr_assert_eq(runs.count, 2);
    const struct saved_paths *first = &runs.list[0].paths, *second = &runs.list[1].paths;
    cr_expect(first->forces_ring && !second->forces_ring);
    cr_expect_eq(first->fallbacks, 0);
    cr_expect_eq(second->fallbacks, 1U << FALLBACK_NO_GPUDIRECT | 1U << FALLBACK_NO_NVLS);
}
