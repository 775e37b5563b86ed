/*
 * A job's hardware as `muster links` sees it: hosts, ranks and NICs, the ties between them, and
 * what was measured on each tie. A tie is one link with both its directions; direction 0 leads from
 * end 0 to end 1. Nothing here touches a device, so tests can make up any cluster.
 */
#ifndef MUSTER_TOOLS_LINKS_MESH_H
#define MUSTER_TOOLS_LINKS_MESH_H

#include "formats/results.h"
#include "tools/judge/part.h"
#include "transport/net/nic/nic.h"

enum tie_kind { TIE_PAIR, TIE_HOST, TIE_RAIL, TIE_KINDS };
enum tie_method { BY_RAW, BY_ENGINE, TIE_METHODS };
enum figure { FIGURE_LATENCY, FIGURE_ONE_WAY, FIGURE_BOTH_WAYS, FIGURES };

/* One bit for each figure of each direction. */
enum { ALL_FIGURES = (1 << 2 * FIGURES) - 1 };

static inline unsigned figure_bit(enum figure figure, int way)
{
    return 1U << (2 * figure + way);
}

enum medium {
    MEDIUM_SHARED,   /* host memory, one GPU or one IP stack: there is no link, and much noise */
    MEDIUM_SOFTWARE, /* a network whose speed rests on the CPU */
    MEDIUM_PCIE,
    MEDIUM_RDMA,
    MEDIUM_NVLINK,
    MEDIA
};

enum problem {
    PROBLEM_DEAD,
    PROBLEM_MTU,
    PROBLEM_WRONG,
    PROBLEM_SLOW,
    PROBLEM_CONGESTED, /* slow while other links run, and sound alone */
    PROBLEM_LOSSY,
    PROBLEM_UNMEASURED,
    PROBLEMS
};

extern const char *const tie_kind_names[TIE_KINDS];
extern const char *const tie_method_names[TIE_METHODS];
extern const char *const mesh_problem_names[PROBLEMS];

enum { MESH_MOST_NOTES = 24 };

struct mesh_host {
    char name[sizeof(struct seat){0}.host];
    int ranks;
};

struct mesh_rank {
    struct seat seat;
    int host;
    int place;     /* among the ranks of its host */
    int unit;      /* the first rank on its GPU; itself in host memory */
    char part[24]; /* "GPU 3", or "rank 3" where it has no GPU to itself */
};

struct mesh_nic {
    struct nic nic;
    int rank;       /* that measures it */
    int index;      /* in that rank's list */
    float pci_gbps; /* of its slowest PCIe link; 0 if it is not known */
    bool is_rail;
    int rail; /* the first of the NICs that links join it with, directly or through others */
};

struct tie {
    enum tie_kind kind;
    enum medium medium;
    int ranks[2];          /* twice the same for TIE_HOST, whose end 1 is host memory */
    int nics[2];           /* of a rail */
    uint64_t likeness;     /* equal among ties that ought to be equally fast */
    float nominal_gbps;    /* its rated speed in GB/s, for one direction; 0 if it has none */
    bool is_virtual;       /* a virtual machine may hide that it is built to be slower */
    bool is_before_hopper; /* of a pair: its GPUs are older than Hopper */
    bool gpu_direct[2];    /* of a rail: the NIC at that end uses its GPU's memory */
    bool is_cpu_bound; /* the judge finds that the hosts' CPUs set the usual rate of its class */
    bool has_siblings; /* of a rail: see mesh_next_sibling */
    bool uses[TIE_METHODS];
    int round;
    int wave; /* in which its communicator is opened, within the round */
};

/* One direction. Microseconds and GB/s; 0 where nothing was measured. */
struct reading {
    double figures[FIGURES];
    double usual[FIGURES];
    uint64_t wrong;
    uint64_t segments, resent; /* that TCP sent, and sent again */
    double usual_loss;
};

/* One tie by one method. */
struct gauging {
    struct reading ways[2];     /* the best figures of all tries, and the sums of their counts */
    struct reading together[2]; /* the same, of the tries in which other links ran too */
    bool tried;
    int repeats;          /* how often it was measured again, beside the other slow links */
    int alone;            /* and how often with nothing else running */
    muster_status status; /* of the last try */
    bool passes_small;    /* the last try failed only after its smallest messages had arrived */
    char *error;          /* of the last try that failed, or NULL */
};

