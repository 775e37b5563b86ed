/* What launchers' variables say: who this process is, and where the rendezvous is. */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/sizes.h"
#include "launch/rendezvous.h"

TestSuite(perf_rendezvous, .timeout = 30);

#define BY_HAND "RANK=1 WORLD_SIZE=2 "
#define SLURM "SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=3 SLURM_JOB_ID=77 "
#define NODES SLURM "SLURM_STEP_NODELIST="

static struct launch launch;
static struct rendezvous rendezvous;
static muster_error error;

/* `words` become the whole environment. */
static void set_environment(const char *words)
{
    static char copy[1024];
    clearenv();
    snprintf(copy, sizeof copy, "%s", words);
    for (char *rest = copy; rest;)
        putenv(strsep(&rest, " "));
}

static muster_status read_from(const char *words)
{
    struct local_settings settings;
    set_environment(words);
    cr_assert_eq(launcher_detect(&launch, &error), MUSTER_OK, "%s", error.text);
    cr_assert_eq(local_settings_read(&settings, &error), MUSTER_OK, "%s", error.text);
    return rendezvous_read(&rendezvous, &launch, &settings, &error);
}

Test(perf_rendezvous, the_host_and_the_ports_follow_from_the_variables)
{
    static const struct {
        const char *words;
        const char *host;
        int first;
        int last;
    } cases[] = {
        {BY_HAND "NCCL_COMM_ID=a.b:7", "a.b", 7, 7},
        {BY_HAND "NCCL_COMM_ID=[fd00::1]:7 MASTER_ADDR=m MASTER_PORT=9", "fd00::1", 7, 7},
        {BY_HAND "MASTER_ADDR=fd00::1 MASTER_PORT=29500", "fd00::1", 29501, 29508},
        {BY_HAND "MASTER_ADDR=m MASTER_PORT=65533", "m", 65534, 65535},
        {BY_HAND "MASTER_ADDR=m MASTER_PORT=65535", "m", 65527, 65534},
        {BY_HAND "MASTER_ADDR=m MASTER_PORT=50 MUSTER_PORT_RANGE=50-52", "m", 51, 52},
        {NODES "n1 MUSTER_PORT_RANGE=50-99", "n1", 50, 57},
        {NODES "n1 NCCL_COMM_ID=a:7", "a", 7, 7},
        {NODES "gpu-a,gpu-b MUSTER_PORT_RANGE=5-5", "gpu-a", 5, 5},
        {NODES "n[007-012,20],m MUSTER_PORT_RANGE=5-5", "n007", 5, 5},
        {NODES "r[1,3]-n[08-9]-ib,x[1-2] MUSTER_PORT_RANGE=5-5", "r1-n08-ib", 5, 5},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_eq(read_from(cases[i].words), MUSTER_OK, "%s", error.text);
        cr_assert_str_eq(rendezvous.address.host, cases[i].host);
        cr_assert_eq(rendezvous.address.ports[0], cases[i].first, "%s", cases[i].words);
        cr_assert_eq(rendezvous.address.port_count, cases[i].last + 1 - cases[i].first);
    }
}

Test(perf_rendezvous, the_steps_of_a_job_use_different_ports)
{
    cr_assert_eq(read_from(NODES "n SLURM_STEP_ID=0"), MUSTER_OK);
    const struct rendezvous first = rendezvous;
    cr_assert_eq(read_from(NODES "n SLURM_STEP_ID=1"), MUSTER_OK);
    cr_assert(rendezvous.address.ports[0] != first.address.ports[0] &&
              strcmp(rendezvous.job, first.job) != 0);
    cr_assert(rendezvous.address.ports[0] >= 20000 && rendezvous.address.ports[7] <= 29006);
}

