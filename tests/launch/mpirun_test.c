/* The real programs under mpirun, in host memory. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "common/clock.h"
#include "tests/support/temp_folder.h"
#include "tests/support/text_output.h"

TestSuite(mpi_sweep, .timeout = 240, .fini = command_clean_up);
TestSuite(mpi_bad_usage, .timeout = 240, .fini = command_clean_up);
TestSuite(mpi_faults, .timeout = 240, .fini = command_clean_up);

Test(mpi_sweep, one_process_prints_for_all)
{
    require_mpi();
    command_run(0, MPIRUN " -np 8 " ALL_REDUCE_CPU " -b 8 -e 2M -f 8 -n 2");
    text_output_require_bandwidths(text_output_require_clean(8, 7), 1.75);
    REQUIRE(command_pid_of(0) != command_pid_of(7));
    REQUIRE(strstr(command.out, "zero-copy"));
}

Test(mpi_sweep, processes_and_threads_multiply)
{
    require_mpi();
    command_run(0, MPIRUN " -np 2 " SENDRECV_CPU " -g 2 -b 8 -e 2M -f 64 -n 2");
    text_output_require_bandwidths(text_output_require_clean(4, 4), 1);
    REQUIRE(command_pid_of(0) == command_pid_of(1) && command_pid_of(1) != command_pid_of(2));
}

/* Only the name differs: Open MPI goes by what mpirun says, and stays in shared memory. */
Test(mpi_sweep, a_process_with_another_name_counts_as_another_host)
{
    require_mpi();
    command_run(0, "NCCL_SOCKET_IFNAME=lo " MPIRUN " -np 1 " ALL_REDUCE_CPU
                   " -b 8 -e 8 : -np 1 " OTHER_HOST " MOCK_HOSTNAME=127.0.0.1 " ALL_REDUCE_CPU
                   " -b 8 -e 8");
    text_output_require_clean(2, 1);
    REQUIRE(strstr(command.out, "TCP") && !strstr(command.out, "guessable"));
}

/* cm is Open MPI's way to the libraries of fabrics, and it logs each component that it opens. */
static bool opens_cm(const char *variables, const char *options)
{
    command_run(0,
                "env -u OMPI_MCA_pml -u OMPI_MCA_btl OMPI_MCA_pml_base_verbose=10 " MPIRUN
                " -np 2 env %s " ALL_REDUCE_CPU " -b 8 -e 8 %s",
                variables, options);
    REQUIRE(strstr(command.out, "# Out of bounds values : 0 OK"));
    REQUIRE(strstr(command.err, "loaded component ob1"));
    return strstr(command.err, "loaded component cm");
}

Test(mpi_sweep, mpi_spares_the_fabrics_only_where_it_has_no_use_for_them)
{
    require_mpi();
    REQUIRE(!opens_cm("", ""));
    REQUIRE(opens_cm("", "--engine mpi"));
    REQUIRE(opens_cm("OMPI_COMM_WORLD_LOCAL_SIZE=1", ""));
    REQUIRE(opens_cm("OMPI_MCA_btl=self,vader", ""));
}

Test(mpi_sweep, every_type_and_operator_is_right_in_plain_buffers)
{
    require_mpi();
    command_run(0, MPIRUN " -np 2 " ALL_REDUCE_CPU " -R 0 -d all -o all -b 70001 -e 70001 -n 1");
    text_output_require_every_type_and_op(text_output_require_clean(2, 12 * 6), 1);
}

Test(mpi_sweep, wrong_data_in_another_process_fails_every_process)
{
    require_mpi();
    command_run(0,
                "MUSTER_FAULT=corrupt:1 " MPIRUN " -np 2 " REPORTING(ALL_REDUCE_CPU " -b 8 -e 8"));
    REQUIRE(occurrences(command.err, "exit 1\n") == 2);
    command_run(1, "MUSTER_FAULT=corrupt:1 " MPIRUN " -np 2 " ALL_REDUCE_CPU " -b 8 -e 8");
    REQUIRE(occurrences(command.out, "rank 1, byte offset 4 in the output") == 2);
    REQUIRE(strstr(command.out, "# Out of bounds values : 2 FAILED\n"));
}

