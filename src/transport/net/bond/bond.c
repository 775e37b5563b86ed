/*
 * The bond's peers, and one round of progress.
 *
 * A message is cut into fragments, which are numbered for each peer and spread over the NIC pairs
 * to that peer (send.c). The receiver accepts fragments in order, and every frame that it sends
 * back acknowledges them (receive.c). health.c finds the NIC pairs that have failed, pair_state.c
 * closes them, and redial.c dials them again. A round visits only the peers that have work.
 */
#include <stdlib.h>

#include "common/error.h"
#include "common/format.h"
#include "transport/net/bond/internal.h"

/* An acknowledgement waits for one to two of these delays for a frame that can carry it. */
#define ACK_DELAY_NS NS_PER_MS

muster_status bond_create(struct bond **created, const struct bond_config *config,
                          muster_error *error)
{
    struct bond *bond = calloc(1, sizeof *bond);
    struct bond_peer **peers = calloc((size_t)config->ranks, sizeof(struct bond_peer *));
    if (!bond || !peers) {
        free(bond);
        free(peers);
        return FAIL_MEMORY(error, "no memory for the network's links");
    }
    bond->config = *config;
    bond->peers = peers;
    bond->events =
        (struct net_provider_events){bond, bond_frame_arrived, bond_conn_broke, bond_port_changed};
    pthread_mutex_init(&bond->lock, NULL);
    *created = bond;
    return MUSTER_OK;
}

static void destroy_peer(struct bond_peer *peer)
{
    for (int i = 0; i < peer->pair_count; i++) {
        bond_pair_close_conns(&peer->pairs[i]);
        bond_pair_drop_pending(&peer->pairs[i]);
        free(peer->pairs[i].conns);
    }
    free(peer->fragments);
    free(peer);
}

void bond_destroy(struct bond *bond)
{
    if (!bond)
        return;
    for (int peer_rank = 0; peer_rank < bond->config.ranks; peer_rank++)
        if (bond->peers[peer_rank])
            destroy_peer(bond->peers[peer_rank]);
    pthread_mutex_destroy(&bond->lock);
    free(bond->failovers);
    free(bond->peers);
    free(bond);
}

void bond_fail(struct bond *bond, muster_status status, const char *format, ...)
{
    if (bond->status != MUSTER_OK)
        return;
    bond->status = status;
    FORMAT_INTO(bond->error.text, format);
    if (status == MUSTER_NO_MEMORY)
        error_format_memory(&bond->error, "%s", bond->error.text);
}

muster_status bond_status(const struct bond *bond, muster_error *error)
{
    if (bond->status != MUSTER_OK && error)
        *error = bond->error;
    return bond->status;
}

static bool add_pairs(struct bond_peer *peer, const struct nic_pair_list *pair_list)
{
    bool speeds_known = true;
    for (int i = 0; i < pair_list->count; i++)
        speeds_known &= pair_list->mbps[i] != 0;
    for (int i = 0; i < pair_list->count; i++) {
        struct bond_pair *pair = &peer->pairs[i];
        pair->conns = calloc(pair_list->conns[i], sizeof *pair->conns);
        if (!pair->conns)
            return false;
        peer->pair_count++;
        pair->peer = peer;
        pair->spec = pair_list->pairs[i];
        pair->conn_count = pair_list->conns[i];
        pair->weight = speeds_known ? pair_list->mbps[i] : 1;
        for (int conn_index = 0; conn_index < pair->conn_count; conn_index++)
            pair->conns[conn_index].pair = pair;
        peer->sender_count += pair->spec.sends[peer->end];
    }
    return true;
}

struct bond_peer *bond_get_peer(struct bond *bond, int peer_rank)
{
    const struct bond_config *config = &bond->config;
    if (bond->peers[peer_rank])
        return bond->peers[peer_rank];
    struct nic_pair_list pair_list;
    config->nic_pairs(config->context, peer_rank, &pair_list);
    if (pair_list.count == 0) {
        bond_fail(bond, MUSTER_INVALID, "rank %d has no rail to rank %d", config->rank, peer_rank);
        return NULL;
    }
    struct bond_peer *peer =
        calloc(1, sizeof *peer + (size_t)pair_list.count * sizeof(struct bond_pair));
    if (peer) {
        peer->bond = bond;
        peer->rank = peer_rank;
        peer->end = config->rank > peer_rank;
        peer->threaded = pair_list.threaded;
        peer->standby_on_demand = pair_list.standby_on_demand;
        peer->healthy_at = config->clock(config->context);
    }
    if (!peer || !add_pairs(peer, &pair_list)) {
        if (peer)
            destroy_peer(peer);
        bond_fail(bond, MUSTER_NO_MEMORY, "no memory for the link to rank %d", peer_rank);
        return NULL;
    }
    peer->next_peer = bond->first_peer;
    bond->first_peer = bond->peers[peer_rank] = peer;
    bond_peer_wake_for_update(peer);
    return peer;
}

