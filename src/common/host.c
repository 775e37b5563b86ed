/* Which host this is. */
#include "common/host.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/hash.h"

/* Empty if the file cannot be read. Returns `line`. */
static char *read_line(const char *path, char *line, int size)
{
    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, size, file))
        line[0] = '\0';
    if (file)
        fclose(file);
    return line;
}

const char *host_name(char name[HOST_NAME_SIZE])
{
    memset(name, 0, HOST_NAME_SIZE);
    gethostname(name, HOST_NAME_SIZE - 1);
    return name;
}

uint64_t host_machine(void)
{
    char text[HOST_NAME_SIZE];
    read_line("/proc/sys/kernel/random/boot_id", text, sizeof text);
    return hash_text(HASH_START, *text ? text : host_name(text));
}

uint64_t host_identity(const struct local_settings *settings)
{
    char name[HOST_NAME_SIZE];
    return *settings->host_id ? hash_text(HASH_START, settings->host_id)
                              : hash_text(host_machine(), host_name(name));
}

/* Such as "net:[4026531840]", which is unique only under one kernel. */
static uint64_t hash_namespace(const char *path)
{
    char name[64] = "";
    return hash_text(host_machine(), readlink(path, name, sizeof name - 1) > 0 ? name : "");
}

uint64_t host_stack(void)
{
    return hash_namespace("/proc/thread-self/ns/net");
}

/* Containers of one machine number their processes alike. One with another name is another host. */
uint64_t host_pid_space(void)
{
    char name[HOST_NAME_SIZE];
    return hash_text(hash_namespace("/proc/self/ns/pid"), host_name(name));
}

/* Leaves the letter of the process's state in `state`, or 0 if its file cannot be read. */
static uint64_t identify(const char *path, int pid, char *state)
{
    /* The start time is the twentieth field after the program's name, which may hold spaces. */
    char status[1024];
    const char *field = strrchr(read_line(path, status, sizeof status), ')');
    *state = *(field && field[1] ? field + 2 : "");
    for (int i = 0; field && i < 20; i++)
        field = strchr(field + 1, ' ');
    const char *start = field ? field + 1 : "";
    char text[64];
    snprintf(text, sizeof text, "%d %.*s", pid, (int)strcspn(start, " "), start);
    return hash_text(host_pid_space(), text);
}

uint64_t host_process(void)
{
    return identify("/proc/self/stat", getpid(), &(char){0});
}

enum process_state host_process_state(int pid, uint64_t process)
{
    char path[32];
    char state = 0;
    if (pid <= 0 || (kill(pid, 0) != 0 && errno == ESRCH))
        return PROCESS_GONE;
    /* A /proc that was mounted for another pid space shows other processes. */
    snprintf(path, sizeof path, "/proc/%d/stat", (int)getpid());
    if (identify(path, getpid(), &state) != host_process())
        return PROCESS_HIDDEN;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    const uint64_t found = identify(path, pid, &state);
    if (!state)
        return PROCESS_HIDDEN;
    if (found != process || state == 'Z' || state == 'X')
        return PROCESS_GONE;
    return state == 'T' ? PROCESS_STOPPED : PROCESS_RUNS;
}
