/* The relays of a rank in the largest job: their memory, and that scans miss none of them. */
#include <criterion/criterion.h>

#include "transport/proxy/relay.h"

TestSuite(relay_set, .timeout = 60);

enum { RANKS = 1024, PLAN_PEERS = 8, LINKS = TRAFFIC_CLASS_COUNT * RANKS };

static struct fifo_link table[LINKS];
static struct relay_set set;
static struct staging staging;

static void open_set(void)
{
    for (int i = 0; i < LINKS; i++)
        if (i % RANKS != 0 && (i > RANKS || i <= PLAN_PEERS))
            table[i].sizes = fifo_sizes_of(i < RANKS ? 32 : 1, 64, 512);
    uint64_t bytes[REGION_COUNT];
    cr_assert_eq(relay_set_open(&set, table, RANKS, (bool[RANKS]){[2] = true}, bytes, NULL),
                 MUSTER_OK);
    for (int kind = 0; kind < REGION_COUNT; kind++)
        cr_assert(staging.regions[kind].start = staging.on_device[kind] = calloc(1, bytes[kind]));
    relay_set_place(&set, &staging, table);
}

static void close_set(void)
{
    relay_set_close(&set);
    free(staging.on_device[REGION_CONTROL]);
    free(staging.on_device[REGION_DATA]);
}

static void count_message(void *count, int peer, const struct net_message *message)
{
    cr_assert_leq(message->offset + message->length, set.ranges[peer].bytes[message->region]);
    ++*(int *)count;
}

static int publish_everywhere(uint64_t sequence)
{
    int slots = 0;
    for (const struct fifo_link *link = table; link < table + LINKS; link++)
        for (uint32_t channel = 0; channel < link->sizes.channels; channel++, slots++)
            *fifo_ctrl_header(fifo_view_at(link->remote_fifo, &link->sizes, channel).ctrl,
                              PROTOCOL_SIMPLE, sequence) = slot_header(sequence, 512, 0);
    return slots;
}

Test(relay_set, every_channel_is_found_and_then_goes_idle, .init = open_set, .fini = close_set)
{
    int messages = 0;
    const int slots = publish_everywhere(0);
    for (int scan = 0; scan < 2000; scan++)
        relay_set_scan(&set, false, count_message, &messages);
    cr_expect_eq(messages, slots);
    cr_expect_eq(set.active_count, PLAN_PEERS);

    publish_everywhere(1);
    cr_expect(relay_set_scan(&set, true, count_message, &messages) && messages == 2 * slots);
}
