/* The checks of muster accept, on made-up findings about servers that no test machine has. */
#include <criterion/criterion.h>
#include <stdio.h>

#include "tools/accept/steps.h"
#include "tools/accept/threshold.h"
#include "tools/accept/verdict.h"
#include "topology/sources.h"

static struct acceptance server;
static struct checks checks;

/* Published figures of healthy servers, in the order of `swept`; alltoall on H100 is a guess. */
static const double a100[] = {235, 223, 232, 224}, h100[] = {480, 361, 363, 345},
                    b200[] = {840, 672, 694, 673};

struct sweep {
    double plateau;
    double second_repeat; /* a factor for it; 0 for 1 */
    double last_size;     /* likewise */
    int gpus;             /* that the eight ranks use; 0 for 8 */
    const char *note, *error;
};

static json_t *row_of(uint64_t bytes, double busbw)
{
    json_t *half = json_pack("{s:f, s:f, s:f, s:i}", "time", (double)bytes / busbw / 1e3, "alg_bw",
                             busbw, "bus_bw", busbw, "nwrong", 0);
    return json_pack("{s:I, s:I, s:s, s:s, s:s, s:O, s:o}", "size", (json_int_t)bytes, "count",
                     (json_int_t)bytes / 4, "type", "float", "redop", "sum", "root", "-1",
                     "out_of_place", half, "in_place", half);
}

static json_t *document_of(int index, const char *engine, struct sweep sweep)
{
    json_t *rows = json_array(), *devices = json_array();
    for (int repeat = 0; repeat < 2; repeat++)
        for (uint64_t bytes = KIB; bytes <= 8 * GIB; bytes *= 2)
            json_array_append_new(
                rows,
                row_of(bytes, sweep.plateau * (double)bytes / (double)(bytes + 8 * MIB) *
                                  (repeat && sweep.second_repeat > 0 ? sweep.second_repeat : 1) *
                                  (bytes == 8 * GIB && sweep.last_size > 0 ? sweep.last_size : 1)));
    for (int rank = 0; rank < 8; rank++)
        json_array_append_new(
            devices, json_pack("{s:i, s:s, s:i, s:o}", "rank", rank, "hostname", "node7", "device",
                               rank, "device_hex",
                               json_sprintf("0000:%02x:00", rank % (sweep.gpus ? sweep.gpus : 8))));
    return json_pack("{s:i, s:{s:o}, s:o, s:{s:i, s:s}, s:{s:f, s:s}, s:[s*], s:s, s:{s:i, s:s+, "
                     "s:s, s:[s*], s:{s:s, s:i}}}",
                     "version", 3, "config", "devices", devices, "results", rows, "out_of_bounds",
                     "count", 0, "okay", "true", "average_bus_bandwidth", "bandwidth", 1.0, "okay",
                     "unchecked", "errors", sweep.error, "end_time", "2026-01-31 23:59:59",
                     "muster", "format_version", 1, "program", operation_names[swept[index]],
                     "_perf", "status", sweep.error ? "failed" : "passed", "notes", sweep.note,
                     "config", "engine", engine, "ranks", 8);
}

static void measure(enum series series, int index, struct sweep sweep)
{
    struct attempt *attempt = &server.attempts[series][index];
    attempt_free(attempt);
    attempt_take(attempt, document_of(index, series == SERIES_NCCL ? "nccl" : "muster", sweep));
}

/* `finding` is JSON, or empty. */
static void measure_links(double gbps, const char *finding)
{
    char text[512];
    snprintf(
        text, sizeof text,
        "{\"links\":[{\"kind\":\"pair\",\"method\":\"raw\",\"both_ways\":%g}],\"findings\":[%s]}",
        gbps, finding);
    json_decref(server.links);
    server.links = json_loads(text, 0, NULL);
}

static void clean_up(void)
{
    acceptance_free(&server);
    server = (struct acceptance){0};
}

