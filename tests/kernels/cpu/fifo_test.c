/* One link, driven from both ends by one thread, across the point where its flags wrap. */
#include <criterion/criterion.h>
#include <stdalign.h>
#include <string.h>

#include "kernels/cpu/fifo.h"

TestSuite(fifo_link, .timeout = 60);

enum { SLOT_BYTES = 256, CTRL_BYTES = 8192, CALL_HASH = 77 };

#define CYCLE (UINT64_C(1) << MUSTER_FLAG_BITS)

struct two_ends {
    alignas(128) char ctrls[2][CTRL_BYTES];
    char simple_buffers[2][FIFO_DEPTH * SLOT_BYTES];
    struct fifo_sizes sizes;
    struct fifo_cursor cursors[2];
    struct fifo sender;
    struct fifo receiver;
    struct stall stall;
};

static void open_ends(struct two_ends *link, enum protocol protocol)
{
    *link = (struct two_ends){
        .sizes = fifo_sizes_with_ll128(fifo_sizes_of(1, SLOT_BYTES, SLOT_BYTES), SLOT_BYTES)};
    cr_assert_leq(link->sizes.ctrl_bytes, CTRL_BYTES);
    const struct fifo_view first = {(struct fifo_ctrl *)link->ctrls[0], link->simple_buffers[0]};
    const struct fifo_view second = {(struct fifo_ctrl *)link->ctrls[1], link->simple_buffers[1]};
    link->sender = (struct fifo){&link->sizes, first, second, &link->cursors[0], 1, protocol};
    link->receiver = (struct fifo){&link->sizes, second, first, &link->cursors[1], 0, protocol};
}

/* As if empty messages, which touch no line, had brought the counters there. */
static void skip_to(struct two_ends *link, uint64_t sequence)
{
    const enum protocol protocol = link->sender.protocol;
    link->sender.cursor->sent[protocol] = link->receiver.cursor->received[protocol] = sequence;
    link->sender.local_fifo.ctrl->credits[protocol][0] = sequence;
}

static bool try_send(struct two_ends *link, int byte, uint32_t length)
{
    char unpacked[SLOT_BYTES] = {0};
    char *slot = fifo_poll_send_slot(&link->sender, unpacked, &link->stall);
    if (slot) {
        memset(slot, byte, length);
        fifo_publish(&link->sender, slot, length, CALL_HASH);
    }
    return slot != NULL;
}

static bool try_receive(struct two_ends *link, int byte, uint32_t length)
{
    char unpacked[SLOT_BYTES];
    char expected[SLOT_BYTES];
    const char *slot =
        fifo_poll_receive_slot(&link->receiver, length, CALL_HASH, unpacked, &link->stall);
    if (slot) {
        cr_assert_eq(memcmp(slot, memset(expected, byte, length), length), 0);
        fifo_return_credit(&link->receiver);
    }
    return slot != NULL;
}

Test(fifo_link, holds_exactly_its_depth_in_order_while_the_flags_wrap)
{
    for (int protocol = 0; protocol < PROTOCOL_COUNT; protocol++) {
        struct two_ends link;
        open_ends(&link, protocol);
        skip_to(&link, CYCLE - 2 * (uint64_t)FIFO_DEPTH - 1);
        for (int turn = 0; turn < 5; turn++) {
            for (int i = 0; i < FIFO_DEPTH; i++)
                cr_assert(try_send(&link, 16 * turn + i, SLOT_BYTES - 5 * i));
            cr_assert_not(try_send(&link, 0, 1));
            cr_assert(link.stall.awaited == AWAIT_CREDIT && link.stall.peer == 1);
            for (int i = 0; i < FIFO_DEPTH; i++)
                cr_assert(try_receive(&link, 16 * turn + i, SLOT_BYTES - 5 * i));
            cr_assert_not(try_receive(&link, 0, SLOT_BYTES));
            cr_assert(link.stall.awaited == AWAIT_DATA && link.stall.peer == 0);
        }
        cr_assert_not(link.stall.mismatch);
    }
}

