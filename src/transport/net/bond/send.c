/* Sending to a peer: cutting messages, choosing conns, and keeping fragments until acknowledged. */
#include <stdlib.h>

#include "common/sizes.h"
#include "transport/net/bond/internal.h"

enum {
    FIRST_CAPACITY = 64,
    ONE_PAIR_BYTES =
        2 << 10, /* shorter fragments all take one NIC pair, and so can share a packet */
    MIN_FRAGMENT_BYTES = 16 << 10, /* a shorter fragment costs more than another NIC pair saves */
    ONE_CONN_BYTES = 32 << 10,     /* shorter fragments take a NIC pair's first conn */
    THREAD_BYTES = 48 << 10,       /* a shorter fragment is not worth handing to a thread */
    FRAGMENT_ALIGNMENT = 128
};

static bool make_room(struct bond_peer *peer, uint64_t fragments)
{
    if (peer->queued - peer->acked + fragments <= peer->capacity)
        return true;
    const uint64_t capacity = size_max(2 * peer->capacity, FIRST_CAPACITY);
    struct bond_fragment *ring = malloc(capacity * sizeof *ring);
    if (!ring) {
        bond_fail(peer->bond, MUSTER_NO_MEMORY, "no memory to queue data for rank %d", peer->rank);
        return false;
    }
    for (uint64_t number = peer->acked; number < peer->queued; number++)
        ring[number & (capacity - 1)] = *bond_peer_fragment(peer, number);
    free(peer->fragments);
    peer->fragments = ring;
    peer->capacity = capacity;
    return true;
}

void bond_send(struct bond *bond, int peer_rank, const struct net_message *message)
{
    struct bond_peer *peer = bond_get_peer(bond, peer_rank);
    if (!peer || peer->left_at)
        return;
    uint64_t fragments =
        size_max(1, size_min((uint64_t)peer->sender_count, message->length / MIN_FRAGMENT_BYTES));

    /* Threads share a message only while there are too few messages to give each thread its own. */
    const uint64_t threads = peer->threaded ? peer->pairs[0].conn_count - 1 : 0;
    if (peer->queued - peer->acked < threads)
        fragments = size_max(fragments, size_min(threads, message->length / THREAD_BYTES));
    if (!make_room(peer, fragments))
        return;
    const uint64_t fragment_bytes =
        size_round_up(size_divide_up(message->length, fragments), FRAGMENT_ALIGNMENT);
    struct net_message rest = *message;
    while (rest.length > fragment_bytes) {
        struct bond_fragment *fragment = bond_peer_fragment(peer, peer->queued++);
        *fragment = (struct bond_fragment){.message = rest};
        fragment->message.length = (uint32_t)fragment_bytes;
        rest.source += fragment_bytes;
        rest.offset += fragment_bytes;
        rest.length -= (uint32_t)fragment_bytes;
    }
    *bond_peer_fragment(peer, peer->queued++) =
        (struct bond_fragment){.message = rest, .last = true};
    bond_peer_wake(peer);
}

static void unassign_conn(struct bond_fragment *fragment)
{
    if (!fragment->conn)
        return;
    fragment->conn->outstanding -= fragment->message.length;
    fragment->conn->pair->outstanding -= fragment->message.length;
    fragment->conn = NULL;
}

void bond_peer_handle_ack(struct bond_peer *peer, uint64_t ack)
{
    for (; peer->acked < ack; peer->acked++)
        unassign_conn(bond_peer_fragment(peer, peer->acked));
    peer->next = size_max(peer->next, peer->acked);
}

void bond_peer_resend(struct bond_peer *peer, const struct bond_pair *pair)
{
    for (uint64_t number = peer->acked; number < peer->sent; number++) {
        struct bond_fragment *fragment = bond_peer_fragment(peer, number);
        if (fragment->conn && fragment->conn->pair == pair)
            unassign_conn(fragment);
    }
    peer->next = peer->acked;
}

static bool conn_send(struct bond_conn *conn, struct net_frame *frame)
{
    struct bond_peer *peer = conn->pair->peer;
    const struct bond *bond = peer->bond;
    frame->words[WORD_ACK] = peer->received;
    if (!bond->config.ops->send(conn->net_conn, frame))
        return false;
    peer->received_acked = peer->received;
    peer->ack_is_old = false;
    conn->unpushed = true;
    conn->received_fragment = conn->owes_ack = false;
    return true;
}

static void conn_expect_answer(struct bond_conn *conn)
{
    if (!conn->waiting_since)
        conn->waiting_since = conn->pair->peer->bond->now;
}

/* Takes the NIC pair that would finish the fragment first, at the pairs' nominal speeds. */
static struct bond_conn *choose_conn(struct bond_peer *peer, uint64_t length)
{
    struct bond_pair *best = NULL;
    for (int i = 0; i < peer->pair_count; i++) {
        struct bond_pair *pair = &peer->pairs[i];
        if (!pair->is_sender)
            continue;
        if (length < ONE_PAIR_BYTES)
            return pair->conns;
        if (!best || (pair->outstanding + length) * best->weight <
                         (best->outstanding + length) * pair->weight)
            best = pair;
    }
    if (!best)
        return NULL;
    if (length < (peer->threaded ? THREAD_BYTES : ONE_CONN_BYTES))
        return best->conns;
    struct bond_conn *conn = &best->conns[peer->threaded];
    for (int i = 1; i < best->conn_count; i++)
        if (best->conns[i].outstanding < conn->outstanding)
            conn = &best->conns[i];
    return conn;
}

