/* What JSON and CSV files hold. Others' programs read them, so a change here is a new version. */
#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/sizes.h"
#include "perf/output/results_file.h"
#include "tests/perf/output/synthetic_results.h"
#include "tests/support/saved_results.h"
#include "tests/support/temp_folder.h"

#define REPLACED "\xef\xbf\xbd"

static struct synthetic_run run;
static struct summary summary;
static char *argument = "-g2";

static void set_up(void)
{
    run = synthetic_run_create();
    summary = (struct summary){.gate = OPTION_UNSET};
    clearenv();
}

TestSuite(perf_results_format, .timeout = 30, .init = set_up, .fini = temp_folder_remove);

static void save(const char *name)
{
    struct results_file *file = NULL;
    char *arguments[] = {"x_perf", argument};
    cr_assert_eq(results_file_open(&file, saved_path(name), "x_perf", 2, arguments, NULL), 0);
    cr_assert_eq(results_file_header(file, &run.options, "2.27.7", run.rank_infos, 2, NULL), 0);
    results_file_note(file, argument);
    cr_assert_eq(results_file_row(file, &run.result, NULL), 0);
    summary_add(&summary, &run.result);
    cr_assert_eq(results_file_summary(file, &summary, NULL), 0);
    results_file_close(file);
}

static void save_json(void)
{
    remove(saved_path("a.json"));
    save("a.json");
    saved_json("a.json");
}

static void save_csv(void)
{
    remove(saved_path("a.csv"));
    save("a.csv");
    cr_assert_eq(saved_csv("a.csv"), 1);
}

Test(perf_results_format, json_has_the_keys_and_types_of_nccl_tests)
{
    save_json();
    saved_require_keys("", "version start_time args env nccl_version config results out_of_bounds "
                           "average_bus_bandwidth errors end_time muster");
    saved_require("version", "3");
    saved_require("args", "['x_perf', '-g2']");
    saved_require("nccl_version", "0");
    saved_require("config",
                  "{'nthreads': 1, 'ngpus': 2, 'minimum_bytes': 8, 'maximum_bytes': 8589934592, "
                  "'step_factor': 4, 'warmup_iters': 3, 'iterations': 5, 'aggregated_iterations': "
                  "6, 'validation': 7, 'graph': 9, 'blocking_collectives': 'false', "
                  "'per_iter_timing': 'false', 'per_iter_skip': 1, 'parallel_init': 'false', "
                  "'devices': [{'rank': 0, 'group': 0, 'pid': 100, 'hostname': 'node1', 'device': "
                  "2, 'device_hex': '0000:00:06', 'device_info': 'GPU A'}, {'rank': 1, 'group': 1, "
                  "'pid': 101, 'hostname': 'node2', 'device': 3, 'device_hex': '0000:00:07', "
                  "'device_info': 'GPU B'}]}");
    json_object_del(saved_find("results.0"), "muster");
    saved_require("results",
                  "[{'size': 8589934592, 'count': 2147483648, 'type': 'float', 'redop': 'sum', "
                  "'root': '    -1', 'out_of_place': {'time': 22.0, 'alg_bw': 100.25, 'bus_bw': "
                  "150.5, 'nwrong': 0.0}, 'in_place': {'time': 12345678.9, 'alg_bw': 0.000004, "
                  "'bus_bw': 2000.5, 'nwrong': null}, 'actual_iterations': 5, 'experiment_name': "
                  "''}]");
    saved_require("out_of_bounds", "{'count': 0, 'okay': 'true'}");
    saved_require("average_bus_bandwidth", "{'bandwidth': 1075.5, 'okay': 'unchecked'}");
    saved_require("errors", "[]");
    cr_assert_str_eq(strptime(saved_string("start_time"), "%F %T", &(struct tm){0}), "");
    cr_assert_str_eq(strptime(saved_string("end_time"), "%F %T", &(struct tm){0}), "");
}

