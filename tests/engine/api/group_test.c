/* The order of a group's p2p ops, which all ranks must share. */
#include <criterion/criterion.h>

#include "engine/api/group.h"
#include "tests/support/rng.h"

TestSuite(group_order, .timeout = 60);

enum { RANKS = 5, RANK = 2 };

/* An op's size says where it belongs: by its index on its link, its distance and its kind. */
static void add_p2p_ops(struct group *group, size_t count, struct rng *rng)
{
    uint64_t turns[RANKS][2] = {{0}};
    for (size_t i = 0; i < count; i++) {
        const uint64_t distance = 1 + rng_below(rng, RANKS - 1);
        struct p2p_op item = {.kind = rng_one_in(rng, 2) ? P2P_OP_SEND : P2P_OP_RECEIVE};
        item.peer = (RANK + (item.kind == P2P_OP_SEND ? distance : RANKS - distance)) % RANKS;
        item.bytes = 100 * turns[item.peer][item.kind]++ + 10 * distance + item.kind;
        cr_assert_eq(group_add_p2p_op(group, &item, NULL, NULL), MUSTER_OK);
    }
}

Test(group_order, first_messages_and_near_peers_come_first_in_groups_of_any_size)
{
    struct rng rng = rng_create(0);
    struct group group = {0};
    for (size_t round = 0; round < 200; round++) {
        const size_t count = 1 + round % 20;
        add_p2p_ops(&group, count, &rng);
        cr_assert_eq(group_order_p2p_ops(&group, RANK, RANKS, NULL), MUSTER_OK);
        cr_assert_eq(group.p2p_count, count);
        for (size_t i = 1; i < count; i++)
            cr_assert_lt(group.p2p_ops[i - 1].bytes, group.p2p_ops[i].bytes, "of %zu", count);
        group_clear(&group);
    }
    group_free(&group);
}