Test(mpi_sweep, mpi_itself_can_be_measured)
{
    require_mpi();
    static const char *const choices[] = {"-d float -o sum", "-d int8 -o sum", "-d uint64 -o prod",
                                          "-d double -o min", "-d int32 -o max"};
    for (size_t i = 0; i < sizeof choices / sizeof *choices; i++) {
        command_run(0, MPIRUN " -np 3 " ALL_REDUCE_CPU " --engine mpi -b 8 -e 256K -f 32 -n 1 %s",
                    choices[i]);
        text_output_require_bandwidths(text_output_require_clean(3, 4), 4.0 / 3);
        REQUIRE(strstr(command.out, "engine=mpi library=") && !strstr(command.out, "Method"));
    }
    command_run(0, MPIRUN " -np 2 " SENDRECV_CPU " --engine mpi -b 2 -e 1M -f 64 -d half -n 1");
    text_output_require_clean(2, 4);
}

/* mpirun adds lines of its own. */
static void require_one_message(const char *words)
{
    REQUIRE(occurrences(command.err, "_perf: ") == 1);
    cr_assert(strstr(command.err, words), "expected \"%s\"\n%s", words, command_transcript());
    REQUIRE(!strstr(command.out, "#"));
}

Test(mpi_bad_usage, a_mistake_is_reported_once)
{
    require_mpi();
    command_run(2, MPIRUN " -np 3 " ALL_REDUCE_CPU " -b nonsense");
    require_one_message("-b (--minbytes) must be a size");
    command_run(2, MPIRUN " -np 1 " ALL_REDUCE_CPU " : -np 1 " ALL_REDUCE_CPU " -n 0");
    require_one_message("process 1: -n (--iters) must be");
}

Test(mpi_bad_usage, processes_that_differ_name_the_difference)
{
    require_mpi();
    command_run(2, MPIRUN " -np 2 " ALL_REDUCE_CPU " : -np 1 " ALL_REDUCE_CPU " -g 2");
    require_one_message("processes 0 and 2 differ in -g (--ngpus)");
    command_run(2, MPIRUN " -np 1 " ALL_REDUCE_CPU " : -np 1 env NCCL_ALGO=ring " ALL_REDUCE_CPU);
    require_one_message("differ in NCCL_ALGO");
    command_run(2, MPIRUN " -np 1 " ALL_REDUCE_CPU " : -np 1 " SENDRECV_CPU);
    require_one_message("but process 1 runs sendrecv_perf");
}

Test(mpi_bad_usage, a_bad_setting_of_one_process)
{
    require_mpi();
    command_run(2,
                MPIRUN " -np 1 " ALL_REDUCE_CPU " : -np 1 env MUSTER_PORT_RANGE=9 " ALL_REDUCE_CPU);
    require_one_message("process 1: MUSTER_PORT_RANGE must be");
}

Test(mpi_bad_usage, what_mpi_cannot_measure)
{
    require_mpi();
    command_refused(2, "must be started by mpirun", ALL_REDUCE_CPU " --engine mpi");
    command_refused(2, "one rank per process", ALL_REDUCE_CPU " --engine mpi -g 2");
    command_refused(2, "use -R 0", ALL_REDUCE_CPU " --engine mpi -R 1");
    command_refused(2, "cannot reduce half", ALL_REDUCE_CPU " --engine mpi -d all");
    command_refused(2, "no avg", ALL_REDUCE_CPU " --engine mpi -o avg");
    command_refused(2, "uses host memory", "all_reduce_perf --engine mpi --device gpu");
}

/* Signals a rank in the middle of its timed iterations. `name` receives what messages call it. */
static void signal_rank(int rank, int signal_number, char name[32])
{
    clock_sleep(300 * NS_PER_MS);
    snprintf(name, 32, "rank %d (pid %d)", rank, command_pid_of(rank));
    cr_assert_eq(kill(command_pid_of(rank), signal_number), 0);
}

