/*
 * The judge of muster accept, on synthetic measurements of fake servers, which the live probe
 * reads.
 */
#include <criterion/criterion.h>
#include <stdio.h>

#include "common/list.h"
#include "tests/support/fake_doctor_host.h"
#include "tools/accept/print.h"
#include "tools/accept/steps.h"
#include "tools/judge/thresholds/accept_threshold.h"
#include "topology/sources.h"

static struct acceptance job;
static struct accept_checks checks;

/*
 * Published figures of healthy servers, in the order of sweep_collectives. alltoall on H100 is a
 * guess.
 */
static const double a100[] = {235, 223, 232, 224}, h100[] = {480, 361, 363, 345},
                    b200[] = {840, 672, 694, 673}, nvl72[] = {880, 680, 680, 680};

struct sweep {
    double plateau;
    double second_repeat, last_size, in_place; /* factors for those; 0 for 1 */
    uint64_t last_bytes;                       /* 0 for 8 GiB */
    const char *records;                       /* JSON, to add under "muster" */
    bool is_wrong;
    const char *failure;
};

static double factor(bool applies, double value)
{
    return applies && value > 0 ? value : 1;
}

static json_t *half_of(uint64_t bytes, double busbw, bool is_wrong)
{
    return json_pack("{s:f, s:f, s:f, s:i}", "time", (double)bytes / busbw / 1e3, "alg_bw", busbw,
                     "bus_bw", busbw, "nwrong", is_wrong);
}

static json_t *row_of(uint64_t bytes, double busbw, struct sweep sweep, double seconds)
{
    json_t *wrong = json_pack("{s:i, s:s, s:s}", "rank", 3, "expected", "1", "found", "2");
    json_t *row = json_pack(
        "{s:I, s:s, s:s, s:o, s:o, s:{s:I, s:{s:O?}}}", "size", (json_int_t)bytes, "type", "float",
        "redop", "sum", "out_of_place", half_of(bytes, busbw, sweep.is_wrong), "in_place",
        half_of(bytes, busbw * factor(true, sweep.in_place), false), "muster", "unix_us",
        (json_int_t)(seconds * 1e6), "out_of_place", "first_wrong", sweep.is_wrong ? wrong : NULL);
    json_decref(wrong);
    return row;
}

static json_t *document_of(int index, const char *engine, json_t *rows, struct sweep sweep)
{
    json_t *devices = json_array();
    const int each = job.ranks / job.host_count;
    for (int rank = 0; rank < job.ranks; rank++)
        json_array_append_new(devices,
                              json_pack("{s:s, s:i, s:o, s:s}", "hostname",
                                        job.hosts[rank / each].host, "device", rank % each,
                                        "device_hex", json_sprintf("0000:%02x:00", rank % each),
                                        "device_info", job.topology->gpus->name));
    json_t *muster = json_loads(sweep.records ? sweep.records : "{}", 0, NULL);
    cr_assert(muster);
    json_object_update_missing_new(
        muster, json_pack("{s:i, s:s+, s:s, s:[], s:{s:s, s:i, s:i}}", "format_version", 1,
                          "program", operation_names[sweep_collectives[index]], "_perf", "status",
                          sweep.failure ? "unfinished" : "passed", "fallbacks", "config", "engine",
                          engine, "ranks", job.ranks, "local_register", 1));
    return json_pack("{s:{s:o}, s:o, s:{s:i}, s:{}, s:o}", "config", "devices", devices, "results",
                     rows, "out_of_bounds", "count", 0, "average_bus_bandwidth", "muster", muster);
}

static json_t *sweep_of(int index, const char *engine, struct sweep sweep)
{
    const uint64_t last = sweep.last_bytes ? sweep.last_bytes : 8 * GIB;
    json_t *rows = json_array();
    for (int repeat = 0; repeat < 2; repeat++)
        for (uint64_t bytes = 8; bytes <= last; bytes *= 2)
            json_array_append_new(rows,
                                  row_of(bytes,
                                         sweep.plateau * (double)bytes / (double)(bytes + 8 * MIB) *
                                             factor(repeat, sweep.second_repeat) *
                                             factor(bytes == last, sweep.last_size),
                                         sweep, 0));
    return document_of(index, engine, rows, sweep);
}

static void measure(enum run_series series, int index, struct sweep sweep)
{
    struct acceptance old = {.runs[0][0] = job.runs[series][index]};
    acceptance_free(&old);
    job.runs[series][index] =
        (struct accept_run){.failure = phrase("%s", sweep.failure ? sweep.failure : "")};
    accept_run_read(&job.runs[series][index],
                    sweep_of(index, series == SERIES_NCCL ? "nccl" : "muster", sweep));
    job.has_nccl |= series == SERIES_NCCL;
}

