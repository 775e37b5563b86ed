/*
 * How a rank and a hub show each other that they hold the job's token, without sending it.
 *
 * The rank knocks with a random number, and the hub's proof adds one of its own. Knock, proof and
 * hello each bear a seal: a hash of the numbers so far, keyed by the token. So a rank can try a
 * port at which anything may listen, and what it says there opens no hub to the listener.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_HANDSHAKE_H
#define MUSTER_TRANSPORT_BOOTSTRAP_HANDSHAKE_H

#include "transport/bootstrap/protocol.h"

/* What both sides know of one connection. */
struct handshake {
    struct wire_token rank_nonce;
    struct wire_token hub_nonce;
};

enum handshake_verdict {
    HANDSHAKE_GOOD,
    HANDSHAKE_FOREIGN, /* not Muster's bootstrap at all */
    HANDSHAKE_OTHER_VERSION,
    HANDSHAKE_OTHER_JOB
};

/* The rank's steps. Knocking fails, with errno set, only for want of random bytes. */
bool handshake_knock(struct handshake *handshake, const struct wire_token *token, uint32_t serial,
                     struct wire_knock *knock);
enum handshake_verdict handshake_check_proof(struct handshake *handshake,
                                             const struct wire_token *token,
                                             const struct wire_reader *message,
                                             struct wire_proof *proof);
void handshake_seal_hello(const struct handshake *handshake, const struct wire_token *token,
                          struct wire_hello *hello);

/* The hub's steps. The proof is filled in after a good knock. */
enum handshake_verdict handshake_check_knock(struct handshake *handshake, const struct wire_id *id,
                                             const struct wire_reader *message,
                                             struct wire_proof *proof);
bool handshake_check_hello(const struct handshake *handshake, const struct wire_token *token,
                           const struct wire_reader *message, struct wire_hello *hello);

#endif
