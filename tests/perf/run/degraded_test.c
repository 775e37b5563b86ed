/* From a fault of NVLink to the exit status: the whole harness, with its engine on fake GPUs. */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "perf/job.h"
#include "perf/run/harness.h"
#include "tests/engine/fake_cluster_hardware.h"
#include "tests/support/saved_results.h"
#include "tests/support/temp_folder.h"

static void clean_up(void)
{
    fake_cluster_stop();
    temp_folder_remove();
}

TestSuite(perf_degraded, .init = fake_cluster_start, .fini = clean_up, .timeout = 120);

/* The buffers stay in host memory, which the fake GPUs can use. */
static muster_status begin_on_fake_cluster(struct session *session, const muster_id *id)
{
    session->library = &cluster->platform;
    session->config.device = session->job_rank;
    const muster_status status = backend_muster.begin(session, id);
    session->config.device = MUSTER_HOST;
    return status;
}

static muster_status move_to_fake_cluster(void **state, int ranks, muster_error *error)
{
    (void)error;
    static struct backend backend;
    backend = backend_muster;
    backend.begin = begin_on_fake_cluster;
    ((struct job *)((char *)state - offsetof(struct job, benchmark_state)))->backend = &backend;
    cluster->topology.device_count = cluster->topology.gpu_count = ranks;
    return MUSTER_OK;
}

static void expect_exit(int expected, const char *note)
{
    char results[PATH_MAX + 2];
    snprintf(results, sizeof results, "-J%s", saved_path("run.json"));
    unlink(saved_path("run.json"));
    char *words[] = {
        "all_reduce_perf", "--device=cpu", "-g3", "-R0", "-b4K", "-e4K", "-n1", results, NULL};
    struct benchmark benchmark = *benchmark_find("all_reduce");
    benchmark.configure = move_to_fake_cluster;
    const int file = open(saved_path("out"), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    const pid_t child = fork();
    if (child == 0) {
        dup2(file, STDOUT_FILENO);
        _exit(harness_main(&(struct invocation){&benchmark, COUNT_OF(words) - 1, words, NULL}));
    }
    close(file);
    int status = 0;
    cr_assert_eq(waitpid(child, &status, 0), child);
    const char *out = saved_text("out");
    cr_assert(WIFEXITED(status) && WEXITSTATUS(status) == expected, "%#x: %s", status, out);
    cr_assert(strstr(out, note) && strstr(out, ": 0 OK"), "%s", out);
    cr_assert_eq(strstr(out, "# Test failure: a link failed its test") != NULL, expected == 1);
    saved_json("run.json");
}

/* The records under that key, less their dates and their words for people. */
static void expect_records(const char *key, const char *expected)
{
    json_t *records = saved_find(key);
    for (size_t i = 0; i < json_array_size(records); i++) {
        cr_assert_eq(json_object_del(json_array_get(records, i), "unix_us"), 0);
        json_object_del(json_array_get(records, i), "text");
    }
    saved_require(key, expected);
}

Test(perf_degraded, a_failed_test_of_nvls_gives_exit_1_unless_allowed)
{
    expect_exit(0, "NVLS passed its pattern test");
    expect_records(
        "muster.transports",
        "[{'kind': 'nvlink', 'ranks': [0, 1, 2], 'source': 'muster', 'degrades': false}, {'kind': "
        "'nvls', 'ranks': [0, 1, 2], 'source': 'muster', 'degrades': false}]");
    expect_records("muster.fallbacks", "[]");
    setenv("MUSTER_FAULT", "nvls:1", 1);
    expect_exit(1, "No NVLS: its pattern test failed");
    setenv("MUSTER_ALLOW_DEGRADED", "1", 1);
    expect_exit(0, "No NVLS: its pattern test failed");
    expect_records(
        "muster.fallbacks",
        "[{'kind': 'nvls_test_failed', 'ranks': [], 'source': 'muster', 'degrades': true}]");
}

Test(perf_degraded, only_an_error_of_the_fabric_is_put_down_to_the_hardware)
{
    cluster->gpus->gpus[2].fabric_manager = false;
    expect_exit(1, "No NVLS: its set-up failed");
    expect_records("muster.fallbacks", "[{'kind': 'no_nvls', 'ranks': [2], 'source': 'hardware', "
                                       "'degrades': true, 'driver_error': 802}]");
    setenv("NCCL_NVLS_ENABLE", "0", 1);
    expect_exit(0, "No NVLS: NCCL_NVLS_ENABLE=0");
    expect_records("muster.fallbacks",
                   "[{'kind': 'no_nvls', 'ranks': [], 'source': 'setting', 'degrades': false}]");
}

Test(perf_degraded, a_pair_that_fails_its_test_is_recorded_with_both_ends)
{
    setenv("MUSTER_FAULT", "link:2", 1);
    expect_exit(1, "failed its pattern test");
    saved_require("muster.fallbacks.0.kind", "'link_test_failed'");
    saved_require("muster.fallbacks.0.peer", "2");
    saved_require("muster.fallbacks.0.source", "'muster'");
}

Test(perf_degraded, a_link_that_is_down_gives_exit_1)
{
    cluster->topology.gpus[1].switch_links = 17;
    expect_exit(1, "# Faulty NVLink: rank 1 (0000:02:00) has 17 of 18 links up");
    expect_records("muster.fallbacks",
                   "[{'kind': 'nvlinks_down', 'ranks': [1], 'source': 'hardware', 'degrades': "
                   "true, 'value': 17.0, 'count': 18}]");
}
