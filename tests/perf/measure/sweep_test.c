/* What the real programs print for runs that finish, with ranks as threads in host memory. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "tests/support/temp_folder.h"
#include "tests/support/text_output.h"

TestSuite(perf_sweep, .timeout = 240, .fini = command_clean_up);

/* `expected` lists the size column, as in "8 16 32". */
static void require_sizes(const char *options, const char *expected)
{
    command_run(0, ALL_REDUCE_CPU " -n 1 %s", options);
    const struct parsed_output *report = text_output_parse();
    char sizes[256] = "";
    for (int i = 0; i < report->row_count; i++)
        snprintf(sizes + strlen(sizes), sizeof sizes - strlen(sizes), "%s%" PRIu64, i ? " " : "",
                 report->rows[i].size);
    cr_assert_str_eq(sizes, expected, "expected sizes %s\n%s", expected, command_transcript());
}

/* The number that follows `words` in the output. */
static double figure_after(const char *words)
{
    const char *found = strstr(command.out, words);
    REQUIRE(found != NULL);
    return strtod(found + strlen(words), NULL);
}

Test(perf_sweep, the_header_is_that_of_nccl_tests)
{
    command_run(0, ALL_REDUCE_CPU " -b 8 -e 64 -f 8 -g 2");
    text_output_require_clean(2, 2);
    REQUIRE(strstr(command.out,
                   " engine=muster\n"
                   "# Collective test starting: all_reduce_perf\n"
                   "# nThread 1 nGpus 2 minBytes 8 maxBytes 64 step: 8(factor) warmup iters: 1 "
                   "iters: 20 agg iters: 1 validation: 1 graph: 0 unalign: 0\n"
                   "#\n"
                   "# Using devices\n"
                   "#  Rank  0 Group  0 Pid "));
    REQUIRE(strstr(command.out,
                   "\n#       size         count      type   redop    root"
                   "     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong\n"
                   "#        (B)    (elements)                          "
                   "     (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)\n"
                   "           8             2     float     sum      -1  "));
    REQUIRE(strstr(command.out, "\n#\n# Collective test concluded: all_reduce_perf\n"));
    REQUIRE(strstr(command.out, "This run measures host memory"));
    REQUIRE(command.err[0] == '\0');
}

Test(perf_sweep, the_default_is_32_mebibytes_of_float_on_one_rank)
{
    command_run(0, "MUSTER_DEVICE=cpu all_reduce_perf");
    const struct parsed_row *row = &text_output_require_clean(1, 1)->rows[0];
    REQUIRE(row->size == 33554432 && row->count == 8388608);
    REQUIRE(strcmp(row->type, "float") == 0 && strcmp(row->op, "sum") == 0);
    REQUIRE(strstr(command.out, "step: 1048576(bytes)"));
    REQUIRE(strstr(command.out, "One rank tests no link"));
}

Test(perf_sweep, sizes_follow_the_step_or_the_factor)
{
    require_sizes("-b 8 -e 100 -f 3", "8 24 72");
    require_sizes("-b 1K -e 3K -i 1K", "1024 2048 3072");
    require_sizes("-b 1K -e 4K -i 1K -f 2", "1024 2048 4096");
    require_sizes("-b 1K -e 2K -i 512 -f 1", "1024 1536 2048");
    require_sizes("-b 8 -e 2M", "8 1048584");
    require_sizes("-b 8 -e 8 -i 0", "8");
}

Test(perf_sweep, sizes_round_down_to_whole_elements)
{
    require_sizes("-g 2 -b 0 -e 8 -f 2", "0 0 0 4 8");
    require_sizes("-g 3 -b 7 -e 25 -i 9 -d double", "0 16 24");
}

Test(perf_sweep, options_have_short_glued_and_long_forms)
{
    require_sizes("-b1K -e1.5kib -i0.5KB", "1024 1536");
    require_sizes("--minbytes 16 --maxbytes=64 --stepfactor 2", "16 32 64");
    require_sizes(
        "--minbytes 16 --maxbytes 24 --stepbytes 8 --iters 3 --warmup-iters 4 --check 2 "
        "--nthreads 2 --ngpus 1 --op MAX --datatype int64 --local_register 0 --timeout 90",
        "16 24");
    REQUIRE(strstr(command.out, "# nThread 2 nGpus 1 minBytes 16 maxBytes 24 step: 8(bytes) warmup "
                                "iters: 4 iters: 3 agg iters: 1 validation: 2 "));
    REQUIRE(strstr(command.out, "int64     max"));
}