Test(perf_results_format, json_has_the_additions_of_version_1)
{
    summary.memory = (struct memory_use){true, 1, 2, 3};
    summary.soak = (struct soak_totals){2.5, 3, 120};
    save_json();
    cr_assert_str_eq(strptime(saved_string("muster.start_time"), "%FT%TZ", &(struct tm){0}), "");
    json_object_del(saved_find("muster"), "start_time");
    saved_require("muster",
                  "{'format_version': 1, 'version': '" MUSTER_VERSION "', 'program': 'x_perf', "
                  "'status': 'passed', 'notes': ['-g2'], 'notes_omitted': 0, "
                  "'failovers': [], 'failovers_omitted': 0, 'transports': [], 'fallbacks': [], "
                  "'stragglers': [], 'causes': [], "
                  "'config': {'engine': 'muster', 'engine_version': '" MUSTER_VERSION "', "
                  "'device': 'gpu', 'ranks': 2, 'group_ranks': 1, 'soak': 0.0, 'local_register': "
                  "0, 'cta_policy': 0, 'average': 1, 'blocking': 0, "
                  "'unalign': 10, 'run_cycles': 1, 'stream_null': false, 'allow_degraded': false, "
                  "'min_bus_bw': null}, 'summary': {'latency_floor': {'time_us': 22.0, 'size': "
                  "8589934592}, 'plateau': {'bus_bw': 2000.5, 'size': 8589934592}, 'methods': "
                  "[{'method': 'ring/LL', 'min_size': 8589934592, 'max_size': 8589934592}], "
                  "'memory': {'initialization': 1, 'user_allocated': 2, 'collective': 3}, "
                  "'soak': {'seconds': 2.5, 'sweeps': 3, 'checks': 120}}}");
    saved_require_keys("results.0.muster", "timestamp unix_us out_of_place in_place");
    saved_require(
        "results.0.muster.out_of_place",
        "{'time_us': 22.0, 'method': 'ring/LL', 'failed_checks': 0, 'first_wrong': null}");
    saved_require("results.0.muster.in_place.method", "null");
}

Test(perf_results_format, json_keys_follow_the_options)
{
    run.options.step_factor = run.options.per_iteration = run.options.cpu_time = 1;
    run.options.blocking = 2;
    run.options.engine = ENGINE_NCCL;
    save_json();
    saved_require("nccl_version", "22707");
    saved_require("config.step_bytes", "512");
    cr_assert_null(saved_find("config.step_factor"));
    saved_require("config.blocking_collectives", "'true'");
    saved_require("config.per_iter_timing", "'true'");
    saved_require("results.0.out_of_place",
                  "{'cpu_time': 1.5, 'alg_bw': 100.25, 'bus_bw': 150.5, 'nwrong': 0.0}");
    saved_require("results.0.out_of_place_per_iter",
                  "{'skipped_iterations': 1, 'min_us': 2.0, 'max_us': 8.0, 'avg_us': 5.0, "
                  "'p50_us': 6.0, 'p95_us': 8.0, 'p99_us': 8.0, 'stdev_us': 2.236068, "
                  "'cv_pct': 44.72136, 'times_us': [90.0, 4.0, 2.0, 6.0, 8.0]}");
    saved_require("results.0.in_place_per_iter.times_us", "[90.0, 4.0]");
}

Test(perf_results_format, json_gives_every_reason_for_failing)
{
    run.result.type = MUSTER_INT32;
    run.result.halves[0].failed_checks = 2;
    run.result.halves[0].wrong_data = (struct wrong_data){3, 64, 7, 9, REGION_INPUT, 1};
    summary.gate = 5000;
    save_json();
    saved_require("out_of_bounds", "{'count': 2, 'okay': 'false'}");
    saved_require("average_bus_bandwidth.okay", "'false'");
    saved_require("muster.status", "'failed'");
    saved_require("errors.0", "'wrong data'");
    cr_assert_not_null(strstr(saved_string("errors.1"), "NCCL_TESTS_MIN_BW"));
    saved_require("results.0.out_of_place.nwrong", "3.0");
    const char *path = "results.0.muster.out_of_place.first_wrong";
    saved_require_keys(path, "rank region byte_offset expected found");
    saved_require("results.0.muster.out_of_place.first_wrong.region", "'input'");
    saved_require("results.0.muster.out_of_place.first_wrong.byte_offset", "64");
    cr_assert_eq(saved_string("results.0.muster.out_of_place.first_wrong.found")[0], '9');
}

Test(perf_results_format, json_holds_settings_and_no_secrets)
{
    static char *entries[] = {"NCCL_DEBUG=INFO",
                              "HOME=/hush",
                              "MY_NCCL_X=hush",
                              "CUDA_VISIBLE_DEVICES=0,1",
                              "NCCL_ApiKey=hush",
                              "MUSTER_TOKEN=hush",
                              "NCCL_IB_PKEY=3",
                              "MUSTER_DEVICE=cpu",
                              "CUDA_MIRROR=ftp://me:hush@mirror",
                              "NCCL_PLUGIN_ARGS=a=1,password=hush"};
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        putenv(entries[i]);
    save_json();
    saved_require("env", "['NCCL_DEBUG=INFO', 'CUDA_VISIBLE_DEVICES=0,1', 'NCCL_IB_PKEY=3', "
                         "'MUSTER_DEVICE=cpu']");
    cr_assert_null(strstr(saved_text("a.json"), "hush"));
}

