/* What the real programs write: text for parsers, and files that say the same. */
#include <glob.h>
#include <limits.h>
#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "tests/support/saved_results.h"
#include "tests/support/temp_folder.h"
#include "tests/support/text_output.h"

#define SMALL " -b 8 -e 8K -f 32 -n 3"
#define INTO(name) " -J \"$TMPDIR/\"" name

TestSuite(perf_output, .timeout = 240, .fini = command_clean_up);
TestSuite(mpi_output, .timeout = 240, .fini = command_clean_up);

static const char *const halves[] = {"out_of_place", "in_place"};

__attribute__((format(printf, 1, 2))) static const char *key(const char *format, ...)
{
    static char text[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return text;
}

/* The text has two decimals, and fewer from 1000 on. */
static bool shows(double printed, double exact)
{
    return fabs(printed - exact) <= (printed < 1000 ? 0.00501 : 0.501);
}

static void require_json_half(const struct parsed_half *half, int row, const char *name)
{
    const char *time = strstr(command.out, "cputime") ? "cpu_time" : "time";
    REQUIRE(shows(half->time, saved_real(key("results.%d.%s.%s", row, name, time))) &&
            shows(half->algbw, saved_real(key("results.%d.%s.alg_bw", row, name))) &&
            shows(half->busbw, saved_real(key("results.%d.%s.bus_bw", row, name))));
    const char *wrong = key("results.%d.%s.nwrong", row, name);
    REQUIRE(half->wrong == NOT_CHECKED ? json_is_null(saved_find(wrong))
                                       : saved_real(wrong) == (double)half->wrong);
    if (!strstr(command.out, "i_p99"))
        return;
    REQUIRE(shows(half->i_min, saved_real(key("results.%d.%s_per_iter.min_us", row, name))) &&
            shows(half->i_max, saved_real(key("results.%d.%s_per_iter.max_us", row, name))) &&
            shows(half->i_p99, saved_real(key("results.%d.%s_per_iter.p99_us", row, name))) &&
            shows(half->i_cv, saved_real(key("results.%d.%s_per_iter.cv_pct", row, name))));
}

static void require_json_like_text(const char *name)
{
    const struct parsed_output *report = text_output_parse();
    saved_json(name);
    REQUIRE(json_array_size(saved_find("results")) == (size_t)report->row_count);
    REQUIRE(json_array_size(saved_find("config.devices")) == (size_t)report->ranks);
    for (int i = 0; i < report->row_count; i++) {
        const struct parsed_row *row = &report->rows[i];
        REQUIRE((uint64_t)saved_integer(key("results.%d.size", i)) == row->size &&
                (uint64_t)saved_integer(key("results.%d.count", i)) == row->count &&
                strcmp(saved_string(key("results.%d.type", i)), row->type) == 0 &&
                strcmp(saved_string(key("results.%d.redop", i)), row->op) == 0 &&
                strtol(saved_string(key("results.%d.root", i)), NULL, 10) == row->root);
        for (int half = 0; half < 2; half++)
            require_json_half(&row->halves[half], i, halves[half]);
    }
    REQUIRE(saved_integer("out_of_bounds.count") == report->failed_checks);
    REQUIRE(fabs(saved_real("average_bus_bandwidth.bandwidth") - report->average) < 0.0001);
    saved_require("muster.status", command.status == 0 ? "'passed'" : "'failed'");
}

static double csv_figure(int row, const char *half, const char *column)
{
    const char *field = saved_field(row, key("%s%s%s", half, *half ? "_" : "", column));
    return *field ? strtod(field, NULL) : NOT_CHECKED;
}

static void require_csv_like_text(const char *name)
{
    const struct parsed_output *report = text_output_parse();
    REQUIRE(saved_csv(name) == report->row_count);
    for (int i = 0; i < report->row_count; i++) {
        const struct parsed_row *row = &report->rows[i];
        REQUIRE(csv_figure(i, "", "size") == (double)row->size &&
                csv_figure(i, "", "count") == (double)row->count &&
                strcmp(saved_field(i, "type"), row->type) == 0 &&
                strcmp(saved_field(i, "redop"), row->op) == 0 &&
                csv_figure(i, "", "root") == row->root &&
                csv_figure(i, "", "ranks") == report->ranks);
        for (int half = 0; half < 2; half++) {
            const struct parsed_half *printed = &row->halves[half];
            REQUIRE(shows(printed->time, csv_figure(i, halves[half], "time_us")) &&
                    shows(printed->algbw, csv_figure(i, halves[half], "alg_bw")) &&
                    shows(printed->busbw, csv_figure(i, halves[half], "bus_bw")) &&
                    csv_figure(i, halves[half], "nwrong") == (double)printed->wrong);
        }
    }
}

/* Programs are found by their files, so that a new one cannot be left out. */
Test(perf_output, every_benchmark_suits_the_parsers_and_its_files_agree_with_its_text)
{
    char pattern[PATH_MAX + 16];
    snprintf(pattern, sizeof pattern, "%s/*_perf", command_build_folder());
    glob_t programs;
    cr_assert(glob(pattern, 0, NULL, &programs) == 0 && programs.gl_pathc >= 11);
    for (size_t i = 0; i < programs.gl_pathc; i++) {
        const char *name = strrchr(programs.gl_pathv[i], '/') + 1;
        if (strcmp(name, "comm_ops_perf") == 0)
            continue;
        char file[128];
        snprintf(file, sizeof file, "%s.json", name);
        command_run(0,
                    "NCCL_TESTS_MIN_BW=0 NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY=1 NCCL_float=1 "
                    "%s --device cpu -g 2 -r 1" SMALL INTO("%s"),
                    name, file);
        text_output_require_clean(2, 3);
        require_json_like_text(file);
        REQUIRE(strcmp(saved_string("muster.program"), name) == 0);
        saved_require("average_bus_bandwidth.okay", "'true'");

        snprintf(file, sizeof file, "%s.csv", name);
        command_run(1, "MUSTER_FAULT=corrupt:1 %s --device cpu -g 2 -r 1" SMALL INTO("%s"), name,
                    file);
        require_csv_like_text(file);
    }
    globfree(&programs);
}

Test(perf_output, optional_columns_agree_with_json)
{
    command_run(0, ALL_REDUCE_CPU " -g 2 -I 1 -K 1 -S 1 -C 1 -m 2 -u 1 -N 2" SMALL INTO("a.json"));
    REQUIRE(strstr(command.out, "i_p99") && strstr(command.out, "cputime"));
    REQUIRE(text_output_require_clean(2, 6)->rows[0].timestamp[0] == '2');
    require_json_like_text("a.json");
    saved_require("config.aggregated_iterations", "2");
    saved_require("muster.config.unalign", "1");
    saved_require("results.5.actual_iterations", "3");
    saved_require("results.5.in_place_per_iter.skipped_iterations", "1");
    REQUIRE(json_array_size(saved_find("results.5.in_place_per_iter.times_us")) == 3);
}

Test(perf_output, json_records_wrong_data_and_the_notes)
{
    command_run(1, "MUSTER_FAULT=corrupt:1 NCCL_TOKEN=hush " ALL_REDUCE_CPU
                   " -g 2" SMALL INTO("a.json"));
    require_json_like_text("a.json");
    saved_require("errors", "['wrong data']");
    REQUIRE(strstr(saved_text("a.json"), "\"MUSTER_FAULT=corrupt:1\""));
    saved_require("results.0.muster.out_of_place.first_wrong.rank", "1");
    REQUIRE(strstr(saved_text("a.json"), "\"FAULT INJECTION: ") &&
            !strstr(saved_text("a.json"), "hush"));
}

Test(perf_output, a_taken_name_gets_a_number_and_odd_names_mislead_no_parser)
{
    temp_folder_write("float on\n FAILED.csv", "mine");
    command_run(0, ALL_REDUCE_CPU SMALL INTO("'float on\n FAILED.csv'"));
    require_csv_like_text("float on\n FAILED.csv.0");
    REQUIRE(strstr(command.out, "\n# Writing CSV output to /") && strstr(command.out, ".csv.0"));
    REQUIRE(strcmp(saved_text("float on\n FAILED.csv"), "mine") == 0);
}

Test(perf_output, a_bad_path_is_refused_before_the_run)
{
    command_refused(2, ".json or .csv", ALL_REDUCE_CPU INTO("a.txt"));
    command_refused(2, "No such file", ALL_REDUCE_CPU INTO("absent/a.json"));
    temp_folder_require_empty(opendir(temp_folder_path()));
}

static int rows_printed(void)
{
    return occurrences(command.out, "\n ");
}

/* A row is printed before it is saved. */
static void require_rows_so_far(size_t saved)
{
    REQUIRE(saved >= 2 && (int)saved <= rows_printed() && (int)saved >= rows_printed() - 1);
}

static void interrupt_after_some_rows(const char *name, int signal_number)
{
    command_start(ALL_REDUCE_CPU " -g 2 -b 1M -e 1M -N 0" INTO("%s"), name);
    const uint64_t deadline = clock_now() + 60 * NS_PER_S;
    while (occurrences(saved_text(name), "\"float\"") < 2 && clock_now() < deadline)
        clock_sleep(NS_PER_MS);
    kill(command.pid, signal_number);
    command_finish(20);
}

Test(perf_output, an_interrupted_run_leaves_its_rows_and_no_verdict)
{
    for (int i = 0; i < 2; i++) {
        signal(SIGHUP, SIG_DFL);
        interrupt_after_some_rows("a.json", i ? SIGHUP : SIGINT);
        saved_json("a.json");
        require_rows_so_far(json_array_size(saved_find("results")));
        REQUIRE(strstr(saved_string("errors.0"), i ? "SIGHUP" : "SIGINT") &&
                !saved_find("out_of_bounds"));
        remove(saved_path("a.json"));
        temp_folder_require_empty(opendir(temp_folder_path()));
    }

    interrupt_after_some_rows("b.json", SIGKILL);
    saved_json("b.json");
    require_rows_so_far(json_array_size(saved_find("results")));
    saved_require("muster.status", "'unfinished'");

    interrupt_after_some_rows("c.csv", SIGKILL);
    require_rows_so_far((size_t)saved_csv("c.csv"));

    command_run(0, ALL_REDUCE_CPU SMALL INTO("d.json"));
    command_run(0, "ls -A $TMPDIR");
    REQUIRE(strcmp(command.out, "b.json\nc.csv\nd.json\n") == 0);
}

Test(perf_output, a_run_under_nohup_outlives_sighup)
{
    command_start("nohup " ALL_REDUCE_CPU " -g 2 " ENDLESS);
    kill(command.pid, SIGHUP);
    kill(command.pid, SIGTERM);
    command_finish(20);
    REQUIRE(strstr(command.err, "interrupted by SIGTERM"));
}

Test(perf_output, a_file_that_cannot_grow_ends_the_run)
{
    /* The limit holds for the text too, which is shorter, for registered buffers and records. */
    command_run(3, "NCCL_RASP_DISABLE=1 prlimit --fsize=8000 " ALL_REDUCE_CPU
                   " -R 0 -b 8 -e 8 -N 0" INTO("a.json"));
    REQUIRE(strstr(command.err, "a.json': File too large"));
    saved_json("a.json");
    require_rows_so_far(json_array_size(saved_find("results")));
    saved_require("muster.status", "'unfinished'");
}

Test(mpi_output, one_process_writes_one_file_for_all_groups)
{
    require_mpi();
    command_run(0, "NCCL_TESTS_SPLIT=MOD2 " MPIRUN " -np 2 " ALL_REDUCE_CPU
                   " -g 2" SMALL INTO("a.json"));
    require_json_like_text("a.json");
    saved_require("config.devices.1.group", "0");
    saved_require("config.devices.2.group", "1");
    REQUIRE(remove(saved_path("a.json.0")) != 0);
}
