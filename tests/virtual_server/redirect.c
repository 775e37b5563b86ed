/*
 * The functions by which the product learns of its machine. The linker's --wrap sends
 * the product's calls here, and leaves alone those of the real CUDA driver and of MPI.
 * mk/virtual.mk takes the list of functions from this file.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/sizes.h"
#include "tests/virtual_server/machine.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Processes, cgroups and memory stay real, since the limits that they show do apply. */
static bool is_hardware(const char *path)
{
    static const char *const starts[] = {
        "/sys/",       "/proc/cpuinfo",   "/proc/driver/",     "/proc/sys/kernel/random/boot_id",
        "/dev/nvidia", "/dev/infiniband", "/dev/kmsg",         "/var/run/nvidia",
        "/.dockerenv", "/.singularity.d", "/run/.containerenv"};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (starts_with(path, starts[i]))
            return !starts_with(path, "/sys/fs/");
    return false;
}

/* The paths that glob and realpath then return are in the tree, and need no second change. */
static const char *redirect(const char *path, char buffer[PATH_MAX])
{
    if (!is_hardware(path))
        return path;
    const int host = machine_own_host();
    const char *tree = getenv(TREE_VARIABLE);
    if (!tree || snprintf(buffer, PATH_MAX, "%s/%d%s", tree, host, path) >= PATH_MAX)
        machine_refuse("cannot find %s below " TREE_VARIABLE, path);
    return buffer;
}

#define IN_TREE(path) redirect(path, (char[PATH_MAX]){""})

FILE *__wrap_fopen(const char *path, const char *mode)
{
    return fopen(IN_TREE(path), mode);
}

int __wrap_open(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    const bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    const mode_t mode = creates ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return open(IN_TREE(path), flags, mode);
}

/* A device cgroup leaves the files of other GPUs in place, and denies their use. */
int __wrap_access(const char *path, int mode)
{
    const char *name = strstr(path, "/dev/nvidia");
    const char *number = name ? name + strlen("/dev/nvidia") : "";
    if (mode != F_OK && *number >= '0' && *number <= '9' &&
        machine_own_server()->gpus[*number - '0'].hidden) {
        errno = EPERM;
        return -1;
    }
    return access(IN_TREE(path), mode);
}

int __wrap_stat(const char *path, struct stat *status)
{
    return stat(IN_TREE(path), status);
}

DIR *__wrap_opendir(const char *path)
{
    return opendir(IN_TREE(path));
}

int __wrap_glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
    return glob(IN_TREE(pattern), flags, on_error, found);
}

ssize_t __wrap_readlink(const char *path, char *target, size_t size)
{
    return readlink(IN_TREE(path), target, size);
}

char *__wrap_realpath(const char *path, char *resolved)
{
    return realpath(IN_TREE(path), resolved);
}

/* What realpath becomes under _FORTIFY_SOURCE. */
char *__wrap___realpath_chk(const char *path, char *resolved, size_t size)
{
    return size < PATH_MAX ? NULL : __wrap_realpath(path, resolved);
}

int __wrap_gethostname(char *name, size_t size)
{
    snprintf(name, size, "virtual%d", machine_own_host());
    return 0;
}

/* The hosts have different boot ids, and yet they reach each other through loopback. */
uint64_t __wrap_host_net_namespace(void)
{
    return 1;
}

const char *__wrap_getenv(const char *name)
{
    return strcmp(name, "CUDA_VISIBLE_DEVICES") == 0 ? machine_visible_devices() : getenv(name);
}

/* The real machine may lack the profile's NUMA nodes, so memory stays where the kernel puts it. */
long __wrap_syscall(long number, ...)
{
    long words[6];
    va_list arguments;
    va_start(arguments, number);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = va_arg(arguments, long);
    va_end(arguments);
    if (number == SYS_set_mempolicy || number == SYS_mbind)
        return 0;
    return syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

void *__wrap_dlopen(const char *file, int flags)
{
    if (file && (strcmp(file, "libcuda.so.1") == 0 || strcmp(file, NVML_LIBRARY) == 0))
        return dlopen("libvirtual-server.so", flags);

    /* These would use the real machine's NICs and GPUs. No file has the name that dlerror quotes.
     */
    if (file && (starts_with(file, "libibverbs.") || starts_with(file, "libnccl."))) {
        char hidden[PATH_MAX];
        snprintf(hidden, sizeof hidden, "%s: hidden by the virtual server", file);
        return dlopen(hidden, flags);
    }
    return dlopen(file, flags);
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