Test(mpi_faults, survivors_of_a_killed_rank_name_it_and_exit_3_within_5_seconds)
{
    require_mpi();
    for (int victim = 0; victim <= 2; victim += 2) {
        char name[32];
        command_start(MPIRUN " -np 3 " REPORTING(ALL_REDUCE_CPU " " ENDLESS));
        signal_rank(victim, SIGKILL, name);
        command_require_ranks_gone(5);
        command_finish(20);
        REQUIRE(occurrences(command.err, "exit 3\n") == 2);
        REQUIRE(strstr(command.err, name) && occurrences(command.err, "\ncause") == 1);
        REQUIRE(strstr(command.err, victim ? "\ncause: rank 2 (" : "\ncause: rank 0 ("));
    }
}

Test(mpi_faults, survivors_name_the_killed_rank_though_mpirun_ends_them)
{
    require_mpi();
    char name[32];
    command_start(MPIRUN " -np 3 " SENDRECV_CPU " " ENDLESS);
    signal_rank(1, SIGKILL, name);
    command_require_ranks_gone(5);
    command_finish(20);
    REQUIRE(command.status != 0 && !strstr(command.out, " OK"));
    REQUIRE(strstr(command.err, "\ncause: rank 1 (") && !strstr(command.err, "SIGTERM"));
    temp_folder_require_empty(opendir(temp_folder_path()));
}

Test(mpi_faults, a_terminated_rank_tells_the_others_why)
{
    require_mpi();
    char name[32];
    command_start(MPIRUN " -np 2 " REPORTING(ALL_REDUCE_CPU " " ENDLESS));
    signal_rank(1, SIGTERM, name);
    command_finish(20);
    REQUIRE(occurrences(command.err, "exit 3\n") == 2);
    REQUIRE(occurrences(command.err, "interrupted by SIGTERM (while ") == 2);
    REQUIRE(occurrences(command.err, "rank 1: interrupted") == 1);
}

static void require_stall(const char *options, int victim, const char *words)
{
    char name[32];
    require_mpi();
    command_start(MPIRUN " -np 2 " ALL_REDUCE_CPU " -T 2 " ENDLESS " %s", options);
    signal_rank(victim, SIGSTOP, name);
    command_finish(30);
    command_require_ranks_gone(5);
    REQUIRE(command.status == 3 && !strstr(command.out, " OK"));
    const char *message = strstr(command.err, "all_reduce_perf: ");
    REQUIRE(message != NULL);
    REQUIRE(memmem(message, strcspn(message, "\n"), words, strlen(words)));
}

Test(mpi_faults, a_stopped_rank_is_named_after_the_timeout)
{
    require_stall("", 1, " rank 1 (");
}

Test(mpi_faults, a_stopped_rank_0_is_named_though_it_holds_the_bootstrap_root)
{
    require_stall("", 0, " rank 0 (");
}

Test(mpi_faults, a_stall_in_another_engine_ends_too)
{
    require_stall("--engine mpi", 1, " 2 s ");
}

Test(mpi_faults, ctrl_c_leaves_no_process_and_no_file)
{
    require_mpi();
    command_start(MPIRUN " -np 2 " ALL_REDUCE_CPU " " ENDLESS);
    kill(command.pid, SIGINT);
    command_finish(20);
    command_require_ranks_gone(5);
    REQUIRE(command.status != 0 && strstr(command.err, "interrupted by SIGTERM (while "));
    temp_folder_require_empty(opendir(temp_folder_path()));
}

Test(mpi_faults, ranks_do_not_outlive_a_killed_mpirun)
{
    require_mpi();
    command_start(MPIRUN " -np 2 " ALL_REDUCE_CPU " " ENDLESS);
    kill(command.pid, SIGKILL);
    command_require_ranks_gone(5);
}