static bool send_fragments(struct bond_peer *peer)
{
    bool moved = false;
    for (; peer->next < size_min(peer->queued, peer->acked + BOND_WINDOW); peer->next++) {
        struct bond_fragment *fragment = bond_peer_fragment(peer, peer->next);
        if (fragment->conn)
            continue;
        const struct net_message *message = &fragment->message;
        const uint64_t kind = fragment->last ? FRAME_LAST_FRAGMENT : FRAME_FRAGMENT;
        struct net_frame frame = {{kind | (uint64_t)message->length << KIND_BITS, 0, peer->next,
                                   message->tag.words[0], message->tag.words[1]},
                                  message->source,
                                  message->offset,
                                  message->length,
                                  message->region,
                                  message->range};
        struct bond_conn *conn = choose_conn(peer, message->length);
        if (!conn || !conn_send(conn, &frame))
            break;
        conn_expect_answer(conn);
        fragment->conn = conn;
        conn->outstanding += message->length;
        conn->pair->outstanding += message->length;
        conn->pair->unrecorded += message->length;
        bond_count_bytes(peer->bond->sent_bytes, conn->pair, message->length);
        moved = true;
    }
    peer->sent = size_max(peer->sent, peer->next);
    return moved;
}

/* Sends a frame of that kind if one is owed. False if it is still owed. */
static bool send_if_owed(struct bond_conn *conn, bool *owed, enum bond_frame_kind kind)
{
    if (*owed && conn_send(conn, &(struct net_frame){.words = {kind}}))
        *owed = false;
    return !*owed;
}

static bool send_padding(struct bond_conn *conn)
{
    struct net_frame frame = {
        .words = {FRAME_ACK}, .length = PADDING_BYTES, .region = REGION_PADDING};
    while (conn->owed_padding > 0 && conn_send(conn, &frame))
        conn->owed_padding--;
    return conn->owed_padding == 0;
}

static bool send_closings(struct bond_pair *by)
{
    while (by->closings_to_send) {
        const int index = __builtin_ctz(by->closings_to_send);
        const struct bond_pair *pair = &by->peer->pairs[index];
        struct net_frame frame = {
            .words = {pair->awaits_close_reply ? FRAME_CLOSED : FRAME_CLOSED_ACK, 0,
                      (uint64_t)index, pair->closed, pair->loss}};
        if (!conn_send(by->conns, &frame))
            return false;
        by->closings_to_send &= by->closings_to_send - 1;
    }
    return true;
}

/* Sends the frames that carry no fragment. False if some must wait for room. */
static bool send_control_frames(struct bond_pair *pair)
{
    bool all = send_closings(pair);
    for (int i = 0; i < pair->conn_count; i++) {
        struct bond_conn *conn = &pair->conns[i];
        if (conn->owes_probe)
            conn_expect_answer(conn);
        all &= send_if_owed(conn, &conn->owes_goodbye, FRAME_GOODBYE) &&
               send_if_owed(conn, &conn->owes_ack, FRAME_ACK) && send_padding(conn) &&
               send_if_owed(conn, &conn->owes_echo, FRAME_ECHO) &&
               send_if_owed(conn, &conn->owes_probe, FRAME_PROBE);
    }
    return all;
}

/* Uses the conn that received a frame last, which is the most likely to work. */
void bond_peer_send_ack(struct bond_peer *peer)
{
    struct bond_conn *best = NULL;
    for (int i = 0; i < peer->pair_count; i++) {
        struct bond_pair *pair = &peer->pairs[i];
        for (int j = 0; j < pair->conn_count && pair->state == PAIR_UP; j++)
            if (!best || pair->conns[j].received_at > best->received_at)
                best = &pair->conns[j];
    }
    if (!best)
        return;
    best->owes_ack = true;
    bond_peer_wake_for_control(peer);
}

void bond_announce_ranges(struct bond *bond, int peer_rank)
{
    struct bond_peer *peer = bond->peers[peer_rank];
    if (!peer || peer->said_goodbye)
        return;
    for (int i = 0; i < peer->pair_count; i++)
        for (int j = 0; j < peer->pairs[i].conn_count; j++)
            peer->pairs[i].conns[j].owes_ack = true;
    bond_peer_wake_for_control(peer);
}

bool bond_peer_transmit(struct bond_peer *peer)
{
    if (peer->owes_control) {
        peer->owes_control = false;
        for (int i = 0; i < peer->pair_count; i++)
            if (bond_pair_is_live(&peer->pairs[i]) && !send_control_frames(&peer->pairs[i]))
                peer->owes_control = true;
    }
    const bool moved = !peer->said_goodbye && send_fragments(peer);
    for (int i = 0; i < peer->pair_count; i++) {
        struct bond_pair *pair = &peer->pairs[i];
        for (int j = 0; j < pair->conn_count && bond_pair_is_live(pair); j++) {
            struct bond_conn *conn = &pair->conns[j];
            if (conn->unpushed)
                conn->unpushed = !peer->bond->config.ops->push(conn->net_conn);
            /* A flush does not wait for padding, so this keeps the peer busy until it is sent. */
            peer->owes_control |= conn->unpushed && pair->state == PAIR_TESTING;
        }
    }
    return moved;
}

bool bond_peer_is_flushed(const struct bond_peer *peer)
{
    if (peer->next < peer->queued && !peer->said_goodbye)
        return false;
    for (int i = 0; i < peer->pair_count; i++) {
        const struct bond_pair *pair = &peer->pairs[i];
        if (pair->awaits_resend && peer->acked < peer->queued)
            return false;
        for (int j = 0; j < pair->conn_count && pair->state == PAIR_UP; j++)
            if (pair->conns[j].unpushed)
                return false;
    }
    return true;
}
