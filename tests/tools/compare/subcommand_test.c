/* muster compare: reading files as people keep them, judging curves, and its verdicts. */
#include <stdio.h>

#include "common/format.h"
#include "common/sizes.h"
#include "tests/support/command.h"
#include "tests/support/temp_folder.h"

/* All hold the same run, but for no-redop.log. Its plateau is 1 GiB and 4 GiB. */
#define SAMPLES "tests/fuzz/runs.seeds/"
#define GOOD SAMPLES "named.log"
#define SAVED "tests/tools/saved/"
#define RUN "\"$TMPDIR\"/run"
#define COMPARE "muster compare "
#define SAYS(words) REQUIRE(strstr(command.out, words))

TestSuite(compare, .timeout = 60, .fini = command_clean_up);

/* A command line is one program, and these are several. */
__attribute__((format(printf, 2, 3))) static void run_script(int status, const char *format, ...)
{
    char script[1024];
    FORMAT_INTO(script, format);
    temp_folder_write("script", script);
    command_run(status, "sh -x \"$TMPDIR\"/script");
}

/* Compares what a shell line prints with the good log. */
static void compare_output(int status, const char *line, const char *words)
{
    run_script(status, "(%s) >" RUN " && " COMPARE GOOD " " RUN, line);
    cr_assert(strstr(command.out, words), "%s\n%s", words, command_transcript());
}

/* A log whose busbw, from 1 MiB up by doubling, is as listed up to a 0. */
static void write_curve(const char *file, const double *busbw)
{
    char text[4096] = "";
    FILE *out = fmemopen(text, sizeof text, "w");
    for (uint64_t bytes = MIB; *busbw > 0; bytes *= 2, busbw++) {
        fprintf(out, "%.0f 1 float sum -1", (double)bytes);
        for (int half = 0; half < 2; half++)
            fprintf(out, " %.2f %.2f %.2f 0", (double)bytes * 1.5e-3 / *busbw, *busbw / 1.5,
                    *busbw);
        fputc('\n', out);
    }
    fputs("# Out of bounds values : 0 OK\n# Avg bus bandwidth : 1\n", out);
    fclose(out);
    temp_folder_write(file, text);
}

#define WRITE_CURVE(file, ...) write_curve(file, (const double[]){__VA_ARGS__, 0})
#define IN_FOLDER "cd \"$TMPDIR\" && "

Test(compare, every_generation_gives_the_same_figures)
{
    run_script(0, COMPARE GOOD " " SAMPLES "wide.log " SAMPLES "no-root.log " SAMPLES
                               "milliseconds.log " SAMPLES "nccl-tests.json " SAMPLES
                               "muster.csv --tolerance 0 --sizes");
    REQUIRE(occurrences(command.out, "199.69    199.69    +0.0%  1 GiB to 4 GiB      level") == 5);
    REQUIRE(occurrences(command.out, " 8073.") == 10);
    REQUIRE(!strstr(command.out, "differ"));
}

Test(compare, the_files_of_a_real_run_agree)
{
    run_script(0, IN_FOLDER "for file in run.json run.csv; do " ALL_REDUCE_CPU
                            " -g 2 -b 1M -e 4M -f 4 -n 1 -J $file >$file.log && " COMPARE
                            "--tolerance 1 $file $file.log || exit; done");
    REQUIRE(occurrences(command.out, " level ") == 2 && !strstr(command.out, "differ"));
}

Test(compare, what_surrounds_a_log_changes_nothing)
{
    static const char *const edits[] = {
        "sed 's/^/[1,0]<stdout>:/; s/ -1 / -1[1,0]<stdout>: /'",
        "sed 's/^/ 0: /'",
        "sed 's,^,[pod/nccl-0/test] 2026-01-31T23:59:59.123Z ,'",
        "sed 's/^/\\x1b[1;32m/; s/float/\\x1b[0m&/; s/$/\\r/'",
        "sed '1s/^/\\xef\\xbb\\xbf/'",
        "iconv -t UTF-16",
        "sed 's/ -1 / -17f3node:700:701 [0] NCCL INFO 8 Bytes -> 1 2 float\\n /'",
        "sed 's/ 0  / 0other:7:7 [1] NCCL INFO FAILED 3\\n  /; /^#/s/other.*\\n//'",
        ("sed 's/ -1 / -1\\n[2026-01-31 23:59:59] a:7:7 [0] b.cc:1 NCCL WARN 5\\n/' | "
         "sed 's/^/Jan 31 23:59:59 ci: /'"),
    };
    for (size_t i = 0; i < COUNT_OF(edits); i++) {
        run_script(0, "cat " GOOD " | %s >" RUN " && " COMPARE "--sizes " GOOD " " RUN, edits[i]);
        REQUIRE(occurrences(command.out, "+0.0%") == 10 && !strstr(command.out, "warning"));
    }
}

