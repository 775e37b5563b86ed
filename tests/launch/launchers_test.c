/* The real programs without MPI, in the environments that launchers give them, on loopback. */
#include <poll.h>
#include <string.h>

#include "common/sizes.h"
#include "tests/support/ports.h"
#include "tests/support/saved_results.h"
#include "tests/support/temp_folder.h"
#include "tests/support/text_output.h"
#include "transport/socket/ip.h"

TestSuite(perf_launchers, .timeout = 240, .fini = command_clean_up);

#define SMALL ALL_REDUCE_CPU " -b 8 -e 8 -n 2"
#define LINKS "muster links --device cpu"

/* Three processes, of which the first starts last. Each has its number in $r. */
#define THREE(line)                                          \
    "NCCL_SOCKET_IFNAME=lo sh -c 'for r in 2 1 0; do (" line \
    "; echo exit $? >&2) & sleep 0.1; done; wait'"

static void require_one_table(bool guessable)
{
    REQUIRE(occurrences(command.err, "exit 0\n") == 3);
    text_output_require_clean(3, 1);
    REQUIRE(occurrences(command.out, "# Admission to this job is guessable") == guessable);
}

Test(perf_launchers, by_hand_with_a_secret_that_never_shows)
{
    command_run(0,
                "MUSTER_JOB_TOKEN=hush NCCL_DEBUG=TRACE NCCL_DEBUG_FILE=%s/log WORLD_SIZE=3 "
                "NCCL_COMM_ID=127.0.0.1:%d " THREE("RANK=$r " SMALL " -J $TMPDIR/a.json"),
                temp_folder_path(), ports_reserve(1));
    require_one_table(false);
    REQUIRE(!strstr(command.out, "not used") && strstr(saved_text("log"), "[2] MUSTER "));
    REQUIRE(!strstr(command.out, "hush") && !strstr(command.err, "hush"));
    REQUIRE(!strstr(saved_text("a.json"), "hush") && !strstr(saved_text("log"), "hush"));
}

Test(perf_launchers, the_store_of_torchrun_is_never_called)
{
    uint16_t port = ports_reserve(9);
    struct pollfd store = {.fd = ip_listen_at(&ip_loopback, &port), .events = POLLIN};
    command_run(0,
                "TORCHELASTIC_RUN_ID=none WORLD_SIZE=3 MASTER_ADDR=127.0.0.1 MASTER_PORT=%d " THREE(
                    "RANK=$r NCCL_HOSTID=$((r / 2)) " SMALL),
                port);
    require_one_table(true);
    REQUIRE(store.fd >= 0 && poll(&store, 1, 0) == 0);
}

#define TWO_JOBS "NCCL_SOCKET_IFNAME=lo WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=%d sh -c '"
#define SECOND "another rank 0 on this host already uses port"

Test(perf_launchers, a_second_rank_0_is_refused_and_ends_a_job_that_could_get_its_ranks)
{
    command_run(0, TWO_JOBS "for job in a b; do (RANK=0 " SMALL "; echo exit $? >&2) & done; wait'",
                ports_reserve(9));
    REQUIRE(occurrences(command.err, "exit 2\n") == 2 && occurrences(command.err, SECOND) == 1);
    REQUIRE(strstr(command.err, "rank 0 joined twice"));
}

Test(perf_launchers, a_second_rank_0_is_refused_while_the_first_job_runs)
{
    command_run(0,
                TWO_JOBS "for r in 0 1; do RANK=$r " ALL_REDUCE_CPU " " ENDLESS " >$TMPDIR/$r & "
                         "first=\"$first $!\"; done; until grep -qs busbw $TMPDIR/0; do sleep 0.1; "
                         "done; RANK=0 " SMALL
                         "; echo exit $? >&2; kill $first && echo alive; wait'",
                ports_reserve(9));
    REQUIRE(strstr(command.err, "exit 2\n") && strstr(command.err, SECOND));
    REQUIRE(strstr(command.out, "alive\n"));
}

Test(perf_launchers, jobs_with_their_own_tokens_share_a_port)
{
    command_run(0,
                TWO_JOBS "for r in 0 1; do for job in a b; do (MUSTER_JOB_TOKEN=$job RANK=$r " SMALL
                         "; echo exit $? >&2) & done; done; wait'",
                ports_reserve(9));
    REQUIRE(occurrences(command.err, "exit 0\n") == 4);
}

