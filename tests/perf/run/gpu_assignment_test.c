/* Which GPU each rank gets, and how much of its memory, on a synthetic server. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"
#include "perf/measure/buffers.h"
#include "perf/run/gpu_assignment.h"
#include "tests/support/temp_folder.h"

TestSuite(perf_gpu_assignment, .timeout = 30, .fini = temp_folder_remove);

/* What the current process sees: `visible` GPUs, from the server's `first_visible`. */
static int visible;
static int first_visible;

static struct rank_info rank_infos[64];
static muster_error error;

static muster_status count(int *gpus, muster_error *reason)
{
    *gpus = visible;
    return visible > 0 ? MUSTER_OK : FAIL(reason, MUSTER_DEVICE, "the driver is broken");
}

static muster_status describe(int device, struct device_info *info, muster_error *reason)
{
    (void)reason;
    cr_assert(device >= 0 && device < visible);
    const uint8_t slot = (uint8_t)(first_visible + device);
    *info = (struct device_info){.uuid = {1, slot}};
    snprintf(info->bus_id, sizeof info->bus_id, "0000:%02x:00", slot);
    return MUSTER_OK;
}

static const struct device_ops server = {.count = count, .describe = describe};

static struct options with_gpus(int threads, int gpus)
{
    return (struct options){
        .threads = threads, .gpus = gpus, .first_gpu = OPTION_UNSET, .min_bandwidth = OPTION_UNSET};
}

/* With `bound`, each process sees GPUs of its own, as under Slurm. */
static muster_status rank_info(struct options options, int processes, int gpus, bool bound)
{
    const int64_t each = options.threads * options.gpus;
    visible = bound ? gpus / processes : gpus;
    for (int process = 0; process < processes; process++) {
        first_visible = bound ? process * visible : 0;
        TRY(gpu_assignment_assign(&options, &server, process, &rank_infos[process * each], &error));
    }
    return gpu_assignment_check(&options, rank_infos, processes, &error);
}

static void require_refusal(muster_status status, const char *words)
{
    cr_assert_neq(status, MUSTER_OK);
    cr_assert_not_null(strstr(error.text, words), "expected \"%s\" in: %s", words, error.text);
}

Test(perf_gpu_assignment, every_way_to_fill_a_server_gives_rank_n_gpu_n)
{
    static const int shapes[][3] = {{1, 1, 8}, {1, 8, 1}, {8, 1, 1}, {2, 2, 2}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        for (int bound = 0; bound <= 1; bound++) {
            cr_assert_eq(rank_info(with_gpus(shapes[i][1], shapes[i][2]), shapes[i][0], 8, bound),
                         MUSTER_OK, "%s", error.text);
            for (int rank = 0; rank < 8; rank++)
                cr_assert_eq(rank_infos[rank].info.uuid[1], rank);
            cr_assert_eq(gpu_assignment_max_ranks_on_device(rank_infos, 8), 1);
        }
    }
}

Test(perf_gpu_assignment, a_missing_gpu_is_a_fault)
{
    require_refusal(rank_info(with_gpus(1, 8), 1, 7, false), "1 process x -g 8 needs 8 GPUs");
    require_refusal(rank_info(with_gpus(1, 1), 8, 7, false),
                    "which has 7. Unless a GPU is missing");
}

Test(perf_gpu_assignment, eight_processes_with_eight_gpus_each_get_the_corrected_command)
{
    require_refusal(rank_info(with_gpus(1, 8), 8, 8, false), "8 processes x -g 8 need 64 GPUs");
    cr_assert_not_null(strstr(error.text, "use mpirun -np 8 and -g 1"), "%s", error.text);
}

Test(perf_gpu_assignment, oversubscribed_ranks_go_round_the_gpus)
{
    struct options options = with_gpus(1, 2);
    options.oversubscribe = true;
    cr_assert_eq(rank_info(options, 4, 3, false), MUSTER_OK, "%s", error.text);
    for (int rank = 0; rank < 8; rank++)
        cr_assert_eq(rank_infos[rank].device, rank % 3);
    cr_assert_eq(gpu_assignment_ranks_on_device(rank_infos, 8, &rank_infos[2]), 2);
    cr_assert_eq(gpu_assignment_max_ranks_on_device(rank_infos, 8), 3);
}

