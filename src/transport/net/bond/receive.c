/* The receiving half of a link. Every word comes from the wire, and is checked before its use. */
#include <inttypes.h>

#include "transport/net/bond/internal.h"

static struct landing *landing_of(struct bond_link *link, uint64_t number)
{
    return &link->landings[number % BOND_WINDOW];
}

static bool take_piece(struct lane *lane, const uint64_t words[FRAME_WORDS])
{
    struct bond_link *link = lane->rail->link;
    const struct bond *bond = link->bond;
    struct landing *landing = landing_of(link, words[WORD_NUMBER]);
    if (words[WORD_NUMBER] - link->taken >= BOND_WINDOW || landing->rail)
        return false;
    *landing = (struct landing){{{words[WORD_NOTICE], words[WORD_NOTICE + 1]}},
                                lane->rail,
                                words[WORD_KIND] == FRAME_LAST_PIECE};
    lane->heard_piece = true;
    while ((landing = landing_of(link, link->taken))->rail) {
        landing->rail = NULL;
        link->taken++;
        if (landing->last && !bond->leaving)
            bond->config.deliver(bond->config.deliver_context, link->peer, landing->notice);
    }
    if (link->taken - link->told >= BOND_WINDOW / 4) {
        lane->owes_ack = true;
        link_wake_to_speak(link);
    }
    return true;
}

void link_forget(struct bond_link *link, const struct rail *rail)
{
    for (int i = 0; i < BOND_WINDOW; i++)
        if (link->landings[i].rail == rail)
            link->landings[i].rail = NULL;
}

static bool take_closing(struct bond_link *link, const uint64_t words[FRAME_WORDS])
{
    if (words[WORD_NUMBER] >= (uint64_t)link->rail_count || words[WORD_CAUSE] >= LOSS_KINDS)
        return false;
    struct rail *rail = &link->rails[words[WORD_NUMBER]];
    /* Only the end that dials can know of a generation before the other. */
    if (words[WORD_GENERATION] > (link->end == 0 ? rail->generation : UINT32_MAX))
        return false;
    if (words[WORD_GENERATION] > rail->peer_closed) {
        rail->peer_closed = (uint32_t)words[WORD_GENERATION];
        rail->peer_loss = (enum loss)words[WORD_CAUSE];
    }
    if (words[WORD_KIND] == FRAME_CLOSED) {
        for (int i = 0; i < link->rail_count; i++)
            link->rails[i].to_tell |= UINT32_C(1) << words[WORD_NUMBER];
        link->owes_words = true;
    }
    link_wake_to_tend(link);
    return true;
}

void link_take_goodbye(struct bond_link *link)
{
    link->left_at = link->bond->now;
    link->sent = link->queued;
    link_take_ack(link, link->queued);
    link_wake_to_tend(link);
}

static bool take_frame(struct lane *lane, const uint64_t words[FRAME_WORDS])
{
    struct bond_link *link = lane->rail->link;
    if (words[WORD_ACK] > link->sent)
        return false;
    link_take_ack(link, words[WORD_ACK]);
    if (link->bond->leaving)
        link_wake(link);
    switch (words[WORD_KIND]) {
    case FRAME_PIECE:
    case FRAME_LAST_PIECE:
        return take_piece(lane, words);
    case FRAME_ACK:
        return true;
    case FRAME_PROBE:
        lane->owes_echo = true;
        link_wake_to_speak(link);
        return true;
    case FRAME_ECHO:
        if (!lane->echoed)
            link_wake_to_tend(link);
        lane->echoed = true;
        return true;
    case FRAME_CLOSED:
    case FRAME_CLOSED_TOO:
        return take_closing(link, words);
    case FRAME_GOODBYE:
        link_take_goodbye(link);
        return true;
    default:
        return false;
    }
}

void bond_frame_arrived(void *context, struct strand *strand, const uint64_t words[FRAME_WORDS])
{
    struct bond *bond = context;
    struct lane *lane = strand->owner;
    lane->heard_at = bond->now;
    lane->waiting_since = 0;
    if (bond->status == MUSTER_OK && !take_frame(lane, words))
        bond_fail(bond, MUSTER_PEER,
                  "rank %d sent rank %d a frame that makes no sense (kind %" PRIu64
                  ", number %" PRIu64 ", acknowledging %" PRIu64 ")",
                  lane->rail->link->peer, bond->config.rank, words[WORD_KIND], words[WORD_NUMBER],
                  words[WORD_ACK]);
}
