/*
 * The port and the thread that the ids of a process contribution.
 *
 * Programs make many ids that no rank ever uses, so an id holds nothing until its first rank comes.
 * An id has a serial number, from which the acceptor derives its secret again when a rank knocks.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_SHARED_PORT_H
#define MUSTER_TRANSPORT_BOOTSTRAP_SHARED_PORT_H

#include "transport/bootstrap/wire_format.h"

struct local_settings;

/*
 * `id` comes with its dialect and a place without a port. It stays good for at least `linger_ns`.
 * The port closes when all its ids are used up or have expired.
 */
muster_status shared_port_create_id(const struct local_settings *settings, uint64_t linger_ns,
                                    struct unique_id *id, muster_error *error);

#endif
