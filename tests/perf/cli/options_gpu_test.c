/* The options that act on a GPU's streams. Each start costs seconds, so a run carries several. */
#include <string.h>

#include "tests/support/gpu.h"
#include "tests/support/text_output.h"

#define SHARING " --oversubscribe -T 15"

TestSuite(gpu_options, .timeout = 240, .fini = command_clean_up);

Test(gpu_options, graphs_of_unaligned_groups_replay_correctly)
{
    require_gpu();
    command_run(0, "all_reduce_perf" SHARING
                   " -g 8 -G 3 -m 2 -u 1 -z 3 -I 1 -c 2 -o mulsum -b 0 -e 4M -i 1398101 -n 3");
    text_output_require_bandwidths(text_output_require_clean(8, 4), 1.75);
    REQUIRE(strstr(command.out, " graph: 3 unalign: 1"));
    REQUIRE(strstr(command.out, "# Ignoring -I: ") && strstr(command.out, "# Ignoring -z: "));
}

Test(gpu_options, a_soak_finds_wrong_data_in_every_replay)
{
    require_gpu();
    command_run(1, "MUSTER_FAULT=corrupt:1 all_reduce_perf" SHARING
                   " -g 2 -G 3 --soak 1e-9 -b 4K -e 4K -n 4");
    REQUIRE(text_output_parse()->failed_checks == 24 &&
            text_output_parse()->rows[0].halves[0].wrong == 12);
}

Test(gpu_options, events_time_single_iterations_and_memory_is_counted)
{
    require_gpu();
    command_run(0, "alltoall_perf" SHARING " -g 4 -I 1 -K 1 -z 2 -M 1 -b 32M -e 32M -n 10");
    const struct parsed_half *half = text_output_require_clean(4, 1)->rows[0].halves;
    REQUIRE(half->i_min > 10 && half->i_min < 2 * half->time && half->i_min <= half->i_max);
    REQUIRE(strstr(command.out, "# GPU memory usage"));
}

Test(gpu_options, the_default_stream_works_and_enqueueing_takes_less_than_running)
{
    require_gpu();
    command_run(0, "all_reduce_perf -y 1 -C 1 -b 256M -e 256M -n 10");
    const struct parsed_row *row = text_output_require_clean(1, 1)->rows;
    REQUIRE(row->halves[0].time < (double)row->size / row->halves[0].algbw / 1e3 * 0.9);
}

Test(gpu_options, a_failed_link_between_two_groups_fails_the_run)
{
    require_gpu();
    require_mpi();
    command_run(1, "MUSTER_FAULT=link:1 NCCL_TESTS_SPLIT_MASK=0x1 " MPIRUN
                   " -np 3 all_reduce_perf" SHARING " -b 8 -e 8");
    REQUIRE(strstr(command.out, "Links 0-1 1-2 use host shared memory"));
}

Test(gpu_options, groups_share_a_gpu)
{
    require_gpu();
    require_mpi();
    command_run(0, "NCCL_TESTS_SPLIT_MASK=0x1 " MPIRUN " -np 2 all_gather_perf" SHARING
                   " -g 2 -m 2 -b 1M -e 1M -n 2");
    REQUIRE(text_output_require_clean(4, 1)->rows[0].count == 131072);
    REQUIRE(strstr(command.out, "# 2 groups run at once"));
}

Test(gpu_options, a_graph_shows_its_method_and_repeats_its_bits)
{
    require_gpu();
    command_run(0,
                "all_reduce_perf" SHARING " -g 4 -G 2 -U 1 -B 2 -d half -b 1K -e 16M -f 128 -n 2");
    REQUIRE(strstr(command.out, "  GEN   ") && strstr(command.out, "  LL  "));
    REQUIRE(strstr(command.out, "# Bitwise mismatches   : 0 OK\n"));
}
