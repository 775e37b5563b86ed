/* Ids: starting the hub that one names, and the addresses in it. */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_UNIQUE_ID_H
#define MUSTER_TRANSPORT_BOOTSTRAP_UNIQUE_ID_H

#include "transport/bootstrap/bootstrap.h"
#include "transport/bootstrap/protocol.h"
#include "transport/socket/ip.h"

/* Fails for bytes that this version's bootstrap_listen did not write. */
muster_status bootstrap_id_read(struct wire_id *content, const muster_id *id, muster_error *error);

/* The host in an id from bootstrap_name_id; NULL for any other id. */
const char *bootstrap_id_host(const struct wire_id *id);

/* Returns how many there are. They end where the bytes stop making sense. */
int bootstrap_id_addresses(const struct wire_place *place,
                           struct ip_address addresses[IP_MAX_INTERFACES]);

/*
 * Where a hub of this process would be, but for its port: at `only`, or if that is NULL at the
 * interfaces that NCCL_SOCKET_IFNAME allows.
 */
muster_status bootstrap_id_place(const struct local_settings *settings,
                                 const struct ip_address *only, struct wire_place *place,
                                 muster_error *error);

/* Makes a token, and listens where a hub would: with `locally`, at loopback only. */
muster_status bootstrap_id_listen(const struct local_settings *settings, bool locally,
                                  struct wire_id *id, int *listener, muster_error *error);

/* The same for an id that has its dialect and its addresses. */
muster_status bootstrap_id_open_port(const struct local_settings *settings, struct wire_id *id,
                                     int *listener, muster_error *error);

/* Starts a hub, which takes the listener over. */
muster_status bootstrap_id_start(struct wire_id *id, int listener, uint64_t join_ns,
                                 muster_error *error);

#endif
