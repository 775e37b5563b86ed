/* The mirrors of a rank in the largest job: their memory, and that scans miss none of them. */
#include <criterion/criterion.h>

#include "transport/proxy/relay_set.h"

TestSuite(mirror_set, .timeout = 60);

enum { RANKS = 1024, PLAN_PEERS = 8, LINKS = TRAFFIC_CLASS_COUNT * RANKS };

static struct fifo_link table[LINKS];
static struct mirror_set set;
static struct staging staging;

static void open_set(void)
{
    for (int i = 0; i < LINKS; i++)
        if (i % RANKS != 0 && (i > RANKS || i <= PLAN_PEERS))
            table[i].sizes = fifo_sizes_of(i < RANKS ? 32 : 1, 64, 512);
    uint64_t bytes[REGION_COUNT];
    cr_assert_eq(mirror_set_open(&set, table, RANKS, bytes, NULL), MUSTER_OK);
    for (int kind = 0; kind < REGION_COUNT; kind++)
        cr_assert(staging.regions[kind].start = staging.on_device[kind] = calloc(1, bytes[kind]));
    mirror_set_place(&set, &staging, table);
}

static void close_set(void)
{
    mirror_set_close(&set);
    free(staging.on_device[REGION_CONTROL]);
    free(staging.on_device[REGION_BULK]);
}

static void count_parcel(void *count, int peer, const struct parcel *parcel)
{
    cr_assert_leq(parcel->offset + parcel->length, set.grants[peer].bytes[parcel->region]);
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

Test(mirror_set, every_port_is_found_and_then_forgotten_by_all_but_a_few_visits, .init = open_set,
     .fini = close_set)
{
    int parcels = 0;
    const int slots = publish_everywhere(0);
    for (int scan = 0; scan < 2000; scan++)
        mirror_set_scan(&set, false, count_parcel, &parcels);
    cr_expect_eq(parcels, slots);
    cr_expect_eq(set.lively_count, PLAN_PEERS);

    publish_everywhere(1);
    cr_expect(mirror_set_scan(&set, true, count_parcel, &parcels) && parcels == 2 * slots);
}
