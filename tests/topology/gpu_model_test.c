/* Finding a GPU's model, and giving a faulty server the links of a healthy one. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "tests/topology/servers.h"
#include "topology/gpu_model.h"
#include "topology/sources.h"

TestSuite(topology_models, .timeout = 30);

Test(topology_models, the_drivers_name_and_the_pci_id_give_the_same_model)
{
    static const struct {
        uint16_t product;
        const char *name, *model;
    } cases[] = {
        {0x1db5, "Tesla V100-SXM2-32GB", "V100"},
        {0x20b0, "A100-SXM4-40GB", "A100"},
        {0x20b3, "NVIDIA A100-SXM-64GB", "A100"},
        {0x20b5, "NVIDIA A100 80GB PCIe", "A100 PCIe"},
        {0x20f1, "NVIDIA A100-PCIE-40GB", "A100 PCIe"},
        {0x20f5, "NVIDIA A800 80GB PCIe LC", "A800 PCIe"},
        {0x20f6, "NVIDIA A800 40GB Active", "A800 PCIe"},
        {0x20b7, "NVIDIA A30", "A30"},
        {0x2237, "NVIDIA A10G", "A10"},
        {0x2204, "NVIDIA GeForce RTX 3090", "RTX 3090"},
        {0x2684, "NVIDIA GeForce RTX 4090", "RTX 4090"},
        {0x2b8c, "NVIDIA GeForce RTX 5090 D v2", "RTX 5090"},
        {0x27b8, "NVIDIA L4", "L4"},
        {0x26b9, "NVIDIA L40S", "L40S"},
        {0x2330, "NVIDIA H100 80GB HBM3", "H100"},
        {0x2339, "NVIDIA H100", "H100"},
        {0x2331, "NVIDIA H100 PCIe", "H100 PCIe"},
        {0x2321, "NVIDIA H100 NVL", "H100 NVL"},
        {0x2322, "NVIDIA H800 PCIe", "H800 PCIe"},
        {0x233a, "NVIDIA H800 NVL", "H800 NVL"},
        {0x232c, "NVIDIA H20-3e", "H20"},
        {0x230e, "NVIDIA H20 NVL16", "H20 NVL16"},
        {0x2335, "NVIDIA H200", "H200"},
        {0x2342, "NVIDIA GH200 120GB", "GH200"},
        {0x2348, "NVIDIA GH200 144G HBM3e", "GH200"},
        {0x2909, "NVIDIA B200", "B200"},
        {0x2941, "NVIDIA GB200", "GB200"},
        {0x3182, "NVIDIA B300 SXM6 AC", "B300"},
        {0x31c3, "NVIDIA GB300", "GB300"},
        {0x2bb4, "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX PRO 6000"},
        {0x2bb5, "NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX PRO 6000"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct gpu_model *model = gpu_model_of_name(cases[i].name);
        cr_assert(model && model == gpu_model_of(cases[i].product), "%s", cases[i].name);
        cr_assert_str_eq(model->name, cases[i].model);
        cr_assert_eq(gpu_model_of_name(model->name), model);
        cr_assert_eq(gpu_model_has_mnnvl(model), strncmp(model->name, "GB", 2) == 0);
    }
}

Test(topology_models, a_name_that_may_have_other_links_gives_no_model)
{
    const char *const names[] = {NULL,
                                 "",
                                 "NVIDIA",
                                 "NVIDIA Graphics Device",
                                 "A100 80GB",
                                 "Tesla V100-PCIE-16GB",
                                 "NVIDIA GeForce RTX 4090 Laptop GPU",
                                 "NVIDIA H100 80GB HBM3 MIG 1g.10gb",
                                 "GRID A100-4C",
                                 "NVIDIA H1000",
                                 "H100 H200",
                                 "AMD Instinct MI300X"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        cr_assert_null(gpu_model_of_name(names[i]), "%s", names[i]);
}

static void lose_a_link(struct topology *server, int index)
{
    struct gpu *gpu = &server->gpus[index];
    gpu->switch_links -= gpu->switch_links > 0;
    for (int peer = 0; peer < server->gpu_count; peer++) {
        if (gpu->peer_links[peer]) {
            gpu->peer_links[peer]--;
            server->gpus[peer].peer_links[index]--;
            return;
        }
    }
}

static void hide(struct topology *server, int index)
{
    server->gpus[index] = (struct gpu){.device = server->gpus[index].device, .hidden = true};
}

static void change_clique(struct topology *server, int index)
{
    server->gpus[index].fabric.clique++;
}

Test(topology_models, a_faulty_server_is_restored_to_the_paths_of_a_healthy_one)
{
    void (*const faults[])(struct topology *, int) = {lose_a_link, hide, change_clique};
    for (const char *const *name = server_names; *name; name++) {
        struct topology *healthy = server_load(*name), *faulty = server_load(*name);
        for (size_t i = 0; i < COUNT_OF(faults) * healthy->gpu_count; i++) {
            *faulty = *healthy;
            faults[i % COUNT_OF(faults)](faulty, (int)(i / COUNT_OF(faults)));
            cr_assert(topology_restore_nominal_links(faulty), "%s %zu", *name, i);
            for (int a = 0; a < healthy->gpu_count; a++)
                for (int b = 0; b < a; b++)
                    if (server_gpu_path(faulty, a, b).nvlink_gbps !=
                            server_gpu_path(healthy, a, b).nvlink_gbps ||
                        server_gpu_path(faulty, a, b).switched !=
                            server_gpu_path(healthy, a, b).switched)
                        cr_assert_fail("%s, fault %zu, GPUs %d and %d", *name, i, a, b);
        }
        free(healthy);
        free(faulty);
    }
}

Test(topology_models, four_gpus_of_a_board_of_eight_are_switched_if_any_one_says_so)
{
    struct topology *guest = server_load("h100");
    guest->gpu_count = 4;
    for (int i = 0; i < 3; i++)
        hide(guest, i);
    struct topology *assumed = malloc(sizeof *assumed);
    *assumed = *guest;
    cr_assert(topology_restore_nominal_links(guest));
    cr_assert_eq(topology_assume_gpu_model(assumed, NULL, NULL), MUSTER_OK);
    cr_assert(server_gpu_path(guest, 0, 1).switched && server_gpu_path(guest, 0, 1).nvlinks == 18);
    cr_assert(server_gpu_path(assumed, 0, 1).switched);
    free(guest);
    free(assumed);
}

Test(topology_models, a_board_of_four_that_has_lost_a_gpu_is_still_a_mesh)
{
    struct topology *board = server_load("mesh4");
    board->gpu_count = 3;
    cr_assert(topology_restore_nominal_links(board));
    cr_assert(!server_gpu_path(board, 0, 1).switched && server_gpu_path(board, 0, 1).nvlinks == 6);
    free(board);
}

Test(topology_models, the_healthy_links_of_an_unlisted_model_are_not_known)
{
    struct topology *server = server_load("h100");
    server->devices[server->gpus[5].device].product = 0xfff0;
    strcpy(server->gpus[5].name, "NVIDIA Graphics Device");
    cr_assert_not(topology_restore_nominal_links(server));
    free(server);
}