static void measure_all(enum run_series series, const double *plateaus, double fraction)
{
    for (int i = 0; i < SWEEP_COUNT; i++)
        measure(series, i, (struct sweep){.plateau = fraction * plateaus[i]});
}

/* `finding` is JSON, or empty. */
static void measure_links(enum accept_phase phase, double gbps, const char *finding)
{
    json_decref(job.links[phase]);
    job.links[phase] = json_loads(
        phrase("{\"kinds\":{\"pair\":{\"links\":28,\"raw_both_ways\":%g},\"host\":{\"rated\":8}},"
               "\"findings\":[%s]}",
               gbps, finding)
            .text,
        0, NULL);
    cr_assert(job.links[phase]);
    json_t *nics = json_array();
    for (int i = 0; job.host_count > 1 && job.hosts->efa_nics == 0 && i < job.ranks; i++)
        json_array_append_new(nics, json_pack("{s:s, s:s, s:i}", "host",
                                              job.hosts[i * job.host_count / job.ranks].host,
                                              "transport", "rdma", "mbps", 400000));
    json_object_set_new(job.links[phase], "nics", nics);
    json_object_set_new(json_object_get(job.links[phase], "kinds"), "rail",
                        json_pack("{s:i}", "rated", (int)json_array_size(nics)));
}

static void clean_up(void)
{
    accept_checks_free(&checks);
    acceptance_free(&job);
    job = (struct acceptance){0};
    temp_folder_remove();
}

static void build_from(const struct fake_server *server, int hosts, const double *plateaus)
{
    struct doctor_host doctor_host = fake_doctor_host();
    job = (struct acceptance){
        .options = {.expected_gpus = NOT_GIVEN, .expected_nics = NOT_GIVEN, .gpus = NOT_GIVEN},
        .hosts = calloc((size_t)hosts, sizeof *job.hosts),
        .host_count = hosts,
        .ranks = hosts * server->gpu_count,
        .doctor = json_array()};
    cr_assert_eq(local_settings_read(&job.options.local, NULL), MUSTER_OK);
    fake_doctor_host_set_server(&doctor_host, server);
    cr_assert_eq(
        topology_probe(&job.topology,
                       &(struct probe_options){.root = doctor_host.root, .nvml = doctor_host.nvml},
                       NULL),
        MUSTER_OK);
    for (int host = 0; host < hosts; host++) {
        job.hosts[host] = (struct host_inventory){.processes = 1, .nics = 8};
        snprintf(job.hosts[host].host, sizeof job.hosts[host].host, "node%d", host);
        host_inventory_from_topology(&job.hosts[host], job.topology);
    }
    measure_links(BEFORE_LOAD, 1000, "");
    measure_links(AFTER_LOAD, 1000, "");
    measure_all(SERIES_MUSTER, plateaus, 1);
}

static void build(const char *name, int hosts, const double *plateaus)
{
    clean_up();
    build_from(fake_server_named(name), hosts, plateaus);
}

static void build_h100(void)
{
    temp_folder_parent = "/dev/shm";
    build("h100", 1, h100);
}

TestSuite(accept_checks, .init = build_h100, .fini = clean_up, .timeout = 120);

/* The last line and its advice must hold those words. */
static void require(enum verdict verdict, const char *words)
{
    cr_assert_eq(accept_checks_judge(&checks, &job, NULL), MUSTER_OK);
    char said[2048];
    snprintf(said, sizeof said, "%s %s", acceptance_summary_text(&job, &checks).text,
             checks.deciding_check ? checks.deciding_check->advice.text : "");
    cr_assert(checks.verdict == verdict && strstr(said, words), "wanted %s, '%s'; got %s, '%s'",
              verdict_names[verdict], words, verdict_names[checks.verdict], said);
}

static void require_pass(void)
{
    require(VERDICT_PASS, "met every required check");
}

static int count_findings(void)
{
    int count = 0;
    for (int i = 0; i < checks.count; i++)
        count += checks.list[i].is_finding;
    return count;
}

