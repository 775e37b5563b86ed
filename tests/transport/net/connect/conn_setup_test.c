/* Which hellos a rank's network accepts from a holder of the secret. */
#include "transport/net/connect/conn_setup.h"

#include <criterion/criterion.h>

#include "common/sizes.h"

Test(net_conn_setup, a_hello_needs_every_field_in_range)
{
    const struct peer_table table = {
        .rank = 2, .ranks = 4, .provider = &(struct net_provider){.nic_count = 2}};
    const struct conn_setup_hello good = {.rank = 1, .generation = 1, .kind = CONNECT_PAIR};
    struct conn_setup_hello bad[9];
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        bad[i] = good;
    bad[0].kind = CONNECT_WAKEUP;
    bad[1].rank = 2;
    bad[2].rank = 3;
    bad[3].rank = UINT32_MAX;
    bad[4].generation = 0;
    bad[5].kind = 2;
    bad[6].pair_index = MAX_NICS;
    bad[7].conn_index = MAX_CONNS_PER_PAIR;
    bad[8].nic = 2;
    struct connect_request request;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        cr_expect_not(conn_setup_parse_hello(&table, &bad[i], &request), "hello %zu", i);
    cr_expect(conn_setup_parse_hello(&table, &good, &request) && request.peer == 1 &&
              request.kind == CONNECT_PAIR);
    bad[0].rank = 3;
    cr_expect(conn_setup_parse_hello(&table, &bad[0], &request) && request.peer == 3 &&
              request.kind == CONNECT_WAKEUP);
}
