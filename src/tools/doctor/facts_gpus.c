/* What NVIDIA's driver says, through NVML and through CUDA. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/doctor/facts.h"
#include "topology/sources.h"

static void read_nvlinks(const struct nvml *nvml, nvml_device *device, struct gpu_facts *gpu)
{
    uint64_t count = 0;
    const nvml_result counted = nvml_read_field(nvml, device, NVML_FIELD_NVLINK_COUNT, 0, &count);
    if (counted != NVML_OK && counted != NVML_NOT_SUPPORTED) {
        gpu->link_count = UNKNOWN;
        return;
    }
    gpu->link_count = count < NVML_MAX_LINKS ? (int)count : NVML_MAX_LINKS;
    const unsigned numbers = nvml_link_numbers(nvml, device);
    for (unsigned link = 0; link < numbers; link++) {
        bool up = false;
        unsigned remote = NVML_REMOTE_GPU;
        const nvml_result result = nvml_read_link_up(nvml, device, link, &up);
        gpu->links_up += up;
        gpu->links_down |= (uint64_t)(result == NVML_OK && !up) << link;
        if (up && !gpu->switched && nvml->nvlink_remote_type(device, link, &remote) == NVML_OK)
            gpu->switched = remote == NVML_REMOTE_SWITCH;
    }
    if (nvml_read_fabric(nvml, device, &gpu->fabric) != NVML_OK ||
        gpu->fabric.fabric.result == NVML_NOT_SUPPORTED)
        gpu->fabric = (struct nvml_fabric_health){0};
}

static int ask(nvml_result (*question)(nvml_device *, unsigned *), nvml_device *device)
{
    unsigned value = 0;
    return question(device, &value) == NVML_OK ? (int)value : 0;
}

/* P0 to P2. */
static bool is_busy(const struct nvml *nvml, nvml_device *device)
{
    unsigned state = 0;
    return nvml->performance_state(device, &state) == NVML_OK && state <= 2;
}

static void read_pci_link(const struct nvml *nvml, nvml_device *device, struct gpu_facts *gpu)
{
    gpu->has_c2c = nvml_c2c_gbps(nvml, device) > 0;
    gpu->max =
        (struct pcie_link){ask(nvml->max_pci_generation, device), ask(nvml->max_pci_width, device)};

    /* It may go to sleep or wake up between two questions. */
    gpu->is_busy = is_busy(nvml, device);
    gpu->current =
        (struct pcie_link){ask(nvml->pci_generation, device), ask(nvml->pci_width, device)};
    gpu->is_busy &= is_busy(nvml, device);
}

static void read_health(const struct nvml *nvml, nvml_device *device, struct gpu_facts *gpu)
{
    unsigned on = 0;
    unsigned other = 0;
    gpu->ecc_result = nvml->ecc_mode(device, &on, &other);
    gpu->ecc_on = gpu->ecc_result == NVML_OK && on;
    if (gpu->ecc_on) {
        (void)nvml->ecc_errors(device, NVML_ECC_CORRECTED, NVML_ECC_SINCE_LOAD, &gpu->corrected);
        gpu->ecc_result =
            nvml->ecc_errors(device, NVML_ECC_UNCORRECTED, NVML_ECC_SINCE_LOAD, &gpu->uncorrected);
    }
    if (nvml->remapped_rows(device, &on, &other, &gpu->repair_pending, &gpu->repair_failed) !=
        NVML_OK)
        (void)nvml->pages_pending(device, &gpu->repair_pending);
    (void)nvml_read_field(nvml, device, NVML_FIELD_RECOVERY_ACTION, 0, &gpu->recovery_action);

    gpu->clocks_result = nvml->clock_reasons(device, &gpu->clock_reasons);
    if (gpu->clocks_result == NVML_FUNCTION_NOT_FOUND)
        gpu->clocks_result = nvml->old_clock_reasons(device, &gpu->clock_reasons);
}

