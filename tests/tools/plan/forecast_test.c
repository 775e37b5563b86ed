/* What the engine decides for each kind of server, and what it predicts. */
#include <criterion/criterion.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/error.h"
#include "engine/algorithms/plan_store.h"
#include "engine/graph/connectivity.h"
#include "engine/tuning/select_algorithm.h"
#include "engine/tuning/select_p2p.h"
#include "tests/engine/plan/plan_fixture.h"
#include "tests/topology/servers.h"
#include "tools/judge/thresholds/expected_busbw.h"
#include "tools/plan/forecast.h"

TestSuite(forecast, .timeout = 60);

static struct topology *topology;
static struct scenario *scenario;
static muster_error error;

static void clean_up(void)
{
    scenario_free(scenario);
    free(topology);
    scenario = NULL;
    topology = NULL;
}

/* `setting` is NAME=VALUE, or NULL. */
static muster_status try_job(const char *server, int hosts, int gpus, const char *setting)
{
    char name[64] = "UNUSED";
    clean_up();
    topology = server_load(server);
    struct scenario_request request = {topology, hosts, .gpus = gpus};
    if (setting && sscanf(setting, "%63[^=]", name) == 1)
        setenv(name, strchr(setting, '=') + 1, 1);
    cr_assert_eq(settings_read(&request.settings, 1, &error), MUSTER_OK, "%s", error.text);
    cr_assert_eq(local_settings_read(&request.local, &error), MUSTER_OK);
    unsetenv(name);
    return scenario_make(&scenario, &request, &error);
}

static void job(const char *server, int hosts, int gpus, const char *setting)
{
    cr_assert_eq(try_job(server, hosts, gpus, setting), MUSTER_OK, "%s: %s", server, error.text);
}

static struct forecast predict_in(bool registered, enum operation operation, uint64_t bytes)
{
    struct forecast forecast;
    cr_assert_eq(forecast_make(&forecast, scenario,
                               (struct forecast_query){operation, bytes, registered}, &error),
                 MUSTER_OK, "%s", error.text);
    return forecast;
}

static struct forecast predict(enum operation operation, uint64_t bytes)
{
    return predict_in(true, operation, bytes);
}

static void expect_refusal(enum operation operation, bool registered, const char *words)
{
    struct forecast forecast;
    cr_assert_eq(forecast_make(&forecast, scenario,
                               (struct forecast_query){operation, GIB, registered}, &error),
                 MUSTER_INVALID, "%s", words);
    cr_expect(strstr(error.text, words), "%s", error.text);
}

static bool notes(const char *words)
{
    for (int i = 0; i < scenario->notes.count; i++)
        if (strstr(scenario->notes.lines[i], words))
            return true;
    return false;
}

static int hops_by(enum p2p_type p2p_type)
{
    const struct layout *layout = &scenario->link_map.layout;
    int hops = 0;
    for (int rank = 0; rank < layout->ranks; rank++)
        hops +=
            link_map_p2p_type(&scenario->link_map, rank, ring_after(layout, rank, 1)) == p2p_type;
    return hops;
}

Test(forecast, each_kind_of_server_gets_its_method_channels_and_bottleneck)
{
    static const struct {
        const char *server;
        int hosts;
        const char *method;
        uint32_t channels;
        enum forecast_resource bottleneck;
    } cases[] = {
        {"a100", 1, "two-shot/zero-copy", 20, RESOURCE_NVLINK},
        {"h100", 1, "NVLS/zero-copy", 16, RESOURCE_NVLINK},
        {"b200", 1, "NVLS/zero-copy", 24, RESOURCE_NVLINK},
        {"b300", 1, "NVLS/zero-copy", 24, RESOURCE_NVLINK},
        {"gb200", 18, "NVLS/zero-copy", 24, RESOURCE_NVLINK},
        {"mesh4", 1, "two-shot/zero-copy", 32, RESOURCE_NVLINK},
        {"cube_mesh", 1, "ring/Simple", 4, RESOURCE_NVLINK},
        {"bridged_pairs", 1, "ring/Simple", 4, RESOURCE_HOST_MEMORY},
        {"pcie_switches", 1, "ring/Simple", 4, RESOURCE_HOST_MEMORY},
        {"rtx_2", 1, "two-shot/Simple", 8, RESOURCE_PCIE},
        {"rtx_4", 1, "ring/Simple", 4, RESOURCE_HOST_MEMORY},
        {"h100", 16, "NVLSTree/zero-copy", 32, RESOURCE_NIC},
        {"a100", 2, "hierarchical/zero-copy", 20, RESOURCE_NVLINK},
        {"h100_one_nic", 2, "hierarchical/zero-copy", 32, RESOURCE_HOST_NICS},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        job(cases[i].server, cases[i].hosts, 0, NULL);
        const struct forecast large = predict(OPERATION_ALL_REDUCE, 8 * GIB);
        cr_expect(strcmp(large.method, cases[i].method) == 0 &&
                      large.channels == cases[i].channels &&
                      large.bottleneck == cases[i].bottleneck,
                  "%s: %s, %u channels, bottleneck %d", cases[i].server, large.method,
                  large.channels, large.bottleneck);
        const struct forecast small = predict(OPERATION_ALL_REDUCE, 8);
        cr_expect(strstr(small.method, "/LL") && small.bottleneck == RESOURCE_LATENCY, "%s: %s",
                  cases[i].server, small.method);
    }
    clean_up();
}