/* Only the messages in which the sender scrubs are really sent. */
Test(fifo_link, lines_from_a_whole_cycle_ago_are_not_taken_for_a_message)
{
    for (uint64_t turn = 0; turn < 2 * (uint64_t)FIFO_DEPTH; turn++) {
        const uint64_t first = 1 + turn / 2;
        struct two_ends link;
        open_ends(&link, turn % 2 ? PROTOCOL_LL128 : PROTOCOL_LL);
        skip_to(&link, first);
        cr_assert(try_send(&link, 0xaa, SLOT_BYTES) && try_receive(&link, 0xaa, SLOT_BYTES));
        skip_to(&link, CYCLE - FIFO_DEPTH);
        for (int i = 0; i < FIFO_DEPTH; i++)
            cr_assert(try_send(&link, 0, 0) && try_receive(&link, 0, 0));
        skip_to(&link, CYCLE + first);
        cr_assert_not(try_receive(&link, 0xaa, SLOT_BYTES));
        cr_assert(try_send(&link, 0xbb, SLOT_BYTES) && try_receive(&link, 0xbb, SLOT_BYTES));
    }
}

Test(fifo_link, an_ll128_slot_is_taken_only_when_each_of_its_lines_has_come)
{
    for (size_t start = 0; start < SLOT_BYTES; start += LL128_LINE_DATA) {
        struct two_ends link;
        open_ends(&link, PROTOCOL_LL128);
        cr_assert(try_send(&link, 0xaa, SLOT_BYTES));
        char *flag = ll128_slot(link.receiver.local_fifo, &link.sizes, 0) +
                     start / LL128_LINE_DATA * LL128_LINE + LL128_LINE_DATA;
        *flag ^= 1;
        cr_assert_not(try_receive(&link, 0xaa, SLOT_BYTES));
        cr_assert(link.stall.awaited == AWAIT_DATA && link.stall.expected == 1);
        *flag ^= 1;
        cr_assert(try_receive(&link, 0xaa, SLOT_BYTES));
    }
}

Test(fifo_link, ll128_slots_lie_on_whole_lines_at_the_end_of_the_control_region)
{
    cr_assert_leq(sizeof(struct fifo_ctrl), FIFO_CTRL_BYTES);
    for (uint32_t bytes = 8; bytes < 3 * LL128_TILE; bytes += 8) {
        const struct fifo_sizes plain = fifo_sizes_of(2, bytes, bytes);
        const struct fifo_sizes with = fifo_sizes_with_ll128(plain, bytes);
        const uint32_t start = ll128_slots_start(&with);
        const uint32_t size = ll128_slot_size(bytes);
        cr_assert(plain.slot_bytes[PROTOCOL_LL128] == 0 && start >= plain.ctrl_bytes &&
                  start % LL128_LINE == 0 && size / LL128_LINE * LL128_LINE_DATA >= bytes &&
                  with.ctrl_bytes == start + FIFO_DEPTH * size);
    }
}

Test(fifo_link, a_header_of_another_length_or_call_hash_is_a_mismatch)
{
    for (int turn = 0; turn < 2 * PROTOCOL_COUNT; turn++) {
        struct two_ends link;
        char unpacked[SLOT_BYTES];
        open_ends(&link, turn / 2);
        cr_assert(try_send(&link, 1, 8));
        cr_assert_null(fifo_poll_receive_slot(&link.receiver, 8 - turn % 2,
                                              turn % 2 ? CALL_HASH : hash_word(CALL_HASH, 0),
                                              unpacked, &link.stall));
        cr_assert(link.stall.mismatch);
    }
}

Test(fifo_link, entry_messages_arrive_once_and_are_answered_by_exit_messages)
{
    struct two_ends link;
    open_ends(&link, PROTOCOL_SIMPLE);
    link.sender.cursor->entries_sent = link.receiver.cursor->entries_received = CYCLE - 4;
    for (uint64_t turn = 0; turn < 8; turn++) {
        const uint64_t fields[ENTRY_FIELDS] = {UINT64_MAX - turn, turn << 40, turn, CALL_HASH};
        uint64_t received[ENTRY_FIELDS];
        cr_assert_not(fifo_poll_entry(&link.receiver, CALL_HASH, received, &link.stall));
        fifo_send_entry(&link.sender, fields);
        cr_assert(fifo_poll_entry(&link.receiver, CALL_HASH, received, &link.stall));
        cr_assert_arr_eq(received, fields, sizeof fields);
        cr_assert_not(fifo_poll_exit(&link.sender, &link.stall));
        fifo_send_exit(&link.receiver);
        cr_assert(fifo_poll_exit(&link.sender, &link.stall));
    }
}
