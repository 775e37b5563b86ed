/*
 * A job's hardware as `muster links` sees it: hosts, ranks and NICs, the ties between them, and
 * what was measured on each tie. A tie is one link with both its directions; direction 0 leads from
 * end 0 to end 1. Nothing here touches a device, so tests can make up any cluster.
 */
#ifndef MUSTER_TOOLS_LINKS_MESH_H
#define MUSTER_TOOLS_LINKS_MESH_H

#include "perf/records.h"
#include "transport/net/nic.h"

enum tie_kind { TIE_PAIR, TIE_HOST, TIE_RAIL, TIE_KINDS };
enum tie_method { BY_RAW, BY_ENGINE, TIE_METHODS };
enum figure { FIGURE_LATENCY, FIGURE_ONE_WAY, FIGURE_BOTH_WAYS, FIGURES };

enum medium {
    MEDIUM_SHARED,   /* host memory, one GPU or one IP stack: there is no link, and much noise */
    MEDIUM_SOFTWARE, /* a network whose speed rests on the CPU */
    MEDIUM_PCIE,
    MEDIUM_RDMA,
    MEDIUM_NVLINK
};

enum problem { PROBLEM_DEAD, PROBLEM_WRONG, PROBLEM_SLOW, PROBLEM_UNMEASURED, PROBLEMS };
enum blame { BLAME_GPU, BLAME_NIC, BLAME_HOST, BLAME_LINK };

extern const char *const tie_kind_names[TIE_KINDS];
extern const char *const tie_method_names[TIE_METHODS];
extern const char *const mesh_problem_names[PROBLEMS];

enum { PART_SIZE = 320, MESH_MOST_NOTES = 24 };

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
    int rank;  /* that measures it */
    int index; /* in that rank's list */
    bool is_rail;
};

struct tie {
    enum tie_kind kind;
    enum medium medium;
    int ranks[2];       /* twice the same for TIE_HOST, whose end 1 is host memory */
    int nics[2];        /* of a rail */
    uint64_t likeness;  /* equal among ties that ought to be equally fast */
    float nominal_gbps; /* of the slowest PCIe link to host memory; 0 if it is not known */
    bool uses[TIE_METHODS];
    int round;
    int wave; /* in which its communicator is opened, within the round */
};

/* One direction. Microseconds and GB/s; 0 where nothing was measured. */
struct reading {
    double figures[FIGURES];
    double usual[FIGURES];
    uint64_t wrong;
};

/* One tie by one method. */
struct gauging {
    struct reading ways[2];
    bool tried;
    int alone;            /* how often it was measured again, with nothing else running */
    muster_status status; /* of the last try */
    char *error;          /* of the last try that failed, or NULL */
};

struct mesh_finding {
    enum problem problem;
    enum blame blame;
    bool methods[TIE_METHODS];
    char part[PART_SIZE];
    muster_error text;
};

struct mesh_findings {
    struct mesh_finding *list;
    int count;
};

struct mesh {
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

/* Adds a try to a gauging, which keeps its best figures and all its wrong elements. */
void mesh_record(struct gauging *gauging, const struct reading ways[2], muster_status status,
                 const char *text);

const char *mesh_host_name(const struct mesh *mesh, int rank);
const char *mesh_end_name(const struct mesh *mesh, const struct tie *tie, int end);

/* "HOST PART to HOST PART". */
muster_error mesh_way_name(const struct mesh *mesh, const struct tie *tie, int way);

#endif
