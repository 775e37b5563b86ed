/* All eleven programs: their columns, and their verdicts with each engine and on each device. */
#include <stdio.h>
#include <string.h>

#include "common/device/device.h"
#include "common/sizes.h"
#include "tests/support/gpu.h"
#include "tests/support/text_output.h"

TestSuite(perf_benchmarks, .timeout = 240, .fini = command_clean_up);
TestSuite(mpi_benchmarks, .timeout = 240, .fini = command_clean_up);
TestSuite(slow_benchmarks, .timeout = 240, .fini = command_clean_up);
TestSuite(gpu_benchmarks, .timeout = 240, .fini = command_clean_up);

/*
 * The columns are for 1000006 bytes, or 250001 floats. A sixth is 41666 floats and an eighth 31250,
 * which round down to 41664 and 31248. In alltoallv, the distances 1 to 5 get that many fifteenths
 * of 999936 bytes: 66656, 133312, 199984, 266640 and 333312, once rounded.
 */
static const struct program {
    const char *name;
    int ranks;
    uint64_t size;
    uint64_t count;
    uint64_t counted; /* the bytes of algbw */
    double factor;
    const char *op; /* under -o max */
    int root;       /* under -r 2 */
} programs[] = {
    {"all_reduce", 6, 1000004, 250001, 1000004, 10.0 / 6, "max", -1},
    {"all_gather", 6, 999936, 41664, 999936, 5.0 / 6, "none", -1},
    {"reduce_scatter", 6, 999936, 41664, 999936, 5.0 / 6, "max", -1},
    {"broadcast", 6, 1000004, 250001, 1000004, 1, "none", 2},
    {"reduce", 6, 1000004, 250001, 1000004, 1, "max", 2},
    {"alltoall", 6, 999936, 41664, 999936, 5.0 / 6, "none", -1},
    {"alltoallv", 6, 999904, 41664, 999904, 5.0 / 6, "none", -1},
    {"gather", 6, 999936, 41664, 999936, 5.0 / 6, "none", 2},
    {"scatter", 6, 999936, 41664, 999936, 5.0 / 6, "none", 2},
    {"sendrecv", 6, 1000004, 250001, 1000004, 1, "max", -1},
    {"hypercube", 8, 999936, 31248, 874944, 1, "none", -1},
};

static const struct program *const past_last = programs + COUNT_OF(programs);

static bool is(const struct program *program, const char *name)
{
    return strcmp(program->name, name) == 0;
}

static bool reduces(const struct program *program)
{
    return strstr(program->name, "reduce") != NULL;
}

static int roots(const struct program *program, int ranks)
{
    return program->root < 0 ? 1 : ranks;
}

Test(perf_benchmarks, the_columns_are_those_of_nccl_tests)
{
    static struct parsed_output report;
    for (const struct program *program = programs; program < past_last; program++) {
        command_run(0, "%s_perf --device cpu -g %d -b 42 -e 1000006 -i 999964 -o max -r 2 -n 3",
                    program->name, program->ranks);
        report = *text_output_require_clean(program->ranks, 2);
        const bool whole = program->count == 250001;
        REQUIRE(report.rows[0].size == (whole ? 40 : 0) &&
                report.rows[0].count == (whole ? 10 : 0));
        struct parsed_row *row = &report.rows[1];
        REQUIRE(row->size == program->size && row->count == program->count);
        REQUIRE(strcmp(row->op, program->op) == 0 && row->root == program->root);
        row->size = program->counted;
        text_output_require_bandwidths(&report, program->factor);
    }
}

static void run_every_type_operator_and_root(const char *options)
{
    for (const struct program *program = programs; program < past_last; program++) {
        const int ranks = is(program, "hypercube") ? 4 : 3;
        command_run(0, "%s_perf --device cpu -g %d -d all -o %s -r all -n 1 -w 0 %s", program->name,
                    ranks, reduces(program) ? "all" : "sum", options);
        const int rows = 12 * (reduces(program) ? 6 : 1) * roots(program, ranks);
        const struct parsed_output *report = text_output_require_clean(ranks, rows);
        for (int i = 0; i < rows && program->root >= 0; i++)
            REQUIRE(report->rows[i].root == i % ranks);
    }
}

Test(perf_benchmarks, every_type_operator_and_root_is_right_in_small_plain_buffers)
{
    run_every_type_operator_and_root("-R 0 -b 1003 -e 1003");
}

Test(slow_benchmarks, every_type_operator_and_root_is_right_in_large_registered_buffers)
{
    run_every_type_operator_and_root("-R 1 -b 300007 -e 300007");
}

