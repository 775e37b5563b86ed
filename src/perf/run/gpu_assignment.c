/*
 * Which device each rank gets. Ordinals mean nothing between processes, since a launcher may show
 * each its own GPUs; so every process picks from what it sees, and UUIDs reveal any overlap.
 */
#include "perf/run/gpu_assignment.h"

#include <dirent.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/host.h"
#include "common/parse.h"
#include "common/sizes.h"

enum { PCI_VENDOR_NVIDIA = 0x10de, PCI_CLASS_DISPLAY = 0x03 };

static unsigned long read_pci_field(const char *folder, const char *device, const char *field)
{
    char path[2 * PATH_MAX];
    char line[32] = "";
    snprintf(path, sizeof path, "%s/%s/%s", folder, device, field);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    const bool filled = fgets(line, sizeof line, file) != NULL;
    fclose(file);
    return filled ? strtoul(line, NULL, 16) : 0;
}

static bool pci_bus_has_gpu(const char *root)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/sys/bus/pci/devices", root);
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(folder));)
        found = read_pci_field(path, entry->d_name, "vendor") == PCI_VENDOR_NVIDIA &&
                read_pci_field(path, entry->d_name, "class") >> 16 == PCI_CLASS_DISPLAY;
    closedir(folder);
    return found;
}

const char *gpu_assignment_find_gpu_evidence(const char *root)
{
    if (pci_bus_has_gpu(root))
        return "an NVIDIA GPU on its PCI bus";
    /* A sandbox may show only one of these. */
    static const char *const traces[] = {"proc/driver/nvidia", "sys/module/nvidia",
                                         "dev/nvidiactl"};
    for (size_t i = 0; i < COUNT_OF(traces); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", root, traces[i]);
        if (access(path, F_OK) == 0)
            return "the NVIDIA driver";
    }
    return NULL;
}

static muster_status count_gpus(const struct device_ops *gpu, int *count, muster_error *error)
{
    if (!gpu)
        return FAIL(error, MUSTER_UNSUPPORTED, "this build has no CUDA");
    TRY(gpu->count(count, error));
    return *count > 0 ? MUSTER_OK : FAIL(error, MUSTER_DEVICE, "CUDA finds no GPU");
}

muster_status gpu_assignment_choose_device_with(const struct options *options,
                                                const struct device_ops *gpu, const char *evidence,
                                                const struct device_ops **chosen,
                                                muster_error *error)
{
    static const char remedy[] = "--device cpu measures host memory";
    *chosen = &device_host;
    if (options->device == DEVICE_CPU)
        return MUSTER_OK;

    int count = 0;
    muster_error reason;
    const muster_status status = count_gpus(gpu, &count, &reason);
    const bool gated = options->min_bandwidth >= 0;
    if (options->engine == ENGINE_MPI && (status == MUSTER_OK || evidence || gated))
        return FAIL(error, MUSTER_INVALID,
                    "--engine mpi tests no GPU; with a GPU or a gate, confirm with --device cpu");
    if (status == MUSTER_OK) {
        *chosen = gpu;
        return MUSTER_OK;
    }
    if (options->device == DEVICE_GPU || options->engine == ENGINE_NCCL)
        return FAIL(error, status, "no usable GPU: %s", reason.text);
    if (evidence)
        return FAIL(error, status, "this machine has %s, but no usable GPU: %s; %s", evidence,
                    reason.text, remedy);
    if (gated)
        return FAIL(error, status, "NCCL_TESTS_MIN_BW is set, but there is no usable GPU: %s; %s",
                    reason.text, remedy);
    return MUSTER_OK;
}

muster_status gpu_assignment_choose_device(const struct options *options,
                                           const struct device_ops **chosen, muster_error *error)
{
    const char *evidence = gpu_assignment_find_gpu_evidence("");
    if (!evidence && options->device == DEVICE_AUTO && dlopen("libcuda.so.1", RTLD_LAZY))
        evidence = "the NVIDIA driver's library";
    return gpu_assignment_choose_device_with(options, &device_cuda, evidence, chosen, error);
}

muster_status gpu_assignment_assign(const struct options *options, const struct device_ops *device,
                                    int process, struct rank_info *rank_infos, muster_error *error)
{
    const int ranks = (int)(options->threads * options->gpus);
    const bool on_gpu = device != &device_host;
    struct rank_info rank_info = {.machine = host_boot_hash(),
                                  .net_namespace = host_net_namespace(),
                                  .pid = getpid(),
                                  .device = MUSTER_HOST};
    host_name(rank_info.host);
    TRY(device->count(&rank_info.visible, error));

    int first = process * ranks;
    if (on_gpu && options->first_gpu != OPTION_UNSET) {
        first = (int)options->first_gpu;
        const int last = options->oversubscribe ? first : first + ranks - 1;
        if (last >= rank_info.visible)
            return FAIL(error, MUSTER_DEVICE,
                        "NCCL_TESTS_DEVICE=%d asks for GPU %d, but the last on %s is %d", first,
                        last, rank_info.host, rank_info.visible - 1);
    }
    for (int i = 0; i < ranks; i++) {
        if (on_gpu)
            rank_info.device = (first + i) % rank_info.visible;
        TRY(device->describe(rank_info.device, &rank_info.info, error));
        rank_infos[i] = rank_info;
    }
    return MUSTER_OK;
}

