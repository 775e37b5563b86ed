/* The hub: the place at which the ranks of a job meet. */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_ROOT_H
#define MUSTER_TRANSPORT_BOOTSTRAP_ROOT_H

#include "transport/bootstrap/root_listener.h"

/*
 * Takes the listener over, even if it fails, and admits holders of the id's token. The hub ends
 * when every rank has come and gone, or when it has had no rank for `linger_ns`. `join_ns` is as in
 * struct bootstrap_venue.
 */
muster_status hub_start(const struct wire_id *id, int listener, uint64_t linger_ns,
                        uint64_t join_ns, muster_error *error);

/* The same without a thread. With a listener of -1, ranks come by hub_adopt. */
struct hub;
muster_status hub_open(struct hub **hub, const struct wire_id *id, int listener, uint64_t linger_ns,
                       muster_error *error);
void hub_close(struct hub *hub);

bool hub_is_over(const struct hub *hub);

/* Takes a member that another port has admitted. False, with errno set, if it cannot. */
bool hub_adopt(struct hub *hub, struct hub_port *from, struct hub_connection *member);

/* As if its own port had had the event. */
void hub_take_event(struct hub *hub, const struct hub_event *event);

/* It is readable while there is an event. */
int hub_poller(const struct hub *hub);

/* By then it must be served, even without an event. */
uint64_t hub_deadline(const struct hub *hub);

/* Deals with one event. False if there was none; that may be before the deadline. */
bool hub_serve(struct hub *hub, uint64_t deadline);

#endif
