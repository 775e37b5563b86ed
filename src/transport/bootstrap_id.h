/* From an id to a connection that the id's hub has admitted. */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_ID_H
#define MUSTER_TRANSPORT_BOOTSTRAP_ID_H

#include "transport/bootstrap.h"
#include "transport/wire.h"

/* Fails for bytes that this version's bootstrap_listen did not write. */
muster_status bootstrap_id_read(struct wire_id *content, const muster_id *id, muster_error *error);

muster_status bootstrap_id_connect(int *socket, const struct wire_id *id,
                                   const struct bootstrap_config *config, uint64_t deadline,
                                   muster_error *error);

#endif
