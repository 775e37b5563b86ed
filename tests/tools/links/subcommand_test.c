/* muster links as an operator runs it. */
#include <string.h>

#include "tests/support/command.h"
#include "tests/support/gpu.h"

#define LINKS "muster links --quick"
#define SAYS(words) REQUIRE(strstr(command.out, words))
#define ALL_MEASURED \
    "all(.links[]; .latency_us > 0 and .one_way > 0 and .both_ways > 0 and .wrong == 0)"

TestSuite(links, .timeout = 120, .fini = command_clean_up);
TestSuite(mpi_links, .init = require_mpi, .timeout = 120, .fini = command_clean_up);
TestSuite(gpu_links, .init = require_gpu, .timeout = 120, .fini = command_clean_up);

static void require_json(const char *line, const char *condition)
{
    command_run(0, "sh -c '%s --json >$TMPDIR/links.json'", line);
    command_run(0, "jq -e '" ALL_MEASURED " and .findings == [] and %s' $TMPDIR/links.json",
                condition);
}

Test(links, every_pair_is_measured_in_both_directions_by_both_methods)
{
    require_json(LINKS " --device cpu -g 3",
                 ".format == \"muster-links\" and .version == 1 and .counters.read.tcp == 1 and "
                 "([.links[] | [.method, .from, .to]] | unique | length) == 12");
    command_run(0, LINKS " --device cpu");
    SAYS("raw, GB/s from row to column, one way/both ways:\n");
    SAYS("\n0 findings\n");
}

Test(links, wrong_data_names_the_rank_that_made_it)
{
    command_run(1, "MUSTER_FAULT=corrupt:2 " LINKS " --device cpu -g 4");
    SAYS(" rank 2 corrupts data on 3 links (");
    SAYS(", through the engine.");
    SAYS("\n1 finding\n");
}

Test(links, bad_input_is_refused)
{
    command_refused(2, "has no link", LINKS " --device cpu -g 1");
    command_refused(2, "ngpus", LINKS " --device cpu -g many");
    command_refused(2, "device", LINKS " --device tpu");
    command_refused(2, "a percentage from 1 to 90", LINKS " --tolerance 0");
    command_refused(2, "--nic-gbps", LINKS " --nic-gbps fast");
    command_refused(2, "at most", LINKS " --device cpu -g 200");
}

Test(mpi_links, rails_join_processes_that_count_as_hosts)
{
    require_json(MPIRUN " -np 2 env NCCL_HOSTID=a " LINKS " --device cpu --json : -np 1 env "
                        "NCCL_HOSTID=b " LINKS " --device cpu",
                 "([.links[].kind] | unique) == [\"pair\", \"rail\"]");
}

static void run_four_hosts(int status, const char *pairs)
{
    command_run(status,
                MPIRUN " -np 4 sh -c 'NCCL_HOSTID=h$OMPI_COMM_WORLD_RANK exec " LINKS
                       " --device cpu --raw --once --pairs %s --json >>$TMPDIR/links.json'",
                pairs);
}

Test(mpi_links, only_the_given_pairs_are_measured_and_all_at_once)
{
    run_four_hosts(0, "h3:h0,h1:h2");
    command_run(
        0, "jq -e '.rounds == (.links | length) / 4 and all(.links[]; .tried and .one_way > 0) and "
           "([.links[] | .from.host + .to.host] | unique) == [\"h0h3\", \"h1h2\", \"h2h1\", "
           "\"h3h0\"]' "
           "$TMPDIR/links.json");
    run_four_hosts(2, "h0:h1,h2:h1");
    REQUIRE(strstr(command.err, "--pairs names h1 twice"));
}

Test(gpu_links, pairs_and_host_memory_are_measured_and_wrong_data_is_found)
{
    require_json(LINKS " --oversubscribe -g 3",
                 ".device == \"gpu\" and ([.links[].kind] | unique) == [\"host\", \"pair\"]");
    command_run(1, "MUSTER_FAULT=corrupt:1 " LINKS " --oversubscribe -g 3");
    SAYS(" corrupts data on 2 links (");
}
