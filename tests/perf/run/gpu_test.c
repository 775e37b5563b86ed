/* The real programs on GPUs. One is enough: --oversubscribe puts all ranks on what there is. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/device/device.h"
#include "common/sizes.h"
#include "tests/support/gpu.h"
#include "tests/support/text_output.h"

/* With -T, a deadlock ends in a diagnosis well before the test's own deadline. */
#define ALL_REDUCE_GPU "all_reduce_perf --oversubscribe -T 15"
#define SENDRECV_GPU "sendrecv_perf --oversubscribe -T 15"

TestSuite(gpu_perf, .timeout = 240, .fini = command_clean_up);

static const struct device_ops *gpu(void)
{
    const struct device_ops *ops = NULL;
    cr_assert_eq(device_lookup(0, &ops, NULL), MUSTER_OK);
    return ops;
}

static uint64_t free_gpu_bytes(void)
{
    uint64_t bytes = 0;
    muster_error error;
    cr_assert_eq(gpu()->available(&bytes, &error), MUSTER_OK, "%s", error.text);
    return bytes;
}

static void require_gpu_with(uint64_t gibibytes)
{
    require_gpu();
    if (free_gpu_bytes() < gibibytes * GIB)
        cr_skip_test("needs %d GiB of free GPU memory", (int)gibibytes);
}

Test(gpu_perf, no_arguments_pass_and_say_that_no_link_was_tested)
{
    require_gpu();
    command_run(0, "all_reduce_perf");
    REQUIRE(text_output_require_clean(1, 1)->rows[0].size == 32 * MIB);
    REQUIRE(strstr(command.out, "One rank tests no link"));
    REQUIRE(strstr(command.out, " device  0 ["));
    REQUIRE(!strstr(command.out, "host memory"));
}

Test(gpu_perf, too_few_gpus_are_an_error)
{
    require_gpu();
    int count = 0;
    char words[64];
    cr_assert_eq(gpu()->count(&count, NULL), MUSTER_OK);
    snprintf(words, sizeof words, "needs %d GPUs", count + 1);
    command_refused(3, words, "all_reduce_perf -g %d", count + 1);
    REQUIRE(strstr(command.err, "--oversubscribe"));
}

Test(gpu_perf, hidden_gpus_never_pass_on_the_cpu)
{
    require_gpu();
    command_refused(3, "no usable GPU", "CUDA_VISIBLE_DEVICES= all_reduce_perf");
}

Test(gpu_perf, eight_ranks_reduce_every_type_with_every_operator)
{
    require_gpu();
    command_run(0, ALL_REDUCE_GPU " -g 8 -d all -o all -b 27 -e 8M -f 61 -n 2 -w 0");
    text_output_require_every_type_and_op(text_output_require_clean(8, 12 * 6 * 4), 4);
}

Test(gpu_perf, eight_ranks_sweep_plain_buffers)
{
    require_gpu_with(4);
    command_run(0, ALL_REDUCE_GPU " -t 2 -g 4 -R 0 -b 8 -e 128M -f 8 -n 5");
    text_output_require_bandwidths(text_output_require_clean(8, 9), 1.75);
    REQUIRE(!strstr(command.out, "zero-copy"));
}

Test(gpu_perf, more_iterations_than_a_stream_can_queue)
{
    require_gpu();
    command_run(0, ALL_REDUCE_GPU " -g 8 -b 64K -e 64K -n 4000");
    text_output_require_clean(8, 1);
}

Test(gpu_perf, sendrecv_moves_every_size)
{
    require_gpu_with(4);
    for (int registration = 0; registration <= 1; registration++) {
        command_run(0, SENDRECV_GPU " -g 8 -R %d -d int8 -b 3 -e 128M -f 9 -n 3", registration);
        text_output_require_bandwidths(text_output_require_clean(8, 9), 1);
    }
}

Test(gpu_perf, without_peer_access_links_use_host_memory)
{
    require_gpu();
    command_run(0, "NCCL_P2P_DISABLE=1 " ALL_REDUCE_GPU " -g 4 -b 8 -e 16M -f 8 -n 2");
    text_output_require_clean(4, 8);
    REQUIRE(strstr(command.out, "All links use host shared memory, because NCCL_P2P_DISABLE=1"));
}

Test(gpu_perf, a_failed_link_fails_the_run_unless_allowed)
{
    require_gpu();
    command_run(1, "MUSTER_FAULT=link:1 " ALL_REDUCE_GPU " -g 3 -b 8 -e 2M -f 64 -n 2");
    text_output_require_clean(3, 4);
    REQUIRE(strstr(command.out, "Links 0-1 1-2 use host shared memory"));
    REQUIRE(strstr(command.out, "Test failure: a link failed its test"));

    command_run(0, "MUSTER_FAULT=link:1 " ALL_REDUCE_GPU " -g 2 -b 8 -e 8 --allow_degraded");
    text_output_require_clean(2, 1);
    REQUIRE(strstr(command.out, "failed its pattern test"));
}

Test(gpu_perf, wrong_data_is_found_and_located)
{
    require_gpu();
    command_run(1, "MUSTER_FAULT=corrupt:1 " ALL_REDUCE_GPU " -g 2 -b 1K -e 4M -f 4096 -n 2");
    REQUIRE(text_output_parse()->failed_checks == 4);
    REQUIRE(occurrences(command.out, "rank 1, byte offset 512 in the output: expected ") == 2);
    REQUIRE(occurrences(command.out, "rank 1, byte offset 2097152 in the output: expected ") == 2);
}

