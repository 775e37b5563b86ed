/* The totals of each host's NICs, and whether a host has worse rails than the other hosts. */
#ifndef MUSTER_TRANSPORT_NET_NIC_NIC_HEALTH_H
#define MUSTER_TRANSPORT_NET_NIC_NIC_HEALTH_H

#include "common/host.h"
#include "common/run_fact/fact_list.h"
#include "transport/net/nic/nic.h"

/* Some NICs of a host, each counted once. */
struct nic_totals {
    uint32_t count;
    uint32_t near; /* the NICs that share a switch with a GPU that sends by them */
    uint32_t mbps; /* 0 if any NIC's speed is unknown */
};

/* One rank's view of its host's NICs. Plain bytes, so that ranks can exchange it. */
struct nic_health {
    uint32_t own, assigned; /* as in its nic_list */
    uint32_t mbps;          /* of its own NICs */
    uint32_t ranks;
    struct nic_totals rails; /* the NICs that the host's ranks send by */
    struct nic_totals ports; /* all ports that work */
    char host[HOST_NAME_SIZE];
    char faulty[120];                    /* as in net_provider */
    char faulty_nics[2 * NIC_NAME_SIZE]; /* likewise */
    char slow[120];                      /* the ports that are slower than its fastest */
    bool lacks_interface; /* over TCP, the faulty interfaces should have been rails */
};

/* Uses the lists of a host's ranks, after nics_assign. Leaves `host` and the faults empty. */
void nic_health_compute(struct nic_list *const *lists, int count, int mine,
                        struct nic_health *health);

/*
 * True if a host has worse rails than another, and not because it has fewer ranks. `note` then
 * names that host. Otherwise `note` names a host whose ranks share NICs while ports are faulty, or
 * is empty.
 */
bool nic_health_find_fault(const struct nic_health *healths, int ranks, muster_error *note);

/* Records the same findings as fallbacks, for each rank. A port that no rank needs is left out. */
void nic_health_record(const struct nic_health *healths, int ranks, struct fact_list *facts);

/* ---- down_interfaces.c */

struct peer_table;

/* For TCP, once the peer table is filled. Sets the faults in this rank's `health`. */
muster_status down_interfaces_find(const struct peer_table *peer_table,
                                   const struct local_settings *settings, struct nic_health *health,
                                   muster_error *error);

/* Names the interfaces in `note` and in the facts. True if any of them degrades the run. */
bool down_interfaces_report(const struct nic_health *healths, int ranks, struct fact_list *facts,
                            muster_error *note);

#endif
