/* Passing file descriptors between the ranks of one host. */
#ifndef MUSTER_TRANSPORT_P2P_FD_PASSING_H
#define MUSTER_TRANSPORT_P2P_FD_PASSING_H

#include <stdbool.h>

#include "transport/bootstrap/bootstrap.h"

/* Uses a descriptor that `peer` sent. The descriptor is closed when this returns. */
typedef muster_status fd_passing_handler(void *context, int peer, int descriptor,
                                         muster_error *error);

/*
 * Collective. Sends `descriptor` to every rank r with send_to[r], and calls the handler once for
 * every rank r with receive_from[r]. A handler's failure does not cut the exchange short: the first
 * failure is returned at the end, so that the ranks stay in step and can agree on what to do. If a
 * descriptor cannot be sent or does not come, the job fails.
 */
muster_status fd_passing_exchange(struct bootstrap *bootstrap, int descriptor, const bool *send_to,
                                  const bool *receive_from, fd_passing_handler *handler,
                                  void *context, muster_error *error);

#endif
