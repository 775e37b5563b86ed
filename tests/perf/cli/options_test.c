/* What each option does to a run of the real programs, in host memory. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/sizes.h"
#include "perf/cli/split.h"
#include "tests/support/text_output.h"

#define PAIR ALL_REDUCE_CPU " -g 2"
#define CORRUPT "MUSTER_FAULT=corrupt:1 "

TestSuite(perf_options, .timeout = 240, .fini = command_clean_up);
TestSuite(mpi_options, .timeout = 240, .fini = command_clean_up);

static struct parsed_half first_half(void)
{
    return text_output_parse()->rows[0].halves[0];
}

Test(perf_options, aggregated_operations_are_all_checked)
{
    command_run(0, PAIR " -m 5 -b 8 -e 512K -f 16 -n 2");
    text_output_require_bandwidths(text_output_require_clean(2, 5), 1);
    REQUIRE(strstr(command.out, " agg iters: 5 "));
    command_run(1, CORRUPT PAIR " -m 5 -b 1K -e 1K -n 1");
    REQUIRE(first_half().wrong == 5 && text_output_parse()->failed_checks == 2);
    command_run(0, SENDRECV_CPU " -g 3 -m 3 -b 8 -e 512K -f 256 -n 2");
    text_output_require_clean(3, 3);
    command_run(0, "hypercube_perf --device cpu -g 4 -m 3 -b 4K -e 4K -n 2");
    text_output_require_clean(4, 1);
    REQUIRE(strstr(command.out, "not as a group: each has stages"));
}

Test(perf_options, cycles_repeat_the_sweep)
{
    command_run(0, PAIR " -N 3 -b 8 -e 16 -f 2 -n 1");
    const struct parsed_output *report = text_output_require_clean(2, 6);
    for (int row = 0; row < 6; row++)
        REQUIRE(report->rows[row].size == (row % 2 ? 16 : 8));
    command_run(0, "sh -c '" PAIR " -N 0 -b 8 -e 8 -n 1 | head -n 80'");
    REQUIRE(occurrences(command.out, " float ") > 50);
}

Test(perf_options, roots_take_turns_only_where_there_are_any)
{
    command_run(0, "broadcast_perf --device cpu -g 3 -r all -o all -b 8 -e 16 -f 2 -n 1");
    const struct parsed_output *report = text_output_require_clean(3, 6);
    for (int row = 0; row < 6; row++)
        REQUIRE(report->rows[row].root == row / 2 && strcmp(report->rows[row].op, "none") == 0);
    command_run(0, PAIR " -r -1 -b 8 -e 8 -n 1");
    REQUIRE(text_output_require_clean(2, 1)->rows[0].root == -1);
    command_refused(2, "-r (--root) is 2, but the last rank is 1",
                    "reduce_perf --device cpu -g 2 -r 2");
}

Test(perf_options, every_blocking_mode_runs_and_says_so)
{
    for (int mode = 1; mode <= 3; mode++) {
        command_run(0, PAIR " -z %d -m 2 -b 8 -e 64K -f 64 -n 3", mode);
        text_output_require_clean(2, 3);
        REQUIRE(strstr(command.out, "# Blocking: a wait"));
        REQUIRE((strstr(command.out, "-z waits for each") != NULL) == (mode < 3));
    }
}

/* One rank's operation on one element takes nanoseconds, and a barrier takes microseconds. */
Test(perf_options, only_blocking_mode_one_times_its_barriers)
{
    double least[4] = {0};
    for (int mode = 1; mode <= 3; mode++) {
        command_run(0, ALL_REDUCE_CPU " -z %d -I 1 -b 4 -e 4 -n 50", mode);
        least[mode] = first_half().i_min;
    }
    REQUIRE(least[1] > 2 * least[2] && least[1] > 2 * least[3]);
}

Test(perf_options, unaligned_buffers_are_right_with_every_type)
{
    command_run(0, PAIR " -u 3 -d all -b 100 -e 100000 -f 1000 -n 1");
    text_output_require_clean(2, 24);
    REQUIRE(strstr(command.out, " unalign: 3"));
}

/* More iterations than the iteration timer has marks, and than one exchange carries. */
Test(perf_options, single_iterations_bracket_their_mean)
{
    command_run(0, ALL_REDUCE_CPU " -I 1 -m 2 -b 16K -e 16K -n 5000");
    const struct parsed_half half = first_half();
    REQUIRE(half.i_min > 0 && half.i_min <= half.time && half.time <= half.i_max);
    command_run(0, PAIR " -I 1 -K 4 -b 64K -e 64K -n 5");
    REQUIRE(first_half().i_min == first_half().i_max && first_half().i_cv == 0);
}

Test(perf_options, enqueue_time_and_timestamps_are_shown)
{
    command_run(0, PAIR " -C 1 -S 1 -p 1 -b 1M -e 1M -n 2");
    const struct parsed_row *row = text_output_require_clean(2, 1)->rows;
    REQUIRE(strstr(command.out, "cputime") && row->halves[0].time > 1 && row->timestamp[0]);
}

Test(perf_options, the_memory_report_counts_both_buffers)
{
    command_run(0, PAIR " -M 1 -b 16M -e 16M -n 1 -c 0");
    const char *words = strstr(command.out, "User-Allocated ");
    REQUIRE(words != NULL);
    char *unit = NULL;
    REQUIRE(strtod(strchr(words, ' '), &unit) > 31 && strncmp(unit, " MB", 3) == 0);
}

