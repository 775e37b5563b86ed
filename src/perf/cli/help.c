/* The texts of --help and --version. */
#include "perf/cli/help.h"

#include "common/error.h"
#include "engine/api/comm_query.h"

static void print_examples(const struct job *job)
{
    const struct benchmark *benchmark = job->benchmark;
    const char *every = benchmark->reduces ? " -o all" : "";
    const char *name = job->program;
    printf("Examples:\n"
           "  # From 8 bytes to 8 GiB, on 8 GPUs; then the same with a process for each\n"
           "  %s -b 8 -e 8G -f 2 -g 8\n"
           "  mpirun -np 8 %s -b 8 -e 8G -f 2\n",
           name, name);
    printf("  # On two hosts; srun and torchrun --no-python work too\n"
           "  mpirun -np 16 -H a:8,b:8 %s -b 8 -e 8G -f 2\n",
           name);
    printf("  # Check every case at one size\n  %s -b 1M -e 1M -g 8 -d all%s%s\n", name, every,
           benchmark->rooted ? " -r all" : "");
    printf("  # Small sizes without the cost of launches, also as JSON\n"
           "  %s -b 8 -e 1M -f 2 -g 8 -G 10 -J %s.json\n",
           name, benchmark->name);
    printf("  # Look for rare corruption for ten minutes\n"
           "  %s -b 1K -e 1G -f 32 -g 8 --soak 600\n",
           name);
    printf("  # Without a GPU\n  %s -b 8 -e 64M -f 2 -g 2 --device cpu\n\n", name);
}

static void print_comm_ops_usage(void)
{
    puts("Usage: [mpirun -np PROCESSES] comm_ops_perf init|split|shrink|grow [OPTION]...\n"
         "Times the creation and the destruction of communicators, and verifies each.\n\n"
         "Examples:\n"
         "  # With 8, 4, 2 and 1 ranks\n"
         "  mpirun -np 8 comm_ops_perf init\n"
         "  # Only with 8 ranks, in one process\n"
         "  comm_ops_perf split -g 8 --sweep-comms fixed\n"
         "  # Only NCCL can grow a communicator\n"
         "  mpirun -np 8 comm_ops_perf grow --resize factor-1.5 --engine nccl\n"
         "  # Without a GPU\n"
         "  comm_ops_perf shrink -g 4 --device cpu\n");
}

static void print_help(const struct job *job)
{
    if (job->options.is_comm_ops) {
        print_comm_ops_usage();
    } else {
        printf("Usage: [mpirun -np PROCESSES] %s [OPTION]...\n"
               "Times and verifies %s between GPUs, or between ranks in host memory.\n\n",
               job->program, job->benchmark->name);
        print_examples(job);
    }
    options_print_help(&job->options, stdout);
    puts("\nExit status: 0 passed, 1 wrong data or a gate missed, 2 bad usage, 3 could not run "
         "or finish.");
}

muster_status help_print(const struct job *job, muster_error *error)
{
    if (job->options.help) {
        print_help(job);
    } else {
        printf("muster %s (CUDA: %s, MPI: %s, verbs: %s)\n", MUSTER_VERSION,
               &device_cuda ? "yes" : "no", &launcher_mpi ? "yes" : "no",
               comm_query_has_verbs() ? "yes" : "no");
    }
    if (fflush(stdout) != 0 || ferror(stdout))
        return FAIL_ERRNO(error, "cannot write to the standard output");
    return MUSTER_OK;
}
