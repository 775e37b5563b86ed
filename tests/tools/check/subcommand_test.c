/* muster check: its verdicts and causes for synthetic logs, its options, and its two formats. */
#include <jansson.h>
#include <stdio.h>

#include "common/sizes.h"
#include "tests/support/command.h"
#include "tests/support/temp_folder.h"

#define CHECK "muster check "
#define LOG " \"$TMPDIR\"/log"
#define FILE_OF_REFERENCES " \"$TMPDIR\"/references"
#define SAMPLES "tests/fuzz/runs.seeds/"
#define REFERENCES "tests/fuzz/check.seeds/references.txt"
#define SAYS(words) REQUIRE(strstr(command.out, words))
#define INFO(text) "a:7:7 [0] NCCL INFO " text "\n"
#define MUSTER "# muster version 0.1.0 engine=muster\n"
#define H100 "NVIDIA H100 80GB HBM3"

TestSuite(check, .timeout = 60, .fini = command_clean_up);

/* An all_reduce whose sizes double from 64 MiB. In place is as fast, unless it has its own list. */
struct synthetic_log {
    const char *gpu;
    int hosts, gpus;
    double busbw[9], in_place[9];
    const char *head, *reduction, *notes;
};

#define HEALTHY 360, 400, 420, 435, 465, 472, 476, 479
#define RING 290, 320, 340, 350, 358, 362, 365, 366

static void write_log(const struct synthetic_log *log)
{
    char text[16384] = "";
    FILE *out = fmemopen(text, sizeof text, "w");
    fprintf(out, "%s# Collective test starting: all_reduce_perf\n", log->head ? log->head : "");
    for (int rank = 0; rank < log->hosts * log->gpus; rank++)
        fprintf(out, "#  Rank %d Group 0 Pid 7 on host%d device %d [0x00] %s\n", rank,
                rank / log->gpus, rank % log->gpus, log->gpu);
    fputs(log->notes ? log->notes : "", out);
    for (int i = 0; log->busbw[i] > 0; i++)
        fprintf(out, "%.0f 1 %s -1 1000 1 %g 0 1000 1 %g 0\n", (double)(64 * MIB << i),
                log->reduction ? log->reduction : "float sum", log->busbw[i],
                log->in_place[0] > 0 ? log->in_place[i] : log->busbw[i]);
    fputs("# Out of bounds values : 0 OK\n# Avg bus bandwidth : 1\n# Collective test concluded\n",
          out);
    fclose(out);
    temp_folder_write("log", text);
}

#define WRITE_LOG(...) write_log(&(struct synthetic_log){__VA_ARGS__})

Test(check, a_normal_run_takes_a_few_lines_and_explains_its_busbw)
{
    WRITE_LOG(H100, 1, 8, .busbw = {HEALTHY});
    command_run(0, CHECK LOG);
    SAYS("479 GB/s at 8 GiB is 99.8% of the expected 480. A pass needs 432.");
    SAYS("NVIDIA/dgxc-benchmarking");
    SAYS("above the 450 GB/s of a GPU's NVLinks");
    REQUIRE(strncmp(command.out, "PASS", 4) == 0 && occurrences(command.out, "\n") == 4);
}