Test(perf_options, options_without_effect_are_noted_and_ignored)
{
    command_run(0, PAIR " -G 5 -y 1 -I 1 -b 8 -e 8");
    REQUIRE(text_output_require_clean(2, 1)->rows[0].halves[0].i_max > 0);
    REQUIRE(strstr(command.out, "# Ignoring -G: ") && strstr(command.out, "# Ignoring -y: "));
    REQUIRE(strstr(command.out, " graph: 0 "));
    command_run(0, PAIR " -K 1 -b 8 -e 8");
    REQUIRE(occurrences(command.out, "# Ignoring") == 1 && strstr(command.out, "Ignoring -K"));
    command_run(0, "NCCL_IB_TIMEOUT=2000 " PAIR " -b 8 -e 8");
    REQUIRE(strstr(command.out, "# NCCL_IB_TIMEOUT=2000 is out of range: it is an exponent"));
}

Test(perf_options, a_soak_lasts_its_time_and_checks_every_iteration)
{
    const uint64_t start = clock_now();
    command_run(0, PAIR " --soak 0.3 -b 64K -e 1M -f 16 -n 6");
    REQUIRE(clock_now() - start > 300 * NS_PER_MS && text_output_parse()->row_count >= 2);
    command_run(1, CORRUPT PAIR " --soak 1e-9 -b 1K -e 2K -f 2 -n 35 -m 2");
    REQUIRE(text_output_parse()->row_count == 2 && text_output_parse()->failed_checks == 140);
    REQUIRE(first_half().wrong == 70 && strstr(command.out, "checked iterations: 140\n"));
}

Test(perf_options, rules_group_processes)
{
    static const struct {
        const char *rule;
        struct split_position fifth; /* the place of process 5 of 8 */
    } cases[] = {
        {"MOD 3", {2, 2, 1, 2, 3, 2, 3}},    {"%0b11", {2, 2, 1, 2, 3, 2, 3}},
        {"div4", {1, 4, 1, 4, 2, 4, 4}},     {" / 010 ", {0, 0, 5, 8, 1, 8, 8}},
        {"AND 0x1", {1, 1, 2, 4, 2, 4, 4}},  {"&0xffffffff", {5, 5, 0, 1, 8, 1, 1}},
        {"OR 0b011", {7, 4, 1, 4, 2, 4, 4}}, {"|1", {5, 4, 1, 2, 4, 2, 2}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct options options = {.split_mask = OPTION_UNSET};
        cr_assert_eq(split_parse("rule", cases[i].rule, &options.split, NULL), MUSTER_OK);
        struct split_position place;
        cr_assert_eq(split_locate(&options, 5, 8, &place, NULL), MUSTER_OK);
        cr_assert_arr_eq(&place, &cases[i].fifth, sizeof place, "%s", cases[i].rule);
    }
}

Test(mpi_options, groups_run_at_once_and_rows_show_the_first)
{
    require_mpi();
    command_run(0, "NCCL_TESTS_SPLIT='MOD 2' " MPIRUN
                   " -np 5 gather_perf --device cpu -r all -z 1 -b 96K -e 96K -n 2");
    const struct parsed_output *report = text_output_require_clean(5, 2);
    text_output_require_bandwidths(report, 2.0 / 3);
    REQUIRE(report->rows[1].root == 1 && report->rows[1].count == 8192);
    REQUIRE(strstr(command.out, "Rank  3 Group  1") && strstr(command.out, "Rank  4 Group  0"));
    REQUIRE(strstr(command.out, "# 2 groups run at once"));
}

Test(mpi_options, a_note_of_another_group_is_shown_once)
{
    require_mpi();
    command_run(0, "NCCL_TESTS_SPLIT='DIV 1' MUSTER_FAULT=nvls:3 " MPIRUN " -np 2 " PAIR
                   " -b 8 -e 8 -n 1");
    REQUIRE(strstr(command.out, "# In the group of rank 2, by its own numbers: No NVLS in host"));
    REQUIRE(occurrences(command.out, "No NVLS") == 1);
}

Test(mpi_options, wrong_data_in_another_group_fails_the_run)
{
    require_mpi();
    command_run(1, "NCCL_TESTS_SPLIT_MASK=1 NCCL_TESTS_SPLIT='DIV 8' MUSTER_FAULT=corrupt:3 " MPIRUN
                   " -np 2 " PAIR " -b 8 -e 8 -n 1");
    REQUIRE(first_half().wrong == 1 && strstr(command.out, "out of place: rank 3,"));
    REQUIRE(strstr(command.out, "# Ignoring NCCL_TESTS_SPLIT: "));
}

static long resident_pages(void)
{
    char line[128] = "";
    FILE *file = fopen(phrase("/proc/%d/statm", command_pid_of(0)).text, "re");
    cr_assert(file && fgets(line, sizeof line, file) && fclose(file) == 0);
    return strtol(strchr(line, ' '), NULL, 10);
}

Test(perf_options, a_burn_in_of_two_billion_iterations_runs_in_steady_memory)
{
    command_start(PAIR " -b 8 -e 8 -n 2000000000");
    clock_sleep(300 * NS_PER_MS);
    const long before = resident_pages();
    clock_sleep(300 * NS_PER_MS);
    REQUIRE(resident_pages() < before + 2048);
    kill(command.pid, SIGINT);
    command_finish(20);
    REQUIRE(strstr(command.err, "(while timing all_reduce of 8 bytes"));
}
