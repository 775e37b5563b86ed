/* The sending half of a link: cutting parcels, choosing lanes, and keeping pieces until they land.
 */
#include <stdlib.h>

#include "common/sizes.h"
#include "transport/net/bond/internal.h"

enum {
    FIRST_CAPACITY = 64,
    ONE_RAIL_BYTES = 2 << 10,   /* shorter pieces all take one rail, and so can share a packet */
    LEAST_CUT_BYTES = 16 << 10, /* a shorter piece costs more than another rail saves */
    ONE_LANE_BYTES = 32 << 10,  /* shorter pieces take a rail's first lane */
    THREAD_BYTES = 48 << 10,    /* a shorter piece is not worth handing to a thread */
    CUT_ALIGNMENT = 128
};

static bool make_room(struct bond_link *link, uint64_t pieces)
{
    if (link->queued - link->acked + pieces <= link->capacity)
        return true;
    const uint64_t capacity = size_max(2 * link->capacity, FIRST_CAPACITY);
    struct piece *ring = malloc(capacity * sizeof *ring);
    if (!ring) {
        bond_fail(link->bond, MUSTER_NO_MEMORY, "no memory to queue data for rank %d", link->peer);
        return false;
    }
    for (uint64_t number = link->acked; number < link->queued; number++)
        ring[number & (capacity - 1)] = *link_piece(link, number);
    free(link->pieces);
    link->pieces = ring;
    link->capacity = capacity;
    return true;
}

void bond_send(struct bond *bond, int peer, const struct parcel *parcel)
{
    struct bond_link *link = bond_link(bond, peer);
    if (!link || link->left_at)
        return;
    uint64_t pieces =
        size_max(1, size_min((uint64_t)link->width, parcel->length / LEAST_CUT_BYTES));

    /* Threads share a parcel only while there are too few to give each its own. */
    const uint64_t threads = link->threaded ? link->rails[0].lane_count - 1 : 0;
    if (link->queued - link->acked < threads)
        pieces = size_max(pieces, size_min(threads, parcel->length / THREAD_BYTES));
    if (!make_room(link, pieces))
        return;
    const uint64_t cut = size_round_up(size_divide_up(parcel->length, pieces), CUT_ALIGNMENT);
    struct parcel rest = *parcel;
    while (rest.length > cut) {
        struct piece *piece = link_piece(link, link->queued++);
        *piece = (struct piece){.part = rest};
        piece->part.length = (uint32_t)cut;
        rest.source += cut;
        rest.offset += cut;
        rest.length -= (uint32_t)cut;
    }
    *link_piece(link, link->queued++) = (struct piece){.part = rest, .last = true};
    link_wake(link);
}

static void leave_lane(struct piece *piece)
{
    if (!piece->lane)
        return;
    piece->lane->outstanding -= piece->part.length;
    piece->lane->rail->outstanding -= piece->part.length;
    piece->lane = NULL;
}

void link_take_ack(struct bond_link *link, uint64_t ack)
{
    for (; link->acked < ack; link->acked++)
        leave_lane(link_piece(link, link->acked));
    link->next = size_max(link->next, link->acked);
}

void link_resend(struct bond_link *link, const struct rail *rail)
{
    for (uint64_t number = link->acked; number < link->sent; number++) {
        struct piece *piece = link_piece(link, number);
        if (piece->lane && piece->lane->rail == rail)
            leave_lane(piece);
    }
    link->next = link->acked;
}

static bool lane_send(struct lane *lane, struct frame *frame)
{
    struct bond_link *link = lane->rail->link;
    const struct bond *bond = link->bond;
    frame->words[WORD_ACK] = link->taken;
    if (!bond->config.ops->send(lane->strand, frame))
        return false;
    link->told = link->taken;
    link->ack_is_old = false;
    lane->unpushed = true;
    lane->heard_piece = lane->owes_ack = false;
    return true;
}

static void lane_expect_answer(struct lane *lane)
{
    if (!lane->waiting_since)
        lane->waiting_since = lane->rail->link->bond->now;
}

/* The rail that would finish it first, were all as fast as they claim. */
static struct lane *choose_lane(struct bond_link *link, uint64_t length)
{
    struct rail *best = NULL;
    for (int i = 0; i < link->rail_count; i++) {
        struct rail *rail = &link->rails[i];
        if (!rail->carries)
            continue;
        if (length < ONE_RAIL_BYTES)
            return rail->lanes;
        if (!best || (rail->outstanding + length) * best->weight <
                         (best->outstanding + length) * rail->weight)
            best = rail;
    }
    if (!best)
        return NULL;
    if (length < (link->threaded ? THREAD_BYTES : ONE_LANE_BYTES))
        return best->lanes;
    struct lane *lane = &best->lanes[link->threaded];
    for (int i = 1; i < best->lane_count; i++)
        if (best->lanes[i].outstanding < lane->outstanding)
            lane = &best->lanes[i];
    return lane;
}

