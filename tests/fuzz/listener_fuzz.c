/*
 * What a peer sends while it connects. Without the secret, no bytes may pass for a message of the
 * handshake. With the secret, a network hello that is accepted must be safe to use as an index.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/sizes.h"
#include "transport/net/connect/conn_setup.h"

/* The bytes arrive in pieces of the size that the first byte gives. */
static void fuzz_handshake(const uint8_t *data, size_t size, enum handshake_kind kind)
{
    struct handshake handshake = {.secret = {{9}}};
    enum handshake_result result = HANDSHAKE_PENDING;
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) != 0)
        abort();
    for (size_t at = 1; at < size && result == HANDSHAKE_PENDING; at += data[0] + 1U) {
        (void)send(sockets[0], data + at, size_min(size - at, data[0] + 1U), MSG_DONTWAIT);
        result = handshake_read(&handshake, sockets[1], kind);
    }
    if (result == HANDSHAKE_OK && handshake_verify(&handshake))
        abort();
    close(sockets[0]);
    close(sockets[1]);
}

static void fuzz_hello(const uint8_t *data, size_t size)
{
    static struct net_provider provider = {.nic_count = 3};
    const struct peer_table table = {.rank = 2, .ranks = 5, .provider = &provider};
    struct conn_setup_hello hello = {0};
    memcpy(&hello, data, size_min(size, sizeof hello));
    struct connect_request request;
    if (!conn_setup_parse_hello(&table, &hello, &request))
        return;
    const bool wakeup = request.kind == CONNECT_WAKEUP;
    if (request.peer < 0 || request.peer >= table.ranks || request.peer == table.rank ||
        wakeup != (request.peer > table.rank) || request.nic >= provider.nic_count ||
        request.pair_index >= MAX_NICS || (!wakeup && hello.conn_index >= MAX_CONNS_PER_PAIR))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_handshake(data, size, HANDSHAKE_CHALLENGE);
    fuzz_handshake(data, size, HANDSHAKE_RESPONSE);
    fuzz_handshake(data, size, HANDSHAKE_HELLO);
    fuzz_hello(data, size);
    return 0;
}
