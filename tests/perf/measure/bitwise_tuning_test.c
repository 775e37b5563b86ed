/* -B and -U, which add columns to the table, with the real programs in host memory. */
#include <string.h>

#include "tests/support/command.h"
#include "tests/support/saved_results.h"

#define INTO(name) " -J \"$TMPDIR/" name "\""
#define SAYS(words) REQUIRE(strstr(command.out, words))
#define UNORDERED                                                                       \
    MPIRUN " -np 3 env LD_PRELOAD=\"$BUILD/mocks/libunordered_mpi.so\" " ALL_REDUCE_CPU \
           " --engine mpi -b 4K -e 4K -n 1 -c 2 -B 2"

TestSuite(perf_bitwise, .timeout = 240, .fini = command_clean_up);
TestSuite(mpi_bitwise, .timeout = 240, .fini = command_clean_up);

Test(perf_bitwise, musters_results_repeat_with_every_type_and_operator)
{
    command_run(
        0,
        "reduce_scatter_perf --device cpu -g 3 -d all -o all -u 1 -b 3K -e 3K -n 1 -c 0 -B 1" INTO(
            "a.json"));
    SAYS("#wrong  #bitdiff");
    SAYS("# Bitwise mismatches   : 0 OK\n");
    saved_json("a.json");
    saved_require("config.bitwise_repeats", "1");
    saved_require(
        "results.71.in_place.bitwise",
        "{'repeats': 1, 'different_elements': 0, 'different_bits': 0, 'first_repeat': null, "
        "'first_rank': null, 'first_element': null, 'first_bit': null}");
    saved_require("bitwise_mismatches", "{'count': 0, 'okay': 'true'}");

    /* The output has several pieces, and only the root has one. */
    command_run(0, "reduce_perf --device cpu -g 2 -r 1 -b 5M -e 5M -n 1 -c 0 -B 1");
    command_run(0, SENDRECV_CPU " -g 2 -b 1K -e 1K -n 1 -B 1");
    SAYS("   N/A       N/A\n");
}

Test(mpi_bitwise, a_changing_order_passes_c_but_fails_b_and_names_the_rank)
{
    require_mpi();
    command_run(1, UNORDERED INTO("a.json"));
    SAYS("# Out of bounds values : 0 OK\n# Bitwise mismatches   : 2 FAILED\n");
    SAYS("# Bitwise mismatch (out of place): first repeat 0, rank 1, element ");
    SAYS("# Test failure: results did not repeat bit for bit\n");
    saved_json("a.json");
    saved_require("results.0.in_place.bitwise.first_rank", "1");
    saved_require("muster.status", "'failed'");
    const json_int_t elements = saved_integer("results.0.in_place.bitwise.different_elements");
    REQUIRE(elements > 512 && elements <= 1024);
    REQUIRE(saved_integer("results.0.in_place.bitwise.different_bits") > elements);
    command_run(1, "muster check \"$TMPDIR/a.json\"");
    SAYS("at 4096 bytes did not repeat bit for bit");
}

Test(perf_bitwise, u_shows_the_method_that_ran)
{
    command_run(0, "NCCL_ALGO=Ring NCCL_PROTO=Simple " ALL_REDUCE_CPU
                   " -g 3 -R 0 -b 0 -e 64K -i 64K -n 1 -U 1" INTO("a.json"));
    SAYS("#wrong  impl  algo            proto      kernelVariant       sync      #channels  #warps "
         " netChunkSize\n");
    SAYS("  GEN   ring            Simple     N/A                 N/A       1          N/A     "
         "N/A\n");
    saved_json("a.json");
    saved_require("results.0.tuning.implementation", "'N/A'");
    saved_require(
        "results.1.tuning",
        "{'implementation': 'GEN', 'algo': 'ring', 'proto': 'Simple', 'kernelVariant': 'N/A', "
        "'syncStrategy': 'N/A', '#channels': 1, '#warps': 'N/A', 'netChunkSize': 'N/A'}");
    command_run(0, SENDRECV_CPU " -g 2 -b 1M -e 1M -n 1 -U 1" INTO("a.csv"));
    REQUIRE(saved_csv("a.csv") == 1 && strcmp(saved_field(0, "tuning_implementation"), "P2P") == 0);
}
