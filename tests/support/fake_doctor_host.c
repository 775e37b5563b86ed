/* CUDA, the interfaces and the limits of a fake server. */
#include "tests/support/fake_doctor_host.h"

#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/settings/name_filter.h"

static const struct fake_server *server;

static int cuda_init(unsigned flags)
{
    return flags ? 1 : server->cuda_result;
}

static int cuda_version(int *version)
{
    *version = server->cuda_version;
    return 0;
}

static int cuda_count(int *count)
{
    *count = server->gpu_count - server->cuda_lacks;
    return 0;
}

static int cuda_attribute(int *value, int attribute, int device)
{
    enum { RDMA = 116, DMA_BUF = 124 };
    *value = attribute == DMA_BUF
                 ? !server->closed_driver
                 : attribute == RDMA && !strstr(server->gpus[device].name, "GeForce");
    return 0;
}

static muster_status interfaces(const struct local_settings *settings, struct ip_interface *found,
                                int *count, muster_error *error)
{
    static const struct ip_interface all[] = {
        {.name = "eth0", .address = {4, 24, {192, 0, 2, 7}}},
        {.name = "docker0", .address = {4, 16, {172, 17, 0, 1}}, .last_resort = true}};
    const char *filter = settings->socket_ifname;
    *count = 0;
    for (int i = 0; i < 2; i++) {
        found[*count] = all[i];
        found[*count].last_resort &= !name_filter_lists(filter, all[i].name, -1);
        *count += name_filter_allows(filter, all[i].name, -1);
    }
    return *count ? MUSTER_OK : FAIL(error, MUSTER_INVALID, "no interface matches");
}

struct doctor_host fake_doctor_host(void)
{
    static const struct cuda_calls cuda = {cuda_init, cuda_version, cuda_count, cuda_attribute};
    return (struct doctor_host){.cuda = &cuda,
                                .interfaces = interfaces,
                                .build_cuda_version = 13000,
                                .cores = 112,
                                .lockable_bytes = UINT64_MAX,
                                .open_files = 1 << 20,
                                .shared_memory_bytes = UINT64_MAX,
                                .timeout_ns = 30 * NS_PER_S};
}

void fake_doctor_host_set_server(struct doctor_host *host, const struct fake_server *shown)
{
    server = shown;
    host->root = fake_sysfs_update(server);
    host->nvml = fake_nvml(server);
    host->verbs = fake_doctor_host_verbs ? fake_doctor_host_verbs(server) : NULL;
}