Test(accept_checks, published_healthy_servers_pass_and_a_fifth_less_does_not)
{
    static const struct {
        const char *name;
        int hosts;
        const double *plateaus;
    } servers[] = {{"a100", 1, a100}, {"h100", 1, h100}, {"b200", 1, b200}, {"gb200", 18, nvl72}};
    for (size_t i = 0; i < COUNT_OF(servers); i++) {
        build(servers[i].name, servers[i].hosts, servers[i].plateaus);
        require_pass();
        cr_assert_str_eq(accept_threshold_judge(&job, SERIES_MUSTER, 0).origin.text,
                         "published figures");
        measure_all(SERIES_NCCL, servers[i].plateaus, 0.78);
        measure_all(SERIES_MUSTER, servers[i].plateaus, 0.78);
        require(VERDICT_FAIL, "threshold: all_reduce: ");
    }
}

Test(accept_checks, a_reference_has_a_size_and_holds_for_both_placements)
{
    build("b200", 1, b200);
    measure(SERIES_MUSTER, 0, (struct sweep){.plateau = 741, .last_bytes = 4 * GIB});
    require_pass();
    measure(SERIES_MUSTER, 0, (struct sweep){.plateau = 741});
    require(VERDICT_INCONCLUSIVE, "at 8 GiB");
    measure(SERIES_MUSTER, 0, (struct sweep){.plateau = 840, .in_place = 0.5});
    require(VERDICT_INCONCLUSIVE, ", in place, 50% below");
}

Test(accept_checks, a_tray_outside_its_racks_clique_fails_by_name)
{
    build("gb200", 18, nvl72);
    job.hosts[5].fabric.clique++;
    require(VERDICT_FAIL, "domain: node5: it is outside the NVLink domain of the other trays");
    cr_assert_eq(count_findings(), 1);
    for (int host = 0; host < job.host_count; host++)
        job.hosts[host].fabric.cluster[0] = (uint8_t)host;
    require(VERDICT_FAIL, "outside the NVLink domain of every other tray");

    build("gb200", 18, nvl72);
    for (int host = 0; host < 9; host++)
        job.hosts[host].fabric.clique++;
    require(VERDICT_FAIL, "its NVLink domain has only 9 of its rack's trays");
    build("gb200", 19, nvl72);
    job.hosts[18].fabric.cluster[0]++;
    require(VERDICT_INCONCLUSIVE, "node18: it is the only tray of its rack");

    /* With one clique in name, and the speed of the network. */
    build("gb200", 18, nvl72);
    measure_all(SERIES_MUSTER, nvl72, 0.22);
    measure_all(SERIES_NCCL, nvl72, 0.22);
    require(VERDICT_FAIL, "threshold: all_reduce");
}

Test(accept_checks, nvlink_between_hosts_counts_as_links_and_as_evidence_against_the_hardware)
{
    build("gb200", 18, nvl72);
    json_t *mnnvl = json_pack("{s:i, s:f}", "links", 612, "raw_both_ways", 760.0);
    json_object_set_new(json_object_get(job.links[BEFORE_LOAD], "kinds"), "mnnvl", mnnvl);
    measure(SERIES_MUSTER, 0, (struct sweep){.plateau = 400});
    require(VERDICT_INCONCLUSIVE, "may be a fault in Muster's engine");
    json_object_set_new(mnnvl, "raw_both_ways", json_real(300));
    require(VERDICT_FAIL, "plain copies are slow too");

    /* NCCL can excuse one queue pair of a network, but no copy over NVLink. */
    build("gb200", 36, nvl72);
    for (int host = 18; host < 36; host++)
        job.hosts[host].fabric.cluster[0]++;
    measure_all(SERIES_NCCL, nvl72, 1);
    for (enum accept_phase phase = 0; phase < PHASES; phase++)
        measure_links(phase, 1000,
                      "{\"kind\":\"mnnvl\",\"problem\":\"slow\",\"blame\":\"fabric\","
                      "\"text\":\"a slow domain\"}");
    require(VERDICT_FAIL, "links: a slow domain");
}

Test(accept_checks, pcie_estimates_are_a_guide_and_only_an_implausible_rate_keeps_a_pass_away)
{
    build("rtx_4090", 1, (double[]){7, 7, 7, 7});
    require(VERDICT_PASS, "The links were compared with their rated speed");
    measure(SERIES_MUSTER, 0, (struct sweep){.plateau = 0.5});
    require(VERDICT_INCONCLUSIVE, "No reference decides for this system");
}

Test(accept_checks, a_guest_with_four_gpus_is_compared_with_the_speed_of_nvswitches)
{
    build("h100_guest4", 1, (double[]){363, 345, 345, 340});
    require_pass();
    measure(SERIES_MUSTER, 0, (struct sweep){.plateau = 250});
    require(VERDICT_INCONCLUSIVE, "threshold: all_reduce");
}

