/* muster analyze --watch beside real jobs, and its processes on several hosts. */
#include "tests/support/ports.h"
#include "tests/support/promtool.h"
#include "tests/support/temp_folder.h"
#include "tests/tools/analyze/simulated_job.h"

#define SAYS(words) REQUIRE(strstr(command.out, words))
#define SKIPPING_JOB "MUSTER_FAULT=skip:1 " ALL_REDUCE_CPU " -g 3 -b 8 -e 8 -n 20 >/dev/null 2>&1"

TestSuite(analyze_watch, .timeout = 120, .fini = command_clean_up);
TestSuite(mpi_analyze, .init = require_mpi, .timeout = 120, .fini = command_clean_up);

/* `await` repeats a command until it succeeds. The script's other processes end with it. */
static void run_script(int status, const char *body)
{
    char text[4096];
    snprintf(text, sizeof text,
             "cd \"$TMPDIR\"; export MUSTER_RECORD_DIR=records NCCL_SOCKET_IFNAME=lo PORT=%d\n"
             "trap 'kill -KILL $(jobs -p) 2>/dev/null' EXIT\n"
             "await() { until \"$@\" >/dev/null 2>&1; do sleep 0.05; done; }\n%s",
             ports_reserve(2), body);
    temp_folder_write("script", text);
    command_run(status, "bash \"$TMPDIR/script\"");
}

Test(analyze_watch, a_job_that_starts_later_is_watched_until_it_stalls)
{
    run_script(1,
               "muster analyze --watch --stall 0.4 --json --prometheus job.prom >out & watch=$!\n"
               "await test -s job.prom\n" SKIPPING_JOB " &\n"
               "wait $watch");
    command_run(0, "jq -c '[.verdict, .state, (.causes[] | .kinds, .ranks)]' $TMPDIR/out");
    SAYS("[\"FAIL\",\"running\",[\"absent\"],[1]]");
    command_run(0, "grep 'culprit{.*kind=\"absent\",rank=\"1\",host=.*} 1' $TMPDIR/job.prom");
    promtool_check("$TMPDIR/job.prom");
}

Test(analyze_watch, a_job_that_had_ended_before_is_not_watched)
{
    simulated_job_write(&(struct simulated_job){1, 2, 2, 8, SIMULATED_DIES, 1, true, true});
    run_script(0, "muster analyze --prometheus job.prom; grep culprit{ job.prom");
    run_script(2, "muster analyze --watch --start-timeout 0.1 --stall 0.4 --prometheus job.prom");
    REQUIRE(strstr(command.err, "no job has written a flight record"));
    command_run(1, "grep culprit{ $TMPDIR/job.prom");
}

Test(analyze_watch, a_job_that_ends_cleanly_ends_the_watch)
{
    run_script(0, ALL_REDUCE_CPU " -g 2 -b 8 -e 8 --soak 1 >/dev/null &\n"
                                 "muster analyze --watch --stall 0.8");
    SAYS("the job has ended cleanly");
}

Test(analyze_watch, each_stall_is_reported_once_if_the_watch_goes_on)
{
    run_script(0, "muster analyze --keep-watching --stall 0.4 >out &\n"
                  "has() { test $(grep -c ^cause out) -ge $1; }\n" SKIPPING_JOB " &\n"
                  "await has 1\n" SKIPPING_JOB " &\n"
                  "await has 2; sleep 0.3; grep ^job out | sort -u | wc -l; grep -c ^cause out");
    SAYS("2\n2\n");
}

/* Each host has a rank of a job, and a process that watches. */
#define TWO_HOSTS                                                                                  \
    "on() { exec " OTHER_HOST " MOCK_HOSTNAME=host$1 NCCL_HOSTID=host$1 MUSTER_RECORD_DIR=host$1 " \
    "WORLD_SIZE=2 RANK=$1 NCCL_COMM_ID=127.0.0.1:$((PORT + $2)) \"${@:3}\"; }\n"                   \
    "for n in 0 1; do\n"                                                                           \
    "  on $n 0 " ALL_REDUCE_CPU " " ENDLESS " >log$n 2>&1 & rank[n]=$!\n"                          \
    "done\n"                                                                                       \
    "await grep -q algbw log0\n"                                                                   \
    "for n in 0 1; do\n"                                                                           \
    "  on $n 1 muster analyze --gather --watch --stall 1 --prometheus $n.prom & watch[n]=$!\n"     \
    "done\n"                                                                                       \
    "await grep -q 'ranks{.*} 2' 0.prom\n"

Test(analyze_watch, a_stopped_rank_is_seen_on_its_own_host)
{
    run_script(1, TWO_HOSTS
               "kill -STOP ${rank[1]}; wait ${watch[1]}; test $? = 1 && wait ${watch[0]}");
    SAYS("\ncause: rank 1 (host1, pid ");
    SAYS(") is alive but stopped\n");
    REQUIRE(occurrences(command.out, "cause") == 1);
}

Test(analyze_watch, a_host_that_stops_answering_is_evidence)
{
    run_script(1, TWO_HOSTS "kill -KILL ${watch[1]}; kill -STOP ${rank[1]}; wait ${watch[0]}");
    REQUIRE(strstr(command.out, ") is out of reach") || strstr(command.out, "or host1 is down"));
    SAYS("\nno answer from: host1\n");
}

/* The first process has no records. */
Test(mpi_analyze, the_hosts_gather_what_one_folder_would_give)
{
    simulated_job_write(&(struct simulated_job){1, 4, 4, 8, SIMULATED_SKIPS, 13, true, true});
    run_script(0, "muster analyze --json --trace all.json >all\n"
                  "A='muster analyze --json --trace hosts.json'\n" MPIRUN
                  " -np 1 $A none : -np 1 $A records/node0 : -np 2 $A records/node1 >hosts\n"
                  "test $? = 1 && cmp <(jq 'del(.trace)' all) <(jq 'del(.trace)' hosts) &&\n"
                  "events() { jq -c '.traceEvents[] | [.name, .ts, .dur, .args]' $1 | sort; } &&\n"
                  "cmp <(events all.json) <(events hosts.json) && jq -c '.causes[].ranks' hosts");
    SAYS("[13]\n");
}