static void read_gpu(const struct nvml *nvml, unsigned index, struct gpu_facts *gpu)
{
    nvml_device *device = NULL;
    struct nvml_pci pci = {0};
    snprintf(gpu->subject, sizeof gpu->subject, "GPU %u", index);
    gpu->failure = nvml->by_index(index, &device);
    if (gpu->failure != NVML_OK)
        return;

    /* A sandbox may keep the address to itself. */
    if (nvml->pci(device, &pci) == NVML_OK) {
        char bus[BUS_ID_SIZE];
        nvml_bus_id(&pci, bus);
        gpu->model = gpu_model_of(pci.product_and_vendor >> 16);
        snprintf(gpu->bus, sizeof gpu->bus, "%s", bus);
        snprintf(gpu->subject, sizeof gpu->subject, "GPU %u (%s)", index, bus);
    }
    unsigned mig = 0;
    unsigned pending = 0;
    gpu->mig = nvml->mig_mode(device, &mig, &pending) == NVML_OK && mig;
    gpu->failure = nvml->name(device, gpu->name, sizeof gpu->name);
    read_pci_link(nvml, device, gpu);
    read_nvlinks(nvml, device, gpu);
    read_health(nvml, device, gpu);

    /* The driver answers some questions from memory, even about a GPU that is gone. */
    if (gpu->clocks_result == NVML_GPU_IS_LOST || gpu->clocks_result == NVML_RESET_REQUIRED)
        gpu->failure = gpu->clocks_result;
}

/* As a job finds it. Only distances are wanted of it, so one GPU's links are enough. */
static void find_topology(const struct doctor_host *host, const struct nvml *nvml,
                          struct doctor_facts *facts)
{
    struct topology *topology = NULL;
    struct probe_options how = {.root = *host->root ? host->root : NULL,
                                .nvml = nvml,
                                .only_gpu = facts->gpus[0].bus,
                                .overlay = facts->settings.topo_file};
    facts_begin_step(facts, "finding the topology");
    muster_status status = topology_probe(&topology, &how, &facts->topo_file_error);
    if (status != MUSTER_INVALID) {
        *facts->topo_file_error.text = '\0';
    } else {
        how.overlay = NULL;
        status = topology_probe(&topology, &how, NULL);
    }
    if (status != MUSTER_OK)
        return;
    facts->topology = *topology;
    facts->grace = topology->cpu == CPU_GRACE;
    free(topology);
}

void facts_read_nvml(const struct doctor_host *host, struct doctor_facts *facts)
{
    struct nvml loaded;
    const struct nvml *nvml = host->nvml ? host->nvml : &loaded;
    facts_begin_step(facts, "starting NVML");
    if (!host->nvml && nvml_load(&loaded, NVML_LIBRARY, &facts->nvml_failure) != MUSTER_OK)
        return;
    facts->has_nvml = true;
    unsigned count = 0;
    facts->nvml_result = nvml->init();
    if (facts->nvml_result == NVML_OK)
        facts->nvml_result = nvml->count(&count);
    if (facts->nvml_result != NVML_OK)
        return;
    (void)nvml->driver_version(facts->driver_version, sizeof facts->driver_version);
    for (unsigned i = 0; i < count && i < TOPOLOGY_MAX_GPUS; i++) {
        facts_begin_step(facts, "asking NVML about GPU %u", i);
        read_gpu(nvml, i, &facts->gpus[i]);
        facts->gpu_count++;
    }
    find_topology(host, nvml, facts);
    facts_begin_step(facts, "closing NVML");
    (void)nvml->shutdown();
    facts->nvml_works = true;
}

static bool load_cuda(struct cuda_calls *cuda)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return false;
    cuda->init = (__typeof__(cuda->init))dlsym(library, "cuInit");
    cuda->version = (__typeof__(cuda->version))dlsym(library, "cuDriverGetVersion");
    cuda->count = (__typeof__(cuda->count))dlsym(library, "cuDeviceGetCount");
    cuda->attribute = (__typeof__(cuda->attribute))dlsym(library, "cuDeviceGetAttribute");
    return cuda->init && cuda->version && cuda->count && cuda->attribute;
}

/* It creates no context, so it takes none of a GPU's memory. */
void facts_read_cuda(const struct doctor_host *host, struct doctor_facts *facts)
{
    enum { SUPPORTS_RDMA = 116, SUPPORTS_DMA_BUF = 124 };
    struct cuda_calls loaded;
    const struct cuda_calls *cuda = host->cuda ? host->cuda : &loaded;
    facts_begin_step(facts, "starting CUDA");
    if (!host->cuda && !load_cuda(&loaded))
        return;
    (void)cuda->version(&facts->cuda_version);
    facts->cuda_result = cuda->init(0);
    if (facts->cuda_result == CUDA_OK)
        facts->cuda_result = cuda->count(&facts->cuda_gpus);
    if (facts->cuda_result != CUDA_OK)
        return;
    int value = 0;
    facts->gpus_have_dma_buf = cuda->attribute(&value, SUPPORTS_DMA_BUF, 0) == CUDA_OK && value;
    facts->gpus_refuse_rdma = cuda->attribute(&value, SUPPORTS_RDMA, 0) == CUDA_OK && !value;
}