Test(perf_sweep, defaults_that_scripts_spell_out_are_accepted)
{
    require_sizes("-b 8 -e 8 -m 1 -N 1 -r 0 -a 1 -z 0 -G 0 -u 0 -I 0 -K 0 -C 0 -S 0 -M 0 -y 0 -p 0 "
                  "-x 0 -D 0 -V 16 -T 0 --oversubscribe --allow-degraded",
                  "8");
}

Test(perf_sweep, ranks_are_threads_times_gpus)
{
    command_run(0, ALL_REDUCE_CPU " -t 2 -g 3 -b 1K -e 1K -n 2");
    text_output_require_clean(6, 1);
    REQUIRE(command_pid_of(0) == command_pid_of(5));
}

Test(perf_sweep, all_reduce_scales_its_bus_bandwidth_by_the_ranks)
{
    static const double factors[] = {[1] = 0, [2] = 1, [3] = 4.0 / 3, [4] = 1.5};
    for (int ranks = 1; ranks <= 4; ranks++) {
        command_run(0, ALL_REDUCE_CPU " -g %d -b 256 -e 1M -f 8 -n 5", ranks);
        text_output_require_bandwidths(text_output_require_clean(ranks, 5), factors[ranks]);
    }
}

Test(perf_sweep, sendrecv_has_a_factor_of_one_and_no_check_in_place)
{
    for (int ranks = 1; ranks <= 3; ranks++) {
        command_run(0, SENDRECV_CPU " -g %d -R %d -b 8 -e 4M -f 8 -n 3 -o max", ranks, ranks % 2);
        const struct parsed_output *report = text_output_require_clean(ranks, 7);
        text_output_require_bandwidths(report, 1);
        REQUIRE(strcmp(report->rows[0].op, "max") == 0);
    }
}

Test(perf_sweep, every_type_and_operator_is_right)
{
    command_run(0, ALL_REDUCE_CPU " -g 3 -d all -o all -b 27 -e 70K -i 70000 -n 1 -w 0");
    text_output_require_every_type_and_op(text_output_require_clean(3, 12 * 6 * 2), 2);
}

Test(perf_sweep, only_registered_buffers_run_without_copies)
{
    static const char *const options[] = {"-R 0", "-R 1", "-R 2", ""};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        command_run(0, ALL_REDUCE_CPU " -g 2 -b 4M -e 4M -n 1 %s", options[i]);
        text_output_require_clean(2, 1);
        REQUIRE(strstr(command.out, i == 0 ? "Buffers: plain" : "Buffers: registered"));
        REQUIRE((strstr(command.out, "zero-copy") != NULL) == (i != 0));
    }
}

Test(perf_sweep, a_method_that_cannot_run_is_bad_usage_and_an_unmet_preference_is_noted)
{
    command_run(2, "NCCL_ALGO=hierarchical " ALL_REDUCE_CPU " -g 2 -b 8 -e 8");
    REQUIRE(occurrences(command.err, "leave all_reduce no method") == 1);
    command_run(2, "NCCL_ALGO=NVLS " ALL_REDUCE_CPU " -g 2 -b 8 -e 8 -o prod");
    REQUIRE(strstr(command.err, "only NVLS, which has no prod of float"));
    command_run(0, "NCCL_MIN_NCHANNELS=4 NCCL_BUFFSIZE=1 " ALL_REDUCE_CPU
                   " -g 2 -b 4M -e 4M -R 0 -n 1");
    REQUIRE(strstr(command.out, "at least 4 channels, but the most here is 1\n"));
    REQUIRE(strstr(command.out, "the nearest here is 65536\n"));
}

Test(perf_sweep, the_topology_is_dumped_where_asked_or_the_run_says_why_not)
{
    command_run(0, "NCCL_TOPO_DUMP_FILE=$TMPDIR/a.xml " ALL_REDUCE_CPU " -g 2 -b 8 -e 8");
    command_run(0, "grep '<cpu ' $TMPDIR/a.xml");
    command_run(2,
                "NCCL_TOPO_FILE=$TMPDIR/b.xml NCCL_TOPO_DUMP_FILE=$TMPDIR/a.xml " ALL_REDUCE_CPU);
    REQUIRE(strstr(command.err, "b.xml"));
}

Test(perf_sweep, the_chosen_algorithm_and_protocol_are_reported)
{
    command_run(0, "NCCL_ALGO=ring NCCL_PROTO=LL " ALL_REDUCE_CPU " -g 3 -b 8 -e 8K -f 32 -n 1");
    text_output_require_clean(3, 3);
    REQUIRE(occurrences(command.out, "# Method: ") == 1);
    REQUIRE(strstr(command.out, "# Method: ring/LL from 8 to 8192 bytes\n"));
    REQUIRE(strstr(command.out, "# All links use shared memory\n"));
}

