/* Stragglers that appear late in a soak, from a fake backend with synthetic flight records. */
#include "perf/annotations/stragglers.h"

#include "common/clock.h"
#include "perf/rank.h"
#include "tests/support/command.h"
#include "tests/support/saved_results.h"
#include "tests/support/temp_folder.h"

enum { RANKS = 3, CULPRIT = 1, OPERATIONS = 16, SWEEPS = 20 };

static struct rank_info rank_infos[RANKS];
static struct job job;
static struct rank ranks[RANKS];
static struct session sessions[RANKS];
static struct record *records[RANKS];
static int slow_sweeps; /* at the end */

static const struct record *record_of(const struct session *session)
{
    return records[session - sessions];
}

/* Each sweep lasts four seconds. A slow rank pauses before its operations, and sends a tenth. */
static void fake_sweep(struct record *record, bool slow)
{
    for (int i = 0; i < OPERATIONS; i++) {
        const uint64_t number = ++record->front.calls;
        struct record_call *call = &record->calls[number];
        *call = (struct record_call){.number = number, .bytes = 8};
        call->check = record_call_checksum(call);
        record->timestamps[number] = (struct timestamp){
            number, number * NS_PER_MS + (slow ? 500 * NS_PER_US : 1), (number + 1) * NS_PER_MS};
    }
    struct record_nic *nic = &record->front.network.nics[0];
    strcpy(nic->name, "eth0");
    nic->bytes += slow ? GIB : 10 * GIB;
    nic->busy_ns = nic->unacked_ns = record->front.network.active_ns += 4 * NS_PER_S;
}

static void *soak(void *context)
{
    struct rank *rank = context;
    muster_status status = MUSTER_OK;
    stragglers_begin(rank);
    for (int left = SWEEPS; left > 0 && status == MUSTER_OK; left--) {
        fake_sweep(records[rank->index], rank->index == CULPRIT && left <= slow_sweeps);
        if (rank->index == 0)
            job.stragglers.window_start_ns -= 4 * NS_PER_S;
        for (int i = 0; i < 2 && status == MUSTER_OK; i++)
            status = stragglers_observe(rank, OPERATIONS);
        if (status == MUSTER_OK)
            status = stragglers_end_sweep(rank);
    }
    return status == MUSTER_OK ? rank : NULL;
}

/* It never gets to stragglers_report, like a run that ends unfinished. */
static void run_soak(void)
{
    static const struct backend backend = {.record = record_of};
    struct results_file *file = NULL;
    cr_assert_eq(results_file_open(&file, saved_path("a.json"), "x_perf", 0, NULL, NULL), 0);
    job = (struct job){
        .backend = &backend, .ranks = RANKS, .rank_infos = rank_infos, .output.results = file};
    muster_id id;
    pthread_t threads[RANKS];
    cr_assert_eq(bootstrap_create_loopback_id(&id, NULL), MUSTER_OK);
    for (int i = 0; i < RANKS; i++) {
        records[i] = calloc(1, record_size(&(struct record_head){.ranks = RANKS}));
        const struct bootstrap_config config = {i, RANKS, .timeout_ns = 20 * NS_PER_S};
        ranks[i] = (struct rank){&job, i, .info = &rank_infos[i], .session = &sessions[i]};
        cr_assert_eq(bootstrap_join(&ranks[i].bootstrap, &id, &config, NULL), MUSTER_OK);
        cr_assert_eq(pthread_create(&threads[i], NULL, soak, &ranks[i]), 0);
    }
    for (int i = RANKS - 1; i >= 0; i--) {
        void *finished = NULL;
        pthread_join(threads[i], &finished);
        cr_assert_not_null(finished, "%s", ranks[i].error.text);
        bootstrap_leave(ranks[i].bootstrap);
    }
    stragglers_close(&job);
    results_file_close(file);
    saved_json("a.json");
}

TestSuite(perf_stragglers, .timeout = 60, .fini = temp_folder_remove);

Test(perf_stragglers, an_even_soak_has_none)
{
    run_soak();
    saved_require("muster.stragglers", "[]");
}

Test(perf_stragglers, a_rank_and_a_link_that_slow_down_in_the_last_tenth_are_recorded_once)
{
    slow_sweeps = 2;
    run_soak();
    cr_assert_eq(json_array_size(saved_find("muster.stragglers")), 2, "%s", saved_text("a.json"));
    saved_require("muster.stragglers.0.kind", "'rank'");
    saved_require("muster.stragglers.0.ranks", "[1]");
    saved_require("muster.stragglers.0.count", "4");
    saved_require("muster.stragglers.1.ranks", "[1]");
    saved_require("muster.stragglers.1.nic", "'eth0'");
    cr_assert_float_eq(saved_real("muster.stragglers.1.value"), 10, 0.1);
}