#define STEP                                                                                   \
    "SLURM_JOB_ID=9 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NODELIST=127.0.0.[1-2] " \
    "MUSTER_PORT_RANGE=%d-%d "

Test(perf_launchers, tasks_of_slurm_without_pmix_run_and_report_a_mistake_once)
{
    const int first = ports_reserve(16);
    command_run(0, STEP THREE("SLURM_PROCID=$r " SMALL), first, first + 15);
    require_one_table(true);
    command_run(0, STEP THREE("SLURM_PROCID=$r " SMALL " --engine mpi"), first, first + 15);
    REQUIRE(occurrences(command.err, "exit 2\n") == 3 && occurrences(command.err, "_perf: ") == 1);
}

Test(perf_launchers, by_hand_every_process_says_how_they_differ)
{
    command_run(0, "WORLD_SIZE=3 NCCL_COMM_ID=127.0.0.1:%d " THREE("RANK=$r " SMALL " -w $r"),
                ports_reserve(1));
    REQUIRE(occurrences(command.err, "exit 2\n") == 3);
    REQUIRE(occurrences(command.err, "processes 0 and 1 differ in -w") == 3);
    command_refused(2, "NCCL_COMM_ID must be HOST:PORT",
                    "RANK=1 WORLD_SIZE=2 NCCL_COMM_ID=a " SMALL);
    command_refused(2, "To run across hosts, use mpirun", SMALL " -p 12345");
}

Test(perf_launchers, tasks_that_differ_from_muster_links_say_so_once)
{
    static const char *const cases[][3] = {
        {SMALL, LINKS, "but process 1 runs muster links"},
        {LINKS, SMALL, "but process 1 runs all_reduce_perf"},
        {LINKS, LINKS " --raw", "processes 0 and 1 differ in their device or their options"},
    };
    const int first = ports_reserve(16);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        command_run(0, STEP THREE("export SLURM_PROCID=$r; case $r in 0) %s;; *) %s;; esac"), first,
                    first + 15, cases[i][0], cases[i][1]);
        REQUIRE(occurrences(command.err, "exit 2\n") == 3 && occurrences(command.err, "\n") == 4);
        REQUIRE(strstr(command.err, cases[i][2]));
    }
}

Test(perf_launchers, settings_of_other_clusters_do_not_stop_one_host)
{
    command_run(0, "NCCL_SOCKET_IFNAME=absent NCCL_NET_PLUGIN=ofi NCCL_COMM_ID=a " SMALL " -g 2");
    text_output_require_clean(2, 1);
    const char *unused = strstr(command.out, "# Set, but not used:");
    REQUIRE(unused && strstr(unused, " NCCL_NET_PLUGIN") && strstr(unused, " NCCL_COMM_ID"));
    REQUIRE(strstr(command.out, "# Ignoring the value of NCCL_NET_PLUGIN, which takes: soft-"));
}

Test(perf_launchers, processes_with_only_a_pmix_rank_refuse_until_they_are_given_their_number)
{
    command_refused(3, "set WORLD_SIZE to their number", "PMIX_RANK=0 " SMALL);
    command_refused(3, "set WORLD_SIZE to their number", "PMIX_RANK=0 muster accept --device cpu");
    command_run(0, "WORLD_SIZE=3 NCCL_COMM_ID=127.0.0.1:%d " THREE("PMIX_RANK=$r " SMALL),
                ports_reserve(1));
    require_one_table(true);
}

Test(perf_launchers, json_has_the_times_of_each_process_and_their_maximum_is_times_us)
{
    command_run(0,
                "WORLD_SIZE=3 NCCL_COMM_ID=127.0.0.1:%d " THREE(
                    "RANK=$r " SMALL " -g 2 -n 600 -I 1 -K 1 -J $TMPDIR/a.json"),
                ports_reserve(1));
    command_run(
        0, "jq -e '.results[0] | all(.out_of_place_per_iter, .in_place_per_iter; "
           ".per_process_max_times_us as $rows | ($rows | map(length)) == [600, 600, 600] "
           "and ($rows | transpose | map(max)) == .times_us and ($rows | unique | length) == 3 "
           "and ($rows | flatten | min) > 0)' $TMPDIR/a.json");
}
