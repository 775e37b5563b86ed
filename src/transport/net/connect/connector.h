/* Makes and accepts connections on other threads, and hands them to the bond. */
#ifndef MUSTER_TRANSPORT_NET_CONNECT_CONNECTOR_H
#define MUSTER_TRANSPORT_NET_CONNECT_CONNECTOR_H

#include "transport/net/bond/bond.h"
#include "transport/net/peer_table.h"
#include "transport/socket/listener.h"

struct connector;

/* Starts to accept at `listener`, which stays the caller's. */
muster_status connector_open(struct connector **opened, const struct peer_table *peer_table,
                             struct listener *listener, uint64_t timeout_ns, muster_error *error);

/* Sets up connections from now on, beginning with those that have waited. */
void connector_start(struct connector *connector, const struct net_remote_range *ranges);

muster_status connector_connect(struct connector *connector, const struct connect_request *request,
                                muster_error *error);

/* Readable while there are results. */
int connector_descriptor(const struct connector *connector);

/* Makes no system call when there are none. True if there were any. */
bool connector_report(struct connector *connector, struct bond *bond);

/* Cancels what is under way. Accepts NULL. */
void connector_close(struct connector *connector);

#endif
