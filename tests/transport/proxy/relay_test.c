/* Two relays between two ends of a link, over a network that the test moves by hand. */
#include <criterion/criterion.h>
#include <stdalign.h>
#include <string.h>

#include "kernels/cpu/fifo.h"
#include "tests/support/rng.h"
#include "transport/proxy/relay.h"

TestSuite(fifo_relay, .timeout = 60);

enum { SLOT_BYTES = 64, PORT_BYTES = FIFO_CTRL_BYTES + 2 * FIFO_DEPTH * SLOT_BYTES, QUEUE = 64 };

struct end {
    /* The bounce buffer, the local FIFO and the remote FIFO. */
    alignas(128) char ports[3][PORT_BYTES];
    char simple_buffers[2][FIFO_DEPTH * SLOT_BYTES];
    struct relay_fifo fifos[BASIC_PROTOCOLS];
    struct relay relay;
    struct fifo_cursor cursor;
    struct fifo fifo;
    struct net_message queue[QUEUE]; /* on their way to the other end */
    int queued;
};

static void open_end(struct end *end, enum protocol protocol)
{
    memset(end, 0, sizeof *end);
    end->relay =
        (struct relay){.link = {{(struct fifo_ctrl *)end->ports[1], end->simple_buffers[0]},
                                {(struct fifo_ctrl *)end->ports[2], end->simple_buffers[1]},
                                .sizes = fifo_sizes_of(1, SLOT_BYTES, SLOT_BYTES)},
                       .bounce = (struct fifo_ctrl *)end->ports[0],
                       .fifos = end->fifos,
                       .said_ready = true,
                       .peer_ready = true};
    const struct fifo_link *link = &end->relay.link;
    end->fifo =
        (struct fifo){&link->sizes, link->local_fifo, link->remote_fifo, &end->cursor, 0, protocol};
}

static void enqueue(void *context, int peer, const struct net_message *message)
{
    (void)peer;
    struct end *end = context;
    cr_assert_lt(end->queued, QUEUE);
    end->queue[end->queued++] = *message;
}

static bool scan(struct end *end)
{
    return relay_scan(&end->relay, 0, enqueue, end);
}

/* The bytes are read only now, as by a resend. */
static void carry_one(struct end *from, struct end *to)
{
    const struct net_message message = from->queue[0];
    memmove(from->queue, from->queue + 1, --from->queued * sizeof message);
    if (message.length > 0)
        memcpy((message.region == REGION_DATA ? to->simple_buffers[0] : to->ports[0]) +
                   message.offset,
               message.source, message.length);
    cr_assert(relay_deliver(&to->relay, message.tag));
}

/* A third of the slots are empty, and long slots are rare, so that old lines remain. */
static uint32_t length_of(uint64_t number)
{
    return number % 3 == 0 ? 0 : number % 67 == 1 ? SLOT_BYTES : 1 + number % 9;
}

static bool try_send(struct end *end, uint32_t length)
{
    char unpacked[SLOT_BYTES] = {0};
    char *slot = fifo_poll_send_slot(&end->fifo, unpacked, &(struct stall){0});
    if (slot) {
        memset(slot, (int)(end->cursor.sent[end->fifo.protocol] % 251), length);
        fifo_publish(&end->fifo, slot, length, 0);
    }
    return slot != NULL;
}

static void try_receive(struct end *end)
{
    const uint64_t number = end->cursor.received[end->fifo.protocol];
    char unpacked[SLOT_BYTES];
    struct stall lack = {0};
    const char *slot = fifo_poll_receive_slot(&end->fifo, length_of(number), 0, unpacked, &lack);
    cr_assert(!lack.mismatch);
    for (uint32_t i = 0; slot && i < length_of(number); i++)
        if ((uint8_t)slot[i] != number % 251)
            cr_assert_fail("seed %lu: slot %lu is wrong", rng_seed(), number);
    if (slot)
        fifo_return_credit(&end->fifo);
}

