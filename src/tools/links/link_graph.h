/*
 * A job's hardware as `muster links` sees it: hosts, ranks and NICs, the links between them, and
 * what was measured on each link. A link has two directions; direction 0 leads from end 0 to end 1.
 * Nothing here touches a device, so tests can build a synthetic cluster.
 */
#ifndef MUSTER_TOOLS_LINKS_LINK_GRAPH_H
#define MUSTER_TOOLS_LINKS_LINK_GRAPH_H

#include "formats/results.h"
#include "tools/judge/blame.h"
#include "transport/net/nic/nic.h"

enum link_kind { LINK_GPU_PAIR, LINK_HOST_MEMORY, LINK_RAIL, LINK_MNNVL, LINK_KINDS };
enum link_method { METHOD_RAW, METHOD_ENGINE, LINK_METHODS };
enum link_metric { METRIC_LATENCY, METRIC_ONE_WAY, METRIC_BOTH_WAYS, METRICS };

/* One bit for each metric of each direction. */
enum { ALL_METRICS = (1 << 2 * METRICS) - 1 };

static inline unsigned metric_bit(enum link_metric metric, int direction)
{
    return 1U << (2 * metric + direction);
}

enum link_medium {
    MEDIUM_SHARED,   /* host memory, one GPU or one IP stack: there is no link, and much noise */
    MEDIUM_SOFTWARE, /* a network whose speed depends on the CPU */
    MEDIUM_PCIE,
    MEDIUM_RDMA,
    MEDIUM_NVLINK,
    MEDIUM_COUNT
};

enum link_problem {
    PROBLEM_DEAD,
    PROBLEM_MTU,
    PROBLEM_WRONG,
    PROBLEM_SLOW,
    PROBLEM_CONGESTED, /* slow while other links run, and healthy alone */
    PROBLEM_LOSSY,
    PROBLEM_ERRORS, /* its error counters rose */
    PROBLEM_UNMEASURED,
    PROBLEMS
};

extern const char *const link_kind_names[LINK_KINDS];
extern const char *const link_method_names[LINK_METHODS];
extern const char *const link_problem_names[PROBLEMS];

enum { LINK_GRAPH_MAX_NOTES = 24 };

struct graph_host {
    char name[sizeof(struct rank_info){0}.host];
    int ranks;
    int domain;  /* the NVLink domain that it shares with other hosts, counted from 1; or 0 */
    int partner; /* if the graph has pairs */
};

struct graph_rank {
    struct rank_info rank_info;
    int host;
    int local_rank;   /* among the ranks of its host */
    int first_on_gpu; /* the first rank on its GPU; itself in host memory */
    char part[24];    /* "GPU 3", or "rank 3" where it has no GPU to itself */
};

struct graph_nic {
    struct nic nic;
    int rank;       /* that measures it */
    int index;      /* in that rank's list */
    float pci_gbps; /* of its slowest PCIe link; 0 if it is not known */
    bool is_rail;
    int rail;           /* the first NIC that links join it with, directly or through other NICs */
    uint32_t rail_mbps; /* in that first NIC: the rate of the rail's fastest port */
};

struct graph_link {
    enum link_kind kind;
    enum link_medium medium;
    int ranks[2];          /* twice the same for LINK_HOST_MEMORY, whose end 1 is host memory */
    int nics[2];           /* of a rail */
    uint64_t speed_class;  /* equal among links that ought to be equally fast */
    float nominal_gbps;    /* its rated speed in GB/s, for one direction; 0 if it has none */
    bool is_virtual;       /* a virtual machine may hide that it is built to be slower */
    bool is_before_hopper; /* of a pair: its GPUs are older than Hopper */
    bool gpu_direct[2];    /* of a rail: the NIC at that end uses its GPU's memory */
    bool is_cpu_bound; /* the judge finds that the hosts' CPUs set the usual rate of its class */
    bool has_siblings; /* of a rail: see link_graph_next_sibling */
    bool uses[LINK_METHODS];
    int round;
    int open_turn; /* when its communicator is opened within the round */
};

/* One direction. Microseconds and GB/s; 0 where nothing was measured. */
struct link_reading {
    double metrics[METRICS];
    double usual[METRICS];
    uint64_t wrong;
    uint64_t segments, resent; /* that TCP sent, and sent again */
    double usual_loss;
};

/* All measurements of one link by one method. */
struct link_result {
    struct link_reading directions[2]; /* the best metrics of all trials, and their total counts */
    struct link_reading together[2];   /* the same, of the trials in which other links ran too */
    bool tried;
    int repeats;          /* how often it was measured again, beside the other slow links */
    int alone;            /* and how often with nothing else running */
    muster_status status; /* of the last trial */
    bool passes_small;    /* the last trial failed only after its smallest messages had arrived */
    char *error;          /* of the last trial that failed, or NULL */
};

struct link_finding {
    enum link_problem problem;
    enum blame blame;
    enum link_method method; /* that shows it */
    const char *kind;        /* of the links that show it; NULL if no link was measured for it */
    bool in_doubt;           /* another part would explain it too; the advice says which */
    bool may_share_switch;   /* with a part that is equally bad */
    double fraction;         /* of the rate that it should have; 0 if it is not about a rate */

