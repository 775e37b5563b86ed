/*
 * The bond's links, and one round of progress.
 *
 * A parcel is cut into pieces, which are numbered for each peer and spread over its rails
 * (send.c). The receiver takes them in order, and every frame that it sends back says how far
 * it is (receive.c). health.c finds the rails that have failed, rails.c retires them, and
 * redial.c dials. A round visits only the links that have something to do.
 */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/sizes.h"
#include "transport/net/bond/internal.h"

/* An acknowledgement waits for one to two of these for a frame that it can ride on. */
#define ACK_DELAY_NS NS_PER_MS

muster_status bond_create(struct bond **created, const struct bond_config *config,
                          muster_error *error)
{
    struct bond *bond = calloc(1, sizeof *bond);
    struct bond_link **links = calloc((size_t)config->ranks, sizeof(struct bond_link *));
    if (!bond || !links) {
        free(bond);
        free(links);
        return FAIL_MEMORY(error, "no memory for the network's links");
    }
    bond->config = *config;
    bond->links = links;
    bond->events =
        (struct driver_events){bond, bond_frame_arrived, bond_strand_broke, bond_port_changed};
    pthread_mutex_init(&bond->lock, NULL);
    *created = bond;
    return MUSTER_OK;
}

static void link_destroy(struct bond_link *link)
{
    for (int i = 0; i < link->rail_count; i++) {
        rail_close_strands(&link->rails[i]);
        rail_drop_fresh(&link->rails[i]);
        free(link->rails[i].lanes);
    }
    free(link->pieces);
    free(link);
}

void bond_destroy(struct bond *bond)
{
    if (!bond)
        return;
    for (int peer = 0; peer < bond->config.ranks; peer++)
        if (bond->links[peer])
            link_destroy(bond->links[peer]);
    pthread_mutex_destroy(&bond->lock);
    free(bond->failovers);
    free(bond->links);
    free(bond);
}

void bond_fail(struct bond *bond, muster_status status, const char *format, ...)
{
    if (bond->status != MUSTER_OK)
        return;
    bond->status = status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(bond->error.text, sizeof bond->error.text, format, arguments);
    va_end(arguments);
    if (status == MUSTER_NO_MEMORY)
        error_format_memory(&bond->error, "%s", bond->error.text);
}

muster_status bond_status(const struct bond *bond, muster_error *error)
{
    if (bond->status != MUSTER_OK && error)
        *error = bond->error;
    return bond->status;
}

static bool add_rails(struct bond_link *link, const struct net_route *route)
{
    bool speeds_known = true;
    for (int i = 0; i < route->count; i++)
        speeds_known &= route->mbps[i] != 0;
    for (int i = 0; i < route->count; i++) {
        struct rail *rail = &link->rails[i];
        rail->lanes = calloc(route->lanes[i], sizeof *rail->lanes);
        if (!rail->lanes)
            return false;
        link->rail_count++;
        rail->link = link;
        rail->path = route->paths[i];
        rail->lane_count = route->lanes[i];
        rail->weight = speeds_known ? route->mbps[i] : 1;
        for (int lane = 0; lane < rail->lane_count; lane++)
            rail->lanes[lane].rail = rail;
        link->width += rail->path.sends[link->end];
    }
    return true;
}

struct bond_link *bond_link(struct bond *bond, int peer)
{
    const struct bond_config *config = &bond->config;
    if (bond->links[peer])
        return bond->links[peer];
    struct net_route route;
    config->route(config->context, peer, &route);
    if (route.count == 0) {
        bond_fail(bond, MUSTER_INVALID, "rank %d has no rail to rank %d", config->rank, peer);
        return NULL;
    }
    struct bond_link *link = calloc(1, sizeof *link + (size_t)route.count * sizeof(struct rail));
    if (link) {
        link->bond = bond;
        link->peer = peer;
        link->end = config->rank > peer;
        link->threaded = route.threaded;
        link->sound_at = config->clock(config->context);
    }
    if (!link || !add_rails(link, &route)) {
        if (link)
            link_destroy(link);
        bond_fail(bond, MUSTER_NO_MEMORY, "no memory for the link to rank %d", peer);
        return NULL;
    }
    link->next_link = bond->first_link;
    bond->first_link = bond->links[peer] = link;
    link_wake_to_tend(link);
    return link;
}

void bond_connect(struct bond *bond, int peer)
{
    if (bond->links[peer])
        return;
    struct bond_link *link = bond_link(bond, peer);
    if (link)
        link_make_calls(link);
}

static void send_late_acks(struct bond *bond)
{
    bond->ack_at = 0;
    for (struct bond_link *link = bond->first_link; link; link = link->next_link) {
        if (link->told == link->taken || link->left_at)
            continue;
        if (link->ack_is_old)
            link_send_ack(link);
        link->ack_is_old = true;
        bond->ack_at = bond->now + ACK_DELAY_NS;
    }
}

static void say_goodbye_if_due(struct bond_link *link)
{
    const struct bond *bond = link->bond;
    const bool done = bond->leaving_now || (bond->leaving && link->acked == link->queued);
    if (link->said_goodbye || !(done || link->left_at))
        return;
    link->said_goodbye = link->owes_words = true;
    /* On every lane, so that none can be seen to end before it has been explained. */
    for (int i = 0; i < link->rail_count; i++)
        for (int j = 0; j < link->rails[i].lane_count; j++)
            link->rails[i].lanes[j].owes_goodbye = true;
}

static bool serve_busy_links(struct bond *bond)
{
    bool moved = false;
    struct bond_link *next = bond->first_busy;
    bond->first_busy = NULL;
    while (next) {
        struct bond_link *link = next;
        next = link->next_busy;
        say_goodbye_if_due(link);
        if (link->needs_tending)
            link_tend(link);
        moved |= link_transmit(link);
        link->busy = false;
        if (link->needs_tending || link->owes_words || !link_is_flushed(link))
            link_wake(link);
    }
    return moved;
}

bool bond_progress(struct bond *bond)
{
    const struct bond_config *config = &bond->config;
    bond->now = config->clock(config->context);
    bool moved = serve_busy_links(bond);
    if (config->ops->poll(config->driver, &bond->events)) {
        moved = true;
        if (!bond->ack_at)
            bond->ack_at = bond->now + ACK_DELAY_NS;
    }
    if (bond->ack_at && bond->now >= bond->ack_at)
        send_late_acks(bond);
    bond_check_health(bond);
    if (bond->now >= bond->record_at)
        bond_record(bond);
    return serve_busy_links(bond) || moved;
}

bool bond_is_flushed(const struct bond *bond)
{
    for (const struct bond_link *link = bond->first_busy; link; link = link->next_busy)
        if (!link_is_flushed(link))
            return false;
    return true;
}

void bond_leave(struct bond *bond, bool now)
{
    bond->leaving = true;
    bond->leaving_now = now;
    for (struct bond_link *link = bond->first_link; link; link = link->next_link)
        link_wake(link);
}

enum bond_leaving bond_leaving(const struct bond *bond)
{
    enum bond_leaving leaving = BOND_LEFT;
    for (const struct bond_link *link = bond->first_link; link; link = link->next_link) {
        if (!link->said_goodbye)
            return BOND_SENDING;
        for (int i = 0; i < link->rail_count; i++)
            if (rail_is_live(&link->rails[i]) && (!link->left_at || link->owes_words))
                leaving = BOND_SAID_GOODBYE;
    }
    return leaving;
}
