/* Each GPU's NICs, on each kind of server. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "common/sizes.h"
#include "tests/topology/servers.h"
#include "transport/net/nic/nic.h"

TestSuite(nic_forecast, .timeout = 30);

/* Frees the server. */
static void require_nics(struct topology *server, const struct local_settings *settings,
                         const uint64_t wanted[8])
{
    uint64_t ports[TOPOLOGY_MAX_GPUS];
    nic_forecast_ports(server, settings, ports);
    for (int gpu = 0; gpu < 8; gpu++)
        cr_assert_eq(ports[gpu], wanted[gpu], "GPU %d has %#lx of: %s", gpu, ports[gpu],
                     topology_describe(server).text);
    free(server);
}

Test(nic_forecast, every_server_uses_its_nearest_fast_nics)
{
    static const uint64_t wanted[][8] = {
        {0x1, 0x2, 0x4, 0x8, 0x10, 0x20, 0x40, 0x80},         /* a100 */
        {0x1, 0x8, 0x10, 0x20, 0x40, 0x200, 0x400, 0x800},    /* h100, and none for storage */
        {1, 1, 1, 1, 1, 1, 1, 1},                             /* h100_one_nic */
        {0x4, 0x8, 0x10, 0x20, 0x40, 0x80, 0x100, 0x200},     /* b200 */
        {0x3, 0xc, 0x30, 0xc0, 0x300, 0xc00, 0x3000, 0xc000}, /* b300 */
        {1, 2, 4, 8},                                         /* gb200 */
        {1, 1, 2, 2},                                         /* mesh4 */
        {1, 1, 2, 2, 4, 4, 8, 8},                             /* cube_mesh */
        {1, 1, 1, 1},                                         /* bridged_pairs */
        {1, 1, 2, 2, 1, 1, 2, 2},                             /* pcie_switches */
        {1, 1},                                               /* rtx_2 */
        {1, 2, 4, 8},                                         /* rtx_4 */
        {0},                                                  /* no_nic */
    };
    for (size_t i = 0; server_names[i]; i++) {
        cr_assert_lt(i, COUNT_OF(wanted));
        require_nics(server_load(server_names[i]), NULL, wanted[i]);
    }
}

Test(nic_forecast, ports_that_a_job_passes_over_are_left_out)
{
    struct topology *server = server_load("rtx_4");
    server->ports[0].down = true;
    server->ports[3].kind = PORT_EFA;
    require_nics(server, NULL, (uint64_t[8]){2, 2, 4, 4});
    require_nics(server_load("rtx_4"), &(struct local_settings){.ib_hca = "^mlx5_2,mlx5_3"},
                 (uint64_t[8]){1, 2, 1, 2});
    require_nics(server_load("rtx_2"), &(struct local_settings){.socket_ifname = "^eth"},
                 (uint64_t[8]){0});

    server = server_load("rtx_4");
    server->ports[3].kind = PORT_ETHERNET;
    require_nics(server, &(struct local_settings){.ib_disable = 1}, (uint64_t[8]){8, 8, 8, 8});
}