Test(compare, a_run_that_failed_never_passes)
{
    compare_output(1, "sed 's/: 0 OK/: 2 FAILED/' " GOOD, "failed: wrong data");
    compare_output(1, "sed 's/120.5/& FAILED/' " GOOD, "120.5 FAILED'");
    compare_output(1, "sed '/^ *1024 /s/0$/1e+06/' " GOOD, "1000000 wrong elements at 1024 bytes");
    compare_output(1, "cat " GOOD "; echo a: Test NCCL failure common.cu:1", "Test NCCL failure");
    compare_output(1, "sed 's/\"true\"/\"false\"/' " SAMPLES "nccl-tests.json", "wrong data");
    compare_output(1, "sed '$s/0,passed/1,passed/' " SAMPLES "muster.csv", "failed over");
    run_script(1, COMPARE RUN " " GOOD);
    SAYS("run: failed");
}

Test(compare, a_run_that_did_not_finish_never_passes)
{
    compare_output(1, "head -n -1 " GOOD, "did not finish");
    compare_output(1, "head -n 3 " GOOD, "did not finish");
    compare_output(1, "sed '12s/ 0 .*//' " GOOD, "the row at line 12 is cut off");
    compare_output(1, "head -n 15 " GOOD "; cat " GOOD, "run#1: did not finish: another run");
    SAYS("level      /");
    compare_output(1, "head -c -200 " SAMPLES "nccl-tests.json", "did not finish");
    SAYS("256 MiB to 1 GiB");
    compare_output(1, "head -c -19 " SAMPLES "muster.csv", "its last row is cut off");
    compare_output(1, "head -n -1 " SAMPLES "muster.csv", "no row has the status");
}

Test(compare, an_acceptance_is_read_from_its_folder_with_its_verdict)
{
    static const char line[] =
        "printf '{\"format\":\"muster-accept\",\"version\":1,\"verdict\":\"%s\",\"runs\":[%%s]}' "
        "\"$(cat " SAMPLES "nccl-tests.json)\" >\"$TMPDIR\"/accept.json && " COMPARE GOOD
        " \"$TMPDIR\"";
    run_script(0, line, "PASS");
    SAYS("/accept.json (nccl)");
    run_script(1, line, "FAIL");
    SAYS("the verdict of muster accept was FAIL");
    run_script(3, line, "INCONCLUSIVE");
}

Test(compare, a_collective_is_inferred_aloud_or_not_at_all)
{
    compare_output(0, "cat " SAMPLES "no-root.log", "taken for all_reduce, from its figures");
    run_script(3, COMPARE SAMPLES "no-redop.log " SAMPLES "no-redop.log");
    SAYS("its figures fit all_gather or alltoall; give --collective");
    run_script(0, "cp " SAMPLES "no-redop.log " RUN "-AllGather && " COMPARE
                  "--collective all_gather " RUN "-AllGather " SAMPLES "no-redop.log");
    SAYS("taken for all_gather, from the file's name");
    compare_output(1, "echo + ./alltoall_perf; cat " SAMPLES "no-redop.log",
                   "taken for alltoall, from a command line in it");
    run_script(0, "cp " SAMPLES "no-root.log " RUN "-scatter && " COMPARE GOOD " " RUN "-scatter");
    SAYS("taken for all_reduce, from its figures");
}

