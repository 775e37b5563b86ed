/*
 * A generated cluster: its servers, its network, its faults and the operator's options. This is the
 * truth, of which the judge sees only measurements. Rates are in GB/s for one direction. GPUs and
 * ports are numbered as in the topology of a healthy server.
 */
#ifndef MUSTER_TESTS_VERDICTS_CLUSTER_H
#define MUSTER_TESTS_VERDICTS_CLUSTER_H

#include <limits.h>

#include "common/run_fact/fact_list.h"
#include "common/sizes.h"
#include "tests/support/check.h"
#include "tests/support/rng.h"
#include "tools/accept/acceptance.h"
#include "transport/net/provider.h"
#include "transport/p2p/p2p_type.h"

enum { CLUSTER_MAX_RANKS = 1024, MAX_GPUS = 8, MAX_FAULTS = 4, RACK_HOSTS = 18, SERVER_KINDS = 16 };

#define MUST(call) CHECK((call) == MUSTER_OK)

/* ---- Servers */

/* Of the nominal rate, for plain copies. */
#define PCIE_FRACTION 0.82
#define C2C_FRACTION 0.93

struct server_kind {
    const char *name; /* for fake_server_named */
    int weight, max_hosts;
    double copy_fraction;      /* of NVLink's nominal rate, that a plain copy reaches */
    double busbw[SWEEP_COUNT]; /* of one host, at large sizes */
    double ring;               /* all_reduce without NVLS; 0 if NVLS gains it nothing */
    const char *published;     /* its GPU in published_references; NULL if nobody gives figures */
    bool over_pcie;            /* PCIe sets the speed of its collectives */
};

extern const struct server_kind server_kinds[SERVER_KINDS];

/* What the real probe, doctor and verbs driver find on one fake server. */
struct server_probe {
    struct topology *topology;
    struct doctor_findings doctor;
    struct net_provider verbs; /* without NICs if it has no RDMA */
    uint32_t direct[MAX_GPUS]; /* the NICs that can use each GPU's memory */
};

/* A healthy server of one kind. */
struct simulated_server {
    const struct server_kind *kind;
    struct server_probe probe;
    int gpus;
    bool is_switched, is_tray, is_guest;
    enum port_kind network;
    uint64_t rails;                      /* the ports that a job sends by */
    int gpu_of_port[TOPOLOGY_MAX_PORTS]; /* the nearest that sends by it */
    uint32_t same_switch[MAX_GPUS];      /* the GPUs on each one's PCIe switch; 0 without one */
    struct topology_path paths[MAX_GPUS][MAX_GPUS];
    double pcie[MAX_GPUS], to_memory[MAX_GPUS]; /* plain copies over its link, and to the host */
};

/* ---- Faults */

/* What a fault does. */
enum effect {
    NVLINKS_SLOW,
    NVLINKS_DOWN,
    PAIR_SLOW,
    PCIE_SLOW,
    PCIE_NARROW,
    UPLINK_SLOW,
    UPLINK_NARROW,
    MEMORY_SLOW,
    CLOCKS_LOW,
    THROTTLED,
    GPU_MISSING,
    GPU_HUNG,
    GPU_CORRUPTS,
    SUMS_WRONG,
    NO_NVLS,
    OUTSIDE_CLIQUE,
    NO_GPUDIRECT,
    PORT_SLOW,
    PORT_SLOW_ONE_WAY,
    PORT_SLOW_BOTH_WAYS,
    PORT_LOSSY,
    PORT_RATE,
    PORT_NARROW,
    PORT_DOWN,
    PORT_CORRUPTS,
    PORT_MTU,
    TRUNK_SLOW,
    PATH_SLOW,
    LIBRARY_SLOW,
    LIBRARY_CORRUPTS,
    LIBRARY_BROKEN,

    /* These cost no speed, and show only in the error counters. */
    NVLINK_ERRORS,
    PCIE_ERRORS,
    GRAVE_XID,
    PORT_ERRORS,
    PORT_FLAPS
};

/* Where it sits. */
enum location {
    AT_GPU,
    AT_PAIR,
    AT_PCIE_SWITCH,
    AT_HOST,
    AT_NIC,
    AT_HOST_NICS,
    AT_LEAF,
    AT_TRUNK,
    AT_PATH,
    AT_RAIL,
    AT_FABRIC,
    AT_NCCL,
    AT_ENGINE
};

struct fault_type {
    const char *name;
    enum effect effect;
    enum location location;
    int weight;
    bool is_dead; /* nothing passes, or the feature is gone */
};

enum { FAULT_TYPES = 52 };
extern const struct fault_type fault_types[FAULT_TYPES];

/* The same GPUs and ports on each of some hosts. */
struct faulty_part {
    struct host_set hosts;
    uint64_t gpus, ports;
};

static inline int part_first_host(const struct faulty_part *part)
{
    int host = 0;
    while (!host_set_has(&part->hosts, host))
        host++;
    return host;
}

/* The time is a stage plus the fraction of it that has passed. */
enum stage { STAGE_START, STAGE_LINKS, STAGE_SWEEPS, STAGE_SOAK, STAGE_AFTER };

struct planted_fault {
    const struct fault_type *kind;
    struct faulty_part part;
    double fraction;   /* of the part's healthy rate that is left */
    double chance;     /* that it corrupts a transfer */
    double error_rate; /* a second, if it shows only in the error counters; otherwise 0 */
    double onset;