/* What the engine would launch for a large all_reduce, which the forecast must agree with. */
static struct work launched_nvls(void)
{
    struct methods *methods = &scenario->methods;
    struct plan_store store = {0};
    struct work work = {.bytes = 8 * GIB,
                        .operation = OPERATION_ALL_REDUCE,
                        .type = MUSTER_FLOAT,
                        .op = MUSTER_SUM};
    cr_assert_eq(plan_store_build(&store, &scenario->link_map.layout, 0, methods->plans, NULL),
                 MUSTER_OK);
    cr_assert_str_eq(select_algorithm(methods, true, &work).zero_copy, "NVLS/zero-copy");
    plan_store_free(&store, &device_host);
    cr_assert_eq(work.staged.idle_channels, 0);
    cr_assert_eq(work.channels, predict_in(false, OPERATION_ALL_REDUCE, 8 * GIB).channels,
                 "buffers that do not suit must get all channels of the staged plan");
    work.channels -= work.sliced.idle_channels;
    cr_assert_eq(work.channels, predict(OPERATION_ALL_REDUCE, 8 * GIB).channels);
    return work;
}

Test(forecast, nvls_has_its_own_channels_and_less_in_flight_for_more_ranks)
{
    static const struct {
        const char *server, *setting;
        int hosts, gpus;
        uint32_t channels, in_flight_kib;
    } cases[] = {{"h100", NULL, 1, 8, 16, 224},
                 {"h100", NULL, 1, 4, 16, 448},
                 {"b200", NULL, 1, 8, 24, 336},
                 {"gb200", NULL, 18, 4, 24, 168},
                 {"h100", "NCCL_MAX_CTAS=4", 1, 8, 4, 224},
                 {"h100", "NCCL_MIN_CTAS=20", 1, 8, 20, 280},
                 {"h100", "NCCL_NVLS_NCHANNELS=2", 1, 8, 2, 112},
                 {"h100", "NCCL_NVLS_NCHANNELS=32", 1, 8, 32, 448},
                 {"h100", "NCCL_NVLS_NCHANNELS=33", 1, 8, 32, 448}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        job(cases[i].server, cases[i].hosts, cases[i].gpus, cases[i].setting);
        const struct work work = launched_nvls();
        cr_expect(work.channels == cases[i].channels &&
                      (uint64_t)work.channels * work.sliced.slice_bytes ==
                          cases[i].in_flight_kib * KIB,
                  "case %zu: %u x %u", i, work.channels, work.sliced.slice_bytes);
        cr_expect_eq(notes("NCCL_NVLS_NCHANNELS asks"), i + 1 == COUNT_OF(cases));
    }
    job("h100", 1, 0, "NCCL_NVLS_NCHANNELS=1");
    const struct forecast starved = predict(OPERATION_ALL_REDUCE, 8 * GIB);
    cr_expect(strcmp(starved.method, "two-shot/zero-copy") == 0 && starved.channels == 32);
    clean_up();
}

