/* The hub: the thread at which the ranks of a job meet. */
#ifndef MUSTER_TRANSPORT_HUB_H
#define MUSTER_TRANSPORT_HUB_H

#include "transport/wire.h"

/*
 * Takes the listener over, even if it fails, and admits holders of the id's token. The hub ends
 * when every rank has come and gone, or when it has had no rank for `linger_ns`. `join_ns` is as in
 * struct bootstrap_venue.
 */
muster_status hub_start(const struct wire_id *id, int listener, uint64_t linger_ns,
                        uint64_t join_ns, muster_error *error);

/* The same without a thread. */
struct hub;
muster_status hub_open(struct hub **hub, const struct wire_id *id, int listener,
                       muster_error *error);
void hub_close(struct hub *hub);

/* By then it must be served, even without an event. */
uint64_t hub_deadline(const struct hub *hub);

/* Deals with one event. False if there was none; that may be before the deadline. */
bool hub_serve(struct hub *hub, uint64_t deadline);

#endif
