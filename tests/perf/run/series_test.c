/* perf_series, in host memory. */
#include <stdio.h>
#include <string.h>

#include "common/sizes.h"
#include "tests/support/text_output.h"

TestSuite(mpi_series, .timeout = 240, .fini = command_clean_up);
TestSuite(series, .timeout = 120, .fini = command_clean_up);

#define FIRST "perf_series all_reduce --device cpu -b 4K -e 4K"

static const char *const names[] = {"all_gather",     "all_reduce", "alltoall",  "alltoallv",
                                    "broadcast",      "gather",     "hypercube", "reduce",
                                    "reduce_scatter", "scatter",    "sendrecv"};

Test(mpi_series, every_benchmark_runs_with_its_own_sizes_and_type)
{
    require_mpi();
    char line[1536] = "";
    for (size_t i = 0; i < COUNT_OF(names); i++)
        snprintf(line + strlen(line), sizeof line - strlen(line),
                 " -- %s --device cpu -b 256 -e 4K -f 4 -n 2 -d bfloat16", names[i]);
    command_run(0, MPIRUN " -np 2 " FIRST "%s", line);
    const char *at = strstr(command.out, "concluded: all_reduce_perf");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        snprintf(line, sizeof line, "starting: %s_perf\n", names[i]);
        REQUIRE(at && (at = strstr(at, line)));
    }
    REQUIRE(occurrences(command.out, " bfloat16 ") == 3 * COUNT_OF(names));
    REQUIRE(occurrences(command.out, ": 0 OK") == 1 + COUNT_OF(names));
}

Test(series, the_ranks_of_one_process_switch_together)
{
    command_run(0, FIRST " -g 3 -- alltoallv --device cpu -g 3 -b 1K -e 4K -f 4 -n 2"
                         " -- reduce --device cpu -g 3 -b 256 -e 256 -n 2 -d bfloat16");
    REQUIRE(occurrences(command.out, ": 0 OK") == 3);
    REQUIRE(occurrences(command.out, " bfloat16 ") == 1);
}

Test(mpi_series, each_sweep_writes_its_own_file)
{
    require_mpi();
    command_run(0, MPIRUN " -np 2 " FIRST " -J $TMPDIR/a.json"
                          " -- gather --device cpu -b 32 -e 64 -f 2 -J $TMPDIR/b.json");
    command_run(0, "jq -c '[.muster.program, .muster.status, .results[].size]' "
                   "$TMPDIR/a.json $TMPDIR/b.json");
    REQUIRE(strcmp(command.out, "[\"all_reduce_perf\",\"passed\",4096]\n"
                                "[\"gather_perf\",\"passed\",32,64]\n") == 0);
}

Test(mpi_series, a_sweep_that_fails_is_the_last_and_fails_the_job)
{
    require_mpi();
    command_run(1, "MUSTER_FAULT=corrupt:1 " MPIRUN
                   " -np 2 perf_series gather --device cpu -b 32 -e 32"
                   " -- all_reduce --device cpu -b 8 -e 8");
    REQUIRE(occurrences(command.out, "test starting") == 1 && !strstr(command.out, ": 0 OK"));
}

Test(mpi_series, processes_that_differ_in_a_later_sweep_are_refused_before_the_first)
{
    require_mpi();
    static const char *const others[] = {"", " -- reduce --device cpu -b 8 -e 16"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        command_run(2,
                    MPIRUN " -np 1 " FIRST " -- reduce --device cpu -b 8 -e 8 : -np 1 " FIRST "%s",
                    others[i]);
        REQUIRE(strstr(command.err, "processes 0 and 1 differ in the later sweeps"));
        REQUIRE(!strstr(command.out, "test starting"));
    }
}

Test(series, what_cannot_run_is_refused)
{
    command_refused(2, "'al' is no benchmark", FIRST " -- al");
    command_refused(2, "'' is no benchmark", "perf_series");
    command_refused(2, "must not differ in -R", FIRST " -- reduce --device cpu -R 0");
    command_refused(2, "-J to every sweep", FIRST " -- reduce --device cpu -J $TMPDIR/a.json");
    command_refused(2, "is above -e", FIRST " -- reduce --device cpu -b 8 -e 4");
    command_refused(2, "takes no -I", FIRST " -I 1 -- reduce --device cpu -I 1");
    command_run(2, FIRST " -- reduce --device cpu -b 8K -e 8K");
    REQUIRE(strstr(command.err, "has buffers for 4096 bytes, and a later one needs 8192"));
}
