/* The bootstrap root, which all ranks of a job connect to. */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_ROOT_H
#define MUSTER_TRANSPORT_BOOTSTRAP_ROOT_H

#include "transport/bootstrap/rank_sockets.h"

/*
 * Takes over the listening socket, even if it fails, and admits holders of the id's secret. The
 * root ends when every rank has joined and left, or when it has had no rank for `linger_ns`.
 * `join_ns` is as in struct bootstrap_rendezvous.
 */
muster_status root_start(const struct unique_id *id, int listener, uint64_t linger_ns,
                         uint64_t join_ns, muster_error *error);

/* The same without a thread. With a listener of -1, ranks come by root_add_client. */
struct bootstrap_root;
muster_status root_open(struct bootstrap_root **root, const struct unique_id *id, int listener,
                        uint64_t linger_ns, muster_error *error);
void root_close(struct bootstrap_root *root);

bool root_is_finished(const struct bootstrap_root *root);

/* Takes a client that a shared port has admitted. False, with errno set, if it cannot. */
bool root_add_client(struct bootstrap_root *root, struct rank_sockets *from,
                     struct rank_socket *client);

/* Handles the event as if it came from the root's own sockets. */
void root_handle_event(struct bootstrap_root *root, const struct rank_sockets_event *event);

/* A descriptor that is readable while there is an event. */
int root_poller(const struct bootstrap_root *root);

/* The root must be served by then, even without an event. */
uint64_t root_deadline(const struct bootstrap_root *root);

/* Deals with one event. False if there was none; that may be before the deadline. */
bool root_serve(struct bootstrap_root *root, uint64_t deadline);

#endif
