/* Reading the kernel's files. */
#include "topology/probe/sysfs.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/format.h"
#include "topology/builder.h"
#include "topology/gpu_model.h"

const char *sysfs_line(char *text, size_t size, const char *path, ...)
{
    char whole[PATH_MAX];
    FORMAT_INTO(whole, path);
    FILE *file = fopen(whole, "re");
    if (!file || !fgets(text, (int)size, file))
        text[0] = '\0';
    if (file)
        fclose(file);
    text[strcspn(text, "\n")] = '\0';
    return text;
}

long sysfs_number(long otherwise, const char *path, ...)
{
    char whole[PATH_MAX], text[64], *end = NULL;
    FORMAT_INTO(whole, path);
    const long number = strtol(sysfs_line(text, sizeof text, "%s", whole), &end, 0);
    return end == text ? otherwise : number;
}

bool sysfs_exists(const char *path, ...)
{
    char whole[PATH_MAX];
    FORMAT_INTO(whole, path);
    return access(whole, F_OK) == 0;
}

static int compare_paths(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

glob_t sysfs_list(const char *pattern, ...)
{
    char whole[PATH_MAX];
    glob_t found = {0};
    FORMAT_INTO(whole, pattern);
    if (glob(whole, GLOB_NOSORT, NULL, &found) == 0)
        qsort(found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, compare_paths);
    return found;
}

void sysfs_pci_function(const char *path, char bus[BUS_ID_SIZE])
{
    char real[PATH_MAX], *rest = NULL;
    bus[0] = '\0';
    if (realpath(path, real))
        for (const char *name = strtok_r(real, "/", &rest); name; name = strtok_r(NULL, "/", &rest))
            bus_id_parse(name, bus);
}

/* sysfs has it as "400 Gb/sec (4X NDR)", also for speeds that are newer than verbs.h. */
uint32_t sysfs_port_mbps(const char *device, int number)
{
    const long gbps = sysfs_number(0, "%s/ports/%d/rate", device, number);
    return gbps > 0 && gbps < UINT32_MAX / 1000 ? (uint32_t)gbps * 1000 : 0;
}

static bool is_physical_function(const char *folder)
{
    return sysfs_exists("%s", folder) && !sysfs_exists("%s/physfn", folder);
}

int sysfs_card_functions(const char *device)
{
    char link[PATH_MAX], folder[PATH_MAX];
    snprintf(link, sizeof link, "%s/device", device);
    char *dot = realpath(link, folder) ? strrchr(folder, '.') : NULL;
    if (!dot || strlen(dot) != 2 || !is_physical_function(folder))
        return 0;
    int count = 0;
    for (dot[1] = '0'; dot[1] <= '7'; dot[1]++)
        count += is_physical_function(folder);
    return count;
}

bool sysfs_is_rdma_card(const char *folder)
{
    const long class = sysfs_number(0, "%s/class", folder) >> 8;
    return sysfs_number(0, "%s/vendor", folder) == VENDOR_MELLANOX &&
           is_physical_function(folder) &&
           (class == CLASS_INFINIBAND ||
            (class == CLASS_ETHERNET && !sysfs_exists("%s/driver", folder)));
}

static bool host_has_efa(const char *device)
{
    const char *slash = strrchr(device, '/');
    const int length = slash ? (int)(slash - device) : 0;
    bool found = false;
    glob_t devices = sysfs_list("%.*s/*", length, device);
    for (size_t i = 0; i < devices.gl_pathc; i++)
        found |= sysfs_number(0, "%s/device/vendor", devices.gl_pathv[i]) == VENDOR_AMAZON;
    globfree(&devices);
    return found;
}

/*
 * Blackwell's boards manage their NVSwitches through a ConnectX of four InfiniBand functions. Its
 * proper mark, SW_MNG in its product data, takes root to read. AWS's guests get the functions one
 * by one, and have no other InfiniBand.
 */
bool sysfs_port_manages_switches(const char *device, int number)
{
    char layer[32];
    sysfs_line(layer, sizeof layer, "%s/ports/%d/link_layer", device, number);
    return strcmp(layer, "InfiniBand") == 0 && sysfs_port_mbps(device, number) <= 100000 &&
           sysfs_number(0, "%s/device/vendor", device) != VENDOR_AMAZON &&
           (sysfs_card_functions(device) == 4 || host_has_efa(device));
}

bool sysfs_is_virtual(const char *root)
{
    char text[8192] = "";
    snprintf(text, sizeof text, "%s/proc/cpuinfo", root);
    FILE *file = fopen(text, "re");
    text[file ? fread(text, 1, sizeof text - 1, file) : 0] = '\0';
    if (file)
        fclose(file);
    if (strstr(text, " hypervisor"))
        return true;

    /* Arm has no such flag. */
    return strstr(sysfs_line(text, sizeof text, "%s/sys/class/dmi/id/product_name", root),
                  "Virtual") ||
           strstr(sysfs_line(text, sizeof text, "%s/sys/class/dmi/id/sys_vendor", root), "QEMU");
}