Test(compare, the_plateau_must_be_within_the_tolerance)
{
    WRITE_CURVE("base", 40, 80, 100, 100, 100);
    WRITE_CURVE("edge", 35, 75, 95, 95, 95);
    WRITE_CURVE("slow", 40, 80, 94, 94, 94);
    run_script(0, IN_FOLDER COMPARE "base edge");
    run_script(1, IN_FOLDER COMPARE "base edge slow");
    SAYS("failure: slow: all_reduce float sum is 6.00% slower than the baseline from 4 MiB to 16 "
         "MiB, in both "
         "placements (94.0 against 100 GB/s at 16 MiB)\nFAIL");
    run_script(0, IN_FOLDER COMPARE "base slow --tolerance 6.5%% && " COMPARE "slow base");
    SAYS("+6.4%  4 MiB to 16 MiB     faster");
    run_script(
        0, IN_FOLDER COMPARE
        "base slow --json >json || jq -e '.format == \"muster-compare\" and "
        ".version == 1 and .verdict == \"FAIL\" and .failures[0].source == \"slow\" and "
        ".curves[1].change_percent == -6 and .curves[1].slow_range.min_size == 4194304' json");
    SAYS("true");
}

Test(compare, every_size_and_placement_is_judged)
{
    run_script(1, COMPARE SAVED "good.log " SAVED "in-place-slow.log");
    SAYS("is 90.0% slower than the baseline from 16 MiB to 1 GiB, in place");
    WRITE_CURVE("base", 20, 40, 80, 90, 100, 100, 100);
    WRITE_CURVE("half", 10, 20, 40, 45, 100, 100, 100);
    WRITE_CURVE("noisy", 20, 40, 80, 90, 100, 50, 100);
    run_script(1, IN_FOLDER COMPARE "base half");
    SAYS("is 50.0% slower than the baseline from 1 MiB to 8 MiB, in both placements");
    run_script(0, IN_FOLDER COMPARE "base noisy");
    SAYS("at 32 MiB alone, which counts as noise");
}

Test(compare, what_does_not_line_up_does_not_pass)
{
    compare_output(1, "sed s/float/half/ " GOOD, "it lacks all_reduce float sum on 4 ranks");
    run_script(3, COMPARE "--allow-missing " GOOD " " RUN);
    SAYS("nothing in it lines up");
    compare_output(3, "sed -E 's/^ +[0-9]+/&1/' " GOOD, "shares no measured size");
    compare_output(3, "sed 15,19d " GOOD, "too far below the plateau");
    run_script(3, COMPARE RUN " " GOOD);
    SAYS("cannot be judged on its plateau");
    compare_output(0, "sed 19d " GOOD, "lines up only to 1 GiB");
    compare_output(0, "sed 15,19d " GOOD "; sed 11,14d " GOOD, "PASS");
}

Test(compare, a_program_that_left_no_table_fails_its_log)
{
    run_script(0, "for name in all_reduce reduce reduce_scatter; do sed s/all_reduce/$name/ " GOOD
                  "; done >" RUN "-all && (cat " GOOD "; echo reduce_perf: not found) >" RUN);
    run_script(1, COMPARE RUN "-all " RUN);
    REQUIRE(occurrences(command.out, "it lacks reduce") == 2);
    run_script(0, COMPARE "--allow-missing " RUN "-all " RUN);
    run_script(1, COMPARE "--fleet " RUN "-all " RUN "-all " RUN);
    SAYS("run: it lacks reduce float sum, which the fleet has");
    run_script(0, "sed s/all_reduce/reduce/ " GOOD " >" RUN " && " COMPARE "--fleet " RUN " " RUN
                  " " GOOD " " GOOD " " GOOD);
    run_script(1, "cat " SAVED "good.log " SAVED "ranks-8.log >" RUN " && " COMPARE RUN " " SAVED
                  "ranks-8.log");
    SAYS("it lacks all_reduce float sum on 4 ranks");
}

Test(compare, what_tested_nothing_is_inconclusive)
{
    run_script(3, "f=" SAVED "one-rank.log; " COMPARE "$f $f");
    SAYS("a single rank uses no link");
    run_script(3, "f=" SAVED "one-rank.log; " COMPARE "--fleet $f $f $f");
    run_script(3, "sed /Rank/d " SAVED "one-rank.log >" RUN " && " COMPARE RUN " " RUN);
    run_script(3, "sed -E 's/^ +[0-9]+ +[0-9]+/0 0/' " GOOD " >" RUN " && " COMPARE RUN " " RUN);
    SAYS("no row has a size above 0");
    run_script(3, COMPARE "--fleet " RUN " " GOOD " " GOOD);
}

