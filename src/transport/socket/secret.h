/* Secrets that admit a peer. They are never sent: a peer shows a MAC, or derives the secret. */
#ifndef MUSTER_TRANSPORT_SOCKET_SECRET_H
#define MUSTER_TRANSPORT_SOCKET_SECRET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "muster.h"

struct secret {
    uint8_t bytes[16];
};

/* Random bytes, which also serve as a nonce or a salt. */
muster_status secret_create(struct secret *secret, muster_error *error);

/* The label may be public. The result reveals neither `parent` nor the secret of another label. */
struct secret secret_derive(const struct secret *parent, const void *label, size_t size);

/* Takes the same time wherever the secrets differ. */
bool secret_equal(const struct secret *a, const struct secret *b);

#endif