    /*
     * The other form of a fault: a PCIe link loses speed and not lanes, a GPU is hot and not
     * braked, a NIC receives slowly, an NVLink is retrained, the driver offers no multicast, or
     * `links` meets the engine's bug too.
     */
    bool variant;

    /* The flows that cross a trunk at the same time, by the end that they have below it. */
    double load[2];

    /* What it did to the measurements that are taken whatever the judge says. */
    bool has_corrupted;
    bool was_crossed;  /* by a link that was measured */
    int affected_link; /* the first link that it made clearly worse; 0 for none */
    bool is_isolated;  /* it did that to two links with different ends, or to one without a peer */
};

/* Whether the driver or sysfs reports it. */
bool fault_is_reported(const struct planted_fault *fault);

/* ---- Clusters */

/* The ranks of a job that starts now. */
struct simulated_job {
    unsigned reported; /* the faults that its probes have seen */
    bool can_start, rdma;
    struct rank_info *rank_infos;
    struct nic_list *lists;
    bool *direct;
    struct fact_list facts; /* that Muster's engine makes at its start */
};

struct cluster {
    struct rng rng;
    const struct simulated_server *server;
    int hosts, leaf_hosts;
    bool is_rail_optimised;
    uint64_t variation; /* seeds the differences between healthy parts */
    int fault_count;
    struct planted_fault faults[MAX_FAULTS];

    struct accept_options options;
    bool has_nccl, has_baseline, has_figures, process_for_each_gpu;

    double now, seconds; /* see enum stage; and since the start */
    int gpus;            /* that the acceptance uses on each host */
    struct simulated_job job;
    struct server_probe *probes[1 << MAX_FAULTS]; /* by the reported faults that a host has */
};

static inline double rng_between(struct rng *rng, double low, double high)
{
    return low + (high - low) * (double)(rng_bits(rng) >> 11) * 0x1p-53;
}

static inline uint64_t cluster_unix_us(const struct cluster *cluster)
{
    return (uint64_t)((1.8e9 + cluster->seconds) * 1e6);
}

static inline bool fault_is_active(const struct cluster *cluster, const struct planted_fault *fault)
{
    return cluster->now >= fault->onset;
}

#define EACH_FAULT(fault, cluster)                                                 \
    for (__typeof__(&(cluster)->faults[0]) fault = (cluster)->faults; /* NOLINT */ \
         (fault) < (cluster)->faults + (cluster)->fault_count; (fault)++)

/* generate.c. The same seed and number give the same cluster. */
void generate_cluster(struct cluster *cluster, uint64_t seed, int number, int max_hosts);
muster_error generate_describe(const struct cluster *cluster);

/* servers.c */
const struct simulated_server *server_of_kind(const struct server_kind *kind);
const struct server_probe *probe_host(struct cluster *cluster, int host);
void probe_free(struct server_probe *probe);

/* -1 if there is none. A port's name may end in its number, as "mlx5_0:1" does. */
int server_find_port(const struct simulated_server *server, const char *name);
muster_error server_port_name(const struct simulated_server *server, int port);

/* simulate_job.c */
struct fabric_id job_fabric_of(const struct cluster *cluster, int host);
enum p2p_type job_reach(const struct simulated_server *server, int gpu, int peer);
int job_domain_hosts(const struct cluster *cluster);
bool job_has_nvls(const struct cluster *cluster);
const struct simulated_job *job_start(struct cluster *cluster);
void job_free(struct simulated_job *job);

/* ---- transfer_model.c */

/* A transfer from end 0 to end 1. */
struct simulated_flow {
    enum link_kind kind;
    int hosts[2], gpus[2], ports[2]; /* a GPU of -1 is host memory */
    bool staged[2];                  /* the NIC at that end uses host memory */
    bool by_kernel;                  /* and not by a plain copy or connection */
    bool both_ways, alone;
    bool in_sweep; /* so a GPU uses all its NICs at once */
    int direction; /* of its link */
};

struct simulated_transfer {
    double healthy, rate;      /* a rate of 0 never arrives */
    double limits[MAX_FAULTS]; /* that each fault sets; INFINITY where it has no part */
    bool passes_small;
    double loss; /* the fraction of its packets */
};

struct simulated_transfer transfer_model_run(const struct cluster *cluster,
                                             const struct simulated_flow *flow);

/* Factors for a rate: of one measurement, and of one healthy part. */
double transfer_model_noise(struct cluster *cluster);
double transfer_model_variation(const struct cluster *cluster, uint64_t part, double deviation);

/* ---- The steps of an acceptance */

/* simulate_links.c. The document is NULL if the job cannot start. */
json_t *simulate_links(struct cluster *cluster, enum accept_phase phase, bool prints);

struct simulated_sweep {
    bool by_nccl;
    int collective; /* an index into sweep_collectives */
    uint64_t last_size;
    double soak_seconds; /* 0 for a sweep over sizes */
    double ends_at;      /* the cluster's time, if it finishes */
};

/* simulate_sweep.c. Gives the benchmark's document, and sets `failure` if it does not finish. */
json_t *simulate_sweep(struct cluster *cluster, const struct simulated_sweep *sweep,
                       muster_error *failure);
double sweep_healthy_busbw(struct cluster *cluster, const struct simulated_sweep *sweep);

/* simulate_counters.c. Call it after the last step. */
struct counter_report simulate_counters(struct cluster *cluster);

/*
 * simulate_accept.c. Gives the document of `muster accept`, whose verdict is REFUSED for bad usage.
 */
json_t *simulate_accept(struct cluster *cluster, bool prints);
void cluster_release(struct cluster *cluster);

#endif