Test(perf_gpu_assignment, the_first_gpu_can_be_named)
{
    struct options options = with_gpus(1, 2);
    options.first_gpu = 6;
    cr_assert_eq(rank_info(options, 1, 8, false), MUSTER_OK, "%s", error.text);
    cr_assert(rank_infos[0].device == 6 && rank_infos[1].device == 7);
    require_refusal(rank_info(options, 2, 8, false),
                    "ranks 0 and 2 would share the GPU at 0000:06:00");
    require_refusal(rank_info(options, 1, 7, false), "NCCL_TESTS_DEVICE=6 asks for GPU 7");
}

Test(perf_gpu_assignment, each_host_is_counted_by_itself)
{
    const struct options options = with_gpus(1, 1);
    visible = 2;
    for (int rank = 0; rank < 5; rank++) {
        cr_assert_eq(gpu_assignment_assign(&options, &server, rank / 2, &rank_infos[rank], &error),
                     MUSTER_OK);
        rank_infos[rank].machine = rank % 2;
        snprintf(rank_infos[rank].host, sizeof rank_infos[rank].host, "host%d", rank % 2);
    }
    cr_assert_eq(gpu_assignment_check(&options, rank_infos, 3, &error), MUSTER_OK, "%s",
                 error.text);
    cr_assert_eq(gpu_assignment_max_ranks_on_device(rank_infos, 4), 1);
    require_refusal(gpu_assignment_check(&options, rank_infos, 5, &error),
                    "3 processes x -g 1 need 3 GPUs on host0, which has 2");
    rank_infos[1].machine = 0;
    require_refusal(gpu_assignment_check(&options, rank_infos, 2, &error),
                    "ranks 0 and 1 would share");
}

Test(perf_gpu_assignment, host_memory_is_chosen_only_where_nothing_speaks_of_a_gpu)
{
    struct options options = with_gpus(1, 1);
    const struct device_ops *chosen = NULL;
    visible = 1;
    cr_assert_eq(gpu_assignment_choose_device_with(&options, &server, NULL, &chosen, &error),
                 MUSTER_OK);
    cr_assert_eq(chosen, &server);
    visible = 0;
    cr_assert_eq(gpu_assignment_choose_device_with(&options, &server, NULL, &chosen, &error),
                 MUSTER_OK);
    cr_assert_eq(chosen, &device_host);

    require_refusal(gpu_assignment_choose_device_with(&options, &server, "a GPU", &chosen, &error),
                    "is broken");
    require_refusal(gpu_assignment_choose_device_with(&options, NULL, "a GPU", &chosen, &error),
                    "has no CUDA");
    options.engine = ENGINE_MPI;
    require_refusal(gpu_assignment_choose_device_with(&options, &server, "a GPU", &chosen, &error),
                    "tests no GPU");
}

Test(perf_gpu_assignment, a_gpu_without_a_driver_shows_on_the_pci_bus)
{
    temp_folder_write("sys/bus/pci/devices/0000:01:00.0/vendor", "0x1a03\n");
    temp_folder_write("sys/bus/pci/devices/0000:01:00.0/class", "0x030000\n");
    temp_folder_write("sys/bus/pci/devices/0000:02:00.0/vendor", "0x10de\n");
    temp_folder_write("sys/bus/pci/devices/0000:02:00.0/class", "0x060400\n");
    cr_assert_null(gpu_assignment_find_gpu_evidence(temp_folder_path()));
    temp_folder_write("sys/bus/pci/devices/0000:02:00.0/class", "0x030200\n");
    cr_assert_str_eq(gpu_assignment_find_gpu_evidence(temp_folder_path()),
                     "an NVIDIA GPU on its PCI bus");
}

Test(perf_gpu_assignment, a_driver_shows_though_its_gpus_have_fallen_off_the_bus)
{
    temp_folder_write("proc/driver/nvidia/version", "");
    cr_assert_str_eq(gpu_assignment_find_gpu_evidence(temp_folder_path()), "the NVIDIA driver");
}

Test(perf_gpu_assignment, ranks_divide_the_memory_that_they_share)
{
    cr_assert_eq(buffers_limit(80 * GIB + 512 * MIB, 1, true), 40 * GIB - 8192);
    cr_assert_eq(buffers_limit(68 * GIB, 8, true), 4 * GIB - 8192);
    cr_assert_eq(buffers_limit(64 * GIB, 8, false), 2 * GIB - 8192);
    cr_assert_eq(buffers_limit(1000, 8, true), 0);
}