/* Each run has over 2^32 one-byte elements, and the wrong element lies beyond 2^31. */
Test(gpu_perf, buffers_reach_past_32_bits)
{
    require_gpu_with(20);
    static const char options[] = "-g 2 -d uint8 -b 4294971399 -e 4294971399 -n 1 -w 0";
    command_run(0, ALL_REDUCE_GPU " %s -R 0", options);
    REQUIRE(text_output_require_clean(2, 1)->rows[0].count == 4294971399);
    command_run(0, SENDRECV_GPU " %s", options);
    text_output_require_clean(2, 1);

    command_run(1, "MUSTER_FAULT=corrupt:1 " ALL_REDUCE_GPU " %s", options);
    const struct parsed_row *row = &text_output_parse()->rows[0];
    REQUIRE(row->halves[0].wrong == 1 && row->halves[1].wrong == 1);
    REQUIRE(occurrences(command.out, "rank 1, byte offset 2147485699 in the output") == 2);
}

Test(gpu_perf, ctrl_c_ends_running_kernels)
{
    require_gpu();
    command_start(ALL_REDUCE_GPU " -g 4 " ENDLESS);
    clock_sleep(300 * NS_PER_MS);
    kill(command.pid, SIGINT);
    command_finish(10);
    REQUIRE(command.status == 3);
    REQUIRE(occurrences(command.err, "interrupted by SIGINT") == 1);
}

/* Without MPS, processes take turns on a GPU and each exchange lasts milliseconds. */
Test(gpu_perf, processes_share_their_buffers)
{
    require_gpu();
    require_mpi();
    command_run(0, MPIRUN " -np 2 " ALL_REDUCE_GPU " -b 8 -e 2M -f 512 -n 1 -w 0");
    text_output_require_clean(2, 3);
    REQUIRE(command_pid_of(0) != command_pid_of(1));
}

Test(gpu_perf, a_killed_rank_is_named_and_nothing_stays_on_the_gpu)
{
    require_gpu_with(8);
    require_mpi();
    const uint64_t before = free_gpu_bytes();
    command_start(MPIRUN " -np 2 " REPORTING(ALL_REDUCE_GPU " -b 1G -e 1G -n 100000000"));
    clock_sleep(300 * NS_PER_MS);
    kill(command_pid_of(1), SIGKILL);
    command_require_ranks_gone(5);
    command_finish(10);
    REQUIRE(occurrences(command.err, "exit 3\n") == 1);
    REQUIRE(strstr(command.err, "rank 1 (pid ") && strstr(command.err, "is gone"));

    /* Each rank held 2 GiB. The driver frees it a moment after the process has ended. */
    for (int polls = 0; polls < 300 && free_gpu_bytes() + GIB < before; polls++)
        clock_sleep(100 * NS_PER_MS);
    cr_assert_geq(free_gpu_bytes() + GIB, before, "GPU memory is still held");
}

static void require_nccl(void)
{
    const char *library = getenv("MUSTER_NCCL_LIB");
    if (!library || !*library)
        cr_skip_test("needs MUSTER_NCCL_LIB to name NCCL 2.30 or later");
    require_gpu();
}

Test(gpu_perf, nccl_agrees_with_the_verifier_on_every_type_and_operator)
{
    require_nccl();
    command_run(0, "all_reduce_perf --oversubscribe --engine nccl -g 2 -d all -o all -b 100003 "
                   "-e 100003 -n 1 -w 0");
    text_output_require_every_type_and_op(text_output_require_clean(2, 12 * 6), 1);
    REQUIRE(strstr(command.out, "engine=nccl library=2."));
    REQUIRE(strstr(command.out, "Buffers: plain (-R 0)"));
}

Test(gpu_perf, nccl_runs_on_registered_buffers)
{
    require_nccl();
    static const char options[] = "--oversubscribe --engine nccl -g 2 -b 8 -e 2M -f 64 -n 2";
    command_run(0, "all_reduce_perf %s -R 2", options);
    text_output_require_clean(2, 4);
    command_run(0, "sendrecv_perf %s -R 1", options);
    text_output_require_clean(2, 4);
}

Test(gpu_perf, nccl_tells_its_algorithm_and_repeats_its_bits)
{
    require_nccl();
    command_run(0, ALL_REDUCE_GPU " --engine nccl -g 3 -U 1 -B 2 -x 1 -b 1K -e 16M -f 128 -n 2");
    REQUIRE(strstr(command.out, "  GEN   ") && strstr(command.out, "  LL  "));
    REQUIRE(strstr(command.out, "# Bitwise mismatches   : 0 OK\n"));
}

#define COMM_OPS_GPU "comm_ops_perf %s --oversubscribe -T 15 -g 2 -s fixed -w 0 -i 1 --engine %s"

static void require_timed(const char *test, const char *engine, const char *call)
{
    command_run(0, COMM_OPS_GPU, test, engine);
    REQUIRE(strstr(command.out, call) && strstr(command.out, "# Out of bounds values : 0 OK\n"));
}

Test(gpu_perf, comm_ops_splits_and_shrinks_musters_communicators)
{
    require_gpu();
    require_timed("split", "muster", "ncclCommSplit: Max");
    require_timed("shrink", "muster", "ncclCommShrink: Max");
}

Test(gpu_perf, comm_ops_splits_shrinks_and_grows_nccls_communicators)
{
    require_nccl();
    require_timed("split", "nccl", "ncclCommSplit: Max");
    require_timed("shrink", "nccl", "ncclCommShrink: Max");
    require_timed("grow", "nccl", "ncclCommGrow: Max");
}