    /* One of the links that show it, or NULL; its bad direction; and its bad figure, if any. */
    const struct graph_link *link;
    int direction;
    enum link_metric metric;

    struct host_set hosts[2]; /* the second only for the far end of a link or a trunk */
    int device_count;
    char devices[MAX_NICS][NIC_NAME_SIZE]; /* the GPUs or NICs, by their names in each host */
    char bus[BUS_ID_SIZE];                 /* of one GPU or NIC; or empty */
    muster_error part, text, advice;
};

struct link_findings {
    struct link_finding *list;
    int count;
};

/* What the user asks of the links. Zeros give the defaults. */
struct link_limits {
    double tolerance;   /* how far a rate may be below its reference, as a share of it */
    double nic_gbyte_s; /* the rated speed of every rail, in GB/s */
    bool raw_only;
};

/* From the values of --tolerance and --nic-gbps, either of which may be NULL. */
muster_status link_limits_read(struct link_limits *limits, const char *tolerance,
                               const char *nic_gbps, muster_error *error);

struct link_graph {
    struct link_limits limits; /* set these before adding links */
    int host_count, rank_count, nic_count, link_count, rounds, open_turns;
    struct graph_host *hosts;
    struct graph_rank *ranks;
    struct graph_nic *nics;
    struct graph_link *links;
    struct link_result (*results)[LINK_METHODS]; /* by link; only where results are kept */
    bool rdma;
    bool has_pairs; /* its only links are the rails between each host and its partner */
    struct link_findings setup_findings; /* what is wrong before anything is measured */
    int note_count;
    muster_error notes[LINK_GRAPH_MAX_NOTES];
};

/* `hosts` has an identity for each rank. Free the graph whether or not this succeeds. */
muster_status link_graph_open(struct link_graph *graph, const struct rank_info *rank_infos,
                              const uint64_t *hosts, int ranks, muster_error *error);
void link_graph_free(struct link_graph *graph);

/* Before any link is added. `pairs` is like "a:b,c:d", and must name each host once. */
muster_status link_graph_set_pairs(struct link_graph *graph, const char *pairs,
                                   muster_error *error);

muster_status link_graph_add_link(struct link_graph *graph, const struct graph_link *link,
                                  muster_error *error);
muster_status link_findings_append(struct link_findings *findings,
                                   const struct link_finding *finding, muster_error *error);

/* Leaves out empty and repeated notes. */
void link_graph_note(struct link_graph *graph, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* After the last link: makes room for results. */
muster_status link_graph_alloc_results(struct link_graph *graph, muster_error *error);

/* A finding from before anything is measured. The caller fills in the other fields. */
struct link_finding link_graph_setup_finding(enum link_problem problem, enum blame blame,
                                             muster_error part);

/* Adds a trial to a result. `text` is the error of a trial that failed. */
void link_result_add(struct link_result *result, const struct link_reading directions[2],
                     bool alone, muster_status status, const char *text);

/* Any other failure means that one end lacks a resource, and says nothing about the link. */
static inline bool link_status_is_dead(muster_status status)
{
    return status == MUSTER_DEVICE || status == MUSTER_PEER || status == MUSTER_TIMEOUT;
}

static inline int link_graph_host_at(const struct link_graph *graph, const struct graph_link *link,
                                     int end)
{
    return graph->ranks[link->ranks[end]].host;
}

static inline int link_graph_domain_of(const struct link_graph *graph,
                                       const struct graph_link *link)
{
    return graph->hosts[link_graph_host_at(graph, link, 0)].domain;
}

static inline bool link_kind_spans_hosts(enum link_kind kind)
{
    return kind == LINK_RAIL || kind == LINK_MNNVL;
}

/*
 * A rank measures one link at a time, so where a GPU has several ports, a trunk would get only part
 * of its load. The other rails between the same two ranks, its siblings, therefore carry raw
 * traffic too while a rail is measured. Gives the first sibling after `previous`, which starts as
 * NULL.
 */
const struct graph_link *link_graph_next_sibling(const struct link_graph *graph,
                                                 const struct graph_link *link,
                                                 const struct graph_link *previous);

/* A card's PCIe link carries this share of its nominal rate. */
#define USABLE_PCIE 0.85

/* As in a test bed, whose hosts share their CPUs. */
static inline bool link_graph_is_on_one_machine(const struct link_graph *graph,
                                                const struct graph_link *link)
{
    return graph->ranks[link->ranks[0]].rank_info.machine ==
           graph->ranks[link->ranks[1]].rank_info.machine;
}

const char *link_graph_host_name(const struct link_graph *graph, int rank);
const char *link_graph_end_name(const struct link_graph *graph, const struct graph_link *link,
                                int end);

/* "HOST PART to HOST PART". */
muster_error link_graph_direction_name(const struct link_graph *graph,
                                       const struct graph_link *link, int direction);

#endif
