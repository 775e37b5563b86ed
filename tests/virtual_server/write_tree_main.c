/* write_tree: writes the files of each host of the virtual server, in a folder for each host. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/check.h"
#include "tests/virtual_server/machine.h"

/* The nodes divide the cores that this process may really use, so that binding to them works. */
static void write_cores(int node, int nodes)
{
    cpu_set_t allowed;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    const int count = CPU_COUNT(&allowed);
    uint32_t words[CPU_SETSIZE / 32] = {0};
    for (int core = 0, seen = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &allowed) && (count < nodes || seen++ * nodes / count == node))
            words[core / 32] |= 1U << core % 32;

    char file[64], text[sizeof words / sizeof *words * sizeof "00000000,"] = "";
    for (int i = CPU_SETSIZE / 32 - 1; i >= 0; i--)
        snprintf(text + strlen(text), sizeof "00000000,", "%08x%c", words[i], i ? ',' : '\n');
    snprintf(file, sizeof file, "sys/devices/system/node/node%d/cpumap", node);
    temp_folder_write(file, text);
}

static void write_host(int host)
{
    const struct fake_server *server = machine_build(host);
    const char *folder = fake_sysfs(server);
    char text[64];
    fake_sysfs_add_counters(server);
    for (int node = 0; node < server->nodes; node++)
        write_cores(node, server->nodes);
    temp_folder_write("dev/nvidiactl", "");
    for (int i = 0; i < server->gpu_count; i++) {
        snprintf(text, sizeof text, "dev/nvidia%d", i);
        if (!server->gpus[i].device->absent)
            temp_folder_write(text, "");
    }
    snprintf(text, sizeof text, "%08x-0000-4000-8000-000000000000\n", host);
    temp_folder_write("proc/sys/kernel/random/boot_id", text);
    snprintf(text, sizeof text, "%d", host);
    CHECK(rename(folder, text) == 0);
}

int main(void)
{
    const int hosts = machine_host_count();
    const char *tree = getenv(TREE_VARIABLE);
    CHECK(tree && chdir(tree) == 0);
    temp_folder_parent = ".";
    for (int host = 0; host < hosts; host++)
        write_host(host);
    return 0;
}