static bool share_memory(const struct rank_info *a, const struct rank_info *b)
{
    return a->machine == b->machine && memcmp(a->info.uuid, b->info.uuid, sizeof a->info.uuid) == 0;
}

int gpu_assignment_ranks_on_device(const struct rank_info *rank_infos, int count,
                                   const struct rank_info *rank_info)
{
    int ranks_on_device = 0;
    for (int i = 0; i < count; i++)
        ranks_on_device += share_memory(&rank_infos[i], rank_info);
    return ranks_on_device;
}

int gpu_assignment_max_ranks_on_device(const struct rank_info *rank_infos, int count)
{
    int most = 0;
    for (int i = 0; i < count; i++) {
        const int ranks_on_device =
            gpu_assignment_ranks_on_device(rank_infos, count, &rank_infos[i]);
        most = ranks_on_device > most ? ranks_on_device : most;
    }
    return most;
}

/* `alone` if the job has no other host. */
static muster_status refuse_shortage(const struct options *options, const char *host, int processes,
                                     int gpus, bool alone, muster_error *error)
{
    const int64_t each = options->threads * options->gpus;
    char threads[32] = "";
    char remedy[96] = "Unless a GPU is missing, run fewer ranks, or give --oversubscribe";
    if (options->threads > 1)
        snprintf(threads, sizeof threads, "-t %" PRId64 " x ", options->threads);
    if (processes > 1 && each > 1 && processes <= gpus)
        snprintf(remedy, sizeof remedy, "With one process per GPU, use mpirun %s %d and %s-g 1",
                 alone ? "-np" : "-N", gpus, options->threads > 1 ? "-t 1 " : "");
    return FAIL(error, MUSTER_DEVICE,
                "%d %s x %s-g %" PRId64 " need%s %" PRId64 " GPUs on %s, which has %d. %s",
                processes, processes > 1 ? "processes" : "process", threads, options->gpus,
                processes > 1 ? "" : "s", processes * each, host, gpus, remedy);
}

muster_status gpu_assignment_check(const struct options *options,
                                   const struct rank_info *rank_infos, int processes,
                                   muster_error *error)
{
    if (options->oversubscribe || rank_infos[0].device == MUSTER_HOST)
        return MUSTER_OK;
    const int each = (int)(options->threads * options->gpus);
    const int ranks = processes * each;
    int repeater = 0;
    while (repeater < ranks &&
           gpu_assignment_ranks_on_device(rank_infos, repeater, &rank_infos[repeater]) == 0)
        repeater++;
    if (repeater == ranks)
        return MUSTER_OK;

    int neighbours = 0;
    int used = 0;
    for (int rank = 0; rank < ranks; rank++) {
        if (rank_infos[rank].machine != rank_infos[repeater].machine)
            continue;
        neighbours++;
        used += gpu_assignment_ranks_on_device(rank_infos, rank, &rank_infos[rank]) == 0;
    }
    const int gpus = used > rank_infos[repeater].visible ? used : rank_infos[repeater].visible;
    if (gpus < neighbours)
        return refuse_shortage(options, rank_infos[repeater].host, neighbours / each, gpus,
                               neighbours == ranks, error);
    int owner = 0;
    while (!share_memory(&rank_infos[owner], &rank_infos[repeater]))
        owner++;
    return FAIL(error, MUSTER_DEVICE,
                "ranks %d and %d would share the GPU at %s; check NCCL_TESTS_DEVICE and "
                "CUDA_VISIBLE_DEVICES, or give --oversubscribe",
                owner, repeater, rank_infos[owner].info.bus_id);
}

int gpu_assignment_nccl_max_ctas(const struct options *options, const struct rank_info *rank_infos,
                                 int ranks)
{
    const char *text = parse_environment("NCCL_MAX_CTAS");
    int64_t blocks = 0;
    if (text && options->engine == ENGINE_NCCL && options->oversubscribe &&
        rank_infos[0].device != MUSTER_HOST &&
        gpu_assignment_max_ranks_on_device(rank_infos, ranks) > 1)
        (void)parse_integer("", text, 1, INT16_MAX, &blocks, NULL);
    return (int)blocks;
}