Test(accept_checks,
     dead_nvlinks_do_not_lower_their_own_threshold_and_an_unknown_model_needs_a_figure)
{
    const double before = accept_threshold_judge(&job, SERIES_MUSTER, 0).needed;
    clean_up();
    struct fake_server *server = fake_server_named("h100");
    for (int gpu = 0; gpu < server->gpu_count; gpu++)
        fake_cut_nvlinks(&server->gpus[gpu], 0, 9);
    build_from(server, 1, h100);
    cr_assert_eq(accept_threshold_judge(&job, SERIES_MUSTER, 0).needed, before);
    clean_up();
    server = fake_server_named("h100");
    for (int gpu = 0; gpu < server->gpu_count; gpu++) {
        server->gpus[gpu].name = "NVIDIA Z900";
        server->gpus[gpu].device->product = 0x7777;
    }
    build_from(server, 1, h100);
    require(VERDICT_INCONCLUSIVE, "Give --min-busbw");
}

Test(accept_checks, a_shortfall_is_the_hardwares_or_one_librarys)
{
    measure(SERIES_MUSTER, 0, (struct sweep){.plateau = 300});
    require(VERDICT_INCONCLUSIVE, "may be a fault in Muster's engine. Install NCCL");
    measure_links(BEFORE_LOAD, 200, "");
    require(VERDICT_FAIL, "plain copies are slow too");
    measure_links(BEFORE_LOAD, 390, "");
    measure_all(SERIES_NCCL, h100, 1);
    require(VERDICT_INCONCLUSIVE, "NCCL's sweeps and the plain copies pass");
    measure(SERIES_NCCL, 0, (struct sweep){.plateau = 300});
    require(VERDICT_FAIL, "NCCL does not pass either");
}

Test(accept_checks, an_installed_nccl_must_pass_too)
{
    measure_all(SERIES_NCCL, h100, 1);
    require_pass();
    measure(SERIES_NCCL, 0, (struct sweep){.plateau = 367});
    require(VERDICT_FAIL, "NVLS is probably not in use");
    cr_assert_eq(checks.deciding_check->suspect.blame, BLAME_SOFTWARE);
    measure(SERIES_NCCL, 0, (struct sweep){.plateau = 480, .failure = "unhandled system error"});
    require(VERDICT_FAIL, "nccl: NCCL's all_reduce: it did not finish: unhandled system error");
    measure(SERIES_NCCL, 0, (struct sweep){.plateau = 480, .is_wrong = true});
    require(VERDICT_FAIL, "1 wrong element");
}

Test(accept_checks, nccl_alone_serves_efa_and_is_compared_with_its_nics)
{
    static const double pair[] = {487, 345, 345, 79};
    build("h100_efa", 2, pair);
    measure_all(SERIES_MUSTER, pair, 0.01);
    measure_all(SERIES_NCCL, pair, 1);
    require(VERDICT_INCONCLUSIVE, "--engine nccl");
    struct acceptance own = {0};
    memcpy(own.runs[0], job.runs[SERIES_MUSTER], sizeof own.runs[0]);
    memset(job.runs[SERIES_MUSTER], 0, sizeof own.runs[0]);
    acceptance_free(&own);
    job.options.only_nccl = true;
    require_pass();
    measure(SERIES_NCCL, 1, (struct sweep){.plateau = 200});
    require(VERDICT_FAIL, "threshold: all_gather");
}

#define FALLBACK(kind, source, more)                                                       \
    "{\"fallbacks\":[{\"kind\":\"" kind "\",\"source\":\"" source "\",\"ranks\":[2]," more \
    "\"text\":\"any words\"}]}"
#define STUCK \
    "{\"causes\":[{\"kind\":\"stuck\",\"source\":\"muster\",\"ranks\":[5],\"text\":\"\"}]}"

Test(accept_checks, no_fault_of_the_engine_fails_a_server_on_which_nccl_passes)
{
    const struct sweep bugs[] = {
        {.plateau = 480, .records = FALLBACK("nvls_test_failed", "muster", "\"degrades\":true,")},
        {.plateau = 480, .records = FALLBACK("link_test_failed", "muster", "\"degrades\":true,")},
        {.plateau = 480, .is_wrong = true},
        {.plateau = 480, .records = STUCK, .failure = "it stalled"},
        {.plateau = 480, .failure = "it crashed"},
        {.plateau = 480, .last_size = 0.5},
        {.plateau = 520, .second_repeat = 0.85}};
    measure_all(SERIES_NCCL, h100, 1);
    for (size_t i = 0; i < COUNT_OF(bugs); i++) {
        measure(SERIES_MUSTER, 0, bugs[i]);
        require(VERDICT_INCONCLUSIVE, "may be a fault in Muster's engine");
    }
}

