/* Failovers on their way into the output, from a fake backend. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "perf/annotations/failovers.h"
#include "perf/rank.h"
#include "tests/perf/output/synthetic_results.h"
#include "tests/support/command.h"
#include "tests/support/saved_results.h"
#include "tests/support/temp_folder.h"

enum { RANKS = 4 };

/* Ranks 1 and 3 are the second group. */
static struct rank_info rank_infos[RANKS] = {
    {.host = "a"}, {.host = "b", .group = 1}, {.host = "c"}, {.host = "d", .group = 1}};
static int second_group[] = {1, 3};
static struct job job;
static struct rank ranks[RANKS];
static struct session sessions[RANKS];
static int counts[RANKS][SCOPES];
static struct failover sample;

static bool fake_failover(const struct session *session, enum comm_scope source, int index,
                          struct failover *failover)
{
    *failover = sample;
    return index < counts[session - sessions][source];
}

static void set_up(void)
{
    static const struct backend backend = {.failover = fake_failover};
    sample = (struct failover){FAILOVER_LOST,
                               .peer = 1,
                               .degrades = true,
                               .at_ns = clock_now(),
                               .silent_ns = 3000000,
                               .switch_ns = 1500,
                               .nic = "eth0",
                               .peer_nic = "eth1",
                               .cause = "no answer on it"};
    job = (struct job){.backend = &backend,
                       .ranks = RANKS,
                       .local_ranks = RANKS,
                       .group_ranks = 2,
                       .group_members = second_group,
                       .rank_infos = rank_infos,
                       .locals = ranks,
                       .session_lock = PTHREAD_MUTEX_INITIALIZER};
    job.output.text.descriptor = open(saved_path("out"), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    muster_id id;
    cr_assert_eq(bootstrap_create_loopback_id(&id, NULL), MUSTER_OK);
    for (int i = 0; i < RANKS; i++) {
        const struct bootstrap_config config = {i, RANKS, .timeout_ns = 20 * NS_PER_S};
        ranks[i] = (struct rank){&job, i, .info = &rank_infos[i], .session = &sessions[i]};
        cr_assert_eq(bootstrap_join(&ranks[i].bootstrap, &id, &config, NULL), MUSTER_OK);
    }
}

static void tear_down(void)
{
    for (int i = RANKS - 1; i >= 0; i--)
        bootstrap_leave(ranks[i].bootstrap);
    results_file_close(job.output.results);
    temp_folder_remove();
}

TestSuite(perf_failovers, .timeout = 60, .init = set_up, .fini = tear_down);

static void save_to(const char *name)
{
    struct results_file *file = NULL;
    cr_assert_eq(results_file_open(&file, saved_path(name), "x_perf", 0, NULL, NULL), MUSTER_OK);
    job.output.results = file;
}

static void *report_one(void *rank)
{
    return failovers_report(rank) == MUSTER_OK ? rank : NULL;
}

static void report(void)
{
    pthread_t threads[RANKS];
    for (int i = 0; i < RANKS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, report_one, &ranks[i]), 0);
    for (int i = 0; i < RANKS; i++) {
        void *reported = NULL;
        pthread_join(threads[i], &reported);
        cr_assert_not_null(reported, "%s", ranks[i].error.text);
    }
}

Test(perf_failovers, each_is_reported_once_with_the_ranks_of_the_job)
{
    save_to("a.json");
    report();
    cr_assert(lseek(job.output.text.descriptor, 0, SEEK_END) == 0 &&
              !ranks[0].summary.fails_for_failover);
    counts[1][SCOPE_GROUP] = 1;
    report();
    report();
    cr_assert_str_eq(saved_text("out"),
                     "# Failover: rail lost from rank 1 (b eth0) to rank 3 (d eth1): no answer at "
                     "it; silent for 3.000 ms; traffic moved in 0.002 ms\n");
    saved_json("a.json");
    cr_assert_lt(llabs(saved_integer("muster.failovers.0.unix_us") / 1000000 - time(NULL)), 60);
    json_object_del(saved_find("muster.failovers.0"), "unix_us");
    saved_require("muster.failovers",
                  "[{'event': 'lost', 'rank': 1, 'nic': 'eth0', 'peer': 3, 'peer_nic': 'eth1', "
                  "'cause': 'no answer on it', 'degrades': true, 'port_down': false, "
                  "'silent_us': 3000.0, "
                  "'switch_us': 1.5, 'row': 0}]");
    for (int i = 0; i < RANKS; i++)
        cr_assert_not_null(strstr(summary_failure(&ranks[i].summary, 0).text, "--allow_degraded"));
}

Test(perf_failovers, a_flood_is_printed_whole_and_saved_in_part)
{
    save_to("a.json");
    counts[2][SCOPE_JOB] = 1000;
    counts[3][SCOPE_JOB] = 29;
    counts[3][SCOPE_GROUP] = 1;
    sample.cause[0] = '\0';
    sample.kind = FAILOVER_RESTORED;
    sample.degrades = false;
    report();
    cr_assert_eq(occurrences(saved_text("out"), "# Failover: rail restored"), 1030);
    saved_json("a.json");
    saved_require("muster.failovers_omitted", "6");

    /* The first loss at a NIC is kept all the same. */
    sample.kind = FAILOVER_LOST;
    sample.degrades = true;
    counts[1][SCOPE_JOB] = 2;
    report();
    saved_json("a.json");
    saved_require("muster.failovers.1024.event", "'lost'");
    saved_require("muster.failovers_omitted", "7");
}

Test(perf_failovers, only_one_that_degrades_fails_a_run_and_counts_in_csv)
{
    save_to("a.csv");
    sample.degrades = false;
    counts[2][SCOPE_JOB]++;
    report();
    sample.degrades = true;
    job.options.allow_degraded = 1;
    counts[2][SCOPE_JOB]++;
    report();
    cr_assert(summary_passes(&ranks[0].summary));
    cr_assert_eq(occurrences(saved_text("out"), "# Failover"), 2);
    const struct synthetic_run run = synthetic_run_create();
    cr_assert_eq(results_file_row(job.output.results, &run.result, NULL), MUSTER_OK);
    cr_assert_eq(saved_csv("a.csv"), 1);
    cr_assert_str_eq(saved_field(0, "failovers"), "1");
}

Test(perf_failovers, an_unfinished_run_shows_unreported_failovers)
{
    save_to("a.json");
    counts[0][SCOPE_JOB] = 1;
    report();
    counts[0][SCOPE_JOB] = 3;
    const int original = dup(STDOUT_FILENO);
    dup2(job.output.text.descriptor, STDOUT_FILENO);
    failovers_after_failure(&job, "no rail is left");
    dup2(original, STDOUT_FILENO);
    cr_assert_eq(occurrences(saved_text("out"), "# Failover"), 3);
    saved_json("a.json");
    cr_assert_eq(json_array_size(saved_find("muster.failovers")), 3);
    saved_require("errors", "['no rail is left']");
}
