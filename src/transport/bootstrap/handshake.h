/*
 * How a rank and a root show each other that they hold the job's secret, without sending it.
 *
 * The rank knocks with a random number, and the root's proof adds one of its own. Knock, proof and
 * hello each bear a seal: a hash of the numbers so far, keyed by the secret. So a rank can try a
 * port at which anything may listen, and what it says there opens no root to the listener.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_HANDSHAKE_H
#define MUSTER_TRANSPORT_BOOTSTRAP_HANDSHAKE_H

#include "transport/bootstrap/wire_format.h"

/* What both sides know of one connection. */
struct handshake {
    struct secret rank_nonce;
    struct secret root_nonce;
};

enum handshake_verdict {
    HANDSHAKE_GOOD,
    HANDSHAKE_FOREIGN, /* not Muster's bootstrap at all */
    HANDSHAKE_OTHER_VERSION,
    HANDSHAKE_OTHER_JOB
};

/* The rank's steps. Knocking fails, with errno set, only for want of random bytes. */
bool handshake_knock(struct handshake *handshake, const struct secret *secret, uint32_t serial,
                     struct wire_knock *knock);
enum handshake_verdict handshake_check_proof(struct handshake *handshake,
                                             const struct secret *secret,
                                             const struct wire_reader *message,
                                             struct wire_proof *proof);
void handshake_seal_hello(const struct handshake *handshake, const struct secret *secret,
                          struct wire_hello *hello);

/* The root's steps. The proof is filled in after a good knock. */
enum handshake_verdict handshake_check_knock(struct handshake *handshake,
                                             const struct unique_id *id,
                                             const struct wire_reader *message,
                                             struct wire_proof *proof);
bool handshake_check_hello(const struct handshake *handshake, const struct secret *secret,
                           const struct wire_reader *message, struct wire_hello *hello);

#endif