static void expect_equal_slices(enum operation operation, muster_op op, int *zero_copy)
{
    for (uint64_t bytes = 16; bytes < 64 * GIB; bytes = bytes * 3 + 16) {
        struct work work = {.bytes = bytes * scenario->job_counts.ranks,
                            .operation = operation,
                            .type = MUSTER_FLOAT,
                            .op = op};
        const struct method_names names = select_algorithm(&scenario->methods, true, &work);
        const struct sliced_plan *first = &work.sliced, *second = &work.staged;
        *zero_copy += first->plan.zero_copy;
        if (first->plan.zero_copy &&
            (first->plan.chunks != second->plan.chunks ||
             first->chunk_bytes != second->chunk_bytes ||
             first->slice_bytes != second->slice_bytes || first->idle_channels ||
             second->idle_channels ||
             strncmp(names.staged, names.zero_copy, strcspn(names.staged, "/") + 1) != 0 ||
             first->slice_bytes > scenario->methods.sizes.slot_bytes[PROTOCOL_SIMPLE]))
            cr_assert_fail("%s and %s differ at %lu bytes", names.zero_copy, names.staged,
                           work.bytes);
    }
}

Test(forecast, across_hosts_a_zero_copy_plan_and_its_fallback_send_the_same_slices)
{
    static const char *const settings[] = {NULL, "NCCL_NVLS_NCHANNELS=5", "NCCL_BUFFSIZE=65536",
                                           "NCCL_MAX_CTAS=3", "NCCL_IB_DISABLE=1"};
    for (size_t i = 0; i < 2 * COUNT_OF(settings); i++) {
        struct plan_store store = {0};
        int zero_copy = 0;
        job(i % 2 ? "h100" : "a100", 2 + (int)i / 4, 0, settings[i / 2]);
        const struct layout layout = islands_of(phrase("%dx8", scenario->job_counts.islands).text);
        memset(store.wanted, true, sizeof store.wanted);
        cr_assert_eq(plan_store_build(&store, &layout, 0, scenario->methods.plans, NULL),
                     MUSTER_OK);
        for (int operation = 0; operation <= OPERATION_REDUCE_SCATTER; operation++)
            expect_equal_slices(operation, MUSTER_SUM, &zero_copy);
        expect_equal_slices(OPERATION_ALL_REDUCE, MUSTER_AVG, &zero_copy);
        cr_expect_gt(zero_copy, 20, "case %zu", i);
        plan_store_free(&store, &device_host);
    }
    clean_up();
}

Test(forecast, a_rack_has_large_slots_for_sends_and_spreads_them_over_all_blocks)
{
    job("gb200", 18, 0, NULL);
    struct forecast ring;
    cr_assert_eq(forecast_make(&ring, scenario,
                               (struct forecast_query){OPERATION_P2P, 8 * GIB, false}, &error),
                 MUSTER_OK);
    cr_expect(ring.channels == 60 && ring.bus_bandwidth > 500, "%g GB/s", ring.bus_bandwidth);

    const struct methods *methods = &scenario->methods;
    uint64_t bytes = 0, blocks = 0;
    for (int peer = 1; peer < 72; peer++) {
        const struct fifo_sizes link =
            link_model_island_fifos(&methods->model, &scenario->job_counts, TRAFFIC_P2P, peer, 72);
        struct p2p_op send = {.bytes = 15 * GIB, .peer = peer, .operation = OPERATION_P2P};
        cr_assert_str_eq(select_p2p(methods, false, &link, false, &send), "send/Simple");
        cr_assert(send.slice_bytes == 64 * KIB && link.slot_bytes[PROTOCOL_SIMPLE] == 64 * KIB);
        cr_assert(send.channels == link.channels && send.first_block + send.channels <= 60);
        if (peer == 1 || peer == 16 || peer == 71)
            cr_expect_eq(send.channels, 60);
        else if (send.channels < 60)
            blocks |= ((UINT64_C(1) << send.channels) - 1) << send.first_block;
        bytes += fifo_ctrl_size(&link, link.channels) + fifo_simple_size(&link, link.channels);
    }
    cr_expect(__builtin_popcountll(blocks) == 56 && bytes < 400 * MIB, "%lu", bytes);
    clean_up();
}

