/* The relays of a rank in a large job: their memory, and that scans miss none of them. */
#include "transport/proxy/relay_set.h"

#include <criterion/criterion.h>

enum { RANKS = 1024, PLAN_PEERS = 8, LINKS = TRAFFIC_CLASS_COUNT * RANKS, STAGED_PEER = 2 };

static struct relay_set set;
static char *memory[REGION_COUNT];
static struct staging_place place;

static bool is_from_start(int link)
{
    return link <= PLAN_PEERS;
}

static struct relay_spec spec_of(int link)
{
    return (struct relay_spec){fifo_sizes_of(is_from_start(link) ? 32 : 1 + link % 3, 64, 512),
                               link % RANKS == STAGED_PEER};
}

static void add(int link)
{
    const struct relay_spec spec = spec_of(link);
    cr_assert_eq(relay_set_add(&set, link, &spec, is_from_start(link), &place, NULL), MUSTER_OK);
}

static void open_set(void)
{
    uint64_t bytes[REGION_COUNT] = {0};
    for (int link = 1; link < LINKS; link++)
        relay_spec_add_bytes((struct relay_spec[]){spec_of(link)}, bytes);
    for (int kind = 0; kind < REGION_COUNT; kind++)
        cr_assert(place.in_host[kind] = place.on_device[kind] = memory[kind] =
                      calloc(1, bytes[kind]));
    cr_assert_eq(relay_set_open(&set, RANKS, NULL), MUSTER_OK);
}

static void close_set(void)
{
    relay_set_close(&set);
    free(memory[REGION_CONTROL]);
    free(memory[REGION_DATA]);
}

TestSuite(relay_set, .timeout = 60, .init = open_set, .fini = close_set);

static int slots_sent, readies_sent;
static struct net_tag last_tag;

static void count_message(void *context, int peer, const struct net_message *message)
{
    (void)context;
    const struct net_remote_range *range = net_range_at(&set.ranges[peer], message->range);
    cr_assert(range && message->offset + message->length <= range->bytes[message->region]);
    cr_assert(message->length == 0 || (message->region == REGION_CONTROL) == (peer == STAGED_PEER));
    slots_sent += message->length > 0;
    readies_sent += relay_tag_says_ready(message->tag);
    last_tag = message->tag;
}

static void publish(int link, uint32_t channel, uint64_t sequence)
{
    const struct fifo_link *fifos = &set.by_link[link]->on_device;
    *fifo_ctrl_header(fifo_view_at(fifos->remote_fifo, &fifos->sizes, channel).ctrl,
                      PROTOCOL_SIMPLE, sequence) = slot_header(sequence, 512, 0);
}

/* Only the last channel of each link, which a scan is least likely to try. */
static void publish_everywhere(uint64_t sequence)
{
    for (int link = 1; link < LINKS; link++)
        publish(link, spec_of(link).sizes.channels - 1, sequence);
}

static void scan_for_long(void)
{
    for (int scan = 0; scan < 3000; scan++)
        relay_set_scan(&set, false, count_message, NULL);
}

Test(relay_set, every_channel_is_found_and_then_goes_idle)
{
    for (int link = 1; link < LINKS; link++) {
        set.requested[link] = !is_from_start(link);
        add(link);
    }
    publish_everywhere(0);
    scan_for_long();
    cr_expect(slots_sent == LINKS - 1 && readies_sent == LINKS - 1 - PLAN_PEERS);
    cr_expect_eq(set.active_count, 0);

    publish_everywhere(1);
    cr_expect(relay_set_scan(&set, true, count_message, NULL) && slots_sent == 2 * (LINKS - 1));
}

Test(relay_set, the_first_channel_of_a_plans_link_stays_active)
{
    add(1);
    publish(1, 0, 0);
    publish(1, 1, 0);
    scan_for_long();
    cr_expect(set.active_count == 1 && set.first_active->number == 0);
}

Test(relay_set, a_peer_may_be_ready_before_the_link_has_memory_but_may_send_nothing_else)
{
    enum { FROM = TRAFFIC_P2P * RANKS + 5, PEER = 7, LINK = TRAFFIC_P2P * RANKS + PEER };
    add(FROM);
    publish(FROM, 0, 0);
    scan_for_long();
    cr_assert(set.holding == 1 && slots_sent == 0 && readies_sent == 1);
    const struct net_tag ready = last_tag;
    int requested = -1;
    cr_assert(relay_set_deliver(&set, FROM % RANKS, ready, &requested) && requested == -1);
    cr_assert(relay_set_scan(&set, false, count_message, NULL));
    cr_assert(set.holding == 0 && slots_sent == 1);

    cr_expect(!relay_set_deliver(&set, PEER, last_tag, &requested));
    cr_expect(relay_set_deliver(&set, PEER, ready, &requested) && requested == LINK);
    cr_expect(!relay_set_deliver(&set, PEER, ready, &requested));
    add(LINK);
    cr_expect(relay_set_scan(&set, false, count_message, NULL) && readies_sent == 2);
}