Test(perf_rendezvous, a_mistake_names_its_variable)
{
    static const char *const cases[][2] = {
        {BY_HAND "NCCL_COMM_ID=a", "NCCL_COMM_ID must be HOST:PORT"},
        {BY_HAND "NCCL_COMM_ID=:7", "NCCL_COMM_ID must be"},
        {BY_HAND "NCCL_COMM_ID=fd00::1:7", "NCCL_COMM_ID must be"},
        {BY_HAND "NCCL_COMM_ID=[::1]", "NCCL_COMM_ID must be"},
        {BY_HAND "NCCL_COMM_ID=a:0", "the port in NCCL_COMM_ID must be"},
        {BY_HAND "NCCL_COMM_ID=a:7 MUSTER_PORT_RANGE=8-9", "7 is outside MUSTER_PORT_RANGE=8-9"},
        {BY_HAND "MASTER_ADDR=m", "MASTER_PORT must be"},
        {BY_HAND "MASTER_ADDR=tcp://m MASTER_PORT=7", "MASTER_ADDR must be"},
        {BY_HAND "MASTER_ADDR=m MASTER_PORT=7 MUSTER_PORT_RANGE=7-7", "no port but MASTER_PORT"},
        {NODES "n[", "SLURM_STEP_NODELIST must be"},
        {NODES "n[1-2", "SLURM_STEP_NODELIST must be"},
        {NODES "n1]", "SLURM_STEP_NODELIST must be"},
        {NODES ",n", "SLURM_STEP_NODELIST must be"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_eq(read_from(cases[i][0]), MUSTER_INVALID, "%s", cases[i][0]);
        cr_assert_not_null(strstr(error.text, cases[i][1]), "%s", error.text);
    }
}

Test(perf_rendezvous, the_innermost_launcher_counts_and_mpi_starts_only_where_it_can)
{
    const bool pmix = &launcher_mpi && launcher_mpi.speaks_pmix;
    const bool pmi = &launcher_mpi && !launcher_mpi.speaks_pmix;
    const struct {
        const char *words;
        int processes;
        bool through_mpi;
    } cases[] = {
        {NODES "n", 3, false},
        {NODES "n PMIX_RANK=2", 3, pmix},
        {NODES "n PMI_RANK=2 PMI_SIZE=3", 3, pmi},
        {NODES "n RANK=1 WORLD_SIZE=16", 3, false},
        {NODES "n PMIX_RANK=2 RANK=1 WORLD_SIZE=16 TORCHELASTIC_RUN_ID=none", 16, false},
        {NODES "n OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=5", 5, pmix || pmi},
        {BY_HAND "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", 2, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        (void)read_from(cases[i].words);
        cr_assert_eq(launch.processes, cases[i].processes, "%s", cases[i].words);
        cr_assert_eq(launch.through_mpi, cases[i].through_mpi, "%s", cases[i].words);
    }
}

static muster_status detect(const char *words)
{
    set_environment(words);
    return launcher_detect(&launch, &error);
}

Test(perf_rendezvous, half_of_a_launchers_variables_never_leaves_a_process_to_test_itself)
{
    static const char *const halves[] = {"PMIX_RANK=0",
                                         "PMIX_RANK=1",
                                         "PMI_RANK=0",
                                         "PMI_SIZE=2",
                                         "PMI_ID=0",
                                         "OMPI_COMM_WORLD_RANK=0",
                                         "OMPI_COMM_WORLD_SIZE=2",
                                         "RANK=0",
                                         "WORLD_SIZE=2",
                                         "SLURM_PROCID=1",
                                         "SLURM_STEP_NUM_TASKS=2",
                                         "MV2_COMM_WORLD_RANK=0",
                                         "FLUX_TASK_RANK=0",
                                         "FLUX_JOB_SIZE=2",
                                         "JSM_NAMESPACE_RANK=0",
                                         "PALS_RANKID=0",
                                         "ALPS_APP_PE=0",
                                         "PMIX_RANK=3 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1"};
    for (size_t i = 0; i < COUNT_OF(halves); i++) {
        cr_assert_eq(detect(halves[i]), MUSTER_UNSUPPORTED, "%s", halves[i]);
        cr_assert_eq(strncmp(error.text, halves[i], strcspn(halves[i], "=")), 0, "%s", error.text);
    }
}

Test(perf_rendezvous, whole_sets_of_variables_give_the_size_and_the_rank)
{
    static const struct {
        const char *words;
        int process, processes;
    } cases[] = {
        {"SLURM_PROCID=0 SLURM_NTASKS=8", 0, 1},
        {"SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0", 0, 1},
        {"SLURM_PROCID=3 OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0", 0, 1},
        {"WORLD_SIZE=1", 0, 1},
        {"PMIX_RANK=2 WORLD_SIZE=4", 2, 4},
        {"PALS_RANKID=2 PMI_RANK=2 WORLD_SIZE=4", 2, 4},
        {"FLUX_TASK_RANK=2 FLUX_JOB_SIZE=4", 2, 4},
        {"FLUX_TASK_RANK=2 FLUX_JOB_SIZE=4 " BY_HAND, 1, 2},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_eq(detect(cases[i].words), MUSTER_OK, "%s: %s", cases[i].words, error.text);
        cr_assert(launch.process == cases[i].process && launch.processes == cases[i].processes,
                  "%s", cases[i].words);
    }
}

/* The child exits with the size of the job that it detects. */
static int await_size(pid_t child)
{
    int status = 0;
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 0;
}

/* Starts a session as slurmstepd does. An interactive shell gives each command a process group. */
static int size_in_session(const char *words, bool has_terminal, bool from_shell)
{
    const pid_t leader = fork();
    if (leader)
        return await_size(leader);
    const int master = posix_openpt(O_RDWR | O_NOCTTY);
    if (setsid() < 0 || unlockpt(master) != 0 ||
        (has_terminal && open(ptsname(master), O_RDWR) < 0))
        _exit(0);
    const pid_t command = fork();
    if (!command && from_shell)
        setpgid(0, 0);
    _exit(command ? await_size(command) : detect(words) == MUSTER_OK ? launch.processes : 0);
}

#define TASK_0 "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=8 "
#define PTY TASK_0 "SLURM_PTY_PORT=40000 "

Test(perf_rendezvous, a_command_in_the_shell_of_srun_pty_is_not_one_of_its_tasks)
{
    cr_expect_eq(size_in_session(PTY "PMIX_RANK=0", true, true), 1);
    cr_expect_eq(size_in_session(PTY "PMI_RANK=0 PMI_SIZE=8", true, true), 1);
    cr_expect_eq(size_in_session(PTY "RANK=0 WORLD_SIZE=2", true, true), 2);
    cr_expect_eq(size_in_session(PTY "PMI_RANK=0 PMI_SIZE=8 MPI_LOCALNRANKS=8", true, true), 8);
    cr_expect_eq(size_in_session(PTY, true, false), 8, "srun --pty PROGRAM");
    cr_expect_eq(size_in_session(PTY, false, true), 8, "a later srun from that shell");
    cr_expect_eq(size_in_session(TASK_0, true, true), 8);
}
