/* A made-up cluster of NVSwitch servers with a NIC for each GPU, and made-up measurements of it. */
#ifndef MUSTER_TESTS_TOOLS_LINKS_CLUSTER_H
#define MUSTER_TESTS_TOOLS_LINKS_CLUSTER_H

#include "tools/links/blame.h"

/* One direction of a tie, as a fault sees it. Hosts are "node0" and so on, and NICs "ib0". */
struct crossing {
    enum tie_kind kind;
    enum tie_method method;
    int from_host, from_place, to_host, to_place;
    bool alone; /* nothing else runs */

    /* A fault changes these. */
    double share, both_ways_share, extra_us;
    uint64_t wrong;
    muster_status status;
};

typedef void cluster_fault(struct crossing *crossing);

/* Set before building, it puts that NIC, counted through all hosts, in a subnet of its own. */
extern int cluster_stray_nic;

extern struct mesh cluster;
extern struct mesh_findings cluster_findings;

/* The NIC with the index `missing`, counted through all hosts, is left out; -1 for none. */
void cluster_build(int hosts, int gpus, int missing);

/* Measures all ties and then the suspects, as the real course does. Gives the verdict. */
enum exit_status cluster_measure(cluster_fault *fault);

void cluster_free(void);

#endif