Test(accept_checks, without_nccl_only_a_fact_about_hardware_fails)
{
    measure(
        SERIES_MUSTER, 0,
        (struct sweep){.plateau = 367,
                       .records = FALLBACK("nvls_test_failed", "muster", "\"degrades\":true,")});
    require(VERDICT_INCONCLUSIVE, "Muster's engine");
    measure(SERIES_MUSTER, 0,
            (struct sweep){.plateau = 367,
                           .records = FALLBACK("no_nvls", "hardware",
                                               "\"degrades\":true,\"driver_error\":802,")});
    require(VERDICT_FAIL, "fallback: node0: any words");
    measure(SERIES_MUSTER, 0,
            (struct sweep){.plateau = 480, .records = FALLBACK("no_gpudirect", "unsupported", "")});
    require(VERDICT_FAIL, "fallback: node0");
    measure(SERIES_MUSTER, 0,
            (struct sweep){.plateau = 480, .records = STUCK, .failure = "it stalled"});
    require(VERDICT_FAIL, "sweeps: node0 rank 5");
    measure(SERIES_MUSTER, 0,
            (struct sweep){.plateau = 480, .failure = "no progress, and it delivers nothing"});
    require(VERDICT_INCONCLUSIVE, "it did not finish");
    measure(SERIES_MUSTER, 0, (struct sweep){.plateau = 480, .is_wrong = true});
    require(VERDICT_FAIL, "wrong: node0 rank 3: 1 wrong element");
}

Test(accept_checks, a_slow_link_in_a_sweep_shows_in_the_verdict)
{
    const struct sweep slow = {
        .plateau = 480,
        .records = "{\"stragglers\":[{\"kind\":\"link\",\"source\":\"muster\",\"ranks\":[1],"
                   "\"peer\":4,\"nic\":\"ib1\",\"text\":\"it is slow\"}]}"};
    measure(SERIES_MUSTER, 0, slow);
    require(VERDICT_INCONCLUSIVE, "straggler: node0 ib1 to node0: it is slow");
    measure(SERIES_MUSTER, 1, slow);
    require(VERDICT_FAIL, "straggler: ");
}

#define SLOW_GPU(more)                                                                        \
    "{\"problem\":\"slow\",\"blame\":\"gpu\",\"part\":\"node0 GPU 3\",\"hosts\":[\"node0\"]," \
    "\"other_hosts\":[],\"devices\":[],\"bus\":\"0000:03:00\"," more                          \
    "\"text\":\"node0 GPU 3 is slow.\"}"

Test(accept_checks, a_part_is_given_once_however_many_checks_it_fails)
{
    measure_links(BEFORE_LOAD, 390, SLOW_GPU("\"methods\":[\"engine\"],"));
    require(VERDICT_INCONCLUSIVE, "links: node0 GPU 3 is slow.");
    json_t *document = acceptance_json(&job, &checks);
    cr_assert_str_eq(json_field_text(json_field_item(document, "findings", 0), "bus"),
                     "0000:03:00.0");
    json_decref(document);
    measure_links(BEFORE_LOAD, 390, SLOW_GPU(""));
    measure_links(AFTER_LOAD, 390, SLOW_GPU(""));
    measure_all(SERIES_MUSTER, h100, 0.7);
    acceptance_add_finding(&job, "node0",
                           &(struct doctor_finding){"nvlink", OUTCOME_FAULT, "GPU 3",
                                                    "14 of 18 are up", .gpu = "0000:03:00.0"},
                           BEFORE_LOAD);
    require(VERDICT_FAIL, "doctor: node0 GPU 3: nvlink: 14 of 18 are up");
    cr_assert_eq(count_findings(), 1);
}

/* Each collective runs twice for 5 s, and is at `share` of its rate from `from` to `to` seconds. */
static void soak(double from, double to, double fraction)
{
    job.options.soak_seconds = 40;
    job.soak_finished = true;
    job.point_count = 0;
    for (int turn = 0; turn < 2 * SWEEP_COUNT; turn++) {
        json_t *rows = json_array();
        for (int i = 0; i < 20; i++) {
            const double seconds = 5 * turn + i / 4.0;
            const double rate =
                0.95 * h100[turn % SWEEP_COUNT] * factor(seconds >= from && seconds < to, fraction);
            json_array_append_new(rows, row_of(256 * MIB, rate, (struct sweep){0}, seconds));
        }
        cr_assert_eq(acceptance_add_soak(
                         &job, turn % SWEEP_COUNT,
                         document_of(turn % SWEEP_COUNT, "muster", rows, (struct sweep){0}), NULL),
                     MUSTER_OK);
    }
}

