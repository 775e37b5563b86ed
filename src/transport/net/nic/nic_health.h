/* What each host's NICs amount to, and whether one host is worse off than its like. */
#ifndef MUSTER_TRANSPORT_NET_NIC_NIC_HEALTH_H
#define MUSTER_TRANSPORT_NET_NIC_NIC_HEALTH_H

#include "common/host.h"
#include "common/run_fact/fact_list.h"
#include "transport/net/nic/nic.h"

/* Some NICs of a host, each counted once. */
struct nic_totals {
    uint32_t count;
    uint32_t near; /* those that share a switch with a GPU that sends by them */
    uint32_t mbps; /* 0 if that of any is unknown */
};

/* What one rank makes of its host. Plain bytes, so that ranks can exchange it. */
struct nic_health {
    uint32_t own, assigned; /* as in its nic_list */
    uint32_t mbps;          /* of its own NICs */
    uint32_t ranks;
    struct nic_totals rails; /* that those send by */
    struct nic_totals ports; /* all that work */
    char host[HOST_NAME_SIZE];
    char faulty[120];                    /* as in driver_base */
    char faulty_nics[2 * NIC_NAME_SIZE]; /* likewise */
    char slow[120];                      /* the ports that are slower than its fastest */
    bool lacks_interface;                /* over TCP, the faulty ones should have been rails */
};

/* From the lists of a host's ranks, after nics_assign. Leaves its host and faults empty. */
void nic_health_compute(struct nic_list *const *lists, int count, int mine,
                        struct nic_health *health);

/*
 * True if a host has poorer rails than another, and not for having fewer ranks. `note` then names
 * it; or else a host whose ranks share NICs while ports are faulty; or is empty.
 */
bool nic_health_find_fault(const struct nic_health *healths, int ranks, muster_error *note);

/* Adds the same as fallbacks, for every rank that it holds for. Ports that no rank misses have
 * none. */
void nic_health_record(const struct nic_health *healths, int ranks, struct fact_list *facts);

#endif
