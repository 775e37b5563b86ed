/*
 * A listening socket that admits only the holders of a secret (handshake.h).
 *
 * It never waits for one connection. Unfinished handshakes wait in queues of limited length, where
 * a new connection displaces the oldest, and a connection that has sent a valid challenge is not
 * displaced by one that has not. Copies of a challenge get one place between them. So strays cost a
 * bounded number of descriptors and delay nobody.
 */
#ifndef MUSTER_TRANSPORT_SOCKET_LISTENER_H
#define MUSTER_TRANSPORT_SOCKET_LISTENER_H

#include <sys/queue.h>

#include "transport/socket/handshake.h"
#include "transport/socket/socket.h"

enum listener_stage { LISTENER_AWAITS_CHALLENGE, LISTENER_AWAITS_HELLO, LISTENER_STAGES };

struct listener {
    struct secret secret;

    /* These three may be set after listener_open. */
    bool secret_per_serial; /* a dialer needs listener_secret of its serial, not `secret` itself */
    uint64_t peer_timeout_ns; /* see socket_set_peer_timeout; it holds from the response on */
    uint8_t banner[HANDSHAKE_PAYLOAD_BYTES]; /* sent to every dialer that holds the secret */

    int socket;
    int poller; /* readable while listener_accept has work */
    TAILQ_HEAD(, listener_pending) pending[LISTENER_STAGES]; /* oldest first */
    int counts[LISTENER_STAGES];
    uint32_t admitted_serial; /* of the connection that listener_accept returned last */
};

/* Takes over `socket`, which comes from ip_listen_at or ip_listen_within, even if it fails. */
muster_status listener_open(struct listener *listener, int socket, const struct secret *secret,
                            muster_error *error);

/* Closes all connections that have not been admitted. It is safe after a failure, and twice. */
void listener_close(struct listener *listener);

/*
 * Returns the next admitted socket, and copies its hello. Otherwise returns -1, and errno is that
 * of the limit or shows a shortage of descriptors or memory. After the deadline it takes only one
 * step.
 */
int listener_accept(struct listener *listener, void *hello, size_t size, struct socket_limit limit);

struct secret listener_secret(const struct listener *listener, uint32_t serial);

#endif
