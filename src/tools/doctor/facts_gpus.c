/* The health of the GPUs and their driver, through NVML and through CUDA. */
#include <dlfcn.h>
#include <stdio.h>

#include "counters/read_gpus.h"
#include "tools/doctor/facts.h"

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

/* NVML numbers only the GPUs that a job may open, so there the bus gives the host's own number. */
static int number_of(const struct doctor_facts *facts, const char *bus)
{
    if (!facts->confined || !facts_find_device(facts, bus))
        return facts->gpu_count;
    int before = 0;
    for (const struct pci_facts *other = facts->devices;
         other < facts->devices + facts->device_count; other++)
        before += other->pci.kind == PCI_KIND_GPU && strcmp(other->driver, "nvidia") == 0 &&
                  strcmp(other->pci.bus, bus) < 0;
    return before;
}

static void add_gpu(void *context, const struct nvml *nvml, const struct nvml_gpu *found)
{
    struct doctor_facts *facts = context;
    struct gpu_facts *gpu = &facts->gpus[facts->gpu_count];
    nvml_device *device = found->handle;
    gpu->nvml = *found;
    gpu->model = gpu_model_of(found->product);
    gpu->links_up = __builtin_popcountll(found->links_up);
    snprintf(gpu->subject, sizeof gpu->subject, *found->bus ? "GPU %d (%s)" : "GPU %d",
             number_of(facts, found->bus), found->bus);
    for (unsigned link = 0, remote = 0; link < NVML_MAX_LINKS && !gpu->switched; link++)
        gpu->switched = found->links_up >> link & 1 &&
                        nvml->nvlink_remote_type(device, link, &remote) == NVML_OK &&
                        remote == NVML_REMOTE_SWITCH;
    if (device) {
        gpu->nvml.failure = nvml->name(device, gpu->name, sizeof gpu->name);
        read_pci_link(nvml, device, gpu);
        read_health(nvml, device, gpu);
        gpu_reader_add(&(struct gpu_reader){.nvml = nvml, .table = &facts->gpu_counters}, found,
                       number_of(facts, found->bus));
    }

    /* The driver answers some questions from memory, even about a GPU that is gone. */
    if (gpu->clocks_result == NVML_GPU_IS_LOST || gpu->clocks_result == NVML_RESET_REQUIRED)
        gpu->nvml.failure = gpu->clocks_result;
    facts->gpu_count++;
}

/* If a job would refuse NCCL_TOPO_FILE, the other checks do without it. */
static void finish_topology(struct doctor_facts *facts)
{
    static struct topology probed; /* in this child process only */
    probed = facts->topology;
    if (probe_finish(&facts->probe, facts->settings.topo_file, &facts->topo_file_error) ==
        MUSTER_OK)
        return;
    facts->topology = probed;
    if (probe_finish(&facts->probe, NULL, NULL) != MUSTER_OK)
        facts->topology = probed;
}

void facts_read_nvml(const struct doctor_host *host, struct doctor_facts *facts)
{
    static const struct probe_observer observer = {.step = facts_begin_step, .gpu = add_gpu};
    struct nvml loaded;
    const struct nvml *nvml = host->nvml ? host->nvml : &loaded;
    facts_begin_step(facts, "starting NVML");
    if (!host->nvml && nvml_load(&loaded, NVML_LIBRARY, &facts->nvml_failure) != MUSTER_OK)
        return;
    facts->has_nvml = true;
    facts->nvml_result = nvml->init();
    if (facts->nvml_result != NVML_OK)
        return;
    (void)nvml->driver_version(facts->driver_version, sizeof facts->driver_version);
    facts->probe.observer = &observer;
    facts->nvml_result = probe_gpus(&facts->probe, nvml);
    if (facts->nvml_result != NVML_OK)
        return;
    finish_topology(facts);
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