Test(perf_sweep, the_floor_and_the_plateau_are_the_best_figures_of_the_table)
{
    command_run(0, ALL_REDUCE_CPU " -g 2 -b 2 -e 1M -f 16 -n 5");
    const struct parsed_output *report = text_output_require_clean(2, 5);
    double floor = 1e12;
    double plateau = 0;
    for (const struct parsed_row *row = report->rows + 1; row < report->rows + 5; row++) {
        for (const struct parsed_half *half = row->halves; half < row->halves + 2; half++) {
            floor = half->time < floor ? half->time : floor;
            plateau = half->busbw > plateau ? half->busbw : plateau;
        }
    }
    cr_assert_float_eq(figure_after("# Latency floor: "), floor, floor / 1e4);
    cr_assert_float_eq(figure_after("# Plateau: "), plateau, plateau / 1e4);
}

Test(perf_sweep, without_checks_nothing_is_counted)
{
    command_run(0, "MUSTER_FAULT=corrupt:0 " ALL_REDUCE_CPU " -g 2 -b 8 -e 8 -c 0");
    const struct parsed_row *row = &text_output_parse()->rows[0];
    REQUIRE(row->halves[0].wrong == NOT_CHECKED && row->halves[1].wrong == NOT_CHECKED);
}

Test(perf_sweep, a_gate_gives_a_verdict)
{
    command_run(0, "NCCL_TESTS_MIN_BW=0 " ALL_REDUCE_CPU " -g 2 -b 1K -e 1K");
    text_output_require_clean(2, 1);
    REQUIRE(occurrences(command.out, " OK\n") == 2);
    command_run(1, "NCCL_TESTS_MIN_BW=1000000 " ALL_REDUCE_CPU " -g 2 -b 1K -e 1K");
    text_output_require_clean(2, 1);
    REQUIRE(occurrences(command.out, " FAILED\n") == 1);
}

Test(perf_sweep, unused_variables_are_listed_without_their_values)
{
    command_run(0, "NCCL_NVB_DISABLE=secret NCCL_FAILED_bandwidth=1 NCCL_EMPTY= NCCL_MAX_CTAS=4 "
                   "NCCL_TESTS_ALLTOALLV_SPREAD=0 " ALL_REDUCE_CPU " -b 8 -e 8");
    text_output_require_clean(1, 1);
    REQUIRE(occurrences(command.out, "# Set, but not used: ") == 1);
    REQUIRE(strstr(command.out, " NCCL_NVB_DISABLE") && !strstr(command.out, "_ALLTOALLV_SPREAD"));
    REQUIRE(!strstr(command.out, "secret") && !strstr(command.out, "NCCL_EMPTY"));
    REQUIRE(!strstr(command.out, "NCCL_MAX_CTAS"));
}

Test(perf_sweep, an_odd_host_name_stays_one_harmless_word)
{
    command_run(0,
                "MOCK_HOSTNAME='float FAILED.example' " OTHER_HOST " " ALL_REDUCE_CPU " -b 8 -e 8");
    text_output_require_clean(1, 1);
    REQUIRE(strstr(command.out, " on Float_failed device "));
}

/* Half of 64 MiB holds two buffers for each rank, and each buffer has two guard bands of 4 KiB. */
Test(perf_sweep, the_top_is_lowered_to_half_of_the_memory_that_ranks_share)
{
    temp_folder_write("meminfo", "MemTotal: 99999999 kB\nMemAvailable: 65536 kB\n");
    for (int ranks = 2; ranks <= 4; ranks += 2) {
        command_run(0,
                    "MOCK_MEMINFO=\"$TMPDIR/meminfo\" " OTHER_HOST " " ALL_REDUCE_CPU
                    " -g %d -b 1M -e 8G -f 2 -n 1",
                    ranks);
        text_output_require_clean(ranks, ranks == 2 ? 3 : 2);
        REQUIRE(figure_after("# Reducing maxBytes to ") == 32.0 * MIB / ranks / 2 - 8192);
    }
}

Test(perf_sweep, a_top_beyond_any_memory_takes_only_what_the_rows_need)
{
    require_sizes("-g 2 -b 8 -e 8000000000G -i 4000000000G", "8");
    REQUIRE(strstr(command.out, "# Reducing maxBytes to "));
}

Test(perf_sweep, a_first_size_beyond_memory_cannot_run)
{
    command_run(3, ALL_REDUCE_CPU " -g 2 -b 8000000000G -e 8000000000G");
    REQUIRE(occurrences(command.err, "\n") == 1 && strstr(command.err, "does not fit"));
    REQUIRE(!strstr(command.out, " OK"));
}