void bond_connect(struct bond *bond, int peer_rank, bool wants_standby)
{
    if (bond->peers[peer_rank] && !wants_standby)
        return;
    struct bond_peer *peer = bond_get_peer(bond, peer_rank);
    if (!peer || peer->said_goodbye)
        return;
    peer->wants_standby |= wants_standby;
    bond_peer_dial(peer);
}

static void send_late_acks(struct bond *bond)
{
    bond->ack_at = 0;
    for (struct bond_peer **at = &bond->first_unacked; *at;) {
        struct bond_peer *peer = *at;
        peer->may_owe_ack = peer->received_acked != peer->received && !peer->left_at;
        if (!peer->may_owe_ack) {
            *at = peer->next_unacked;
            continue;
        }
        at = &peer->next_unacked;
        if (peer->ack_is_old)
            bond_peer_send_ack(peer);
        peer->ack_is_old = true;
        bond->ack_at = bond->now + ACK_DELAY_NS;
    }
}

static void say_goodbye_if_due(struct bond_peer *peer)
{
    const struct bond *bond = peer->bond;
    const bool done = bond->leaving_now || (bond->leaving && peer->acked == peer->queued);
    if (peer->said_goodbye || !(done || peer->left_at))
        return;
    peer->said_goodbye = peer->owes_control = true;
    /* The goodbye goes on every conn, so that the peer sees no conn end without it. */
    for (int i = 0; i < peer->pair_count; i++)
        for (int j = 0; j < peer->pairs[i].conn_count; j++)
            peer->pairs[i].conns[j].owes_goodbye = true;
}

static bool serve_busy_peers(struct bond *bond)
{
    bool moved = false;
    struct bond_peer *next = bond->first_busy;
    bond->first_busy = NULL;
    while (next) {
        struct bond_peer *peer = next;
        next = peer->next_busy;
        say_goodbye_if_due(peer);
        if (peer->needs_update)
            bond_peer_update(peer);
        moved |= bond_peer_transmit(peer);
        peer->busy = false;
        if (peer->needs_update || peer->owes_control || !bond_peer_is_flushed(peer))
            bond_peer_wake(peer);
    }
    return moved;
}

bool bond_progress(struct bond *bond)
{
    const struct bond_config *config = &bond->config;
    bond->now = config->clock(config->context);
    bool moved = serve_busy_peers(bond);
    if (config->ops->poll(config->provider, &bond->events)) {
        moved = true;
        if (!bond->ack_at)
            bond->ack_at = bond->now + ACK_DELAY_NS;
    }
    if (bond->ack_at && bond->now >= bond->ack_at)
        send_late_acks(bond);
    bond_check_health(bond);
    if (bond->now >= bond->record_at)
        bond_record(bond);
    return serve_busy_peers(bond) || moved;
}

bool bond_is_flushed(const struct bond *bond)
{
    for (const struct bond_peer *peer = bond->first_busy; peer; peer = peer->next_busy)
        if (!bond_peer_is_flushed(peer))
            return false;
    return true;
}

bool bond_has_left(const struct bond *bond, int peer_rank)
{
    return bond->peers[peer_rank] && bond->peers[peer_rank]->left_at;
}

void bond_leave(struct bond *bond, bool now)
{
    bond->leaving = true;
    bond->leaving_now = now;
    for (struct bond_peer *peer = bond->first_peer; peer; peer = peer->next_peer)
        bond_peer_wake(peer);
}

enum bond_leaving bond_leaving(const struct bond *bond)
{
    enum bond_leaving leaving = BOND_LEFT;
    for (const struct bond_peer *peer = bond->first_peer; peer; peer = peer->next_peer) {
        if (!peer->said_goodbye)
            return BOND_SENDING;
        for (int i = 0; i < peer->pair_count; i++)
            if (bond_pair_is_live(&peer->pairs[i]) && (!peer->left_at || peer->owes_control))
                leaving = BOND_SAID_GOODBYE;
    }
    return leaving;
}

struct nic_bytes bond_nic_bytes(const struct bond *bond, int nic)
{
    return (struct nic_bytes){.sent = bond->sent_bytes[nic], .received = bond->received_bytes[nic]};
}
