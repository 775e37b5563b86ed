/*
 * What the doctor knows of a host: the topology, and the health of each part in it. Each source is
 * read in a child process, since a hung driver can hold a process beyond the reach of any signal.
 */
#ifndef MUSTER_TOOLS_DOCTOR_FACTS_H
#define MUSTER_TOOLS_DOCTOR_FACTS_H

#include "common/error.h"
#include "counters/counter_table.h"
#include "tools/doctor/doctor.h"
#include "topology/gpu_model.h"
#include "topology/probe/probe.h"
#include "transport/net/nic/nic.h"

enum { FACTS_MAX_PORTS = 256, UNKNOWN = -1 };
enum { CUDA_OK = 0, CUDA_NO_DEVICE = 100, CUDA_NOT_READY = 802, CUDA_NO_LIBRARY = -1 };

/* Zeros where it is not known. */
struct pcie_link {
    int generation, width;
};

/* A device of the topology, with its health. */
struct pci_facts {
    struct pci_device pci; /* as sysfs has it, which NCCL_TOPO_FILE does not change */
    bool dead, is_display;
    bool is_rdma_card; /* it should have RDMA ports */
    char driver[32];
    char iommu[16]; /* its group's type: empty without a group, and "?" if the kernel hides it */
    struct pcie_link max, current;

    /* The root port or switch port at the other end of its link. */
    char slot_bus[BUS_ID_SIZE]; /* empty if there is none */
    struct pcie_link slot_max;
    int slot_acs; /* the control register: 0 without one, and UNKNOWN without root */
};

struct gpu_facts {
    struct nvml_gpu nvml; /* if its `failure` is not NVML_OK, what follows may be missing */
    char subject[48];
    char name[NVML_TEXT_SIZE];
    const struct gpu_model *model; /* NULL if it is not listed */
    bool is_busy;                  /* its clocks are up, and so its PCIe link should be */
    struct pcie_link max, current;
    int links_up;
    bool switched; /* an NVLink leads to an NVSwitch */

    nvml_result ecc_result, clocks_result;
    bool ecc_on;
    uint64_t corrected, uncorrected, recovery_action, clock_reasons;
    unsigned repair_pending, repair_failed;

    /* Whether a job would give it a port; and why that port cannot reach its memory. */
    bool has_port;
    enum pci_distance distance;
    muster_error no_gdr;
};

struct port_facts {
    char device[32], name[NIC_NAME_SIZE]; /* mlx5_0 and mlx5_0:1 */
    int number;
    int function;       /* an index into `devices`, or UNKNOWN */
    int card_functions; /* which tell a card of one port from a card of two */
    bool infiniband, linked, active;
    char state[64], rate[48];
    int gbps, times_down;

    bool left_out; /* by NCCL_IB_HCA, or because it only manages NVSwitches */
    bool usable;
    bool is_rail;           /* a job on all GPUs would send by it */
    char refusal[120];      /* why it is not usable; empty for a kind that Muster never uses */
    bool lacks_gid, hidden; /* two of the reasons for a refusal */
    int gid_index, mtu;
    bool gid_routable;
    struct ip_address address;
};

enum { FACTS_MAX_XIDS = 128 };

/* All Xids of one number on one GPU. */
struct past_xid {
    char bus[BUS_ID_SIZE];
    int xid, count;
    double last_seconds; /* since the boot */
};

enum facts_source { FACTS_SYSFS, FACTS_NVML, FACTS_CUDA, FACTS_VERBS, FACTS_SOURCES };

struct doctor_facts {
    _Atomic unsigned step_count;
    char step[96];
    muster_error unfinished[FACTS_SOURCES]; /* why a source was not read to its end; or empty */

    bool virtual_machine, confined, has_imex_channel;
    bool has_gpu_evidence; /* of a GPU or its driver */
    int device_files;      /* GPUs that this process is allowed to open */
    int device_count, gpu_count, port_count;
    struct pci_facts devices[TOPOLOGY_MAX_DEVICES]; /* with the indices of `topology` */
    struct gpu_facts gpus[TOPOLOGY_MAX_GPUS];
    struct port_facts ports[FACTS_MAX_PORTS];

    bool has_nvml, nvml_works;
    muster_error nvml_failure;
    nvml_result nvml_result;
    char driver_version[NVML_TEXT_SIZE];

    struct probe probe;
    struct topology topology;     /* as a job finds it, after NCCL_TOPO_FILE */
    muster_error topo_file_error; /* why NCCL_TOPO_FILE is refused */

    int cuda_result, cuda_version, cuda_gpus;
    bool gpus_have_dma_buf, gpus_refuse_rdma;

    struct local_settings settings;
    bool asked_verbs;
    muster_error no_verbs;
    char missing_port[NIC_NAME_SIZE]; /* an entry of NCCL_IB_HCA that gives no usable port */

    int kernel_log_error; /* an errno, or 0 */
    int xid_count;
    struct past_xid xids[FACTS_MAX_XIDS];
    struct counter_table gpu_counters, nic_counters; /* each with one reading */
};

/* ---- Reading */

void facts_read_sysfs(const struct doctor_host *host, struct doctor_facts *facts);
void facts_read_xids(const struct doctor_host *host, struct doctor_facts *facts);
void facts_read_nvml(const struct doctor_host *host, struct doctor_facts *facts);
void facts_read_cuda(const struct doctor_host *host, struct doctor_facts *facts);

/* Its address is NULL in a build without verbs. */
void facts_read_verbs(const struct doctor_host *host, struct doctor_facts *facts)
    __attribute__((weak));

/* Says what is read next, as words that follow "while", and restarts the deadline. */
void facts_begin_step(void *facts, const char *text);

/* A file's first line; empty if it cannot be read. */
muster_error facts_read_line(const char *folder, const char *file);

/* NULL if there is none. */
const struct pci_facts *facts_find_device(const struct doctor_facts *facts, const char *bus);
int facts_count_devices(const struct doctor_facts *facts, enum pci_kind kind);
int facts_usable_ports(const struct doctor_facts *facts);
bool facts_has_switches(const struct doctor_facts *facts);

/* Whether there is any sign of an NVIDIA GPU or its driver. */
bool facts_expects_gpus(const struct doctor_facts *facts);

#endif