static void build(const char *file, const double *plateaus)
{
    clean_up();
    server =
        (struct acceptance){.demands = {.expected_gpus = NOT_GIVEN, .expected_nics = NOT_GIVEN},
                            .hosts = malloc(sizeof *server.hosts),
                            .host_count = 1,
                            .ranks = 8,
                            .doctor = json_array()};
    *server.hosts = (struct inventory){"node7", 1, 8, 8, 8, "mlx5_0:1", ""};
    char path[64];
    snprintf(path, sizeof path, "tests/topology/servers/%s.xml", file);
    cr_assert_eq(topology_read(&server.topology, path, NULL), MUSTER_OK);
    measure_links(390, "");
    for (int i = 0; i < SWEPT_COUNT; i++)
        measure(SERIES_MUSTER, i, (struct sweep){.plateau = plateaus[i]});
}

static void build_h100(void)
{
    build("h100", h100);
}

TestSuite(accept_checks, .init = build_h100, .fini = clean_up);

/* The deciding check reads "ID SUBJECT: MEASURED; ADVICE", and must hold those words. */
static void require(enum exit_status status, const char *words)
{
    checks_make(&checks, &server);
    const struct check *decider = checks_decider(&checks);
    const muster_error said = decider ? phrase("%s %s: %s; %s", decider->id, decider->subject.text,
                                               decider->measured.text, decider->advice.text)
                                      : phrase("nothing");
    cr_assert(verdict_status(&checks) == status && strstr(said.text, words),
              "wanted %d, '%s'; got %d, '%s'", status, words, verdict_status(&checks), said.text);
}

Test(accept_checks, published_healthy_servers_pass_and_a_fifth_less_does_not)
{
    static const struct {
        const char *file;
        const double *plateaus;
    } servers[] = {{"a100", a100}, {"h100", h100}, {"b200", b200}};
    for (size_t i = 0; i < COUNT_OF(servers); i++) {
        build(servers[i].file, servers[i].plateaus);
        require(EXIT_PASSED, "nothing");
        cr_assert(strstr(threshold_for(&server, 0).source.text, "an estimate"));
        measure(SERIES_MUSTER, 0, (struct sweep){.plateau = 0.8 * servers[i].plateaus[0]});
        measure(SERIES_NCCL, 0, (struct sweep){.plateau = 0.8 * servers[i].plateaus[0]});
        require(EXIT_TEST_FAILED, "threshold all_reduce");
    }
}

Test(accept_checks, dead_nvlinks_do_not_lower_their_own_bar)
{
    const double healthy = threshold_for(&server, 0).busbw;
    server.topology->gpus[3].switch_links = 9;
    server.topology->gpus[0].switch_links = 0;
    setenv("NCCL_NVLS_ENABLE", "0", 1);
    cr_assert(healthy > 400 && threshold_for(&server, 0).busbw == healthy);
}

Test(accept_checks, a_gpu_of_an_unknown_model_needs_a_figure)
{
    server.topology->devices[server.topology->gpus[0].device].product = 0xffff;
    require(EXIT_UNFINISHED, "give --min-busbw");
}

Test(accept_checks, a_shortfall_is_the_hardwares_or_one_librarys)
{
    measure(SERIES_MUSTER, 0, (struct sweep){.plateau = 300});
    require(EXIT_UNFINISHED, "the plain links are sound");
    measure_links(200, "");
    require(EXIT_TEST_FAILED, "the hardware's: plain copies over its links could carry only");
    measure_links(390, "");
    measure(SERIES_NCCL, 0, (struct sweep){.plateau = 480});
    require(EXIT_UNFINISHED, "Muster's engine alone");
    measure(SERIES_NCCL, 0, (struct sweep){.plateau = 300});
    require(EXIT_TEST_FAILED, "NCCL falls short too");
    measure(SERIES_MUSTER, 0, (struct sweep){.plateau = 480});
    require(EXIT_PASSED, "nothing");
    cr_assert(strstr(checks.list[checks.count - 1].advice.text, "NCCL's alone"));
}

Test(accept_checks, an_outlier_fails_unless_only_the_engine_shows_it)
{
    measure_links(390, "{\"problem\":\"slow\",\"part\":\"node7 GPU 2\",\"methods\":[\"raw\"]}");
    require(EXIT_TEST_FAILED, "links node7 GPU 2");
    measure_links(390, "{\"problem\":\"slow\",\"part\":\"node7 GPU 2\",\"methods\":[\"engine\"]}");
    require(EXIT_UNFINISHED, "may be Muster's engine");
    json_decref(server.links);
    server.links = NULL;
    require(EXIT_UNFINISHED, "links : not measured");
}

