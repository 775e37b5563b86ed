/* What the real programs refuse to run, and how they say so. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/sizes.h"
#include "muster.h"
#include "tests/support/temp_folder.h"
#include "tests/support/text_output.h"

TestSuite(perf_bad_usage, .timeout = 240, .fini = command_clean_up);

struct mistake {
    const char *input;
    const char *words; /* that the message must hold */
};

static void require_bad_options(const struct mistake *mistakes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        command_refused(2, mistakes[i].words, ALL_REDUCE_CPU " %s", mistakes[i].input);
        REQUIRE(strstr(command.err, "all_reduce_perf: ") == command.err);
    }
}

Test(perf_bad_usage, malformed_command_lines)
{
    static const struct mistake mistakes[] = {
        {"-q", "unknown or ambiguous option '-q'"},
        {"--frobnicate", "'--frobnicate'"},
        {"--m 1", "ambiguous"},
        {"-b", "-b (--minbytes) needs a value"},
        {"--engine", "--engine needs a value"},
        {"--oversubscribe=1", "takes no value"},
        {"8", "'8' belongs to no option"},
        {"-b 8 16 -e 32", "'16' belongs to no option"},
        {"''", "belongs to no option"},
        {"'-\n'", "unknown"},
    };
    require_bad_options(mistakes, COUNT_OF(mistakes));
}

Test(perf_bad_usage, bad_values)
{
    static const struct mistake mistakes[] = {
        {"-b ''", "-b (--minbytes) must be a size"},
        {"-b -8", "must be a size"},
        {"-e 8X", "not '8X'"},
        {"-b 1.5", "whole number of bytes"},
        {"-i 'a\nb'", "not 'a?b'"},
        {"-f 1.5", "-f (--stepfactor) must be a whole number"},
        {"-n 0", "-n (--iters)"},
        {"-w -1", "-w (--warmup_iters)"},
        {"-c yes", "-c (--check)"},
        {"-g 0", "-g (--ngpus)"},
        {"-t 0", "-t (--nthreads)"},
        {"-R 3", "from 0 to 2"},
        {"-T -1", "-T (--timeout)"},
        {"-T 1e-12", "at least 0.001"},
        {"-T nan", "-T (--timeout)"},
        {"-m 0", "-m (--agg_iters)"},
        {"-N -1", "-N (--run_cycles)"},
        {"-r first", "-r (--root) must be a rank"},
        {"-r -2", "or all"},
        {"-a 4", "from 0 to 3"},
        {"-z 4", "from 0 to 3"},
        {"-u -1", "-u (--unalign)"},
        {"-I 2", "from 0 to 1"},
        {"--soak 0", "more than 0 seconds"},
        {"--soak 10m", "--soak must be"},
        {"-o xor", "sum, prod, max, min, avg, mulsum or all"},
        {"-d float32", "f8e5m2 or all"},
        {"--device tpu", "auto, gpu or cpu"},
        {"--engine gloo", "muster, nccl or mpi"},
    };
    require_bad_options(mistakes, COUNT_OF(mistakes));
}

Test(perf_bad_usage, huge_values_and_sweeps_without_end)
{
    static const struct mistake mistakes[] = {
        {"-e 99999999999999999999", "less than 2^63"},
        {"-e 1e400G", "-e (--maxbytes)"},
        {"-n 99999999999999999999", "-n (--iters)"},
        {"-g 4294967297", "-g (--ngpus)"},
        {"-m 4097", "from 1 to 4096"},
        {"-G 1 -n 1000 -m 101", "at most 100000 operations"},
        {"-I 1 -n 1000001", "at most 1000000 iterations"},
        {"-g 3277 -t 5", "16385 ranks, and the limit is 16384"},
        {"-g 1024 -t 1024", "1048576 ranks"},
        {"-b 64M", "is above -e"},
        {"-b 8 -e 16 -i 0", "never reaches -e"},
        {"-b 8 -e 8G -i 1", "more than 1000000 rows"},
        {"-b 0 -e 8000000000G", "more than 1000000 rows"},
    };
    require_bad_options(mistakes, COUNT_OF(mistakes));
}

Test(perf_bad_usage, options_that_cannot_be_honoured)
{
    static const struct mistake mistakes[] = {
        {"-x 1", "-x (--cta_policy) can only be 0"},
        {"-H 1", "can only be 0: this version lacks collectives made of NCCL's host RMA"},
        {"-D 1", "NCCL's device API"},
        {"-V 8", "-V (--device_cta_count) can only be 16"},
        {"--trace no/such/folder.json", "No such file"},
        {"-p 12345", "-p is no port"},
        {"-I 1 -K 20", "leaves none of the 20 iterations"},
        {"--soak 5 -c 0", "-c 0 forbids"},
        {"--soak 5 -N 2", "give one"},
        {"-J results.txt", ".json"},
        {"-J no/such/folder.json", "No such file"},
    };
    require_bad_options(mistakes, COUNT_OF(mistakes));
}

