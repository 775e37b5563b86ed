/*
 * The model of one server: its NUMA nodes, PCI tree, GPUs, NVLinks and NIC ports. It is plain
 * bytes, and every decision about paths is a pure function of it, so a file can stand for any
 * server.
 */
#ifndef MUSTER_TOPOLOGY_TOPOLOGY_H
#define MUSTER_TOPOLOGY_TOPOLOGY_H

#include <string.h>

#include "common/settings/settings.h"

enum {
    TOPOLOGY_MAX_CORES = 2048,
    TOPOLOGY_MAX_NODES = 64,
    TOPOLOGY_MAX_DEVICES = 512,
    TOPOLOGY_MAX_GPUS = 32,
    TOPOLOGY_MAX_PORTS = 64,
    BUS_ID_SIZE = 20,
    TOPOLOGY_NONE = -1
};

enum cpu_kind { CPU_UNKNOWN, CPU_INTEL, CPU_AMD, CPU_GRACE, CPU_OTHER };

struct core_set {
    uint64_t words[TOPOLOGY_MAX_CORES / 64];
};

static inline bool core_set_has(const struct core_set *set, int core)
{
    return set->words[core / 64] >> core % 64 & 1;
}

static inline void core_set_add(struct core_set *set, int core)
{
    set->words[core / 64] |= UINT64_C(1) << core % 64;
}

static inline int core_set_count(const struct core_set *set)
{
    int count = 0;
    for (int i = 0; i < TOPOLOGY_MAX_CORES / 64; i++)
        count += __builtin_popcountll(set->words[i]);
    return count;
}

struct numa_node {
    int id; /* the kernel's; TOPOLOGY_NONE where the firmware names none */
    struct core_set cores;
};

/* Zeros where it is not known. */
struct pci_link {
    float gigatransfers; /* 32 for the fifth generation */
    int width;
};

enum pci_kind { PCI_KIND_SWITCH, PCI_KIND_GPU, PCI_KIND_NIC, PCI_KIND_NVSWITCH, PCI_KIND_OTHER };

/* A switch is one device, known by its upper port, as in NCCL's XML. Root ports are left out. */
struct pci_device {
    char bus[BUS_ID_SIZE]; /* 0000:0c:00.0, in lower case */
    enum pci_kind kind;
    int parent;      /* a switch among `devices`; TOPOLOGY_NONE below the CPU */
    int node;        /* an index into `nodes` */
    int host_bridge; /* equal for devices below the same host bridge; TOPOLOGY_NONE if not known */
    uint16_t vendor, product, board_vendor, board; /* the last two are PCI's subsystem */
    struct pci_link link; /* upwards: the best that both of its ends can do */
};

/* Which NVLink domain a GPU is in, where that reaches beyond its host. */
struct fabric_id {
    uint8_t cluster[16]; /* zeros for none */
    uint32_t clique;
};

static inline bool fabric_id_is_set(const struct fabric_id *id)
{
    return memcmp(id->cluster, (uint8_t[sizeof id->cluster]){0}, sizeof id->cluster) != 0;
}

struct gpu {
    int device; /* an index into `devices` */
    char name[64];
    uint8_t uuid[16];
    int capability;                        /* 90 for sm_90; 0 if not known */
    bool hidden;                           /* on the bus, but the driver does not show it */
    bool links_known;                      /* if not, the two counts below say nothing */
    int switch_links;                      /* NVLinks that are up, to NVSwitches */
    uint8_t peer_links[TOPOLOGY_MAX_GPUS]; /* and straight to each GPU */
    float nvlink_gbps;                     /* of one link and one direction, in GB/s */
    float c2c_gbps;                        /* to its Grace CPU */
    bool peer_access_granted;              /* to a GeForce card, over PCIe, by a patched driver */
    struct fabric_id fabric;

    /* Only the live machine gives these. */
    bool links_counted; /* NVML has placed every link of this very GPU, which is not in MIG mode */
    bool fabric_not_joined; /* it has a fabric to join, and has not */
};

/* Ethernet has no RDMA, and AWS's EFA none that Muster can use. */
enum port_kind { PORT_INFINIBAND, PORT_ROCE, PORT_ETHERNET, PORT_EFA };

/* Ports give megabits a second, and the rest counts gigabytes. */
enum { MEGABITS_PER_GIGABYTE = 8000 };

struct nic_port {
    char name[64]; /* "mlx5_0" or "eth0"; empty where a file gives only the PCI device */
    int number;    /* of an RDMA device's port */
    int device;    /* an index into `devices`, or TOPOLOGY_NONE */
    int node;
    enum port_kind kind;
    uint32_t mbps; /* 0 if not known */
    bool down;
};

/* GPUs are in the order of their bus ids, like nvidia-smi's. Large: keep it off the stack. */
struct topology {
    enum cpu_kind cpu;
    int node_count, device_count, gpu_count, port_count;
    int fabric_hosts; /* that share its NVSwitches, itself included; 0 if not known */
    struct numa_node nodes[TOPOLOGY_MAX_NODES];
    struct pci_device devices[TOPOLOGY_MAX_DEVICES];
    struct gpu gpus[TOPOLOGY_MAX_GPUS];
    struct nic_port ports[TOPOLOGY_MAX_PORTS];

    /* Sentences: sources that could not be read, and what was assumed in their place. */
    int caveat_count;
    char caveats[8][200];
};

/* ---- Queries. All are pure. */

/* Converts a bus id of CUDA, NVML or sysfs to the model's form. False if `text` is no bus id. */
bool bus_id_parse(const char *text, char bus[BUS_ID_SIZE]);

/* Indices, or TOPOLOGY_NONE. A bus id may be NULL, in either case, and lack its function. */
int topology_find_device(const struct topology *topology, const char *bus);
int topology_find_gpu(const struct topology *topology, const char *bus);

/* Its NVLinks that are up, wherever they lead. */
int gpu_link_count(const struct gpu *gpu);

/* In GB/s and one direction, less the line code. */
float pci_link_gbps(struct pci_link link);

/* The path between two devices. Rates are nominal, in GB/s and one direction; 0 if not known. */
struct topology_path {
    enum pci_distance distance; /* PCI_LOC for a device and itself */
    bool across_bridges;        /* PCI_PHB, but between host bridges: nvidia-smi's NODE */
    float pci_gbps;             /* of its slowest link */
    int nvlinks;
    bool switched; /* the NVLinks lead through switches, so all of a GPU's peers share them */
    float nvlink_gbps;
    bool across_halves; /* PCI_PIX, but through a switch of two levels: nvidia-smi's PXB */
};

/* For indices into `devices`; TOPOLOGY_NONE is at PCI_SYS from everything. */
struct topology_path topology_path(const struct topology *topology, int device, int other);

/* From a GPU's bus id to a NIC's. A NIC of the GPU's own Grace CPU, NCCL's P2C, is at PCI_PXB. */
enum pci_distance topology_nic_distance(const struct topology *topology, const char *gpu_bus,
                                        const char *nic_bus);

/* "InfiniBand", "RoCE", "Ethernet" or "EFA". */
const char *port_kind_name(enum port_kind kind);

/* The kind of server, in one sentence. */
muster_error topology_describe(const struct topology *topology);

#endif