Test(accept_checks, missing_gpus_and_nics_and_the_doctors_faults_fail)
{
    server.doctor =
        json_appended(server.doctor, json_pack("{s:s, s:s, s:s}", "host", "node7", "subject",
                                               "GPU 4", "outcome", "warning"));
    require(EXIT_PASSED, "nothing");
    server.demands.expected_nics = 9;
    require(EXIT_TEST_FAILED, "nics node7: 8 working");
    measure(SERIES_MUSTER, 0, (struct sweep){.plateau = 480, .gpus = 7});
    require(EXIT_TEST_FAILED, "gpus node7: 7 tested");
    for (int i = 0; i < 2 * MOST_OF_A_KIND; i++)
        json_array_append(server.doctor, json_array_get(server.doctor, 0));
    server.doctor = json_appended(server.doctor, json_pack("{s:s, s:s, s:s}", "host", "node7",
                                                           "subject", "GPU 5", "outcome", "fault"));
    require(EXIT_TEST_FAILED, "doctor node7 GPU 5");
}

Test(accept_checks, cliffs_disagreement_and_fallbacks_do_not_pass)
{
    measure(SERIES_MUSTER, 1, (struct sweep){.plateau = 800, .last_size = 0.5});
    require(EXIT_UNFINISHED, "curve all_gather");
    measure(SERIES_NCCL, 1, (struct sweep){.plateau = 800, .last_size = 0.5});
    require(EXIT_TEST_FAILED, "curve all_gather");
    measure(SERIES_MUSTER, 1, (struct sweep){.plateau = 400, .second_repeat = 0.85});
    require(EXIT_TEST_FAILED, "agreement all_gather");
    measure(SERIES_MUSTER, 1,
            (struct sweep){.plateau = 361,
                           .note = "Links 2-3 use host memory, because peer memory failed its test",
                           .error = "a link failed its test"});
    require(EXIT_TEST_FAILED, "fallback : Links 2-3 use host memory");
}

Test(accept_checks, a_sweep_that_stalls_fails_only_with_a_diagnosis_of_hardware)
{
    server.cut_short = phrase("interrupted");
    require(EXIT_UNFINISHED, "finished : interrupted");
    server.attempts[SERIES_MUSTER][3].trouble = phrase("out of memory");
    require(EXIT_UNFINISHED, "sweeps alltoall: out of memory");
    server.attempts[SERIES_MUSTER][3].trouble =
        phrase("cause: rank 2 started it, but its GPU makes no progress");
    require(EXIT_TEST_FAILED, "sweeps alltoall: cause: rank 2");
}

Test(accept_checks, a_figure_comes_before_a_baseline_and_that_before_the_estimate)
{
    json_t *faster = document_of(0, "muster", (struct sweep){.plateau = 520});
    cr_assert_eq(saved_runs_take(&server.demands.baseline, faster, "twin.json", NULL), MUSTER_OK);
    json_decref(faster);
    measure(SERIES_NCCL, 0, (struct sweep){.plateau = 480});
    require(EXIT_TEST_FAILED, "threshold all_reduce");
    cr_assert(strstr(threshold_for(&server, 0).source.text, "in twin.json"));
    cr_assert(strstr(threshold_for(&server, 1).source.text, "an estimate"));
    server.demands.baseline.list->ranks = 16;
    require(EXIT_UNFINISHED, "of a like job");
    server.demands.min_busbw[0] = 460;
    require(EXIT_PASSED, "nothing");
}

Test(accept_checks, slow_links_get_shorter_sweeps_unless_a_size_is_given)
{
    cr_assert_eq(steps_last_size(&(struct demands){0}, 370), 8 * GIB);
    cr_assert_eq(steps_last_size(&(struct demands){0}, 0), 8 * GIB);
    cr_assert_eq(steps_last_size(&(struct demands){0}, 22), 512 * MIB);
    cr_assert_eq(steps_last_size(&(struct demands){.max_bytes = 2 * GIB}, 22), 2 * GIB);
}