Test(perf_results_format, csv_has_the_columns_of_version_1)
{
    run.options.cpu_time = 1;
    run.result.halves[1].iterations.count = 0;
    save_csv();
    static const char expected[] =
        "format_version,program,size,count,type,redop,root,out_of_place_time_us,"
        "out_of_place_alg_bw,out_of_place_bus_bw,out_of_place_nwrong,out_of_place_method,"
        "out_of_place_cpu_time_us,out_of_place_min_us,out_of_place_max_us,out_of_place_p99_us,"
        "out_of_place_cv_pct,in_place_time_us,in_place_alg_bw,in_place_bus_bw,in_place_nwrong,"
        "in_place_method,in_place_cpu_time_us,in_place_min_us,in_place_max_us,in_place_p99_us,"
        "in_place_cv_pct,iterations,aggregated_iterations,graph,local_register,ranks,group_ranks,"
        "engine,engine_version,device,device_info,hostname,start_time,timestamp,failovers,group,"
        "slowest_group,out_of_place_slowest_time_us,out_of_place_bitdiff,in_place_slowest_time_us,"
        "in_place_bitdiff,tuning_implementation,tuning_algo,tuning_proto,tuning_kernel_variant,"
        "tuning_sync,tuning_channels,tuning_warps,tuning_net_chunk_size,status\n"
        "1,\"x_perf\",8589934592,2147483648,\"float\",\"sum\",-1,22.000000,100.250000,150.500000,0,"
        "\"ring/LL\",1.500000,2.000000,8.000000,8.000000,44.721360,12345678.900000,0.000004,"
        "2000.500000,,,2.500000,,,,,5,6,9,0,2,1,\"muster\",\"" MUSTER_VERSION "\",\"gpu\","
        "\"GPU A\",\"node1.example\",\"2";
    const char *found = saved_text("a.csv");
    cr_assert_eq(strncmp(found, expected, strlen(expected)), 0, "%s", found);
    cr_assert_str_eq(strptime(saved_field(0, "timestamp"), "%FT%TZ", &(struct tm){0}), "");
}

Test(perf_results_format, outside_text_stays_text)
{
    static char *const cases[][3] = {
        /* given, in JSON, in CSV */
        {"a\"b,c\\d", "a\"b,c\\d", "a\"b,c\\d"},
        {"a\nb\r\033", "a\nb\r\033", "a b  "},
        {"\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80", "é€😀", "é€😀"},
        {"a\xff\xe2\x82", "a" REPLACED REPLACED REPLACED, "a" REPLACED REPLACED REPLACED},
        {"\xc0\xa2", REPLACED REPLACED, REPLACED REPLACED},
        {"\xed\xa0\x80", REPLACED REPLACED REPLACED, REPLACED REPLACED REPLACED},
        {"\xf4\x90\x80\x80", REPLACED REPLACED REPLACED REPLACED,
         REPLACED REPLACED REPLACED REPLACED},
        {"=1+1", "=1+1", "'=1+1"},
        {"+1", "+1", "'+1"},
        {"-1", "-1", "'-1"},
        {"@SUM(A1)", "@SUM(A1)", "'@SUM(A1)"},
        {"\t=1", "\t=1", "' =1"},
        {"'a", "'a", "''a"},
        {"", "", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        argument = cases[i][0];
        snprintf(run.rank_infos[0].host, sizeof run.rank_infos[0].host, "%s", argument);
        snprintf(run.rank_infos[0].info.name, sizeof run.rank_infos[0].info.name, "%s", argument);
        setenv("NCCL_X", argument, 1);
        save_json();
        cr_assert_str_eq(saved_string("args.1"), cases[i][1]);
        cr_assert_str_eq(saved_string("env.0") + strlen("NCCL_X="), cases[i][1]);
        cr_assert_str_eq(saved_string("muster.notes.0"), cases[i][1]);
        cr_assert_str_eq(saved_string("config.devices.0.hostname"), cases[i][1]);
        cr_assert_str_eq(saved_string("config.devices.0.device_info"), cases[i][1]);
        save_csv();
        cr_assert_str_eq(saved_field(0, "hostname"), cases[i][2]);
        cr_assert_str_eq(saved_field(0, "device_info"), cases[i][2]);
    }
}

Test(perf_results_format, a_figure_that_is_no_number_is_left_empty)
{
    run.result.halves[0].algorithm_bandwidth = INFINITY;
    run.result.halves[0].bus_bandwidth = NAN;
    save_json();
    saved_require("results.0.out_of_place",
                  "{'time': 22.0, 'alg_bw': null, 'bus_bw': null, 'nwrong': 0.0}");
    saved_require("average_bus_bandwidth.bandwidth", "null");
    save_csv();
    cr_assert_str_empty(saved_field(0, "out_of_place_alg_bw"));
    cr_assert_str_empty(saved_field(0, "out_of_place_bus_bw"));
}