Test(perf_benchmarks, one_rank_is_enough)
{
    for (const struct program *program = programs; program < past_last; program++) {
        command_run(0, "%s_perf --device cpu -b 8 -e 1M -f 300 -n 1", program->name);
        text_output_require_clean(1, 3);
    }
}

/* The rank is the root, because only that has an output in all of them. */
Test(perf_benchmarks, corruption_fails_each)
{
    for (const struct program *program = programs; program < past_last; program++) {
        command_run(
            1, "MUSTER_FAULT=corrupt:2 %s_perf --device cpu -g 4 -r 2 -b 1K -e 1M -f 1024 -n 1",
            program->name);
        const struct parsed_output *report = text_output_parse();
        REQUIRE(report->row_count == 2 && report->failed_checks >= 2);
        REQUIRE(report->rows[0].halves[0].wrong > 0 && report->rows[1].halves[0].wrong > 0);
    }
}

Test(perf_benchmarks, each_can_be_aggregated)
{
    for (const struct program *program = programs; program < past_last; program++) {
        command_run(0, "%s_perf --device cpu -g 4 -m 3 -b 1K -e 1M -f 32 -n 2", program->name);
        text_output_require_clean(4, 3);
    }
}

Test(perf_benchmarks, a_hypercube_refuses_other_rank_counts_than_powers_of_two)
{
    command_refused(2, "a power of two, not 6", "hypercube_perf --device cpu -g 6");
}

Test(mpi_benchmarks, mpi_runs_each_with_every_root_and_moves_every_type)
{
    require_mpi();
    for (const struct program *program = programs; program < past_last; program++) {
        command_run(0,
                    MPIRUN " --mca mpi_yield_when_idle 1 -np 2 %s_perf --engine mpi -r all -m 2 -b "
                           "24 -e 99K -f 64 -n 1 -d %s",
                    program->name, reduces(program) ? "int64 -o prod" : "all");
        text_output_require_clean(2, 3 * (reduces(program) ? 1 : 12) * roots(program, 2));
    }
}

/* Were the groups to exchange data, ranks would find that of a rank with another number. */
Test(mpi_benchmarks, both_engines_keep_split_groups_apart)
{
    require_mpi();
    static const char *const lines[] = {"gather_perf -r 1 --engine muster",
                                        "gather_perf -r 1 --engine mpi",
                                        "alltoallv_perf --engine muster"};
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        command_run(0,
                    "NCCL_TESTS_SPLIT='MOD 2' " MPIRUN " -np 5 %s --device cpu -b 96K -e 96K -n 1",
                    lines[i]);
        REQUIRE(text_output_require_clean(5, 1)->rows[0].count == 8192);
    }
}

Test(gpu_benchmarks, shards_reach_past_32_bits)
{
    require_gpu();
    const struct device_ops *gpu = NULL;
    uint64_t available = 0;
    cr_assert_eq(device_lookup(0, &gpu, NULL), MUSTER_OK);
    cr_assert_eq(gpu->available(&available, NULL), MUSTER_OK);
    if (available < 20 * GIB)
        cr_skip_test("needs 20 GiB of free GPU memory");
    command_run(0, "all_gather_perf --oversubscribe -T 15 -g 2 -d uint8 -b 4194308K -e 4194308K "
                   "-n 1 -w 0");
    const struct parsed_row *row = text_output_require_clean(2, 1)->rows;
    REQUIRE(row->size == 4 * GIB + 4096 && row->count == 2 * GIB + 2048);
}

/* Starting takes longer than running, so a few run at a time, each into a file. */
Test(gpu_benchmarks, each_is_right_in_registered_and_plain_buffers)
{
    require_gpu();
    char runs[512] = "";
    for (const struct program *program = programs; program < past_last; program++) {
        const size_t used = strlen(runs);
        snprintf(runs + used, sizeof runs - used, " %s 0 %s 1", program->name, program->name);
    }
    command_run(0,
                "echo %s | xargs -n 2 -P 4 sh -c '$0_perf -R $1 --oversubscribe -g 8 -T 20 -r 5 "
                "-b 1000 -e 32M -f 32 -n 3 >\"$TMPDIR/$0$1\" || { cat \"$TMPDIR/$0$1\"; exit 1; }'",
                runs);
    for (const struct program *program = programs; program < past_last; program++) {
        for (int registered = 0; registered < 2; registered++) {
            command_run(0, "cat \"$TMPDIR/%s%d\"", program->name, registered);
            text_output_require_clean(8, 4);
        }
    }
}