Test(fifo_relay, slots_arrive_whole_under_any_interleaving_one_way_and_both_ways)
{
    enum { SLOTS = 2000 };
    static struct end ends[2];
    struct rng rng = rng_create(0);
    for (int trial = 0; trial < 4; trial++) {
        const enum protocol protocol = trial % 2;
        const uint64_t wanted[2] = {SLOTS, trial < 2 ? 0 : SLOTS};
        open_end(&ends[0], protocol);
        open_end(&ends[1], protocol);
        for (int turn = 0; turn < 200 * SLOTS; turn++) {
            const int side = (int)rng_below(&rng, 2);
            struct end *end = &ends[side];
            const uint64_t action = rng_below(&rng, 4);
            if (action == 0 && end->cursor.sent[protocol] < wanted[side])
                try_send(end, length_of(end->cursor.sent[protocol]));
            else if (action == 1 && end->cursor.received[protocol] < wanted[!side])
                try_receive(end);
            else if (action == 2)
                scan(end);
            else if (end->queued > 0)
                carry_one(end, &ends[!side]);
        }
        for (int side = 0; side < 2; side++)
            cr_expect(ends[side].cursor.received[protocol] == wanted[!side] &&
                          ends[side].fifos[protocol].delivered == wanted[!side],
                      "seed %lu, trial %d", rng_seed(), trial);
    }
}

Test(fifo_relay, an_ll_slot_waits_for_its_last_word_although_its_header_has_come)
{
    static struct end end;
    open_end(&end, PROTOCOL_LL);
    cr_assert(try_send(&end, 12));
    uint64_t *words = (uint64_t *)fifo_slot(end.fifo.remote_fifo, end.fifo.sizes, PROTOCOL_LL, 0);
    const uint64_t last = words[2];
    words[2] = 0;
    cr_expect(!scan(&end));
    words[2] = last;
    cr_expect(scan(&end) && end.queued == 1 && end.queue[0].length == 3 * sizeof last);
}

Test(fifo_relay, a_tag_that_no_relay_could_send_is_refused)
{
    static struct end from, to;
    open_end(&from, PROTOCOL_LL);
    cr_assert(try_send(&from, 8) && scan(&from));
    const struct net_tag good = from.queue[0].tag;
    const struct net_tag damage[] = {
        {{SLOT_BYTES, 0}},              /* too long */
        {{2 << HEADER_LENGTH_BITS, 0}}, /* out of turn */
        {{0, 1}},                       /* credit for a slot that was never sent */
        {{0, UINT64_C(1) << 32}},       /* no such channel */
    };
    for (size_t i = 0; i < COUNT_OF(damage); i++) {
        open_end(&to, PROTOCOL_LL);
        cr_expect(!relay_deliver(&to.relay, (struct net_tag){{good.words[0] + damage[i].words[0],
                                                              good.words[1] + damage[i].words[1]}}),
                  "damage %zu", i);
    }
    cr_expect(relay_deliver(&to.relay, good));
    cr_expect(!relay_deliver(&to.relay, good), "a slot came twice");
}

Test(fifo_relay, slots_are_held_until_both_ends_have_said_that_they_are_ready)
{
    static struct end from, to;
    open_end(&from, PROTOCOL_SIMPLE);
    open_end(&to, PROTOCOL_SIMPLE);
    from.relay.said_ready = from.relay.peer_ready = to.relay.said_ready = to.relay.peer_ready =
        false;
    cr_assert(!scan(&from) && !scan(&to), "a link without a slot must not connect");

    cr_assert(try_send(&from, length_of(0)) && scan(&from) && !scan(&from));
    cr_assert(from.queued == 1 && relay_is_holding(&from.relay));
    const struct net_tag ready = from.queue[0].tag;
    carry_one(&from, &to);
    cr_expect(!relay_deliver(&to.relay, ready), "the peer was ready twice");
    cr_assert(scan(&to) && to.queued == 1);
    carry_one(&to, &from);
    cr_assert(scan(&from) && from.queued == 1);
    const struct net_tag slot = from.queue[0].tag;
    carry_one(&from, &to);
    cr_expect_eq(to.fifos[PROTOCOL_SIMPLE].delivered, 1);

    open_end(&to, PROTOCOL_SIMPLE);
    to.relay.peer_ready = false;
    cr_expect(!relay_deliver(&to.relay, slot), "a slot came before its sender was ready");
}
