/* How processes find and keep each other between hosts, which scripts/netns-bed provides. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/saved_results.h"
#include "tests/support/temp_folder.h"
#include "tests/support/text_output.h"

TestSuite(perf_netns, .timeout = 240, .fini = command_clean_up);
TestSuite(slow_netns, .timeout = 240, .fini = command_clean_up);
TestSuite(mpi_netns, .timeout = 240, .fini = command_clean_up);

/* `start HOST RANK OPTION...` begins a process, and `await WORDS FILE` waits for its output. */
static const char prelude[] =
    "export NCCL_IB_DISABLE=1 WORLD_SIZE=2 NCCL_COMM_ID=host0:7000\n"
    "cd \"$TMPDIR\"; : >out; : >err\n"
    "start() {\n"
    "    host=$1 rank=$2; shift 2\n"
    "    (netns-bed on $host env RANK=$rank $BEFORE " ALL_REDUCE_CPU " -b 8 -e 8 -n 2 \"$@\"\n"
    "     echo exit $? >&2) >>out 2>>err &\n"
    "}\n"
    "await() { until grep -q \"$1\" $2 || grep -q ^exit err; do sleep 0.02; done; }\n"
    "firewall() {\n"
    "    netns-bed on $1 nft \"add table inet t; add chain inet t in { type filter hook input\" "
    "\\\n"
    "        \"priority 0; }; add rule inet t in iifname != lo tcp flags == syn $2\"\n"
    "}\n"
    "trap 'wait; cat out; cat err >&2' EXIT\n";

/* `needs` is a command that must work in the bed. */
static void run_in_testbed(const char *options, const char *needs, const char *script)
{
    command_run(0, "sh -c 'scripts/netns-bed %s run %s && echo works || true'", options, needs);
    if (!strstr(command.out, "works")) {
        temp_folder_remove();
        cr_skip_test("needs scripts/netns-bed, user namespaces and `%s`", needs);
    }
    char text[4096];
    snprintf(text, sizeof text, "%s%s\n", prelude, script);
    temp_folder_write("script", text);
    command_run(0, "scripts/netns-bed %s run sh \"$TMPDIR/script\"", options);
}

#define NFT "netns-bed cut 0 0 drop"

static void require_pass(int ranks)
{
    REQUIRE(occurrences(command.err, "exit 0\n") == ranks);
    text_output_require_clean(ranks, 1);
}

Test(perf_netns, uneven_hosts_connect_over_ipv6)
{
    run_in_testbed("-6", "true",
                   "export WORLD_SIZE=3 NCCL_COMM_ID=[fd77:1::1]:7000\n"
                   "start 1 1; start 1 2; start 0 0");
    require_pass(3);
    REQUIRE(occurrences(command.out, " host1 device") == 2);
}

Test(perf_netns, a_port_range_gets_a_job_through_a_firewall)
{
    run_in_testbed("", NFT,
                   "for host in 0 1; do firewall $host 'tcp dport != 7000-7003 drop'; done\n"
                   "export MUSTER_PORT_RANGE=7000-7003\n"
                   "start 0 0; start 1 1");
    require_pass(2);
}

Test(perf_netns, the_first_address_need_not_be_reachable)
{
    run_in_testbed("", "true",
                   "netns-bed on 0 ip link add ib0 up type veth peer name other\n"
                   "netns-bed on 0 ip link set other up\n"
                   "netns-bed on 0 ip address add 10.77.0.99/32 dev ib0\n"
                   "netns-bed on 1 ip neighbour add 10.77.0.99 lladdr 2:0:0:0:0:9 dev rail0\n"
                   "start 0 0 --allow_degraded; start 1 1 --allow_degraded");
    require_pass(2);
}

Test(perf_netns, a_wrong_interface_is_named)
{
    run_in_testbed("", "true", "start 1 1; export NCCL_SOCKET_IFNAME=lo; start 0 0");
    REQUIRE(occurrences(command.err, "exit 3\n") == 2);
    REQUIRE(occurrences(command.err, "offers only loopback: set NCCL_SOCKET_IFNAME") == 2);
    run_in_testbed("", "true", "start 0 0; export NCCL_SOCKET_IFNAME=eth; start 1 1");
    REQUIRE(occurrences(command.err, "exit 2\n") == 2);
    REQUIRE(occurrences(command.err, "NCCL_SOCKET_IFNAME=eth matches no interface") == 2);
    REQUIRE(strstr(command.err, "rail1 (10.77.1.2)"));
}