Test(accept_checks, a_soak_is_judged_over_time_and_the_links_again_after_it)
{
    soak(12, 12.3, 0.1);
    require_pass();
    soak(12, 16, 0.8);
    require(VERDICT_FAIL, "slowed down by 20% (262 against 328 GB/s) at 00:00:12 UTC, 12 s into "
                          "the soak, for about 4 s");
    soak(21, 40, 0.08);
    require(VERDICT_FAIL, "21 s into the soak, and stayed slow");
    measure_all(SERIES_NCCL, h100, 1);
    require(VERDICT_INCONCLUSIVE, "--engine nccl");
    measure_links(AFTER_LOAD, 390, SLOW_GPU(""));
    require(VERDICT_FAIL,
            "GPU 3 is slow. It was good before the load, which slowed down at 00:00:21 UTC");
    cr_assert_eq(count_findings(), 1);
}

Test(accept_checks, missing_gpus_and_nics_fail_only_the_host_that_lacks_them)
{
    job.options.expected_nics = 9;
    require(VERDICT_FAIL, "nics: node0: 8 of 9 NICs work");
    build("h100", 3, h100);
    job.hosts[1].gpus_on_bus = job.hosts[1].gpus_visible = 7;
    job.ranks = 3 * 7;
    measure_all(SERIES_MUSTER, h100, 1);
    require(VERDICT_FAIL, "gpus: node1: 7 of 8 GPUs can be used");
    cr_assert_eq(count_findings(), 1);
}

Test(accept_checks, hosts_that_lack_the_same_nic_point_to_their_switch)
{
    build("h100", 3, h100);
    job.hosts[0].nics = job.hosts[0].gpu_nics = 7;
    require(VERDICT_FAIL, "nics: node0: 7 of 8 NICs work");
    cr_assert_not(checks.deciding_check->suspect.in_doubt);
    job.hosts[1].nics = job.hosts[1].gpu_nics = 7;
    require(VERDICT_FAIL, "nics: node0: 7 of 8 NICs work");
    cr_assert(checks.deciding_check->suspect.in_doubt);
    cr_assert(strstr(checks.deciding_check->advice.text, "a switch that they share"));
}

Test(accept_checks, a_lost_nvlink_bridge_shows_against_another_host)
{
    build("bridged_pairs", 2, a100);
    job.options.min_busbw[0] = job.options.min_busbw[1] = job.options.min_busbw[2] =
        job.options.min_busbw[3] = 1;
    acceptance_add_finding(&job, "node1",
                           &(struct doctor_finding){"nvlink", OUTCOME_WARNING, "GPU 1",
                                                    "0 of 12 NVLinks are up",
                                                    .gpu = "0000:01:00.0"},
                           BEFORE_LOAD);
    require_pass();
    job.hosts[1].bridge_links /= 2;
    require(VERDICT_FAIL, "doctor: node1 GPU 1: nvlink: 0 of 12");
    cr_assert_eq(count_findings(), 1);

    /* A GPU that is missing takes its partner's links with it. */
    job.hosts[0].gpus_on_bus++;
    require(VERDICT_FAIL, "gpus: node0");
    job.hosts[0].gpus_on_bus--;
    json_array_clear(job.doctor);
    require(VERDICT_FAIL, "gpus: node1: its GPUs have 24 NVLinks up");
}

Test(accept_checks, a_lost_gpu_puts_a_dead_nic_in_doubt_and_does_not_hide_a_slow_link)
{
    measure_links(
        BEFORE_LOAD, 390,
        "{\"problem\":\"dead\",\"blame\":\"nic\",\"hosts\":[\"node0\"],\"devices\":[\"ib3\"]},"
        "{\"problem\":\"unmeasured\",\"blame\":\"host\",\"part\":\"node0\",\"hosts\":[\"node0\"],"
        "\"percent_of_reference\":50}");
    json_decref(job.links[AFTER_LOAD]);
    job.links[AFTER_LOAD] = NULL;
    require(VERDICT_FAIL, "links");
    cr_assert(!checks.deciding_check->suspect.in_doubt && count_findings() == 2);
    acceptance_add_finding(&job, "node0",
                           &(struct doctor_finding){"gpus", OUTCOME_FAULT, "GPU 3",
                                                    .evidence = "it has fallen off the bus"},
                           AFTER_LOAD);
    require(VERDICT_FAIL, "fallen off the bus");
    int doubted = 0;
    for (const struct accept_check *check = checks.list; check < checks.list + checks.count;
         check++)
        doubted += check->suspect.blame == BLAME_NIC && check->suspect.in_doubt;
    cr_assert_eq(doubted, 1);
}

