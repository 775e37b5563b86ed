/* The text writer, over records whose figures are known. */
#include "perf/output/text_output.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "tests/perf/output/synthetic_results.h"

static struct text_output text;
static struct synthetic_run run;
static struct summary summary;

static void set_up(void)
{
    text =
        (struct text_output){.program = "x_perf", .descriptor = memfd_create("text", MFD_CLOEXEC)};
    run = synthetic_run_create();
    summary = (struct summary){.gate = OPTION_UNSET};
}

TestSuite(perf_text, .timeout = 30, .init = set_up);

static const char *written(void)
{
    static char all[8192];
    const ssize_t length = pread(text.descriptor, all, sizeof all - 1, 0);
    cr_assert_gt(length, 0);
    all[length] = '\0';
    return all;
}

static void require_text(const char *expected)
{
    cr_assert_not_null(strstr(written(), expected), "expected\n%s\nin\n%s", expected, written());
}

static void write_table(void)
{
    text_output_header(&text, &run.options, "", run.rank_infos, 2);
    text_output_columns(&text);
    text_output_row(&text, &run.result);
}

Test(perf_text, the_header_has_the_options_and_the_groups)
{
    write_table();
    require_text("\n# nThread 1 nGpus 2 minBytes 8 maxBytes 8589934592 step: 4(factor) warmup "
                 "iters: 3 iters: 5 agg iters: 6 validation: 7 graph: 9 unalign: 10\n");
    require_text("\n#  Rank  0 Group  0 Pid    100 on      node1 device  2 [0000:00:06] GPU A"
                 "\n#  Rank  1 Group  1 Pid    101 on      node2 device  3 [0000:00:07] GPU B\n");
}

Test(perf_text, large_figures_lose_decimals_and_never_get_an_exponent)
{
    write_table();
    require_text("\n  8589934592    2147483648     float     sum      -1"
                 "    22.00  100.25  150.50       0  12345679    0.00  2000.5     N/A\n");
}

Test(perf_text, a_figure_that_is_no_number_keeps_its_column)
{
    run.result.halves[0].algorithm_bandwidth = INFINITY;
    run.result.halves[0].bus_bandwidth = NAN;
    write_table();
    require_text("    22.00     N/A     N/A       0  ");
}

Test(perf_text, statistics_follow_each_half)
{
    run.options.per_iteration = 1;
    write_table();
    require_text("root     time   algbw   busbw  #wrong    i_min    i_max    i_p99    i_cv%"
                 "     time   algbw   busbw  #wrong    i_min    i_max    i_p99    i_cv%\n");
    require_text("     (us)  (GB/s)  (GB/s)             (us)     (us)     (us)      (%)"
                 "     (us)  (GB/s)  (GB/s)             (us)     (us)     (us)      (%)\n");
    require_text("  150.50       0     2.00     8.00     8.00    44.72  12345679 ");
    require_text("  N/A     4.00     4.00     4.00     0.00\n");
}

Test(perf_text, the_time_to_enqueue_replaces_only_the_time)
{
    run.options.cpu_time = 1;
    write_table();
    require_text("root  cputime   algbw   busbw  #wrong  cputime   algbw   busbw  #wrong\n");
    require_text("-1     1.50  100.25  150.50       0     2.50    0.00  2000.5     N/A\n");
}

Test(perf_text, a_timestamp_in_local_time_ends_the_row)
{
    setenv("TZ", "EAST-5", 1);
    tzset();
    run.options.timestamps = 1;
    const time_t before = time(NULL);
    write_table();
    require_text("#wrong            timestamp\n");
    require_text("(GB/s)            %Y-%m-%d %H:%M:%S\n");
    struct tm parts = {0};
    cr_assert_str_eq(strptime(strstr(written(), "N/A"), "N/A  %Y-%m-%d %H:%M:%S", &parts), "\n");
    const time_t stamped = timegm(&parts) - (time_t)5 * 3600;
    cr_assert(stamped >= before && stamped <= time(NULL));
}

Test(perf_text, memory_and_soak_have_lines_only_when_they_were_asked_for)
{
    text_output_summary(&text, &summary);
    cr_assert(!strstr(written(), "memory") && !strstr(written(), "Soak"));
    summary.memory = (struct memory_use){true, INT64_C(3) << 29, INT64_C(64) << 20, -512};
    summary.soak = (struct soak_totals){2.5, 3, 120};
    text_output_summary(&text, &summary);
    require_text("\n# Soak: 2.5 s, sweeps: 3, checked iterations: 120\n");
    require_text("concluded: x_perf\n# GPU memory usage     : Initialization 1.50 GB | "
                 "User-Allocated 64.0 MB | Collective -512 B | Total  1.56 GB\n");
}

static void add_row(uint64_t bytes, double microseconds, double bus_bandwidth, const char *method)
{
    const struct measurement half = {microseconds, .bus_bandwidth = bus_bandwidth,
                                     .method = method};
    summary_add(&summary, &(struct result_row){bytes, .halves = {half, half}});
}

Test(perf_text, empty_rows_count_only_in_the_average_and_cycles_add_no_lines)
{
    for (int cycle = 0; cycle < 100; cycle++) {
        add_row(0, 0.25, 0, "a");
        add_row(16, 5, 1, "a");
        add_row(32, 4, 8, "a");
        add_row(64, 9, 7, "b");
    }
    text_output_summary(&text, &summary);
    require_text(": 4.0000\n"
                 "# Latency floor: 4.00 us, at 32 bytes\n"
                 "# Plateau: 8.00 GB/s of busbw, at 32 bytes\n"
                 "# Method: a from 16 to 32 bytes\n"
                 "# Method: b from 64 to 64 bytes\n#\n");
}

Test(perf_text, empty_rows_alone_have_no_floor)
{
    add_row(0, 0.25, 0, "a");
    text_output_summary(&text, &summary);
    require_text(": 0.0000\n#\n");
}

Test(perf_text, every_reason_for_failing_has_a_line)
{
    summary = (struct summary){.failed_checks = 2, .gate = 1, .fails_for_link = true};
    text_output_summary(&text, &summary);
    require_text(": 2 FAILED\n# Avg bus bandwidth    : 0.0000 FAILED\n# Test failure: wrong data\n"
                 "# Test failure: the average is below 0.9 of NCCL_TESTS_MIN_BW, 1.0000 GB/s\n"
                 "# Test failure: a link failed");
}
