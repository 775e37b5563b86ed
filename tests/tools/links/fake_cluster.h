/* A synthetic cluster of NVSwitch servers with a NIC for each GPU, and synthetic measurements of
 * it. */
#ifndef MUSTER_TESTS_TOOLS_LINKS_FAKE_CLUSTER_H
#define MUSTER_TESTS_TOOLS_LINKS_FAKE_CLUSTER_H

#include "tools/judge/links/link_judgement.h"

/* One direction of a link, as a fault sees it. Hosts are "node0" and so on, and NICs "ib0". */
struct fake_direction {
    enum link_kind kind;
    enum link_method method;
    int from_host, from_local_rank, to_host, to_local_rank;
    bool alone; /* nothing else runs */
    int tries;  /* before this one */

    /* A fault changes these. */
    double rate_fraction, both_ways_fraction, extra_us;
    uint64_t wrong, resent; /* the latter of 1,000 segments */
    muster_status status;
    bool passes_small; /* though it fails */
};

typedef void cluster_fault(struct fake_direction *sample);

/* Set before building, it puts that NIC, counted through all hosts, in a subnet of its own. */
extern int cluster_stray_nic;

/* Likewise: the ranks use GPUDirect RDMA, but these NICs of the first host are distant. */
extern uint32_t cluster_distant_nics;

/* Likewise: the NICs use TCP, and so have no rated speed. */
extern bool cluster_uses_tcp;
extern struct link_limits cluster_limits;

/* Likewise: a letter for each host, which names its NVLink domain; NULL for none. */
extern const char *cluster_domains;

extern struct link_graph cluster_graph;
extern struct link_judgement cluster_judgement;

/* The NIC with the index `missing`, counted through all hosts, is left out; -1 for none. */
void cluster_build(int hosts, int gpus, int missing);

/* Measures all links and then the links that the judge asks for, as rounds_run does. Gives the
 * verdict. */
enum verdict cluster_measure(cluster_fault *fault);

void cluster_free(void);

#endif
