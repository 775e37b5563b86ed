/*
 * How much host memory a process may still take. /proc/meminfo describes the machine, not the
 * container or Slurm job, and the kernel kills a process that outgrows any group above it.
 */
#include "common/cgroup.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"

/* A cgroup's file, and the first word of the wanted line in it; "" for a file of one number. */
struct cgroup_value {
    const char *file;
    const char *key;
};

struct hierarchy {
    const char *filesystem;
    const char *controller; /* as /proc/self/cgroup lists it */
    struct cgroup_value limits[2];
    struct cgroup_value usage;
    /* File pages, which the kernel drops before it kills; not tmpfs. */
    struct cgroup_value cache[2];
};

static const struct hierarchy hierarchies[] = {
    {
        .filesystem = "cgroup2",
        .controller = "",
        /* Above memory.high a process survives, but is throttled too much for any timing. */
        .limits = {{"memory.max", ""}, {"memory.high", ""}},
        .usage = {"memory.current", ""},
        .cache = {{"memory.stat", "active_file "}, {"memory.stat", "inactive_file "}},
    },
    {
        .filesystem = "cgroup",
        .controller = "memory",
        /* The second limit includes the groups above the part that a container can see. */
        .limits = {{"memory.limit_in_bytes", ""}, {"memory.stat", "hierarchical_memory_limit "}},
        .usage = {"memory.usage_in_bytes", ""},
        .cache = {{"memory.stat", "total_active_file "}, {"memory.stat", "total_inactive_file "}},
    },
};

/* The errno of a file that exists and could not be opened, which must not count as "no limit". */
static _Thread_local int shortage;

static FILE *open_in(const char *folder, const char *file)
{
    char path[PATH_MAX];
    const int length = snprintf(path, sizeof path, "%s/%s", folder, file);
    errno = 0;
    FILE *opened = length < (int)sizeof path ? fopen(path, "re") : NULL;
    if (!opened && error_is_shortage(errno))
        shortage = errno;
    return opened;
}

/* Gives `otherwise` for a missing file or line, and for "max". */
static uint64_t read_number(const char *folder, struct cgroup_value source, uint64_t otherwise)
{
    FILE *file = open_in(folder, source.file);
    if (!file)
        return otherwise;
    const size_t length = strlen(source.key);
    char line[256];
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, source.key, length) == 0;
    fclose(file);
    if (!found)
        return otherwise;
    char *rest = NULL;
    const uint64_t number = strtoull(line + length, &rest, 10);
    return rest == line + length ? otherwise : number;
}

static uint64_t available_in_group(const struct hierarchy *hierarchy, const char *folder)
{
    const uint64_t limit = size_min(read_number(folder, hierarchy->limits[0], UINT64_MAX),
                                    read_number(folder, hierarchy->limits[1], UINT64_MAX));
    const uint64_t usage = read_number(folder, hierarchy->usage, 0);
    const uint64_t cache =
        read_number(folder, hierarchy->cache[0], 0) + read_number(folder, hierarchy->cache[1], 0);
    const uint64_t held = usage - size_min(usage, cache);
    return limit - size_min(limit, held);
}

static bool list_contains(char *list, const char *word)
{
    for (const char *item; (item = strsep(&list, ",\n"));)
        if (strcmp(item, word) == 0)
            return true;
    return false;
}

/* Lines of /proc/self/cgroup read "number:controllers:path". */
static bool find_group(const char *root, const struct hierarchy *hierarchy, char group[PATH_MAX])
{
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return false;
    char line[PATH_MAX];
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) {
        char *rest = line;
        (void)strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        found = rest && list_contains(controllers, hierarchy->controller);
        if (found)
            snprintf(group, PATH_MAX, "%s", strsep(&rest, "\n"));
    }
    fclose(file);
    return found;
}

/* A mount shows only the hierarchy below `top`. In a container, `top` is the container's group. */
static uint64_t available_in_mount(const char *root, const struct hierarchy *hierarchy,
                                   const char *group, const char *top, const char *mount)
{
    const size_t shared = strcmp(top, "/") == 0 ? 0 : strlen(top);
    const bool below = strncmp(group, top, shared) == 0 && group[shared] == '/';
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s%s%s", root, mount, below ? group + shared : "") >=
        (int)sizeof folder)
        return UINT64_MAX;

    char *path = folder + strlen(root) + strlen(mount);
    uint64_t available = available_in_group(hierarchy, folder);
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        available = size_min(available, available_in_group(hierarchy, folder));
    }
    return available;
}

/* Lines of mountinfo read "id parent device top mount options... - filesystem source options". */
static uint64_t available_in_hierarchy(const char *root, const struct hierarchy *hierarchy)
{
    char group[PATH_MAX];
    FILE *file = find_group(root, hierarchy, group) ? open_in(root, "proc/self/mountinfo") : NULL;
    if (!file)
        return UINT64_MAX;
    uint64_t available = UINT64_MAX;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        char top[1024];
        char mount[1024];
        char filesystem[16];
        char options[256];
        const char *tail = strstr(line, " - ");
        if (!tail || sscanf(line, "%*s %*s %*s %1023s %1023s", top, mount) != 2 ||
            sscanf(tail, " - %15s %*s %255s", filesystem, options) != 2)
            continue;
        if (strcmp(filesystem, hierarchy->filesystem) == 0 &&
            (!*hierarchy->controller || list_contains(options, hierarchy->controller)))
            available = size_min(available, available_in_mount(root, hierarchy, group, top, mount));
    }
    fclose(file);
    return available;
}

muster_status cgroup_available(const char *root, uint64_t *bytes, muster_error *error)
{
    shortage = 0;
    const uint64_t kibibytes =
        read_number(root, (struct cgroup_value){"proc/meminfo", "MemAvailable:"}, UINT64_MAX);
    if (kibibytes == UINT64_MAX && !shortage)
        return FAIL(error, MUSTER_SYSTEM, "cannot read MemAvailable in %s/proc/meminfo", root);
    *bytes = kibibytes * KIB;
    for (size_t i = 0; i < COUNT_OF(hierarchies); i++)
        *bytes = size_min(*bytes, available_in_hierarchy(root, &hierarchies[i]));
    errno = shortage;
    return shortage ? FAIL_ERRNO(error, "cannot find out how much memory is available") : MUSTER_OK;
}
