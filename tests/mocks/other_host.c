/*
 * Preloaded, it makes a program see another machine: MOCK_MEMINFO names a file that stands in for
 * /proc/meminfo, and MOCK_HOSTNAME is the host's name.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

FILE *fopen(const char *filename, const char *modes)
{
    FILE *(*const real)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
    const char *meminfo = getenv("MOCK_MEMINFO");
    return real(meminfo && strcmp(filename, "/proc/meminfo") == 0 ? meminfo : filename, modes);
}

int gethostname(char *name, size_t len)
{
    struct utsname real;
    const char *mock = getenv("MOCK_HOSTNAME");
    if (uname(&real) != 0)
        return -1;
    snprintf(name, len, "%s", mock ? mock : real.nodename);
    return 0;
}
