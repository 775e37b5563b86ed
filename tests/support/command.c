/* Running the real programs. Their output goes to anonymous files, so that they never block. */
#include "tests/support/command.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/sizes.h"
#include "launch/launcher.h"
#include "tests/support/temp_folder.h"

struct command command;
double command_timeout_seconds = 100;

static int out_file = -1;
static int err_file = -1;

const char *command_build_folder(void)
{
    static char path[PATH_MAX];
    cr_assert_not_null(realpath("/proc/self/exe", path));
    *strrchr(path, '/') = '\0';
    return path;
}

static bool steers_programs(const char *entry)
{
    static const char *const prefixes[] = {
        "NCCL_",
        "MUSTER_",
        "SLURM_",
        "PMI_",
        "OMPI_COMM_",
        "PMIX_",
        "MASTER_",
        "TORCHELASTIC_",
        "RANK=",
        "WORLD_SIZE=",
        "CUDA_MODULE_LOADING=",
        "CUDA_DEVICE_MAX_CONNECTIONS=",
    };
    bool steers = false;
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        steers |= strncmp(entry, prefixes[i], strlen(prefixes[i])) == 0;
    return steers && strstr(entry, "MUSTER_NCCL_LIB=") != entry &&
           strstr(entry, "MUSTER_RECORD_DIR=") != entry;
}

static void drop_steering_variables(void)
{
    for (char **entry = environ; *entry;) {
        char name[256];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*entry, "="), *entry);
        if (steers_programs(*entry) && getenv(name) && unsetenv(name) == 0)
            entry = environ;
        else
            entry++;
    }
}

/* Puts an item at the front of a variable that holds a list. */
static void prepend(const char *name, const char *item)
{
    const char *rest = getenv(name);
    char *list = NULL;
    cr_assert_geq(asprintf(&list, "%s%s%s", item, rest ? ":" : "", rest ? rest : ""), 0);
    setenv(name, list, 1);
    free(list);
}

static void prepare_environment(void)
{
    drop_steering_variables();
    prepend("PATH", command_build_folder());
    setenv("BUILD", command_build_folder(), 1);
    setenv("TMPDIR", temp_folder_path(), 1);
    /* A preloaded mock comes before the sanitiser's runtime. */
    prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
}

static void spawn(const char *format, va_list arguments)
{
    cr_assert_eq(command.pid, 0, "the last command still runs");
    if (out_file < 0) {
        prepare_environment();
    } else {
        close(out_file);
        close(err_file);
    }
    out_file = memfd_create("out", MFD_CLOEXEC);
    err_file = memfd_create("err", MFD_CLOEXEC);
    const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    cr_assert(out_file >= 0 && err_file >= 0 && nothing >= 0);
    /* Or processes that write at the same time could overwrite each other's lines. */
    fcntl(out_file, F_SETFL, O_APPEND);
    fcntl(err_file, F_SETFL, O_APPEND);

    char script[sizeof command.line + 16];
    vsnprintf(command.line, sizeof command.line, format, arguments);
    snprintf(script, sizeof script, "exec env %s", command.line);
    const pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setpgid(0, 0);
        dup2(nothing, STDIN_FILENO);
        dup2(out_file, STDOUT_FILENO);
        dup2(err_file, STDERR_FILENO);
        execl("/bin/sh", "sh", "-c", script, (char *)NULL);
        _exit(127);
    }
    close(nothing);
    cr_assert_gt(pid, 0, "cannot fork");
    command.pid = pid;
}

static void read_text(int file, char *text)
{
    const ssize_t length = pread(file, text, COMMAND_TEXT_SIZE - 1, 0);
    text[length > 0 ? length : 0] = '\0';
}

