/* Receiving the frames of a peer. Every word comes from the network, and is checked before use. */
#include <inttypes.h>

#include "transport/net/bond/internal.h"

static struct bond_arrival *arrival_of(struct bond_peer *peer, uint64_t number)
{
    return &peer->arrivals[number % BOND_WINDOW];
}

static void accept_next(struct bond_peer *peer, const struct bond_arrival *arrival)
{
    struct bond *bond = peer->bond;
    peer->received++;
    if (!peer->may_owe_ack) {
        peer->may_owe_ack = true;
        peer->next_unacked = bond->first_unacked;
        bond->first_unacked = peer;
    }
    if (arrival->last && !bond->leaving)
        bond->config.deliver(bond->config.deliver_context, peer->rank, arrival->tag);
}

/* With one conn, fragments come in order, and do not touch the ring of arrivals. */
static bool handle_fragment(struct bond_conn *conn, const uint64_t words[FRAME_WORDS])
{
    struct bond_peer *peer = conn->pair->peer;
    const uint64_t ahead = words[WORD_NUMBER] - peer->received;
    struct bond_arrival *place = arrival_of(peer, words[WORD_NUMBER]);
    if (ahead >= BOND_WINDOW || (ahead > 0 && place->pair))
        return false;
    const struct bond_arrival arrival = {{{words[WORD_TAG], words[WORD_TAG + 1]}},
                                         conn->pair,
                                         (uint32_t)words[WORD_KIND] == FRAME_LAST_FRAGMENT};
    bond_count_bytes(peer->bond->received_bytes, conn->pair, words[WORD_KIND] >> KIND_BITS);
    conn->received_fragment = true;
    if (ahead > 0) {
        *place = arrival;
        peer->arrival_count++;
    } else {
        accept_next(peer, &arrival);
    }
    while (peer->arrival_count > 0 && (place = arrival_of(peer, peer->received))->pair) {
        place->pair = NULL;
        peer->arrival_count--;
        accept_next(peer, place);
    }
    if (peer->received - peer->received_acked >= BOND_WINDOW / 4) {
        conn->owes_ack = true;
        bond_peer_wake_for_control(peer);
    }
    return true;
}

void bond_peer_drop_arrivals(struct bond_peer *peer, const struct bond_pair *pair)
{
    for (int i = 0; i < BOND_WINDOW && peer->arrival_count > 0; i++) {
        if (peer->arrivals[i].pair == pair) {
            peer->arrivals[i].pair = NULL;
            peer->arrival_count--;
        }
    }
}

static bool handle_closing(struct bond_peer *peer, const uint64_t words[FRAME_WORDS])
{
    if (words[WORD_NUMBER] >= (uint64_t)peer->pair_count || words[WORD_CAUSE] >= LOSS_KINDS)
        return false;
    struct bond_pair *pair = &peer->pairs[words[WORD_NUMBER]];
    /* Only the end that dials can know of a generation before the other. */
    if (words[WORD_GENERATION] > (peer->end == 0 ? pair->generation : UINT32_MAX))
        return false;
    if (words[WORD_GENERATION] > pair->peer_closed) {
        pair->peer_closed = (uint32_t)words[WORD_GENERATION];
        pair->peer_loss = (enum pair_failure_cause)words[WORD_CAUSE];
    }
    if ((uint32_t)words[WORD_KIND] == FRAME_CLOSED) {
        for (int i = 0; i < peer->pair_count; i++)
            peer->pairs[i].closings_to_send |= UINT32_C(1) << words[WORD_NUMBER];
        peer->owes_control = true;
    }
    bond_peer_wake_for_update(peer);
    return true;
}

void bond_peer_handle_goodbye(struct bond_peer *peer)
{
    peer->left_at = peer->bond->now;
    peer->sent = peer->queued;
    bond_peer_handle_ack(peer, peer->queued);
    bond_peer_wake_for_update(peer);
}

static bool handle_frame(struct bond_conn *conn, const uint64_t words[FRAME_WORDS])
{
    struct bond_peer *peer = conn->pair->peer;
    if (words[WORD_ACK] > peer->sent)
        return false;
    bond_peer_handle_ack(peer, words[WORD_ACK]);
    if (peer->bond->leaving)
        bond_peer_wake(peer);
    switch ((uint32_t)words[WORD_KIND]) {
    case FRAME_FRAGMENT:
    case FRAME_LAST_FRAGMENT:
        return handle_fragment(conn, words);
    case FRAME_ACK:
        return true;
    case FRAME_PROBE:
        conn->owes_echo = true;
        bond_peer_wake_for_control(peer);
        return true;
    case FRAME_ECHO:
        if (!conn->echo_received)
            bond_peer_wake_for_update(peer);
        conn->echo_received = true;
        return true;
    case FRAME_CLOSED:
    case FRAME_CLOSED_ACK:
        return handle_closing(peer, words);
    case FRAME_GOODBYE:
        bond_peer_handle_goodbye(peer);
        return true;
    default:
        return false;
    }
}

void bond_frame_arrived(void *context, struct net_conn *net_conn, const uint64_t words[FRAME_WORDS])
{
    struct bond *bond = context;
    struct bond_conn *conn = net_conn->owner;
    conn->received_at = bond->now;
    conn->waiting_since = 0;
    if (bond->status == MUSTER_OK && !handle_frame(conn, words))
        bond_fail(bond, MUSTER_PEER,
                  "rank %d sent rank %d a frame that makes no sense (kind %" PRIu64
                  ", number %" PRIu64 ", acknowledging %" PRIu64 ")",
                  conn->pair->peer->rank, bond->config.rank, words[WORD_KIND], words[WORD_NUMBER],
                  words[WORD_ACK]);
}
