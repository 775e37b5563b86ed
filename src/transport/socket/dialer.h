/*
 * Connecting to a listener that may be at any of several addresses and ports.
 *
 * The targets are tried side by side, each a moment after the one before, and the first whose
 * listener shows that it holds the secret wins. So the best target is preferred, and neither a
 * firewall nor a silent listener delays the others.
 */
#ifndef MUSTER_TRANSPORT_SOCKET_DIALER_H
#define MUSTER_TRANSPORT_SOCKET_DIALER_H

#include "transport/socket/handshake.h"
#include "transport/socket/ip.h"
#include "transport/socket/socket.h"

enum { DIALER_MAX_TARGETS = 64 };

enum dialer_stage { DIALER_NEW, DIALER_CONNECTING, DIALER_CHALLENGED, DIALER_CLOSED };

/* Why a target has not won, from the most informative reason to the least. */
enum dialer_failure {
    DIALER_OTHER_VERSION,
    DIALER_OTHER_SECRET,
    DIALER_SHORTAGE, /* of descriptors or memory, in this process */
    DIALER_UNREACHABLE,
    DIALER_SILENT,
    DIALER_RESET,
    DIALER_REFUSED,
    DIALER_OTHER_PROGRAM,
    DIALER_FAILURES
};

struct dialer_target {
    struct ip_address address;
    uint16_t port;
    struct ip_address source; /* of version 0 if routing chooses it */
    char interface[16];       /* empty if routing chooses it */

    enum dialer_stage stage;
    int socket;
    bool has_connected;
    uint64_t retry_at, pause_ns; /* for a persistent dialer */
    struct handshake handshake;  /* the winner's message holds the listener's banner */

    /* How the last attempt failed. */
    enum handshake_result result;
    int cause; /* an errno */
};

/* Starts from zeros, but for the first group, of which only the secret is required. */
struct dialer {
    struct secret secret;
    uint32_t serial;           /* see listener.secret_per_serial */
    bool persistent;           /* a target that fails is tried again and again */
    uint64_t connect_deadline; /* then targets fail whose kernel has not accepted the connection */
    uint64_t peer_timeout_ns;  /* see socket_set_peer_timeout */
    int max_segment;           /* TCP's, in bytes, except over loopback */

    int count;
    struct dialer_target targets[DIALER_MAX_TARGETS];
    uint64_t next_start;
    struct dialer_target *winner;
};

/* `source` and `interface` may be NULL. Ignores a duplicate, and any target beyond the limit. */
void dialer_add(struct dialer *dialer, const struct ip_address *address, uint16_t port,
                const struct ip_address *source, const char *interface);

/* Before the first run. A path that has failed may still pass a handshake, and would win again. */
void dialer_try_last(struct dialer *dialer, const struct ip_address *address);

/* True once there is a winner. False at the limit, or when all targets have failed for good. */
bool dialer_run(struct dialer *dialer, struct socket_limit limit);

/* Sends the hello to the winner, returns its socket and closes the others. */
int dialer_finish(struct dialer *dialer, const void *hello, size_t size);

void dialer_close(struct dialer *dialer);

/* Some target has yet to be tried, or to succeed or fail. */
bool dialer_is_trying(const struct dialer *dialer);

/* Some target has accepted a connection, and has not yet responded. */
bool dialer_awaits_response(const struct dialer *dialer);

/* At some target, the kernel or another job has refused the connection. */
bool dialer_was_refused(const struct dialer *dialer);

/* The errno if some target could not be tried for lack of descriptors or memory; or 0. */
int dialer_shortage(const struct dialer *dialer);

/*
 * The best target that has connected, or else the best of all, with errno set to why it has not
 * won: EPROTO if something else listens there. Without targets that is ETIMEDOUT.
 */
const struct dialer_target *dialer_best_failure(const struct dialer *dialer);

/* Says what happened at which address and port, and returns the most informative failure. */
enum dialer_failure dialer_explain(const struct dialer *dialer, muster_error *text);

#endif