Test(slow_netns, a_firewall_is_named_with_its_remedy)
{
    run_in_testbed("", NFT,
                   "firewall 0 'tcp dport != 7000 drop'; export NCCL_IB_TIMEOUT=10\n"
                   "start 0 0; start 1 1");
    REQUIRE(occurrences(command.err, "exit 3\n") == 2);
    REQUIRE(occurrences(command.err, "rank 1 cannot reach rank 0 (pid ") == 2);
    REQUIRE(strstr(command.err, "10.77.1.1 port ") &&
            strstr(command.err, "(Connection timed out)"));
    REQUIRE(strstr(command.err, "Open the port in the firewall (MUSTER_PORT_RANGE"));
}

Test(slow_netns, those_who_wait_for_a_rank_or_a_name_say_so)
{
    run_in_testbed("", "true",
                   "export WORLD_SIZE=3; start 0 0; start 1 1\n"
                   "export NCCL_COMM_ID=late:7000; start 1 2\n"
                   "await 'rank 2 is waiting' err; await 'rank 0 is waiting' err\n"
                   "echo 10.77.1.1 late >>/run/hosts");
    require_pass(3);
    REQUIRE(strstr(command.err, "rank 0 is waiting for rank 2 (never joined)"));
    REQUIRE(strstr(command.err, "for rank 0 at late (NCCL_COMM_ID), a name that does not resolve"));
}

/* Barriers follow each other without pause, so a cut hits a barrier in flight. */
#define BUSY                                                                     \
    "export NCCL_IB_TIMEOUT=16\n"                                                \
    "start 0 0 -z 1 -n 200 --soak 2 -J a.json; start 1 1 -z 1 -n 200 --soak 2\n" \
    "await '^ .*float' out\n"

static void require_failover(void)
{
    REQUIRE(occurrences(command.err, "exit 1\n") == 2);
    REQUIRE(strstr(command.out, "# Out of bounds values : 0 OK\n"));
    saved_json("a.json");
    saved_require("out_of_bounds.count", "0");
    saved_require("muster.failovers.0.event", "'lost'");
    saved_require("muster.failovers.0.nic", "'rail0'");
    REQUIRE(strstr(saved_string("errors.0"), "a NIC failed over"));
    REQUIRE(strstr(saved_text("a.json"), "Bootstrap: the connection to rank 0 fell silent"));
}

Test(slow_netns, barriers_survive_a_nic_that_goes_down)
{
    run_in_testbed("-6", "true", BUSY "netns-bed cut 1 0 down");
    require_failover();
}

Test(slow_netns, barriers_survive_a_path_that_is_dead_in_one_direction)
{
    run_in_testbed("", NFT, BUSY "netns-bed cut 0 0 drop-out");
    require_failover();
}

/* Before the engine starts, which would notice first. */
Test(slow_netns, a_host_that_vanishes_is_named_by_both_sides)
{
    run_in_testbed("", NFT,
                   "export NCCL_IB_TIMEOUT=10 WORLD_SIZE=3; start 0 0; start 1 1\n"
                   "await 'rank 1 is waiting' err\n"
                   "netns-bed cut 1 0 drop; netns-bed cut 1 1 drop");
    REQUIRE(occurrences(command.err, "exit 3\n") == 2);
    REQUIRE(strstr(command.err, " on host1) has been out of reach for "));
    REQUIRE(strstr(command.err, "rank 1 has had no path to rank 0 (pid "));
    REQUIRE(strstr(command.err, "10.77.1.1 port 7000 ("));
}

Test(slow_netns, a_stopped_process_is_not_taken_for_a_dead_path)
{
    run_in_testbed("", "true",
                   "export NCCL_IB_TIMEOUT=10 WORLD_SIZE=3; start 0 0; start 1 1\n"
                   "until netns-bed on 0 ss -Hnt | grep -q 7000; do sleep 0.02; done; sleep 0.3\n"
                   "stopped=$(ip netns pids host0)\n"
                   "kill -STOP $stopped; sleep 5.5; kill -CONT $stopped; start 1 2");
    require_pass(3);
}

Test(mpi_netns, mpirun_spans_hosts)
{
    require_mpi();
    run_in_testbed("", "true",
                   "unset OMPI_MCA_oob_tcp_if_include; export OMPI_MCA_btl=self,tcp\n"
                   "netns-bed on 0 " MPIRUN
                   " --mca plm_rsh_agent 'netns-bed ssh' -H host0:1,host1:2 "
                   "-np 3 " REPORTING(ALL_REDUCE_CPU " -b 8 -e 8 -n 2") " >out 2>err");
    require_pass(3);
    REQUIRE(occurrences(command.out, " host1 device") == 2 && !strstr(command.out, "guessable"));
}