Test(compare, a_csv_passes_only_if_its_run_did)
{
    run_script(1, IN_FOLDER "NCCL_TESTS_MIN_BW=1e6 " ALL_REDUCE_CPU " -g 2 -b 1M -e 1M -J a.csv");
    run_script(1, IN_FOLDER COMPARE "a.csv a.csv");
    SAYS("failed: its status is 'failed'");
    compare_output(1, "sed s/passed/unfinished/ " SAMPLES "muster.csv", "did not finish");
    compare_output(0, "head -n 1 " SAMPLES "muster.csv; sed 1d " SAMPLES "muster.csv | tac",
                   "PASS");
    compare_output(1, "head -n -1 " SAMPLES "muster.csv; cat " SAMPLES "muster.csv",
                   "run#1: did not");
}

Test(compare, files_of_the_first_release_open_whole)
{
    run_script(0, "cd " SAVED "released && " COMPARE "--sizes . accept.json && " COMPARE
                  "--sizes run.json run.json");
    REQUIRE(occurrences(command.out, " against ") == 4 * 5 + 3);
    run_script(3, "cd " SAVED "released && " COMPARE "--sizes run.csv run.csv");
    REQUIRE(occurrences(command.out, " against ") == 3);
    SAYS("this CSV has no status column");
}

Test(compare, another_system_does_not_pass_and_another_engine_is_warned_of)
{
    compare_output(1, "sed '/Rank  3/d' " GOOD, "it has 3 ranks, and the baseline has 4");
    run_script(3, COMPARE RUN " " GOOD);
    compare_output(3, "sed s/Test/Big/ " GOOD,
                   "it has NVIDIA Big GPU, and the baseline has NVIDIA Test");
    compare_output(3, "sed '/Rank  [23]/s/7f3node/other/' " GOOD, "it has 2 hosts");
    compare_output(3, "sed '/Rank  [23]/s/Group  0/Group  1/' " GOOD, "4 ranks in groups of 2");
    compare_output(0, "sed '1c# muster version 1 engine=muster\ns/ 2[01]\\...  / 200.0 /g' " GOOD,
                   "engines differ: muster, and nccl");
    compare_output(0, "cat " GOOD "; sed '1c# muster version 1 engine=muster\ns/199/99/g' " GOOD,
                   "on muster is not compared");
    compare_output(1, "sed 's/ 2[01]\\...  / 200.0 /g' " GOOD,
                   "slower than the baseline from 1 KiB to 16 KiB");
}

Test(compare, curves_that_still_rise_or_that_fall_are_shown)
{
    WRITE_CURVE("noisy", 8, 1, 60, 48, 90, 96, 100);
    WRITE_CURVE("rising", 10, 20, 40, 60, 75);
    WRITE_CURVE("cliff", 40, 90, 45, 95, 100, 100);
    WRITE_CURVE("brief", 100, 100);
    run_script(0, IN_FOLDER COMPARE "noisy noisy");
    REQUIRE(!strstr(command.out, "plateau") && !strstr(command.out, "cliff"));
    run_script(0, IN_FOLDER "for f in rising cliff brief; do " COMPARE "$f $f || exit; done");
    SAYS("stops before its plateau: 40.0 GB/s at 4 MiB, 75.0 at 16 MiB");
    SAYS("cliff: falls by 50.0%: 90.0 GB/s at 2 MiB, 45.0 at 4 MiB");
    SAYS("too few sizes to show a plateau");
    run_script(1, COMPARE SAVED "good.log " SAVED "collapse.log");
    SAYS("falls at its largest sizes: 60.0 GB/s at 256 MiB, 15.0 at 1 GiB");
}

Test(compare, a_fleet_names_its_outliers)
{
    WRITE_CURVE("a", 99, 99, 99);
    WRITE_CURVE("b", 100, 100, 100);
    WRITE_CURVE("c", 101, 101, 101);
    WRITE_CURVE("fast", 120, 120, 120);
    WRITE_CURVE("slow", 80, 80, 80);
    run_script(0, IN_FOLDER "cat a b c >all && " COMPARE "--fleet all");
    run_script(1, IN_FOLDER COMPARE "--fleet slow a b fast c");
    SAYS("warning: fast: all_reduce float sum is 20.0% faster than the fleet");
    SAYS("failure: slow: all_reduce float sum is 20.0% slower than the fleet");
    REQUIRE(occurrences(command.out, "failure") == 1);
}