struct mesh_finding {
    enum problem problem;
    enum blame blame;
    enum tie_method method; /* that shows it */
    bool in_doubt;          /* another part would explain it too; the advice says which */
    bool may_share_switch;  /* with a part that is equally bad */
    double share;           /* of the rate that it should have; 0 if it is not about a rate */

    struct host_set hosts[2]; /* the second only for the far end of a link or a trunk */
    int device_count;
    char devices[MAX_NICS][NIC_NAME_SIZE]; /* the GPUs or NICs, by their names in each host */
    char bus[BUS_ID_SIZE];                 /* of one GPU or NIC; or empty */
    muster_error part, text, advice;
};

struct mesh_findings {
    struct mesh_finding *list;
    int count;
};

/* What the user asks of the links. Zeros give the defaults. */
struct link_limits {
    double tolerance; /* how far a rate may be below its reference, as a share of it */
    double nic_gbps;  /* the rated speed of every rail, in GB/s */
    bool raw_only;
};

/* From the values of --tolerance and --nic-gbps, either of which may be NULL. */
muster_status link_limits_read(struct link_limits *limits, const char *tolerance,
                               const char *nic_gbps, muster_error *error);

struct mesh {
    struct link_limits limits; /* set these before adding ties */
    int host_count, rank_count, nic_count, tie_count, rounds, waves;
    struct mesh_host *hosts;
    struct mesh_rank *ranks;
    struct mesh_nic *nics;
    struct tie *ties;
    struct gauging (*gaugings)[TIE_METHODS]; /* by tie; only where results are kept */
    bool rdma;
    struct mesh_findings gaps; /* what is wrong before anything is measured */
    int note_count;
    muster_error notes[MESH_MOST_NOTES];
};

/* `hosts` has an identity for each rank. Free the mesh whether or not this succeeds. */
muster_status mesh_open(struct mesh *mesh, const struct seat *seats, const uint64_t *hosts,
                        int ranks, muster_error *error);
void mesh_free(struct mesh *mesh);

muster_status mesh_add_tie(struct mesh *mesh, const struct tie *tie, muster_error *error);
muster_status mesh_add_nic(struct mesh *mesh, const struct mesh_nic *nic, muster_error *error);
muster_status mesh_add_finding(struct mesh_findings *findings, const struct mesh_finding *finding,
                               muster_error *error);

/* Leaves out empty notes and repeats. */
void mesh_note(struct mesh *mesh, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* After the last tie: makes room for results. */
muster_status mesh_keep_results(struct mesh *mesh, muster_error *error);

/* Something that is wrong before anything is measured. The caller fills in the rest of it. */
struct mesh_finding mesh_gap(enum problem problem, enum blame blame, muster_error part);

/* Adds a try to a gauging. `text` is the error of one that failed. */
void mesh_record(struct gauging *gauging, const struct reading ways[2], bool alone,
                 muster_status status, const char *text);

/* Any other failure is a want of something at one end, and says nothing about the link. */
static inline bool mesh_means_dead(muster_status status)
{
    return status == MUSTER_DEVICE || status == MUSTER_PEER || status == MUSTER_TIMEOUT;
}

static inline int mesh_host_at(const struct mesh *mesh, const struct tie *tie, int end)
{
    return mesh->ranks[tie->ranks[end]].host;
}

/*
 * A rank measures one tie at a time, so where a GPU has several ports, a trunk would get only part
 * of its load. The other rails between the same two ranks, its siblings, therefore carry raw
 * traffic too while a rail is measured. Gives the first sibling after `previous`, which starts as
 * NULL.
 */
const struct tie *mesh_next_sibling(const struct mesh *mesh, const struct tie *tie,
                                    const struct tie *previous);

/* A card's PCIe link carries this share of its nominal rate. */
#define USABLE_PCIE 0.85

/* As in a test bed, whose hosts share their CPUs. */
static inline bool mesh_is_on_one_machine(const struct mesh *mesh, const struct tie *tie)
{
    return mesh->ranks[tie->ranks[0]].seat.machine == mesh->ranks[tie->ranks[1]].seat.machine;
}

const char *mesh_host_name(const struct mesh *mesh, int rank);
const char *mesh_end_name(const struct mesh *mesh, const struct tie *tie, int end);

/* "HOST PART to HOST PART". */
muster_error mesh_way_name(const struct mesh *mesh, const struct tie *tie, int way);

#endif