Test(check, each_slow_run_gets_its_status_and_cause)
{
    static const struct {
        struct synthetic_log log;
        const char *options;
        int status;
        const char *words;
    } cases[] = {
        {{H100, 1, 8, .busbw = {RING}}, "", 1, "likely cause is that there is no NVLS"},
        {{H100, 1, 8, {RING}, .head = INFO("NCCL_ALGO set by environment to Ring")},
         "",
         1,
         "shows that NCCL_ALGO"},
        {{H100, 1, 8, .busbw = {RING}}, "--ring", 0, "without NVLS"},
        {{H100, 1, 8, .busbw = {20, 20, 20}}, "", 1, "through host memory"},
        {{H100, 1, 8, {HEALTHY}, .in_place = {300, 300, 300, 300, 300, 300, 300, 300}},
         "",
         1,
         "8 GiB, in place,"},
        {{H100, 1, 8, .busbw = {360, 400, 420, 100, 100, 472, 476}},
         "",
         1,
         "from 512 MiB to 1 GiB"},
        {{H100, 1, 8, .busbw = {360, 400, 420, 435, 100}}, "", 3, "has a cliff"},
        {{H100, 1, 8, {250, 270, 280, 280, 280}, .reduction = "f8e4m3 prod"}, "", 3, "-d float"},
        {{H100, 4, 8, .busbw = {90, 110, 118, 120, 121, 122}},
         "--nics 8x400",
         1,
         "likely cause is that there is no GPUDirect"},
        {{H100,
          4,
          8,
          {90, 110, 118, 120, 121, 122},
          .head = INFO("Ring 00 : 0 -> 8 [send] via NET/IB/0/GDRDMA")},
         "--nics 8x400",
         1,
         "no single cause"},
        {{H100, 4, 8, .busbw = {3, 3, 3}},
         "--nics 8x400",
         1,
         "likely cause is that the hosts use TCP"},
        {{H100, 4, 8, {3, 3, 3}, .head = INFO("Using network Socket")},
         "",
         3,
         "shows that the hosts use TCP"},
        {{H100, 4, 8, .busbw = {120, 150, 170, 180, 184, 186}}, "", 3, "--nics"},
        {{H100, 4, 8, .busbw = {120, 150, 170, 180, 184, 186}}, "--nics 8x200", 0, "8 x 200 Gb/s"},
        {{H100, 4, 8, .busbw = {120, 150, 170, 180, 184, 186}},
         "--nics 8x25",
         3,
         "not as described"},
        {{H100, 4, 8, .busbw = {157, 198}}, "--nics 8x400", 3, "stops too early"},
        {{H100, 2, 8, .busbw = {209, 289, 343, 393, 437, 444, 466}},
         "--nics 32x100",
         0,
         "above the 400 GB/s of the NICs"},
        {{H100, 2, 8, .busbw = {RING}}, "--nics 8x400", 3, "a healthy ring"},
        {{H100, 2, 8, {RING}, .head = "+ mpirun -x NCCL_ALGO=RING x\n"}, "--nics 8x400", 0, "PASS"},
        {{H100, 2, 8, {RING}, .head = INFO("comm 0x1 rank 0 nRanks 16")},
         "--nics 8x400",
         1,
         "no NVLS"},
        {{"NVIDIA GB200", 18, 4, .busbw = {100, 140, 170, 185, 190}},
         "--nics 4x400",
         1,
         "do not use NVLink between them"},
        {{"NVIDIA GB200", 4, 4, .busbw = {100, 140, 170, 185, 190}},
         "--nics 4x400 --nvlink-hosts 1",
         0,
         "PASS"},
        {{"NVIDIA RTX PRO 6000", 1, 2, .busbw = {30, 33}}, "", 3, "only a guide"},
        {{"NVIDIA Graphics Device", 1, 8, .busbw = {HEALTHY}}, "", 3, "no reference"},
        {{"NVIDIA Graphics Device", 1, 8, .busbw = {HEALTHY}}, "--gpu h100", 0, "PASS"},
        {{H100, 0, 0, .busbw = {HEALTHY}}, "--gpu H100", 3, "--hosts"},
        {{H100, 0, 0, .busbw = {HEALTHY}}, "--gpu H100 --hosts 1 --gpus-per-host 8", 0, "PASS"},
        {{H100, 1, 1, .busbw = {HEALTHY}}, "", 3, "one rank"},
        {{H100, 1, 8, {HEALTHY}, .head = "# error: it broke\n"}, "", 1, "it broke"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_log(&cases[i].log);
        command_run(cases[i].status, CHECK "%s" LOG, cases[i].options);
        cr_expect(strstr(command.out, cases[i].words), "case %zu: %s", i, command_transcript());
    }
}

Test(check, musters_own_files_are_judged_by_their_facts)
{
    command_run(0, ALL_REDUCE_CPU " -g 2 -n 1 -b 1K -e 1K -J \"$TMPDIR\"/run.json >" LOG);
    command_run(3, CHECK "--gpu H100 \"$TMPDIR\"/run.json" LOG);
    REQUIRE(occurrences(command.out, "in host memory") == 2);

    /* The text of a fact means nothing. */
    static const char run[] =
        "{\"args\": [\"all_reduce_perf\"], \"config\": {\"devices\": ["
        "{\"hostname\": \"a\", \"device_info\": \"H100\"}, "
        "{\"hostname\": \"b\", \"device_info\": \"H100\"}]}, \"results\": [{\"size\": 8589934592, "
        "\"type\": \"float\", \"redop\": \"sum\", \"in_place\": {\"time\": 1, \"bus_bw\": 15}}], "
        "\"out_of_bounds\": {}, \"average_bus_bandwidth\": {}, \"muster\": {\"status\": "
        "\"passed\", "
        "\"config\": {\"engine\": \"muster\"}, \"fallbacks\": [{\"kind\": \"no_gpudirect\", "
        "\"source\": \"unsupported\", \"ranks\": [1], \"text\": \"TCP\"}]}}";
    temp_folder_write("log", run);
    command_run(1, CHECK "--nics 8x400" LOG);
    SAYS("of the expected 46.6");
    SAYS("shows that there is no GPUDirect");
}

#define RELEASED_NVLS "# NVLS passed its pattern test, and serves registered buffers\n"

Test(check, musters_log_shows_a_forced_ring_and_the_first_release)
{
    static const struct {
        const char *notes;
        int hosts, status;
    } cases[] = {{"# Buffers: plain (-R 0)\n# NVLS passed its pattern test\n", 1, 1},
                 {"# Buffers: plain (-R 0)\n" RELEASED_NVLS, 1, 0},
                 {"# Buffers: registered (-R 1)\n" RELEASED_NVLS, 1, 1},
                 {"# No NVLS: it needs NVLink between all ranks\n", 2, 0},
                 {"# NVLS passed its pattern test\n", 2, 3}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        WRITE_LOG(H100, cases[i].hosts, 8, {RING}, .head = MUSTER, .notes = cases[i].notes);
        command_run(cases[i].status, CHECK "--nics 8x400" LOG);
    }
    command_run(0, "sed -i '/Avg bus/a # Method: rail-rings/Simple from 8 to 8 bytes'" LOG);
    command_run(0, CHECK "--nics 8x400" LOG);
}

/* The released sample, changed into a run of H100 hosts at the speed of a ring. */
static json_t *released_run(int hosts, int registration)
{
    json_t *run = json_load_file("tests/tools/saved/released/run.json", 0, NULL);
    json_t *devices = json_array(), *row = json_array_get(json_object_get(run, "results"), 0);
    for (int rank = 0; rank < 8 * hosts; rank++)
        json_array_append_new(devices,
                              json_pack("{s:s, s:i, s:s}", "hostname", rank < 8 ? "a" : "b",
                                        "device", rank % 8, "device_info", H100));
    json_object_set_new(json_object_get(run, "config"), "devices", devices);
    json_object_set_new(row, "size", json_integer(8 * GIB));
    json_object_set_new(json_object_get(row, "out_of_place"), "bus_bw", json_real(347));
    json_object_set_new(json_object_get(row, "in_place"), "bus_bw", json_real(347));
    json_object_set_new(run, "results", json_pack("[O]", row));
    json_object_set_new(json_object_get(json_object_get(run, "muster"), "config"), "local_register",
                        json_integer(registration));
    return run;
}

static void check_json(int status, const json_t *run)
{
    char *text = json_dumps(run, 0);
    temp_folder_write("log", text);
    free(text);
    command_run(status, CHECK "--nics 8x400" LOG);
}

Test(check, a_file_of_the_first_release_needs_nvls_only_where_its_engine_had_it)
{
    static const struct {
        int hosts, registration, released, today;
    } cases[] = {{1, 0, 0, 1}, {1, 1, 1, 1}, {2, 0, 0, 3}, {2, 1, 0, 3}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *run = released_run(cases[i].hosts, cases[i].registration);
        check_json(cases[i].released, run);
        json_object_set_new(json_object_get(run, "muster"), "fallbacks", json_array());
        check_json(cases[i].today, run);
        json_decref(run);
    }
}

Test(check, the_worst_run_decides_and_a_file_that_cannot_be_read_hides_none)
{
    WRITE_LOG(H100, 1, 8, .busbw = {HEALTHY});
    command_run(3, CHECK LOG " " SAMPLES "named.log " SAMPLES "muster.csv");
    SAYS("\nINCONCLUSIVE: 1 passed, 0 failed, 2 inconclusive\n");
    command_run(2, CHECK "/dev/null" LOG);
    SAYS("\nINCONCLUSIVE: 1 passed, 0 failed, 0 inconclusive, and 1 file could not be read\n");
    command_run(1, CHECK "/dev/null " SAMPLES "last-rank-line.log" LOG);
}

Test(check, bad_options_are_refused_with_their_cause)
{
    WRITE_LOG(H100, 1, 8, .busbw = {HEALTHY});
    command_refused(2, "logs or --list", CHECK);
    command_refused(2, "such as 8x400", CHECK "--nics 400" LOG);
    command_refused(2, "no GPU model 'H10'", CHECK "--gpu H10" LOG);
    command_refused(2, "--gpu says A100", CHECK "--gpu A100" LOG);
    command_refused(2, "--hosts says 2", CHECK "--hosts 2" LOG);
    command_refused(2, "do not fit --gpus-per-host", CHECK "--gpus-per-host 4" LOG);
}

Test(check, the_users_references_take_precedence)
{
    WRITE_LOG(H100, 1, 8, .busbw = {330, 360, 380, 390, 400, 405, 408, 410});
    command_run(1, CHECK LOG);
    command_run(0, CHECK "--references " REFERENCES LOG " " SAMPLES "named.log");
    SAYS("of the expected 420. A pass needs 399.");
    SAYS("your reference, the contract");

    /* Below its smallest size, a reference keeps its tolerance. */
    WRITE_LOG(H100, 1, 8, .busbw = {300, 330, 350, 360});
    command_run(3, CHECK "--references " REFERENCES LOG);
}

Test(check, the_list_can_be_read_back_as_references)
{
    command_run(0, CHECK "--list >" FILE_OF_REFERENCES);
    command_run(0, CHECK "--list --references" FILE_OF_REFERENCES);
    REQUIRE(occurrences(command.out, "4G=741 8G=839 16G=846 without_nvls=682 tolerance=7%") == 2);
    command_run(0, CHECK "--list --json --references " REFERENCES);
    REQUIRE(occurrences(command.out, "\"origin\": \"user\"") == 3);
}

Test(check, a_bad_file_of_references_is_refused_with_its_line)
{
#define HEAD "muster-references 1\n\n"
#define KEYS "gpu=H100 gpus_per_host=8 collective=all_reduce "
    static const char *const cases[][2] = {
        {KEYS "hosts=1 8G=1", "line 1: a file of references begins"},
        {"muster-references 2\n", "line 1: its format has version 2"},
        {HEAD, "it holds no reference"},
        {HEAD KEYS "8G=1", "line 3: it lacks hosts="},
        {HEAD KEYS "hosts=1", "line 3: it lacks a size"},
        {HEAD KEYS "hosts=4-2 8G=1", "line 3: the end of the range of hosts"},
        {HEAD KEYS "hosts=1 8G=480,5", "line 3: a busbw in GB/s"},
        {HEAD KEYS "hosts=1 8G=2 1G=1", "line 3: its sizes must be above 0 and rise"},
        {HEAD KEYS "hosts=1 8G=1 tolerance=0.05", "line 3: tolerance"},
        {HEAD KEYS "hosts=1 8G=1 nics=8", "line 3: a key"},
        {HEAD KEYS "hosts=1 8G=1 source=our lab", "line 3: 'lab' is not of the form"},
        {HEAD KEYS "hosts=1 8G=1 source=\"our", "line 3: the value of source lacks"},
        {HEAD KEYS "hosts=1-4 8G=1\n" KEYS "hosts=4 8G=1", "line 4: an earlier line"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        temp_folder_write("references", cases[i][0]);
        command_refused(2, cases[i][1], CHECK "--list --references" FILE_OF_REFERENCES);
    }
}

/* Whether `now` has all that `sample` has. Keys may be added, and sentences may be reworded. */
/* NOLINTNEXTLINE(misc-no-recursion): the depth is that of the sample. */
static bool holds(const json_t *now, json_t *sample)
{
    bool same =
        json_typeof(now) == json_typeof(sample) && json_array_size(now) == json_array_size(sample);
    const char *key;
    json_t *value;
    json_object_foreach(sample, key, value)
    {
        const json_t *other = json_object_get(now, key);
        const bool is_free =
            !strcmp(key, "text") || !strcmp(key, "source") || !strcmp(key, "muster_version");
        same = same && other &&
               (is_free ? json_typeof(other) == json_typeof(value) : holds(other, value));
    }
    for (size_t i = 0; same && i < json_array_size(sample); i++)
        same = holds(json_array_get(now, i), json_array_get(sample, i));
    return same && (json_is_object(now) || json_is_array(now) || json_equal(now, sample));
}

Test(check, the_json_keeps_its_format)
{
    command_run(1, CHECK "--json --references " REFERENCES " " SAMPLES "named.log " SAMPLES
                         "last-rank-line.log " SAMPLES
                         "one-placement.log tests/fuzz/check.seeds/no-nvls.log");
    json_t *now = json_loads(command.out, 0, NULL);
    json_t *sample = json_load_file("tests/tools/check/check-1.json", 0, NULL);
    REQUIRE(now && sample && holds(now, sample));
    json_decref(now);
    json_decref(sample);
}