Test(compare, neither_many_slow_nodes_nor_a_lucky_one_set_the_usual_rate)
{
    WRITE_CURVE("good", 50, 70, 100, 100, 100);
    WRITE_CURVE("slow", 50, 70, 80, 80, 80);
    WRITE_CURVE("small", 25, 35, 100, 100, 100);
    WRITE_CURVE("lucky", 60, 84, 120, 120, 120);
    run_script(1, IN_FOLDER COMPARE "--fleet good good $(yes slow | head -n 18)");
    SAYS("failure: slow: all_reduce float sum is 20.0% slower");
    run_script(1, IN_FOLDER COMPARE "--fleet good good $(yes small | head -n 8)");
    SAYS("failure: small: all_reduce float sum is 50.0% slower than the fleet from 1 MiB to 2 MiB");
    run_script(0, IN_FOLDER COMPARE "--fleet lucky good good good");
    run_script(3, IN_FOLDER COMPARE "--fleet good slow slow");
    run_script(3, IN_FOLDER COMPARE "--fleet good good $(yes slow | head -n 40)");
    SAYS("inconclusive: good: all_reduce float sum is 25.0% faster than the fleet");
}

Test(compare, a_fleet_keeps_rank_counts_apart_but_fails_lost_gpus)
{
#define FLEET "cd " SAVED " && four=good.log eight=ranks-8.log seven=" RUN " && " COMPARE "--fleet "
    run_script(0, "sed '/Rank  7/d' " SAVED "ranks-8.log >" RUN);
    run_script(0, FLEET "$four $four $four $eight $eight $eight");
    run_script(1, FLEET "$four $eight $eight");
    SAYS("failure: good.log: it has 4 ranks, and the fleet has 8 ranks");
    run_script(1, FLEET "$seven $seven $seven $eight $eight $eight");
    run_script(1, FLEET "$four $four $four $(yes $eight | head -n 13)");
    run_script(1, FLEET "one-rank.log $eight $eight");
    run_script(3, FLEET "$four $four ../../../" GOOD);
    SAYS("named.log: all_reduce float sum on nccl is not compared");
    run_script(3, "cat " SAVED "good.log " SAVED "good.log " GOOD " >" RUN " && " COMPARE
                  "--fleet " RUN);
}

Test(compare, a_node_without_a_result_fails_and_the_rest_are_judged)
{
    temp_folder_write("empty", "");
    temp_folder_write("refused", "ssh: connect to host node7 port 22: Connection refused\n");
    WRITE_CURVE("good", 100, 100, 100);
    run_script(1, IN_FOLDER COMPARE "--fleet good empty good refused absent");
    REQUIRE(occurrences(command.out, "no result was read from") == 3);
    REQUIRE(occurrences(command.out, " level ") == 2);
    run_script(2, IN_FOLDER COMPARE "--fleet empty refused absent");
}

Test(compare, bad_input_is_refused_with_its_cause)
{
    command_refused(2, "give a baseline and at least one run", COMPARE GOOD);
    command_refused(2, "needs 3 runs", COMPARE "--fleet " GOOD " " GOOD);
    command_refused(2, "a percentage", COMPARE "--tolerance 5x " GOOD " " GOOD);
    command_refused(2, "--collective", COMPARE "--collective sum " GOOD " " GOOD);
    command_refused(2, "'absent': cannot read it", COMPARE GOOD " absent");
    command_refused(2, "'LICENSE': it holds no run", COMPARE GOOD " LICENSE");
    temp_folder_write("run", "{\"results\": [,]}");
    command_refused(2, "its JSON is broken at line 1", COMPARE GOOD " " RUN);
    run_script(0, "sed s/4294967296/4.29E+09/ " SAMPLES "muster.csv >" RUN);
    command_refused(2, "line 10: size is '4.29E+09'", COMPARE GOOD " " RUN);
    run_script(0, "truncate -s 257M " RUN);
    command_refused(2, "larger than 256 MiB", COMPARE GOOD " " RUN);
}
