/* Identifying this host, its namespaces and its processes. */
#include "common/host.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/error.h"
#include "common/hash.h"

#define BOOT_ID_PATH "/proc/sys/kernel/random/boot_id"
#define OWN_STATUS_PATH "/proc/self/stat"

/* These are read once, so that a process keeps its identity when it has run out of descriptors. */
static _Atomic uint64_t known_machine;
static _Atomic uint64_t known_start;
static atomic_int known_pid; /* the process of known_start; a forked child reads its own */

/* Empty, with errno set, if the file cannot be read. Returns `line`. */
static char *read_line(const char *path, char *line, int size)
{
    errno = 0;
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

uint64_t host_boot_hash(void)
{
    char text[HOST_NAME_SIZE];
    if (!known_machine && *read_line(BOOT_ID_PATH, text, sizeof text))
        known_machine = hash_text(HASH_START, text);
    return known_machine ? known_machine : hash_text(HASH_START, host_name(text));
}

uint64_t host_hash(const struct local_settings *settings)
{
    char name[HOST_NAME_SIZE];
    return *settings->host_id ? hash_text(HASH_START, settings->host_id)
                              : hash_text(host_boot_hash(), host_name(name));
}

/* Such as "net:[4026531840]", which is unique only under one kernel. */
static uint64_t hash_namespace(const char *path)
{
    char name[64] = "";
    return hash_text(host_boot_hash(), readlink(path, name, sizeof name - 1) > 0 ? name : "");
}

uint64_t host_net_namespace(void)
{
    return hash_namespace("/proc/thread-self/ns/net");
}

/* Containers on one machine may use the same pids, so the host name is hashed too. */
uint64_t host_pid_namespace(void)
{
    char name[HOST_NAME_SIZE];
    return hash_text(hash_namespace("/proc/self/ns/pid"), host_name(name));
}

/* Leaves the letter of the process's state in `state`, or 0 if its file cannot be read. */
static uint64_t read_start(const char *path, char *state)
{
    /* The start time is the twentieth field after the program's name, which may hold spaces. */
    char status[1024];
    const char *field = strrchr(read_line(path, status, sizeof status), ')');
    *state = *(field && field[1] ? field + 2 : "");
    for (int i = 0; field && i < 20; i++)
        field = strchr(field + 1, ' ');
    return field ? strtoull(field + 1, NULL, 10) : 0;
}

static uint64_t own_start(void)
{
    if (known_pid == getpid())
        return known_start;
    char state = 0;
    const uint64_t start = read_start(OWN_STATUS_PATH, &state);
    if (state) {
        known_start = start;
        known_pid = getpid();
    }
    return start;
}

static uint64_t identify(int pid, uint64_t start)
{
    return hash_text(host_pid_namespace(), phrase("%d %" PRIu64, pid, start).text);
}

uint64_t host_process_hash(void)
{
    return identify(getpid(), own_start());
}

muster_status host_prepare(muster_error *error)
{
    /* Each communicator takes several descriptors, and the usual soft limit is only 1024. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < files.rlim_max) {
        files.rlim_cur = files.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &files);
    }
    (void)host_boot_hash();
    if (!known_machine && error_is_shortage(errno))
        return FAIL_ERRNO(error, "cannot read " BOOT_ID_PATH);
    (void)own_start();
    if (known_pid != getpid() && error_is_shortage(errno))
        return FAIL_ERRNO(error, "cannot read " OWN_STATUS_PATH);
    return MUSTER_OK;
}

enum process_state host_process_state(int pid, uint64_t process)
{
    char state = 0;
    if (pid <= 0 || (kill(pid, 0) != 0 && errno == ESRCH))
        return PROCESS_GONE;
    /* A /proc that was mounted for another pid namespace shows other processes. */
    if (read_start(phrase("/proc/%d/stat", (int)getpid()).text, &state) != own_start())
        return PROCESS_HIDDEN;
    const uint64_t found = identify(pid, read_start(phrase("/proc/%d/stat", pid).text, &state));
    if (!state)
        return PROCESS_HIDDEN;
    if (found != process || state == 'Z' || state == 'X')
        return PROCESS_GONE;
    return state == 'T' ? PROCESS_STOPPED : PROCESS_RUNS;
}
