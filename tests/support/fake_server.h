/*
 * A fake server, as plain data. A test takes a healthy one, changes a field or two, and then
 * looks at it through a sysfs tree and an NVML table:
 *
 *     struct fake_server *server = fake_hgx_h100();
 *     server->gpus[3].links[7].state = NVML_LINK_DOWN;
 *     const struct probe_options options = {fake_sysfs(server), fake_nvml(server)};
 *
 * A process has one server at a time, and must end with temp_folder_remove. No fake needs
 * Criterion.
 */
#ifndef MUSTER_TESTS_SUPPORT_FAKE_SERVER_H
#define MUSTER_TESTS_SUPPORT_FAKE_SERVER_H

#include "tests/support/temp_folder.h"
#include "topology/probe/nvml.h"

enum { FAKE_FUNCTIONS = 192, FAKE_GPUS = 16, FAKE_PORTS = 40, FAKE_LINKS = 18, FAKE_SWITCH = -1 };
enum { FAKE_CLASS_BRIDGE = 0x060400, FAKE_CLASS_GPU = 0x030200, FAKE_CLASS_NVSWITCH = 0x068000 };
enum { FAKE_NVIDIA = 0x10de, FAKE_MELLANOX = 0x15b3, FAKE_AMAZON = 0x1d0f };
enum { FAKE_LINK_UNWIRED = -1, FAKE_FIELDS = 272, FAKE_XIDS = 64 };

/* It takes a GPU's id plus one. */
#define FAKE_UUID_FORMAT "GPU-%08x-1111-2222-3333-444455556666"

/* As PCI Express numbers them. */
enum fake_role { FAKE_ENDPOINT = 0, FAKE_ROOT_PORT = 4, FAKE_UPPER_PORT = 5, FAKE_LOWER_PORT = 6 };

struct fake_pci_link {
    int generation, width; /* zeros for unknown */
};

struct fake_function {
    char bus[20];
    struct fake_function *parent; /* the port above; NULL for a root port */
    enum fake_role role;
    int node;
    int secondary, subordinate; /* a bridge's buses */
    uint32_t class;
    uint16_t vendor, product;
    struct fake_pci_link most, now;
    uint16_t acs;       /* a port's control register */
    const char *driver; /* NULL for none */
    bool absent;        /* from sysfs */
    bool dead;          /* its configuration space reads as all ones */
};

/* An NVLink's counter, by the id of NVML's field. */
enum { FAKE_FIRST_LINK_FIELD = 161 };
#define FAKE_LINK_FIELD(link, id) (link).errors[(id)-FAKE_FIRST_LINK_FIELD]

struct fake_nvlink {
    int state; /* NVML_LINK_*, or FAKE_LINK_UNWIRED for a gap in the numbers */
    int peer;  /* a GPU's index, or FAKE_SWITCH */
    uint64_t errors[FAKE_FIELDS - FAKE_FIRST_LINK_FIELD]; /* see FAKE_LINK_FIELD */
};

struct fake_gpu {
    struct fake_function *device;
    const char *name;
    int capability;
    bool hidden;         /* from NVML, as in a container */
    nvml_result failure; /* of getting its handle */
    int link_count;
    struct fake_nvlink links[FAKE_LINKS];
    int c2c_count, c2c_mbps;
    bool c2c_down;
    struct nvml_fabric fabric;
    unsigned fabric_health, fabric_summary;
    unsigned performance_state, recovery_action;
    uint64_t clock_reasons, corrected, uncorrected;
    bool mig, no_ecc, ecc_off, remap_pending, remap_failed;
    const char *vbios; /* NULL for the usual one */
    unsigned watts, watts_limit, celsius, sm_mhz, memory_mhz;
    uint64_t millijoules;
    uint64_t fields[FAKE_FIELDS]; /* its other counters, times and temperatures, by NVML's id */
};

enum fake_nic_kind { FAKE_INFINIBAND, FAKE_ROCE, FAKE_ETHERNET, FAKE_EFA };

struct fake_nic {
    struct fake_function *device;
    enum fake_nic_kind kind;
    char name[32];      /* mlx5_0; empty without RDMA */
    char interface[16]; /* ib0 or eth0; empty for EFA */
    int gbps, lanes, mtu;
    const char *state, *physical_state; /* "4: ACTIVE" and "5: LinkUp" */
};

enum fake_cpu { FAKE_INTEL, FAKE_AMD, FAKE_GRACE };