Test(perf_bad_usage, bad_variables)
{
    static const struct mistake mistakes[] = {
        {"MUSTER_DEVICE=tpu", "MUSTER_DEVICE must be"},
        {"MUSTER_OVERSUBSCRIBE=yes", "MUSTER_OVERSUBSCRIBE must be 0 or 1"},
        {"NCCL_TESTS_MIN_BW=fast", "NCCL_TESTS_MIN_BW must be"},
        {"NCCL_TESTS_DEVICE=-1", "NCCL_TESTS_DEVICE must be"},
        {"NCCL_TESTS_SPLIT='MOD 0'", "a number above 0"},
        {"NCCL_TESTS_SPLIT='XOR 1'", "NCCL_TESTS_SPLIT must be"},
        {"NCCL_TESTS_SPLIT='AND 0b12'", "NCCL_TESTS_SPLIT must be"},
        {"NCCL_TESTS_SPLIT='DIV -2'", "NCCL_TESTS_SPLIT must be"},
        {"NCCL_TESTS_SPLIT=8", "NCCL_TESTS_SPLIT must be"},
        {"NCCL_TESTS_SPLIT_MASK=0x100000000", "up to 32 bits"},
        {"NCCL_P2P_DISABLE=2", "NCCL_P2P_DISABLE must be 0 or 1"},
        {"MUSTER_FAULT=corrupt:2", "the last rank is 1"},
        {"MUSTER_FAULT=melt:0", "MUSTER_FAULT must be"},
        {"OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=2", "OMPI_COMM_WORLD_RANK must be"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++)
        command_refused(2, mistakes[i].words, "%s " ALL_REDUCE_CPU " -g 2", mistakes[i].input);
    command_refused(2, "acts inside Muster",
                    "MUSTER_FAULT=corrupt:0 all_reduce_perf --engine nccl");
}

Test(perf_bad_usage, a_task_that_cannot_join_the_others_does_not_pass_alone)
{
    command_refused(3, "one of 4 processes", "WORLD_SIZE=4 RANK=1 " ALL_REDUCE_CPU);
}

Test(perf_bad_usage, a_broken_driver_never_passes_on_the_cpu)
{
    char library[PATH_MAX];
    char driver[PATH_MAX];
    snprintf(library, sizeof library, "%s/mocks/libnccl.so", command_build_folder());
    snprintf(driver, sizeof driver, "%s/libcuda.so.1", temp_folder_path());
    cr_assert_eq(symlink(library, driver), 0);

    static const char broken[] = "LD_LIBRARY_PATH=\"$TMPDIR:${LD_LIBRARY_PATH:-$TMPDIR}\"";
    command_refused(3, "but no usable GPU", "%s all_reduce_perf -b 8 -e 8", broken);
    REQUIRE(strstr(command.err, "--device cpu"));
    command_run(0, "%s " ALL_REDUCE_CPU " -b 8 -e 8", broken);
    command_refused(3, "but no usable GPU", "%s muster links --quick", broken);
}

Test(perf_bad_usage, a_gate_or_a_demand_for_gpus_never_passes_on_the_cpu)
{
    command_refused(3, "no usable GPU", "CUDA_VISIBLE_DEVICES= all_reduce_perf --device gpu");
    command_refused(3, "no usable GPU",
                    "CUDA_VISIBLE_DEVICES= NCCL_TESTS_MIN_BW=0 all_reduce_perf");
}

Test(perf_bad_usage, host_memory_is_never_chosen_silently)
{
    command_run(0, "sh -c 'CUDA_VISIBLE_DEVICES= all_reduce_perf -b 8 -e 8; echo $? >&2'");
    if (strstr(command.err, "this machine has")) {
        REQUIRE(strstr(command.err, "\n3\n") && command.out[0] == '\0');
        return;
    }
    text_output_require_clean(1, 1);
    REQUIRE(strstr(command.out, "# No NVIDIA GPU or driver was found"));
    REQUIRE(strstr(command.err, "No NVIDIA GPU or driver was found"));
}

Test(perf_bad_usage, output_that_cannot_be_written)
{
    command_refused(3, "No space left", ALL_REDUCE_CPU " -g 2 -b 8 -e 8 >/dev/full");
    command_refused(3, "No space left", "all_reduce_perf --help >/dev/full");
    command_refused(3, "it is closed", ALL_REDUCE_CPU " -b 8 -e 8 >&-");
}

Test(perf_bad_usage, help_and_version_run_nothing)
{
    command_run(0, "sendrecv_perf -h");
    REQUIRE(strstr(command.out, "Usage: [mpirun -np PROCESSES] sendrecv_perf") == command.out);
    REQUIRE(strstr(command.out, "-b, --minbytes SIZE") && strstr(command.out, "MUSTER_FAULT"));
    command_run(0, "all_reduce_perf --version");
    REQUIRE(strstr(command.out, "muster " MUSTER_VERSION " (CUDA: ") == command.out);
    REQUIRE(occurrences(command.out, "\n") == 1 && command.err[0] == '\0');
}

Test(perf_bad_usage, a_run_that_would_move_nothing_is_refused)
{
    command_refused(2, "rounds down to 0", ALL_REDUCE_CPU " -g 2 -b 0 -e 0");
    command_refused(2, "at least 8 bytes", ALL_REDUCE_CPU " -g 2 -d double -b 1 -e 9 -i 6");
    command_refused(2, "all_gather of float on 4 ranks needs a size of at least 64 bytes",
                    "all_gather_perf --device cpu -g 4 -b 8 -e 32 -f 2");
    command_refused(2, "NCCL_TESTS_SPLIT puts each of the 8 ranks in a group of its own",
                    "NCCL_TESTS_SPLIT='MOD 8' RANK=0 WORLD_SIZE=8 " ALL_REDUCE_CPU);
}