Test(forecast, peer_memory_stops_at_the_cpu_unless_the_level_says_otherwise)
{
    static const struct {
        const char *server, *setting;
        int gpus, peer;
        enum p2p_type p2p_type;
    } cases[] = {
        {"pcie_switches", NULL, 0, 1, P2P_TYPE_PCIE},
        {"pcie_switches", NULL, 0, 4, P2P_TYPE_TOO_FAR},
        {"pcie_switches", "NCCL_P2P_LEVEL=PHB", 0, 4, P2P_TYPE_PCIE},
        {"pcie_switches", "NCCL_P2P_LEVEL=PHB", 0, 2, P2P_TYPE_BEYOND_LEVEL},
        {"pcie_switches", "NCCL_P2P_LEVEL=SYS", 0, 2, P2P_TYPE_PCIE},
        {"pcie_switches", "NCCL_P2P_LEVEL=NVL", 0, 1, P2P_TYPE_BEYOND_LEVEL},
        {"rtx_4", NULL, 2, 1, P2P_TYPE_PCIE},
        {"rtx_4", NULL, 3, 1, P2P_TYPE_TOO_FAR},
        {"h100", "NCCL_P2P_LEVEL=NVL", 0, 7, P2P_TYPE_NVLINK},
        {"h100", "NCCL_P2P_LEVEL=LOC", 0, 7, P2P_TYPE_BEYOND_LEVEL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        job(cases[i].server, 1, cases[i].gpus, cases[i].setting);
        cr_expect_eq(link_map_p2p_type(&scenario->link_map, 0, cases[i].peer), cases[i].p2p_type,
                     "case %zu", i);
    }
    clean_up();
}

Test(forecast, the_ring_follows_the_best_links)
{
    job("cube_mesh", 1, 0, NULL);
    const struct layout *layout = &scenario->link_map.layout;
    for (int rank = 0; rank < layout->ranks; rank++)
        cr_expect_eq(server_gpu_path(topology, rank, ring_after(layout, rank, 1)).nvlinks, 2);

    job("pcie_switches", 1, 0, NULL);
    layout = &scenario->link_map.layout;
    int crossings = 0;
    for (int rank = 0; rank < layout->ranks; rank++)
        crossings +=
            server_gpu_path(topology, rank, ring_after(layout, rank, 1)).distance == PCI_SYS;
    cr_expect(crossings == 2 && hops_by(P2P_TYPE_PCIE) == 4);

    job("bridged_pairs", 1, 0, NULL);
    cr_expect_eq(hops_by(P2P_TYPE_NVLINK), topology->gpu_count / 2);

    job("h100", 1, 0, NULL);
    for (int place = 0; place < 8; place++)
        cr_expect_eq(scenario->link_map.layout.ring[place], place);
    clean_up();
}

Test(forecast, all_plans_are_proved_on_reordered_rings)
{
    for (int hosts = 1; hosts <= 2; hosts++) {
        job("pcie_switches", hosts, 0, NULL);
        const struct layout *layout = &scenario->link_map.layout;
        cr_assert(memcmp(layout->ring, layout->order, sizeof layout->ring) != 0);
        for (int i = 0; i < ALGORITHM_COUNT; i++) {
            if (!algorithms[i]->applies(layout))
                continue;
            struct plan_fixture draft = plan_fixture_across(
                algorithms[i], layout, collective_has_root(algorithms[i]->operation) ? 5 : 0);
            cr_expect_eq(checker_prove(&draft.collective, &error), MUSTER_OK, "%d: %s", i,
                         error.text);
            plan_fixture_free(&draft);
        }
    }
    clean_up();
}

/*
 * Published figures in GB/s; the constants were fitted to the first nine. Each bound is the error
 * that the manual gives, on either side, so lower it when the model improves. Two hosts have plain
 * buffers.
 */
Test(forecast, the_errors_against_published_figures_stay_within_their_bounds)
{
    static const struct {
        const char *server, *setting;
        int hosts, gpus;
        enum operation operation;
        int published, max_percent;
    } cases[] = {
        {"a100", NULL, 1, 0, OPERATION_ALL_REDUCE, 235, 1},
        {"a100", NULL, 1, 0, OPERATION_ALL_GATHER, 223, 6},
        {"a100", NULL, 1, 0, OPERATION_REDUCE_SCATTER, 232, 1},
        {"a100", NULL, 1, 0, OPERATION_ALLTOALL, 224, 1},
        {"h100", NULL, 1, 0, OPERATION_ALL_REDUCE, 480, 0},
        {"h100", "NCCL_NVLS_ENABLE=0", 1, 0, OPERATION_ALL_REDUCE, 367, 3},
        {"h100", NULL, 1, 0, OPERATION_ALL_GATHER, 361, 3},
        {"h100", NULL, 1, 0, OPERATION_REDUCE_SCATTER, 363, 3},
        {"h100_one_nic", NULL, 2, 1, OPERATION_ALL_REDUCE, 48, 1},
        {"b200", NULL, 1, 0, OPERATION_ALL_REDUCE, 840, 13},
        {"b200", "NCCL_NVLS_ENABLE=0", 1, 0, OPERATION_ALL_REDUCE, 682, 3},
        {"b200", NULL, 1, 0, OPERATION_ALL_GATHER, 672, 2},
        {"b200", NULL, 1, 0, OPERATION_REDUCE_SCATTER, 694, 1},
        {"b200", NULL, 1, 0, OPERATION_ALLTOALL, 673, 9},
        {"gb200", NULL, 18, 0, OPERATION_ALL_REDUCE, 835, 45},
        {"rtx_2", NULL, 1, 0, OPERATION_ALL_REDUCE, 36, 16},
        {"rtx_2", NULL, 1, 0, OPERATION_ALL_GATHER, 33, 16},
        {"rtx_2", NULL, 1, 0, OPERATION_ALLTOALL, 38, 6},
        {"rtx_4", NULL, 1, 0, OPERATION_ALL_REDUCE, 13, 69},
        {"rtx_4", NULL, 1, 0, OPERATION_ALL_GATHER, 13, 65},
        {"rtx_4", NULL, 1, 0, OPERATION_REDUCE_SCATTER, 13, 65},
        {"rtx_4", NULL, 1, 0, OPERATION_ALLTOALL, 13, 15},
        {"h100", NULL, 2, 0, OPERATION_ALLTOALL, 79, 6},
        {"b200", NULL, 2, 0, OPERATION_ALL_GATHER, 383, 54},
        {"b200", NULL, 2, 0, OPERATION_REDUCE_SCATTER, 382, 54},
        {"b200", NULL, 2, 0, OPERATION_ALLTOALL, 49, 71},
        {"b200", "NCCL_ALGO=Ring", 2, 0, OPERATION_ALL_GATHER, 383, 0},
        {"b200", "NCCL_ALGO=Ring", 2, 0, OPERATION_REDUCE_SCATTER, 382, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        job(cases[i].server, cases[i].hosts, cases[i].gpus, cases[i].setting);
        const bool registered = cases[i].hosts != 2;
        const double predicted = predict_in(registered, cases[i].operation, 8 * GIB).bus_bandwidth;
        const double percent = 100 * (predicted / cases[i].published - 1);
        cr_expect_leq(labs(lround(percent)), cases[i].max_percent, "row %zu: %.1f is %+.1f%%", i,
                      predicted, percent);
    }
    job("h100", 1, 0, NULL);
    cr_expect_float_eq(predict(OPERATION_ALL_REDUCE, 8).microseconds, 13.7, 0.05);
    clean_up();
}

/* NCCL's published runs have plain buffers. No constant was fitted to the rows of two hosts. */
Test(forecast, one_and_two_h100_hosts_are_within_a_tenth_of_the_published_figures)
{
    static const struct {
        int hosts;
        enum operation operation;
        bool registered;
        int published;
        const char *method;
    } cases[] = {
        {1, OPERATION_ALL_REDUCE, false, 480, "NVLS/Simple"},
        {1, OPERATION_ALL_REDUCE, true, 480, "NVLS/zero-copy"},
        {1, OPERATION_ALL_GATHER, false, 361, "one-shot/Simple"},
        {1, OPERATION_REDUCE_SCATTER, false, 363, "one-shot/Simple"},
        {1, OPERATION_ALL_GATHER, true, 361, "one-shot/zero-copy"},
        {1, OPERATION_REDUCE_SCATTER, true, 363, "one-shot/zero-copy"},
        {2, OPERATION_ALL_REDUCE, false, 487, "NVLSTree/Simple"},
        {2, OPERATION_ALL_REDUCE, false, 470, "NVLSTree/Simple"},
        {2, OPERATION_ALL_REDUCE, false, 448, "NVLSTree/Simple"},
        {2, OPERATION_ALL_REDUCE, true, 487, "NVLSTree/zero-copy"},
        {2, OPERATION_ALL_REDUCE, true, 470, "NVLSTree/zero-copy"},
        {2, OPERATION_ALL_GATHER, false, 339, "hierarchical/Simple"},
        {2, OPERATION_ALL_GATHER, true, 339, "hierarchical/zero-copy"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        job("h100", cases[i].hosts, 0, NULL);
        const struct forecast forecast =
            predict_in(cases[i].registered, cases[i].operation, 8 * GIB);
        cr_expect(fabs(forecast.bus_bandwidth / cases[i].published - 1) <= 0.1 &&
                      strcmp(forecast.method, cases[i].method) == 0,
                  "row %zu: %.1f by %s", i, forecast.bus_bandwidth, forecast.method);
    }
    clean_up();
}

Test(forecast, bytes_are_divided_among_the_links_that_carry_them)
{
    job("h100", 1, 0, NULL);
    cr_expect_eq(predict(OPERATION_ALL_REDUCE, 8 * GIB).bytes[RESOURCE_NVLINK] / GIB, 9);
    job("h100", 4, 0, NULL);
    struct forecast forecast = predict(OPERATION_ALL_REDUCE, 8 * GIB);
    cr_expect_float_eq(forecast.bytes[RESOURCE_NVLINK] / GIB, 9, 1e-6);
    cr_expect(forecast.bytes[RESOURCE_NIC] / GIB == 1.5 &&
              forecast.bytes[RESOURCE_HOST_NICS] / GIB == 12);
    cr_expect_float_eq(predict(OPERATION_ALLTOALL, 32 * GIB).bytes[RESOURCE_NVLINK] / GIB, 28,
                       1e-6);
    job("h100", 4, 0, "NCCL_PXN_DISABLE=1");
    forecast = predict(OPERATION_ALLTOALL, 32 * GIB);
    cr_expect_float_eq(forecast.bytes[RESOURCE_NVLINK] / GIB, 7, 1e-6);
    cr_expect_float_eq(forecast.bytes[RESOURCE_NIC] / GIB, 24, 1e-6);
    job("cube_mesh", 1, 0, NULL);
    forecast = predict(OPERATION_ALLTOALL, 8 * GIB);
    cr_expect_float_eq(forecast.bytes[RESOURCE_NVLINK] / GIB, 4, 1e-6);
    cr_expect_float_eq(forecast.bytes[RESOURCE_HOST_MEMORY] / GIB, 3, 1e-6);
    clean_up();
}

Test(forecast, racks_send_by_all_their_nics)
{
    job("gb200", 36, 0, "NCCL_MNNVL_ENABLE=0");
    const double apart = predict(OPERATION_ALL_REDUCE, 8 * GIB).bus_bandwidth;
    job("gb200", 36, 0, NULL);
    const struct forecast joined = predict(OPERATION_ALL_REDUCE, 8 * GIB);
    cr_expect_float_eq(joined.bytes[RESOURCE_HOST_NICS] / joined.bytes[RESOURCE_NIC], 72, 1e-6);
    cr_expect_gt(joined.bus_bandwidth, 2 * apart);
    clean_up();
}

Test(forecast, the_counts_of_a_job_give_the_costs_of_its_whole_layout)
{
    job("gb200", 40, 0, NULL);
    static struct methods whole;
    const struct layout layout = islands_of("2x72,1x16");
    methods_init(&whole, &scenario->methods.model, &layout, &scenario->request.settings);
    cr_assert_arr_eq(whole.starts, scenario->methods.starts, sizeof whole.starts);
    for (int i = 0; i < whole.starts[COLLECTIVE_COUNT]; i++) {
        const struct method *one = &whole.allowed[i], *other = &scenario->methods.allowed[i];
        cr_expect(one->latency_us == other->latency_us && one->us_per_byte == other->us_per_byte);
    }
    clean_up();
}

Test(forecast, every_server_has_an_answer_for_every_operation_up_to_the_most_hosts)
{
    for (const char *const *name = server_names; *name; name++) {
        for (int hosts = 1; hosts <= SCENARIO_MAX_HOSTS; hosts *= 128) {
            if (try_job(*name, hosts, 0, NULL) != MUSTER_OK) {
                cr_expect(hosts > 1 && topology->port_count == 0, "%s: %s", *name, error.text);
                continue;
            }
            cr_expect_eq(notes("could not be run"), hosts * topology->gpu_count > PLAN_MAX_RANKS);
            for (int operation = 0; operation < OPERATION_COUNT; operation++) {
                const struct forecast forecast = predict(operation, 8 * GIB);
                cr_expect(forecast.bus_bandwidth > 0 && forecast.bus_bandwidth < 1800 &&
                              forecast.channels > 0,
                          "%s x %d, %d", *name, hosts, operation);
            }
        }
    }
    clean_up();
}

Test(forecast, a_ring_across_hosts_loads_every_nic_and_falls_with_their_rate)
{
    job("h100", 2, 0, "NCCL_ALGO=Ring");
    const struct forecast fast = predict(OPERATION_ALL_REDUCE, 8 * GIB);
    cr_expect_float_eq(fast.bytes[RESOURCE_NIC] / GIB, 2 * 15.0 / 16, 1e-6);
    struct scenario_request request = scenario->request;
    request.nic_gbyte_s = 25;
    scenario_free(scenario);
    cr_assert_eq(scenario_make(&scenario, &request, NULL), MUSTER_OK);
    const struct forecast slow = predict(OPERATION_ALL_REDUCE, 8 * GIB);
    cr_expect(fast.bus_bandwidth > 300 && slow.bus_bandwidth > 170 && slow.bus_bandwidth < 8 * 25 &&
                  slow.bottleneck == RESOURCE_NIC,
              "%g and %g", fast.bus_bandwidth, slow.bus_bandwidth);

    job("a100", 2, 0, "NCCL_ALGO=Ring");
    cr_expect_eq(predict(OPERATION_ALL_REDUCE, 8 * GIB).channels, 16, "two for each ring, of 20");
    job("h100", 2, 0, "NCCL_ALGO=Ring");
    request = scenario->request;
    request.settings.max_channels = 2;
    scenario_free(scenario);
    cr_assert_eq(scenario_make(&scenario, &request, NULL), MUSTER_OK);
    cr_expect(predict(OPERATION_ALL_REDUCE, 8 * GIB).bus_bandwidth < 2 * 50 &&
              notes("only 2 of its 8 rings"));
    clean_up();
}

Test(forecast, healthy_rings_pass_muster_check_on_any_number_of_hosts)
{
    static const enum operation operations[] = {OPERATION_ALL_REDUCE, OPERATION_ALL_GATHER,
                                                OPERATION_REDUCE_SCATTER};
    for (int hosts = 2; hosts <= 128; hosts *= 2) {
        job("h100", hosts, 0, "NCCL_ALGO=Ring");
        const struct system_spec system = {"H100", 8, hosts, .nics = 8, .nic_gbps = 400};
        for (size_t i = 0; i < COUNT_OF(operations); i++) {
            for (uint64_t bytes = 64 * MIB; bytes <= 16 * GIB; bytes *= 2) {
                const char *name = operation_names[operations[i]];
                const struct expected_busbw expected =
                    expected_busbw_at(NULL, &system, name, bytes, false);
                const double limit = bytes < 8 * GIB ? expected.fails_below : expected.needed;
                const double predicted = predict(operations[i], bytes).bus_bandwidth;
                cr_expect_geq(predicted, limit, "%s of %lu MiB on %d hosts: %.1f, not %.1f", name,
                              bytes / MIB, hosts, predicted, limit);
            }
        }
    }
    clean_up();
}

Test(forecast, a_large_alltoall_keeps_to_the_rails_within_a_fixed_budget)
{
    for (int hosts = 2; hosts <= 128; hosts *= 2) {
        job("h100", hosts, 0, NULL);
        cr_expect_str_eq(predict(OPERATION_ALLTOALL, 8 * GIB).method, "hierarchical/Simple");
        cr_expect_str_eq(predict(OPERATION_ALLTOALL, 8 * KIB).method, "send/LL");
        const struct fifo_sizes link =
            link_model_rail_fifos(&scenario->methods.model, &scenario->job_counts);
        cr_expect_leq(2 * fifo_simple_size(&link, link.channels) * (hosts - 1), 256 * MIB);
    }
    static const char *const direct[] = {"NCCL_PXN_DISABLE=1", "NCCL_ALGO=alltoall:^hierarchical"};
    for (size_t i = 0; i < COUNT_OF(direct); i++) {
        job("h100", 4, 0, direct[i]);
        cr_expect_str_eq(predict(OPERATION_ALLTOALL, 8 * GIB).method, "send/Simple");
        cr_expect_not(methods_use(&scenario->methods, &alltoall_two_phase));
    }
    job("pcie_switches", 4, 0, NULL);
    cr_expect_str_eq(predict(OPERATION_ALLTOALL, 8 * GIB).method, "send/Simple");
    cr_expect_not(methods_use(&scenario->methods, &alltoall_two_phase), "so it takes no memory");
    job("h100", 4, 0, "NCCL_ALGO=alltoall:hierarchical");
    cr_expect_str_eq(predict(OPERATION_ALLTOALL, 8 * KIB).method, "hierarchical/LL");
    clean_up();
}

Test(forecast, settings_override_the_choice)
{
    job("h100", 1, 0, "NCCL_ALGO=ring;allreduce:^nvls,two-shot,ring,one-shot");
    cr_expect_str_eq(predict(OPERATION_ALL_REDUCE, GIB).method, "tree/Simple");
    cr_expect_str_eq(predict(OPERATION_ALL_GATHER, GIB).method, "ring/Simple");
    cr_expect_str_eq(predict(OPERATION_ALLTOALL, GIB).method, "one-shot/zero-copy");
    job("h100", 2, 0, "NCCL_ALGO=Ring");
    cr_expect_str_eq(predict(OPERATION_ALL_REDUCE, GIB).method, "rail-rings/Simple");
    cr_expect_str_eq(predict(OPERATION_REDUCE, 8).method, "rail-rings/LL");
    job("h100", 2, 0, "NCCL_ALGO=single-ring");
    cr_expect_str_eq(predict(OPERATION_ALL_REDUCE, GIB).method, "ring/Simple");
    job("h100", 1, 0, "NCCL_ALGO=NVLS");
    cr_expect_str_eq(predict(OPERATION_ALL_GATHER, KIB).method, "NVLS/zero-copy");
    job("h100", 2, 0, "NCCL_ALGO=NVLSTree");
    cr_expect(strstr(predict(OPERATION_ALL_REDUCE, 8).method, "NVLSTree") && !notes("stands in"));
    job("h100", 2, 0, "NCCL_ALGO=NVLS");
    cr_expect(strstr(predict(OPERATION_ALL_REDUCE, 8).method, "NVLSTree") && notes("stands in"));
    job("h100", 1, 0, "NCCL_ALGO=NVLSTree");
    cr_expect(strstr(predict(OPERATION_ALL_REDUCE, 8).method, "NVLS/") && notes("stands in"));
    job("h100", 1, 0, "NCCL_ALGO=^NVLSTree");
    cr_expect(strstr(predict(OPERATION_ALL_REDUCE, GIB).method, "NVLS") && !notes("stands in"));
    job("h100", 1, 0, "NCCL_PROTO=LL128");
    cr_expect_str_eq(predict(OPERATION_ALL_REDUCE, GIB).method, "two-shot/LL128");
    job("h100", 1, 0, "NCCL_PROTO=^LL");
    cr_expect_null(strstr(predict(OPERATION_ALL_REDUCE, 8).method, "LL"));

    job("h100", 1, 0, "NCCL_MAX_NCHANNELS=5");
    cr_expect_eq(predict(OPERATION_ALL_REDUCE, GIB).channels, 5);
    job("rtx_4", 1, 0, "NCCL_MIN_CTAS=100");
    cr_expect(predict(OPERATION_ALL_REDUCE, GIB).channels == 64 && notes("at least 100 channels"));
    job("h100", 2, 0, "NCCL_BUFFSIZE=1048576");
    cr_expect(scenario->methods.sizes.slot_bytes[PROTOCOL_SIMPLE] == MIB / FIFO_DEPTH &&
              !notes("NCCL_BUFFSIZE"));
    job("h100", 1, 0, "NCCL_BUFFSIZE=8388608");
    cr_expect(notes("the nearest here is 2097152"));
    clean_up();
}

Test(forecast, what_cannot_run_or_is_unsafe_is_refused_with_the_reason)
{
    static const struct {
        const char *server;
        int hosts;
    } unsafe[] = {{"rtx_2", 1}, {"cube_mesh", 1}, {"h100", 2}};
    for (size_t i = 0; i < COUNT_OF(unsafe); i++) {
        job(unsafe[i].server, unsafe[i].hosts, 0, "NCCL_PROTO=LL128");
        expect_refusal(OPERATION_ALL_REDUCE, true, "can corrupt data");
        job(unsafe[i].server, unsafe[i].hosts, 0, "NCCL_PROTO=LL128,Simple");
        cr_expect(strstr(predict(OPERATION_ALL_REDUCE, 8).method, "/Simple") &&
                  notes("LL128 is refused"));
    }
    job("a100", 1, 0, "NCCL_ALGO=NVLS");
    expect_refusal(OPERATION_ALL_REDUCE, true, "Hopper or later");
    job("mesh4", 1, 0, "NCCL_ALGO=NVLS");
    expect_refusal(OPERATION_ALL_GATHER, true, "same NVSwitches");
    job("a100", 2, 0, "NCCL_ALGO=NVLSTree");
    expect_refusal(OPERATION_ALL_REDUCE, false, "Hopper or later");
    job("h100", 1, 0, "NCCL_ALGO=PAT;alltoall:ring");
    expect_refusal(OPERATION_ALL_REDUCE, true, "no method");
    expect_refusal(OPERATION_ALLTOALL, true, "no method");
    clean_up();
}
