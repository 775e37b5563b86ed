/*
 * The port and the thread that the ids of a process share.
 *
 * Programs make many ids that no rank ever uses, so an id holds nothing until its first rank comes.
 * An id has a serial number, from which the listener derives its secret again when a rank dials.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_SHARED_PORT_H
#define MUSTER_TRANSPORT_BOOTSTRAP_SHARED_PORT_H

#include "transport/bootstrap/unique_id.h"

/*
 * `id` comes from unique_id_init. It stays good for at least `linger_ns`.
 * The port closes when all its ids are used up or have expired.
 */
muster_status shared_port_create_id(const struct local_settings *settings, uint64_t linger_ns,
                                    struct unique_id *id, muster_error *error);

#endif
