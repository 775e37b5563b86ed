/*
 * What the doctor's files share. Probes fill in a chart, each in a child process, since a wedged
 * driver can hold a process beyond the reach of any signal. Checks then judge the chart, and touch
 * no device.
 */
#ifndef MUSTER_TOOLS_DOCTOR_FACTS_H
#define MUSTER_TOOLS_DOCTOR_FACTS_H

#include "common/error.h"
#include "tools/doctor/doctor.h"
#include "topology/models.h"
#include "transport/net/nic/nic.h"

enum { CHART_FUNCTIONS = 1024, CHART_PORTS = 256, UNKNOWN = -1 };
enum { CUDA_OK = 0, CUDA_NO_DEVICE = 100, CUDA_NOT_READY = 802, CUDA_NO_LIBRARY = -1 };

/* Zeros where it is not known. */
struct link_state {
    int generation, width;
};

/* A GPU, an NVSwitch, an RDMA NIC, or a bridge above one of them. */
struct pci_function {
    char bus[BUS_ID_SIZE];
    enum pci_kind kind;
    int parent; /* an index, or UNKNOWN */
    int depth;  /* 0 for a root port; links end at odd depths */
    unsigned product;
    bool dead, is_display;
    char driver[32];
    char iommu[16]; /* its group's type: empty without a group, and "?" if the kernel hides it */
    int acs;        /* the control register: 0 without one, and UNKNOWN without root */
    struct link_state most, now;
};

struct gpu_chart {
    char subject[48];
    nvml_result failure; /* if not NVML_OK, what follows may be missing */
    char bus[BUS_ID_SIZE];
    char name[NVML_TEXT_SIZE];
    const struct gpu_model *model; /* NULL if it is not listed */
    bool mig, has_c2c;
    bool working; /* its clocks are up, and so its PCIe link should be */
    struct link_state most, now;

    int link_count, links_up; /* the first is UNKNOWN if the driver does not tell */
    uint64_t links_down;      /* a bit for each */
    bool switched;
    struct nvml_fabric_health fabric;

    nvml_result ecc_result, clocks_result;
    bool ecc_on;
    uint64_t corrected, uncorrected, recovery_action, clock_reasons;
    unsigned repair_pending, repair_failed;

    /* The port that a job would give it, or UNKNOWN; and why that cannot reach its memory. */
    int port;
    enum pci_distance distance;
    muster_error no_direct;
};

struct port_chart {
    char device[32], name[NIC_NAME_SIZE]; /* mlx5_0 and mlx5_0:1 */
    int number;
    int function;       /* an index, or UNKNOWN */
    int card_functions; /* which tell a card of one port from a card of two */
    bool infiniband, linked, active;
    char state[64], rate[48];
    int gbps, times_down;

    bool left_out; /* by NCCL_IB_HCA, or because it only manages NVSwitches */
    bool usable;
    bool is_rail;           /* a job on all GPUs would send by it */
    char refusal[120];      /* why it is not usable; empty for a kind that Muster never uses */
    bool lacks_gid, hidden; /* two of those reasons */
    int gid_index, mtu;
    bool gid_routable;
    struct ip_address address;
};

enum probe { PROBE_BUS, PROBE_NVML, PROBE_CUDA, PROBE_RDMA, PROBES };

struct chart {
    _Atomic unsigned questions;
    char question[96];
    muster_error stuck[PROBES]; /* why a probe did not finish; empty if it did */

    bool virtual_machine, confined, grace, has_imex_channel;
    bool has_traces;  /* of a GPU or its driver */
    int device_files; /* GPUs that this process is allowed to open */
    int function_count, gpu_count, port_count;
    struct pci_function functions[CHART_FUNCTIONS];
    struct gpu_chart gpus[TOPOLOGY_MAX_GPUS];
    struct port_chart ports[CHART_PORTS];

    bool has_nvml, nvml_works;
    muster_error nvml_failure;
    nvml_result nvml_result;
    char driver_version[NVML_TEXT_SIZE];

    struct topology topology;
    muster_error no_topology; /* why NCCL_TOPO_FILE is refused */

    int cuda_result, cuda_version, cuda_gpus;
    bool gpus_have_dma_buf, gpus_refuse_rdma;

    struct local_settings settings;
    bool asked_verbs;
    muster_error no_verbs;
    char missing_port[NIC_NAME_SIZE]; /* an entry of NCCL_IB_HCA that gives no usable port */
};

/* ---- Probes */

void chart_fill_bus(const struct patient *patient, struct chart *chart);
void chart_fill_nvml(const struct patient *patient, struct chart *chart);
void chart_fill_cuda(const struct patient *patient, struct chart *chart);

/* Its address is NULL in a build without verbs. */
void chart_fill_rdma(const struct patient *patient, struct chart *chart) __attribute__((weak));

/* Says what a probe does next, as words that follow "while", and restarts the deadline. */
void chart_ask(struct chart *chart, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A file's first line; empty if it cannot be read. */
muster_error chart_read(const char *folder, const char *file);
bool chart_exists(const char *folder, const char *file);

/* NULL if there is none. */
const struct pci_function *chart_function(const struct chart *chart, const char *bus);
int chart_count(const struct chart *chart, enum pci_kind kind);
int chart_usable_ports(const struct chart *chart);
bool chart_has_switches(const struct chart *chart);

/* Whether there is any sign of an NVIDIA GPU or its driver. */
bool chart_expects_gpus(const struct chart *chart);

/* ---- Checks */

struct visit {
    const struct patient *patient;
    const struct chart *chart;
    struct findings *findings;
    const char *check;
    bool out_of_memory;
};

void visit_report(struct visit *visit, enum outcome outcome, const char *subject, const char *fix,
                  const char *evidence, ...) __attribute__((format(printf, 5, 6)));

/* Ties the last finding to the GPU or port of that name. A report does so for its subject. */
void visit_name_part(struct visit *visit, const char *name);

/* A check's last word, which counts only if it has reported nothing else. */
void visit_conclude(struct visit *visit, enum outcome outcome, const char *evidence, ...)
    __attribute__((format(printf, 3, 4)));

/* False if a variable's value may be a secret. People pass the output around. */
bool chart_may_show(const char *name, const char *value);

/* Adds to a list with commas, which ends in "..." once it is long. */
void list_add(muster_error *list, const char *format, ...) __attribute__((format(printf, 2, 3)));

typedef void check(struct visit *visit);
check check_driver, check_cuda, check_gpus, check_ecc, check_throttling;
check check_nvlink, check_fabric_manager;
check check_pcie, check_acs, check_iommu;
check check_ports, check_gids, check_mtu, check_gpudirect, check_interface;
check check_memlock, check_limits, check_settings;

#endif