Test(accept_checks, ports_for_storage_neither_hide_a_lost_nic_nor_are_asked_of_other_hosts)
{
    build("h100", 2, (double[]){475, 365, 365, 80});
    job.hosts[0].nics = 10;
    require_pass();
    job.options.expected_nics = 8;
    job.hosts[0].gpu_nics = 7;
    require(VERDICT_FAIL, "node0: its 8 GPUs have only 7 NICs of full speed");
}

Test(accept_checks, a_slow_sweep_does_not_pass_where_the_references_are_too_wide_to_fail_it)
{
    build("h100", 2, (double[]){475, 365, 365, 80});
    measure(SERIES_MUSTER, 3, (struct sweep){.plateau = 41});
    require(VERDICT_INCONCLUSIVE, "Raise -e, or give --min-busbw");
}

Test(accept_checks, two_hosts_do_not_pass_at_the_speed_of_a_ring)
{
    build("h100", 2, (double[]){475, 365, 365, 80});
    require_pass();
    measure(SERIES_MUSTER, 0, (struct sweep){.plateau = 365});
    require(VERDICT_INCONCLUSIVE, "23% below 475");
}

Test(accept_checks, a_port_that_goes_down_in_a_sweep_fails_though_nccl_passes)
{
#define FAILOVER(down)                                                             \
    "{\"failovers\":[{\"event\":\"lost\",\"rank\":1,\"peer\":2,\"degrades\":true," \
    "\"port_down\":" down "}]}"
    measure_all(SERIES_NCCL, h100, 1);
    measure(SERIES_MUSTER, 0, (struct sweep){.plateau = 480, .records = FAILOVER("false")});
    require(VERDICT_INCONCLUSIVE, "fallback: ");
    measure(SERIES_MUSTER, 0, (struct sweep){.plateau = 480, .records = FAILOVER("true")});
    require(VERDICT_FAIL, "fallback: ");
}

Test(accept_checks, one_gpu_passes_only_if_one_is_expected)
{
    job.hosts->gpus_on_bus = job.hosts->gpus_visible = job.ranks = 1;
    measure_all(SERIES_MUSTER, h100, 1);
    require(VERDICT_INCONCLUSIVE, "--expect-gpus 1");
    job.options.expected_gpus = 1;
    require(VERDICT_PASS, "No link between GPUs was tested");
}

static void give_baseline(struct sweep sweep)
{
    json_t *document = sweep_of(0, "muster", sweep);
    saved_runs_free(&job.options.baseline);
    cr_assert_eq(saved_runs_from_json(&job.options.baseline, document, "old.json", NULL),
                 MUSTER_OK);
    json_decref(document);
}

Test(accept_checks, a_figure_comes_before_a_baseline_and_that_before_the_table)
{
    give_baseline((struct sweep){.plateau = 520});
    require(VERDICT_INCONCLUSIVE, "slower than the baseline");
    job.options.min_busbw[0] = 460;
    require_pass();
    measure(SERIES_MUSTER, 0, (struct sweep){.plateau = 480, .in_place = 0.9});
    require(VERDICT_INCONCLUSIVE, "GB/s in place, 6% below 460");
}

static void require_refusal(const char *words)
{
    muster_error error = {""};
    cr_assert(accept_threshold_check_baseline(&job, 8 * GIB, &error) == MUSTER_INVALID &&
                  strstr(error.text, words),
              "wanted '%s', got '%s'", words, error.text);
}

Test(accept_checks, a_baseline_of_another_system_or_of_small_sizes_is_refused)
{
    give_baseline((struct sweep){.plateau = 480, .last_bytes = 4 * GIB});
    cr_assert_eq(accept_threshold_check_baseline(&job, 8 * GIB, NULL), MUSTER_OK);
    strcpy(job.options.baseline.list->gpu, "NVIDIA A100-SXM4-80GB");
    require_refusal("it runs on H100, and the baseline on NVIDIA A100-SXM4-80GB");
    give_baseline((struct sweep){.plateau = 480, .last_bytes = 128});
    require_refusal("the baseline stops at 128 B");
    give_baseline((struct sweep){.plateau = 480});
    job.options.baseline.list->hosts = 4;
    job.options.baseline.list->ranks = 32;
    require_refusal("4 hosts");
}

