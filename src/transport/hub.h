/* The hub: the thread at which the ranks of a job meet. */
#ifndef MUSTER_TRANSPORT_HUB_H
#define MUSTER_TRANSPORT_HUB_H

#include "transport/wire.h"

/*
 * Listens at the id's address, whose port it fills in, and admits holders of the id's token. The
 * hub ends when every rank has come and gone, or when it has had no rank for `linger_ns`.
 */
muster_status hub_start(struct wire_id *id, uint64_t linger_ns, muster_error *error);

#endif
