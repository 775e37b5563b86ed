/* A hello, from a holder of the secret or not: what is admitted must be safe to use as an index. */
#include <stdlib.h>
#include <string.h>

#include "transport/net/connect/listener.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* The secret is all zeros, which the fuzzer soon finds. */
    static const struct door_rules rules = {.rank = 2, .ranks = 5, .nic_count = 3};
    struct hello hello = {0};
    memcpy(&hello, data, size < sizeof hello ? size : sizeof hello);
    struct call call;
    if (!door_admits(&rules, &hello, &call))
        return 0;
    const bool knocks = call.kind == CALL_KNOCK;
    if (memcmp(&hello.secret, &rules.secret, sizeof rules.secret) != 0 || call.peer < 0 ||
        call.peer >= rules.ranks || call.peer == rules.rank || knocks != (call.peer > rules.rank) ||
        call.nic >= rules.nic_count || call.pair_index >= MAX_NICS ||
        (!knocks && hello.lane >= MAX_LANES))
        abort();
    return 0;
}