static bool send_pieces(struct bond_link *link)
{
    bool moved = false;
    for (; link->next < size_min(link->queued, link->acked + BOND_WINDOW); link->next++) {
        struct piece *piece = link_piece(link, link->next);
        if (piece->lane)
            continue;
        const struct parcel *part = &piece->part;
        struct frame frame = {{piece->last ? FRAME_LAST_PIECE : FRAME_PIECE, 0, link->next,
                               part->notice.words[0], part->notice.words[1]},
                              part->source,
                              part->offset,
                              part->length,
                              part->region};
        struct lane *lane = choose_lane(link, part->length);
        if (!lane || !lane_send(lane, &frame))
            break;
        lane_expect_answer(lane);
        piece->lane = lane;
        lane->outstanding += part->length;
        lane->rail->outstanding += part->length;
        lane->rail->unrecorded += part->length;
        moved = true;
    }
    link->sent = size_max(link->sent, link->next);
    return moved;
}

/* Sends a frame of that kind if it is owed. False if it still is. */
static bool pay(struct lane *lane, bool *owed, enum frame_kind kind)
{
    if (*owed && lane_send(lane, &(struct frame){.words = {kind}}))
        *owed = false;
    return !*owed;
}

static bool send_padding(struct lane *lane)
{
    struct frame frame = {.words = {FRAME_ACK}, .length = PADDING_BYTES, .region = REGION_PADDING};
    while (lane->owed_padding > 0 && lane_send(lane, &frame))
        lane->owed_padding--;
    return lane->owed_padding == 0;
}

static bool tell_closings(struct rail *by)
{
    while (by->to_tell) {
        const int index = __builtin_ctz(by->to_tell);
        const struct rail *rail = &by->link->rails[index];
        struct frame frame = {.words = {rail->asking ? FRAME_CLOSED : FRAME_CLOSED_TOO, 0,
                                        (uint64_t)index, rail->closed, rail->loss}};
        if (!lane_send(by->lanes, &frame))
            return false;
        by->to_tell &= by->to_tell - 1;
    }
    return true;
}

/* The frames that carry no piece. False if some must wait for room. */
static bool send_words(struct rail *rail)
{
    bool all = tell_closings(rail);
    for (int i = 0; i < rail->lane_count; i++) {
        struct lane *lane = &rail->lanes[i];
        if (lane->owes_probe)
            lane_expect_answer(lane);
        all &= pay(lane, &lane->owes_goodbye, FRAME_GOODBYE) &&
               pay(lane, &lane->owes_ack, FRAME_ACK) && send_padding(lane) &&
               pay(lane, &lane->owes_echo, FRAME_ECHO) && pay(lane, &lane->owes_probe, FRAME_PROBE);
    }
    return all;
}

/* By the lane that was heard last, which is the likeliest to work. */
void link_send_ack(struct bond_link *link)
{
    struct lane *best = NULL;
    for (int i = 0; i < link->rail_count; i++) {
        struct rail *rail = &link->rails[i];
        for (int j = 0; j < rail->lane_count && rail->state == RAIL_UP; j++)
            if (!best || rail->lanes[j].heard_at > best->heard_at)
                best = &rail->lanes[j];
    }
    if (!best)
        return;
    best->owes_ack = true;
    link_wake_to_speak(link);
}

bool link_transmit(struct bond_link *link)
{
    if (link->owes_words) {
        link->owes_words = false;
        for (int i = 0; i < link->rail_count; i++)
            if (rail_is_live(&link->rails[i]) && !send_words(&link->rails[i]))
                link->owes_words = true;
    }
    const bool moved = !link->said_goodbye && send_pieces(link);
    for (int i = 0; i < link->rail_count; i++) {
        struct rail *rail = &link->rails[i];
        for (int j = 0; j < rail->lane_count && rail_is_live(rail); j++) {
            struct lane *lane = &rail->lanes[j];
            if (lane->unpushed)
                lane->unpushed = !link->bond->config.ops->push(lane->strand);
            /* A flush does not wait for padding, so this keeps the link awake for it. */
            link->owes_words |= lane->unpushed && rail->state == RAIL_PROVING;
        }
    }
    return moved;
}

bool link_is_flushed(const struct bond_link *link)
{
    if (link->next < link->queued && !link->said_goodbye)
        return false;
    for (int i = 0; i < link->rail_count; i++) {
        const struct rail *rail = &link->rails[i];
        if (rail->retiring && link->acked < link->queued)
            return false;
        for (int j = 0; j < rail->lane_count && rail->state == RAIL_UP; j++)
            if (rail->lanes[j].unpushed)
                return false;
    }
    return true;
}
