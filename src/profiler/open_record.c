/* Creating the flight record of a rank of NCCL. */
#include "profiler/open_record.h"

#include <dlfcn.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/host.h"
#include "common/parse.h"

/* NCCL has no timeout. This is PyTorch's. */
#define NOMINAL_TIMEOUT_NS (600 * NS_PER_S)

/* NCCL and data loaders need /dev/shm too, and a container may have only 64 MiB there. */
#define SPARE_BYTES (32 * MIB)

/* It asks the driver that NCCL has loaded, so the plug-in needs no CUDA library of its own. */
static void describe_gpu(struct record_head *head)
{
    head->rank_info.device = RECORD_NO_DEVICE;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!driver)
        return;
    int (*get_device)(int *) = dlsym(driver, "cuCtxGetDevice");
    int (*get_name)(char *, int, int) = dlsym(driver, "cuDeviceGetName");
    int device = 0;
    if (get_device && get_name && get_device(&device) == 0 &&
        get_name(head->gpu, sizeof head->gpu - 1, device) == 0)
        head->rank_info.device = (int16_t)device;
    dlclose(driver);
}

void open_record_describe_self(struct record_head *head)
{
    char host[HOST_NAME_SIZE];
    *head = (struct record_head){.timeout_ns = NOMINAL_TIMEOUT_NS,
                                 .rank_info = {.pid_namespace = host_pid_namespace(),
                                               .process = host_process_hash(),
                                               .pid = getpid()},
                                 .flags = RECORD_FROM_NCCL};
    snprintf(head->rank_info.host, sizeof head->rank_info.host, "%.63s", host_name(host));
    describe_gpu(head);
}

static bool read_variable(const char *name, uint64_t *value)
{
    const char *text = parse_environment(name);
    return text && parse_digits(text, 10, value);
}

/* A launcher that started fewer processes than there are ranks has not numbered the ranks. */
static uint16_t launcher_rank(uint64_t least_size)
{
    /* The innermost launcher comes first: srun may start mpirun, and either may start torchrun. */
    static const char *const variables[][2] = {{"RANK", "WORLD_SIZE"},
                                               {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                               {"PMI_RANK", "PMI_SIZE"},
                                               {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
    uint64_t rank = 0, size = 0;
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        if (read_variable(variables[i][0], &rank) && read_variable(variables[i][1], &size))
            return size >= least_size && rank < size_min(size, RECORD_NO_JOB_RANK)
                       ? (uint16_t)rank
                       : RECORD_NO_JOB_RANK;
    return RECORD_NO_JOB_RANK;
}

static muster_status create_file(struct record_file *file, const struct record_head *head,
                                 muster_error *error)
{
    /* Only this setting is read: the others are the engine's, and NCCL accepts other values. */
    struct local_settings settings = {0};
    const char *folder = parse_environment("MUSTER_RECORD_DIR");
    if (folder && strlen(folder) >= sizeof settings.record_dir)
        return FAIL(error, MUSTER_INVALID, "MUSTER_RECORD_DIR is too long");
    snprintf(settings.record_dir, sizeof settings.record_dir, "%s", folder ? folder : "");

    muster_error note;
    TRY(record_create(file, &settings, head, &note, error));
    struct statvfs disk;
    if (file->path && (statvfs(file->path, &disk) != 0 || disk.f_blocks == 0 ||
                       disk.f_bavail * disk.f_frsize >= SPARE_BYTES))
        return MUSTER_OK;
    error_format(error, "'%.300s' %s; set MUSTER_RECORD_DIR to another folder",
                 record_folder(&settings),
                 file->path ? "has less than 32 MiB free" : "cannot take a flight record");
    record_close(file, false);
    return MUSTER_SYSTEM;
}

muster_status open_record(struct record_file *file, struct record_head head,
                          const struct comm_identity *comm, muster_error *error)
{
    head.job = comm->id;
    head.rank = (uint32_t)comm->rank;
    head.ranks = comm->ranks ? (uint32_t)comm->ranks : RECORD_MAX_RANKS;
    if (head.ranks > RECORD_MAX_RANKS || head.rank >= head.ranks)
        return FAIL(error, MUSTER_INVALID, "a flight record holds at most %d ranks",
                    RECORD_MAX_RANKS);
    head.flags |= comm->ranks ? 0 : RECORD_RANKS_UNKNOWN;
    head.hosts = (uint32_t)comm->hosts;
    head.opened_ns = clock_now();
    const uint64_t unix_us = clock_unix_us(head.opened_ns);
    head.opened_unix_s = unix_us / US_PER_S;
    head.ahead_ns = head.opened_ns - unix_us * NS_PER_US;
    head.rank_info.job_rank = launcher_rank(comm->ranks ? head.ranks : head.rank + 1);
    snprintf(head.name, sizeof head.name, "%s", comm->name ? comm->name : "");
    return create_file(file, &head, error);
}
