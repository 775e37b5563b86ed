/* Ids: starting the root that one names, and the addresses in it. */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_UNIQUE_ID_H
#define MUSTER_TRANSPORT_BOOTSTRAP_UNIQUE_ID_H

#include "transport/bootstrap/bootstrap.h"
#include "transport/bootstrap/wire_format.h"
#include "transport/socket/ip.h"

/* Fails for bytes that this version's bootstrap_create_id did not write. */
muster_status unique_id_read(struct unique_id *content, const muster_id *id, muster_error *error);

/* The host in an id from bootstrap_create_named_id; NULL for any other id. */
const char *unique_id_host(const struct unique_id *id);

/* Returns how many there are. They end where the bytes stop making sense. */
int unique_id_addresses(const struct unique_id_location *location,
                        struct ip_address addresses[IP_MAX_INTERFACES]);

/*
 * Where a root of this process would be, but for its port: at `only`, or if that is NULL at the
 * interfaces that NCCL_SOCKET_IFNAME allows.
 */
muster_status unique_id_locate(const struct local_settings *settings, const struct ip_address *only,
                               struct unique_id_location *location, muster_error *error);

/* Makes a secret, and listens where a root would: with `locally`, at loopback only. */
muster_status unique_id_listen(const struct local_settings *settings, bool loopback_only,
                               struct unique_id *id, int *listener, muster_error *error);

/* The same for an id that has its dialect and its addresses. */
muster_status unique_id_open_port(const struct local_settings *settings, struct unique_id *id,
                                  int *listener, muster_error *error);

/* Starts a root, which takes the listener over. */
muster_status unique_id_start_root(struct unique_id *id, int listener, uint64_t join_ns,
                                   muster_error *error);

#endif
