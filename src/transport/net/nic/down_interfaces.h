/* Which of a host's IP interfaces that are down are faulty, and which are only unused. */
#ifndef MUSTER_TRANSPORT_NET_NIC_DOWN_INTERFACES_H
#define MUSTER_TRANSPORT_NET_NIC_DOWN_INTERFACES_H

#include "transport/net/nic/nic_health.h"
#include "transport/net/peer_table.h"

/* For TCP, once the peer table is filled. Sets the faults in this rank's `health`. */
muster_status down_interfaces_find(const struct peer_table *peer_table,
                                   const struct local_settings *settings, struct nic_health *health,
                                   muster_error *error);

/* Names the interfaces in `note` and in the facts. True if any of them degrades the run. */
bool down_interfaces_report(const struct nic_health *healths, int ranks, struct fact_list *facts,
                            muster_error *note);

#endif