/* Brings the command's fields up to date. */
static void look(void)
{
    int status = 0;
    if (command.pid > 0 && waitpid(command.pid, &status, WNOHANG) == command.pid) {
        command.pid = 0;
        command.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
    read_text(out_file, command.out);
    read_text(err_file, command.err);
}

static uint64_t deadline_in(double seconds)
{
    return clock_now() + (uint64_t)(seconds * NS_PER_S);
}

/* One turn of a polling loop. It asserts only on failure, since each assertion is a message. */
static void pause_before(uint64_t deadline, const char *awaited)
{
    if (clock_now() > deadline)
        cr_assert_fail("waited too long for %s\n%s", awaited, command_transcript());
    clock_sleep(2 * NS_PER_MS);
    look();
}

void command_finish(double seconds)
{
    for (const uint64_t deadline = deadline_in(seconds); command.pid > 0;)
        pause_before(deadline, "the command to end");
}

void command_run(int status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    spawn(format, arguments);
    va_end(arguments);
    command_finish(command_timeout_seconds);
    cr_assert_eq(command.status, status, "expected exit %d\n%s", status, command_transcript());
}

void command_refused(int status, const char *words, const char *format, ...)
{
    char line[sizeof command.line];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    command_run(status, "%s", line);
    cr_assert(strstr(command.err, words), "expected \"%s\"\n%s", words, command_transcript());
    REQUIRE(occurrences(command.err, "\n") == 1);
    REQUIRE(command.out[0] == '\0');
}

void command_start(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    spawn(format, arguments);
    va_end(arguments);
    const uint64_t deadline = deadline_in(command_timeout_seconds);
    do
        pause_before(deadline, "the table");
    while (command.pid > 0 && !strstr(command.out, "(elements)"));
    REQUIRE(command.pid > 0);
}

int occurrences(const char *text, const char *words)
{
    int count = 0;
    for (; (text = strstr(text, words)); text += strlen(words))
        count++;
    return count;
}

pid_t command_pid_of(int rank)
{
    char start[64];
    snprintf(start, sizeof start, "#  Rank %2d Group ", rank);
    const char *line = strstr(command.out, start);
    REQUIRE(line != NULL);
    const long pid = strtol(strstr(line, " Pid ") + strlen(" Pid "), NULL, 10);
    REQUIRE(pid > 1);
    return (pid_t)pid;
}

/* A zombie holds nothing, and in a container nobody may ever collect it. */
static bool is_alive(pid_t pid)
{
    char text[256];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    FILE *file = fopen(text, "re");
    if (!file)
        return false;
    const bool alive = fgets(text, sizeof text, file) && !strstr(text, ") Z ");
    fclose(file);
    return alive;
}

void command_require_ranks_gone(double seconds)
{
    const uint64_t deadline = deadline_in(seconds);
    const int ranks = occurrences(command.out, "#  Rank ");
    REQUIRE(ranks > 0);
    int survivors = 0;
    for (int rank = 0; rank < ranks; rank++) {
        const pid_t pid = command_pid_of(rank);
        while (is_alive(pid) && clock_now() < deadline)
            clock_sleep(2 * NS_PER_MS);
        /* mpirun gives ranks process groups of their own, which command_clean_up would miss. */
        survivors += is_alive(pid) && kill(pid, SIGKILL) == 0;
    }
    look();
    REQUIRE(survivors == 0);
}

static const char *tail_of(const char *text, size_t most)
{
    return text + strlen(text) - size_min(strlen(text), most);
}

const char *command_transcript(void)
{
    static char text[16384];
    snprintf(text, sizeof text, "$ %s\n%.8000s--- stderr:\n%.4000s--- %s %d", command.line,
             tail_of(command.out, 8000), command.err, command.pid ? "running as" : "exit",
             command.pid ? command.pid : command.status);
    return text;
}

void require_mpi(void)
{
    if (!&launcher_mpi)
        cr_skip_test("needs a build with MPI");
    command_run(0, "sh -c 'command -v mpirun || true'");
    if (!*command.out) {
        temp_folder_remove();
        cr_skip_test("needs mpirun");
    }
    setenv("OMPI_ALLOW_RUN_AS_ROOT", "1", 1);
    setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1", 1);
    /* One host needs no network, and Open MPI's files go where the test can see them. */
    setenv("OMPI_MCA_oob_tcp_if_include", "lo", 1);
    setenv("OMPI_MCA_pml", "ob1", 1);
    setenv("OMPI_MCA_btl", "self,vader", 1);
    setenv("OMPI_MCA_btl_vader_backing_directory", temp_folder_path(), 1);
    /* Containers forbid the single copy, and Open MPI would say so on stdout. */
    setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", 1);
    /* Open MPI leaks, from plug-ins that it has unloaded by then, so no suppression can match. */
    char options[1024];
    snprintf(options, sizeof options, "%s:detect_leaks=0", getenv("ASAN_OPTIONS"));
    setenv("ASAN_OPTIONS", options, 1);
}

void command_clean_up(void)
{
    if (command.pid > 0) {
        kill(-command.pid, SIGKILL);
        waitpid(command.pid, NULL, 0);
    }
    temp_folder_remove();
}
