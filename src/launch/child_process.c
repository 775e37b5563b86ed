/* Finding, starting and ending a benchmark's process. */
#include "launch/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "formats/results.h"

#ifndef NAME_SUFFIX
#define NAME_SUFFIX ""
#endif

/* A benchmark that is told to end takes 3 s at most, unless its postmortem is held up. */
#define STOP_TIMEOUT_NS (4 * NS_PER_S)

static bool find_in_folder(const char *folder, size_t length, const char *name, char path[PATH_MAX])
{
    return length > 0 &&
           snprintf(path, PATH_MAX, "%.*s/%s", (int)length, folder, name) < PATH_MAX &&
           access(path, X_OK) == 0;
}

bool child_find_in_path(const char *name, char path[PATH_MAX])
{
    if (strchr(name, '/'))
        return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX && access(path, X_OK) == 0;
    for (const char *list = parse_environment("PATH"); list && *list; list += *list == ':') {
        const size_t length = strcspn(list, ":");
        if (find_in_folder(list, length, name, path))
            return true;
        list += length;
    }
    return false;
}

muster_status child_find(const char *collective, char path[PATH_MAX], muster_error *error)
{
    const muster_error name = phrase("%s_perf" NAME_SUFFIX, collective);
    char self[PATH_MAX];
    if ((realpath("/proc/self/exe", self) &&
         find_in_folder(self, (size_t)(strrchr(self, '/') - self), name.text, path)) ||
        child_find_in_path(name.text, path))
        return MUSTER_OK;
    return FAIL(error, MUSTER_UNSUPPORTED, "%s is neither beside this program nor in PATH",
                name.text);
}

static bool is_changed(const char *entry, const struct env_changes *lists, int list_count)
{
    const size_t length = strcspn(entry, "=");
    for (const struct env_changes *list = lists; list < lists + list_count; list++)
        for (int i = 0; i < list->count; i++)
            if (strncmp(entry, list->list[i].name, length) == 0 && !list->list[i].name[length])
                return true;
    return false;
}

/* Returns NULL, or one block from malloc: the list of entries, then the text of new entries. */
static char **build_environment(const struct env_changes *lists, int list_count, int cause_file)
{
    enum { ENTRY_SIZE = 2 * ENV_VALUE_SIZE };
    const size_t added = (size_t)list_count * MAX_ENV_CHANGES + 1;
    size_t slots = added + 1;
    for (char **entry = environ; *entry; entry++)
        slots++;
    char **entries = (char **)calloc(1, slots * sizeof *entries + added * ENTRY_SIZE);
    if (!entries)
        return NULL;
    char **next = entries, *text = (char *)(entries + slots);
    snprintf(*next++ = text, ENTRY_SIZE, CAUSE_VARIABLE "=%d", cause_file);
    for (char **entry = environ; *entry; entry++)
        if (!is_changed(*entry, lists, list_count))
            *next++ = *entry;
    for (const struct env_changes *list = lists; list < lists + list_count; list++)
        for (const struct env_variable *set = list->list; set < list->list + list->count; set++)
            if (*set->value)
                snprintf(*next++ = text += ENTRY_SIZE, ENTRY_SIZE, "%s=%s", set->name, set->value);
    return entries;
}