struct fake_server {
    enum fake_cpu cpu;
    int nodes, cores_per_node;
    bool virtual_machine;
    bool unprivileged;     /* only 64 bytes of each configuration space can be read */
    bool same_host_bridge; /* the next device below a CPU shares the last one's */
    const char *iommu;     /* every group's type, such as "DMA-FQ" or "identity"; NULL for off */

    const char *driver_version; /* NULL if the kernel's module is not loaded */
    int first_gpu_id;           /* so that the UUIDs of two hosts can differ */
    int cuda_version;
    int cuda_result, cuda_lacks; /* of cuInit; and how many of `gpus` CUDA does not show */
    bool closed_driver, peermem, imex_channel;
    bool patched_driver; /* it gives GeForce cards peer access */
    bool old_nvml;       /* it lacks what came after release 470 */
    nvml_result init_result;
    bool no_events;     /* NVML refuses to report Xids */
    _Atomic bool hangs; /* NVML's fields do not answer while this is set */
    _Atomic int xid_count;
    struct {
        int gpu, number;
    } xids[FAKE_XIDS];

    int device_count, gpu_count, port_count, last_bus, root_bus;
    int domain; /* of the next device below a CPU */
    struct fake_function devices[FAKE_FUNCTIONS];
    struct fake_gpu gpus[FAKE_GPUS];
    struct fake_nic ports[FAKE_PORTS];
};

/* Two sockets; four switches, each with two GPUs and two InfiniBand NICs; NVSwitches; eth0. */
struct fake_server *fake_hgx_h100(void);

/*
 * A healthy, idle server of each kind in tests/topology/servers, under that file's name. There are
 * also h100_guest4, h100_efa and rtx_4090. All GB200 trays are in one clique. The list ends with
 * NULL.
 */
extern const char *const fake_server_names[];
struct fake_server *fake_server_named(const char *name);

/* Without devices. */
struct fake_server *fake_server(enum fake_cpu cpu, int nodes);

/*
 * Each adds a device and the port above it, with 16 lanes of the fifth generation: below a switch,
 * or if that is NULL below the CPU of `node`. Buses are numbered on the way, so add depth first.
 */
struct fake_function *fake_plug_device(struct fake_server *server, struct fake_function *above,
                                       int node, uint32_t class);
struct fake_function *fake_plug_switch(struct fake_server *server, struct fake_function *above,
                                       int node);
struct fake_gpu *fake_plug_gpu(struct fake_server *server, struct fake_function *above, int node,
                               const char *name, int capability);
struct fake_nic *fake_plug_nic(struct fake_server *server, struct fake_function *above, int node,
                               enum fake_nic_kind kind);

/* Another function of the same card, with a port like the given one. */
struct fake_nic *fake_add_function(struct fake_server *server, const struct fake_nic *last);

/* Gives a GPU more NVLinks, which are up. For a link between GPUs, call it for both. */
void fake_add_nvlinks(struct fake_gpu *gpu, int count, int peer);
void fake_cut_nvlinks(struct fake_gpu *gpu, int first, int end);

/* Faults that show in several places. An NVLink between two GPUs goes down at both ends. */
void fake_fail_nvlink(struct fake_server *server, int gpu, int link);
void fake_remove_gpu(struct fake_server *server, int gpu);
void fake_pull_cable(struct fake_nic *port);

/* It reaches NVML's event sets that exist by now, and the kernel's log in the next sysfs tree. */
void fake_raise_xid(struct fake_server *server, int gpu, int number);

/*
 * Adds the counters of the NICs and of TCP, all zero, to the tree that fake_sysfs has written. They
 * are many files, so only tests that read them pay for them.
 */
void fake_sysfs_add_counters(const struct fake_server *server);

/* Sets one, by its path below the port, the interface or the PCI function: counters/link_downed. */
void fake_set_nic_counter(const struct fake_nic *port, const char *file, uint64_t value);
void fake_set_tcp_counters(uint64_t sent, uint64_t resent);

/* Idle cards slow their PCIe links down. This puts all GPUs to work. */
void fake_wake_gpus(struct fake_server *server);

/* Writes sys/ and proc/ into the test's folder, afresh, and returns its path. */
const char *fake_sysfs(const struct fake_server *server);

/* The same, but much faster where only the states of PCIe links and ports have changed since. */
const char *fake_sysfs_update(const struct fake_server *server);

/* It follows later changes to the server, and refuses calls outside `init` and `shutdown`. */
const struct nvml *fake_nvml(const struct fake_server *shown);

#endif
