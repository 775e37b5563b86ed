/* A hello, from a holder of the secret or not: what is admitted must be safe to use as an index. */
#include <stdlib.h>
#include <string.h>

#include "transport/net/connect/listener.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* The secret is all zeros, which the fuzzer soon finds. */
    static const struct conn_hello_limits rules = {.rank = 2, .ranks = 5, .nic_count = 3};
    struct conn_hello hello = {0};
    memcpy(&hello, data, size < sizeof hello ? size : sizeof hello);
    struct connect_request request;
    if (!conn_hello_parse(&rules, &hello, &request))
        return 0;
    const bool knocks = request.kind == CONNECT_WAKEUP;
    if (memcmp(&hello.secret, &rules.secret, sizeof rules.secret) != 0 || request.peer < 0 ||
        request.peer >= rules.ranks || request.peer == rules.rank ||
        knocks != (request.peer > rules.rank) || request.nic >= rules.nic_count ||
        request.pair_index >= MAX_NICS || (!knocks && hello.conn_index >= MAX_CONNS_PER_PAIR))
        abort();
    return 0;
}