/* The parent has threads, so only what a signal handler could call is safe here. */
static _Noreturn void exec_child(char *const *arguments, char *const *environment,
                                 const char *output, int stderr_pipe, int cause_file, pid_t parent)
{
    static const char failure[] = "the benchmark's file cannot be executed\n";
    signal(SIGTERM, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(stderr_pipe, STDERR_FILENO);
    fcntl(cause_file, F_SETFD, 0);
    const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    const int file =
        output ? open(output, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600) : nothing;
    if (getppid() == parent && nothing >= 0 && file >= 0 && dup2(nothing, STDIN_FILENO) >= 0 &&
        dup2(file, STDOUT_FILENO) >= 0)
        execve(arguments[0], arguments, environment);
    (void)!write(STDERR_FILENO, failure, sizeof failure - 1);
    _exit(EXIT_UNFINISHED);
}

static muster_status spawn(struct child *child, char *const *arguments, char *const *environment,
                           const char *output, muster_error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return FAIL_ERRNO(error, "cannot open a pipe");
    const pid_t parent = getpid();
    const pid_t pid = fork();
    if (pid == 0)
        exec_child(arguments, environment, output, ends[1], child->cause_file, parent);
    const muster_status status = pid > 0 ? MUSTER_OK : FAIL_ERRNO(error, "cannot start a process");
    close(ends[1]);
    if (pid > 0)
        *child =
            (struct child){.pid = pid, .stderr_pipe = ends[0], .cause_file = child->cause_file};
    else
        close(ends[0]);
    return status;
}

muster_status child_start(struct child *child, char *const *arguments, const char *output,
                          const struct env_changes *lists, int list_count, muster_error *error)
{
    *child = (struct child){.stderr_pipe = -1, .cause_file = memfd_create("cause", MFD_CLOEXEC)};
    if (child->cause_file < 0)
        return FAIL_ERRNO(error, "cannot open a file in memory");
    char **environment = build_environment(lists, list_count, child->cause_file);
    const muster_status status = environment ? spawn(child, arguments, environment, output, error)
                                             : FAIL_MEMORY(error, "out of host memory");
    free((void *)environment);
    if (status != MUSTER_OK)
        close(child->cause_file);
    return status;
}

static void close_stderr(struct child *child)
{
    if (child->stderr_pipe >= 0)
        close(child->stderr_pipe);
    child->stderr_pipe = -1;
}

/* Returns as poll does. */
static int read_stderr(struct child *child, int milliseconds)
{
    enum { KEPT = sizeof child->stderr_tail / 2 };
    const int ready = poll(&(struct pollfd){child->stderr_pipe, POLLIN, 0}, 1, milliseconds);
    if (ready <= 0)
        return ready;
    if (child->stderr_bytes == sizeof child->stderr_tail - 1) {
        memmove(child->stderr_tail, child->stderr_tail + child->stderr_bytes - KEPT, KEPT);
        child->stderr_bytes = KEPT;
    }
    const ssize_t length = read(child->stderr_pipe, child->stderr_tail + child->stderr_bytes,
                                sizeof child->stderr_tail - 1 - child->stderr_bytes);
    if (length > 0)
        child->stderr_bytes += (size_t)length;
    else
        close_stderr(child);
    child->stderr_tail[child->stderr_bytes] = '\0';
    return ready;
}

bool child_wait(struct child *child, uint64_t deadline)
{
    while (child->pid > 0 && waitpid(child->pid, &child->status, WNOHANG) == 0) {
        /* The pipe closes when the child ends, so this wait takes no CPU time from the run. */
        const uint64_t now = clock_now();
        const uint64_t left_ms = size_divide_up(deadline - now, NS_PER_MS);
        if (now >= deadline || read_stderr(child, child->stderr_pipe < 0 ? 1 : (int)left_ms) < 0)
            return false;
    }
    if (child->pid > 0) {
        (void)!pread(child->cause_file, child->cause.text, sizeof child->cause.text - 1, 0);
        close(child->cause_file);
    }
    child->pid = 0;
    while (read_stderr(child, 0) > 0)
        continue;
    close_stderr(child);
    return true;
}

void child_stop(struct child *child)
{
    child_stop_within(child, STOP_TIMEOUT_NS);
}

void child_stop_within(struct child *child, uint64_t wait_ns)
{
    static const int signals[] = {SIGTERM, SIGKILL};
    for (size_t i = 0; i < COUNT_OF(signals) && child->pid > 0; i++) {
        kill(child->pid, signals[i]);
        kill(child->pid, SIGCONT);
        const uint64_t deadline = clock_now() + size_min(wait_ns, STOP_TIMEOUT_NS);
        while (!child_wait(child, deadline) && clock_now() < deadline)
            continue;
    }
}

muster_error child_exit_reason(const struct child *child)
{
    const char *end = child->stderr_tail + child->stderr_bytes;
    while (end > child->stderr_tail && end[-1] == '\n')
        end--;
    const char *line = end;
    while (line > child->stderr_tail && line[-1] != '\n')
        line--;
    muster_error reason;
    if (WIFSIGNALED(child->status))
        error_format(&reason, "the benchmark died of signal %d (%s)", WTERMSIG(child->status),
                     strsignal(WTERMSIG(child->status)));
    else if (*child->cause.text)
        reason = child->cause;
    else if (line == end)
        error_format(&reason, "the benchmark exited with status %d", WEXITSTATUS(child->status));
    else
        error_format(&reason, "%.*s", (int)(end - line), line);
    return reason;
}
