/* The benchmarks between the two hosts of the Soft-RoCE guest. */
#include <stdio.h>
#include <string.h>

#include "common/sizes.h"
#include "tests/support/text_output.h"
#include "tests/transport/net/verbs/rxe_vm.h"

TestSuite(rdma_benchmarks, .timeout = 600, .fini = command_clean_up);

/* The status is that of host A's process, or 99 if host B's differs. */
static void run_command_on_both_hosts(int status, const char *b_settings, const char *line,
                                      const char *options)
{
    command_run(status,
                "WORLD_SIZE=2 NCCL_COMM_ID=127.0.0.1:20000 NCCL_SOCKET_IFNAME=lo sh -c '"
                "RANK=1 NCCL_HOSTID=b NCCL_IB_HCA=rxe_b %s \"$@\" & "
                "RANK=0 NCCL_HOSTID=a NCCL_IB_HCA=rxe_a \"$@\"; a=$?; "
                "wait $!; [ $? = $a ] && exit $a; exit 99' sh %s --device cpu %s",
                b_settings, line, options);
}

static void run_on_both_hosts(int status, const char *b_settings, const char *line)
{
    run_command_on_both_hosts(status, b_settings, line, "-n 1 -w 0");
}

Test(rdma_benchmarks, links_measures_each_rail_raw_and_names_one_that_delivers_nothing)
{
    require_rxe_vm();
    rxe_cut('b', 1, RXE_SILENT_DROP);
    run_command_on_both_hosts(1, "", "muster links", "--quick");
    REQUIRE(strstr(command.out, "Rails use RDMA") && strstr(command.out, "\nrail  raw         1 "));
    REQUIRE(strstr(command.out, "\nrail  engine      1 "));
    REQUIRE(strstr(command.out, "dead: a rxe_a1:1 to b rxe_b1:1 is dead"));
}

Test(rdma_benchmarks, all_eleven_give_right_results)
{
    static const char *const names[] = {"all_reduce", "all_gather", "reduce_scatter", "broadcast",
                                        "reduce",     "alltoall",   "alltoallv",      "gather",
                                        "scatter",    "sendrecv",   "hypercube"};
    require_rxe_vm();
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char line[128];
        const int ranks_each = i == 0 ? 2 : 1;
        snprintf(line, sizeof line, "%s_perf -g %d -b 256 -e 256K -f 1024", names[i], ranks_each);
        run_on_both_hosts(0, "", line);
        text_output_require_clean(2 * ranks_each, 2);
        REQUIRE(strstr(command.out, "Links between the 2 hosts use RDMA"));
    }
}

Test(rdma_benchmarks, a_named_port_that_is_down_fails_the_run_and_the_other_rail_carries_it)
{
    require_rxe_vm();
    rxe_cut('b', 0, RXE_NIC_DOWN);
    run_on_both_hosts(1, "NCCL_IB_HCA=rxe_b0,rxe_b1", "all_reduce_perf -b 64K -e 64K");
    REQUIRE(text_output_parse()->failed_checks == 0 && strstr(command.out, "use RDMA"));
    REQUIRE(strstr(command.out, "NCCL_IB_HCA names"));
}

Test(rdma_benchmarks, a_wrong_gid_index_falls_back_to_tcp_and_says_why)
{
    require_rxe_vm();
    run_on_both_hosts(1, "NCCL_IB_GID_INDEX=9", "all_reduce_perf -b 64K -e 64K");
    REQUIRE(text_output_parse()->failed_checks == 0 && strstr(command.out, "use TCP"));
    REQUIRE(strstr(command.out, "rxe_b0:1, rxe_b1:1: no GID at index 9"));
}