Test(accept_checks, slow_links_get_shorter_sweeps_unless_a_size_is_given)
{
    cr_assert_eq(steps_last_size(&job.options, 390), 8 * GIB);
    cr_assert_eq(steps_last_size(&job.options, 0), 8 * GIB);
    cr_assert_eq(steps_last_size(&job.options, 3), 512 * MIB);
    job.options.max_bytes = GIB;
    cr_assert_eq(steps_last_size(&job.options, 3), GIB);
}

/* The sweeps of these tests give the GPUs of each host the buses 0 to 7. */
static void add_gpu_rise(int gpu, enum counter_group group, const char *key, int index,
                         uint64_t increase)
{
    struct counter_rise rise = {
        "node0",        {.kind = COUNTER_PART_GPU}, group,
        .index = index, .increase = increase,       .activity = "all_reduce",
        .is_used = true};
    snprintf(rise.part.name, sizeof rise.part.name, "GPU %d", gpu);
    snprintf(rise.part.bus, sizeof rise.part.bus, "0000:%02x:00.0", gpu);
    snprintf(rise.counter, sizeof rise.counter, "%s", key);
    cr_assert_eq(
        list_append(&job.counters.rises, &job.counters.rise_count, &rise, sizeof rise, NULL),
        MUSTER_OK);
    acceptance_mark_used_parts(&job);
}

Test(accept_checks, counters_fail_a_part_that_has_its_full_speed)
{
    add_gpu_rise(3, COUNTERS_NVLINK, "nvlink_replays", 6, 2);
    add_gpu_rise(2, COUNTERS_XID, "xid", 31, 1);
    add_gpu_rise(9, COUNTERS_XID, "xid", 48, 1); /* another job's GPU */
    require_pass();
    add_gpu_rise(3, COUNTERS_NVLINK, "nvlink_replays", 7, 412);
    add_gpu_rise(3, COUNTERS_NVLINK, "nvlink_recoveries", 7, 1);
    add_gpu_rise(3, COUNTERS_ECC, "ecc_uncorrected", COUNTER_NO_INDEX, 1);
    require(VERDICT_FAIL, "counters: node0 GPU 3 (0000:03:00.0): NVLink 7 of GPU 3 replayed 412 "
                          "times during all_reduce");
    cr_assert_eq(count_findings(), 1);
}

Test(accept_checks, nvlink_errors_on_many_gpus_blame_what_they_share)
{
    for (int gpu = 0; gpu < 7; gpu++)
        add_gpu_rise(gpu, COUNTERS_XID, "xid", 74, 1);
    require(VERDICT_FAIL, "7 GPUs of this host have such errors");
    cr_assert(count_findings() == 1 && checks.deciding_check->suspect.blame == BLAME_HOST);
    add_gpu_rise(7, COUNTERS_XID, "xid", 79, 1);
    require(VERDICT_FAIL, "GPU 7 reported Xid 79");
    cr_assert_eq(count_findings(), 1);
}

Test(accept_checks, hidden_counters_allow_a_pass_and_a_hung_driver_does_not)
{
    const struct counter_gap gap = {"node0", .group = COUNTER_GROUPS, .reason = "no answer"};
    cr_assert_eq(list_append(&job.counters.gaps, &job.counters.gap_count, &gap, sizeof gap, NULL),
                 MUSTER_OK);
    require_pass();
    job.counters.gaps->is_failure = true;
    require(VERDICT_INCONCLUSIVE, "counters: node0: the counters: no answer");
}

Test(accept_checks, a_rail_is_known_on_a_host_that_nccl_hostid_names)
{
    const struct counter_rise flap = {"node0",
                                      {.kind = COUNTER_PART_NIC, .name = "mlx5_2:1"},
                                      COUNTERS_INFINIBAND,
                                      "link_downed",
                                      COUNTER_NO_INDEX,
                                      .increase = 1};
    cr_assert_eq(
        list_append(&job.counters.rises, &job.counters.rise_count, &flap, sizeof flap, NULL),
        MUSTER_OK);
    json_object_set_new(job.links[AFTER_LOAD], "nics",
                        json_pack("[{s:s, s:s}]", "host", "a", "name", "mlx5_2:1"));
    acceptance_mark_used_parts(&job);
    require_pass();
    snprintf(job.hosts->host_id, sizeof job.hosts->host_id, "a");
    acceptance_mark_used_parts(&job);
    require(VERDICT_FAIL, "counters: node0 mlx5_2:1: mlx5_2:1 went down 1 time");
}
