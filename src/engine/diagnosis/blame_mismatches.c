/*
 * Ranks whose calls differ. Each call bears a hash of all collectives up to it, so a difference
 * shows even where the protocol has let it pass, or the call has left the testimony.
 */
#include <inttypes.h>
#include <stdio.h>

#include "engine/diagnosis/diagnosis_internal.h"

/* By rank: its call at the place in question, or NULL. */
struct poll {
    const struct record_call *calls[PLAN_MAX_RANKS];
};

static bool same_arguments(const struct record_call *a, const struct record_call *b)
{
    return a->operation == b->operation && a->bytes == b->bytes && a->type == b->type &&
           a->op == b->op && a->root == b->root;
}

static bool same_history(const struct record_call *a, const struct record_call *b)
{
    return a->history == b->history;
}

static const struct record_call *collective_at(const struct testimony *witness, uint64_t place)
{
    for (uint32_t i = 0; witness && i < witness->deed_count; i++) {
        const struct record_call *call = &witness->deeds[i].call;
        if (call->collectives == place && call->operation != OPERATION_P2P)
            return call;
    }
    return NULL;
}

/* The lowest number of a collective above `after` that any testimony holds; 0 if there is none. */
static uint64_t next_place(const struct inquiry *inquiry, uint64_t after)
{
    uint64_t next = 0;
    for (int rank = 0; rank < inquiry->evidence->ranks; rank++) {
        const struct testimony *witness = witness_of(inquiry, rank);
        for (uint32_t i = 0; witness && i < witness->deed_count; i++) {
            const uint64_t place = witness->deeds[i].call.collectives;
            if (place > after && (!next || place < next))
                next = place;
        }
    }
    return next;
}

static bool find_first_difference(const struct inquiry *inquiry, struct poll *poll)
{
    enum { MOST_PLACES = 8 * TESTIMONY_DEEDS };
    uint64_t place = 0;
    for (int tried = 0; tried < MOST_PLACES && (place = next_place(inquiry, place)); tried++) {
        const struct record_call *first = NULL;
        bool differs = false;
        for (int rank = 0; rank < inquiry->evidence->ranks; rank++) {
            const struct record_call *call = collective_at(witness_of(inquiry, rank), place);
            poll->calls[rank] = call;
            first = first ? first : call;
            differs |= call && !same_history(call, first);
        }
        if (differs)
            return true;
    }
    return false;
}

struct vote {
    struct crowd most, others; /* those who made the commonest call, and the rest */
    bool tied;
};

static struct vote take_vote(const struct poll *poll, int ranks,
                             bool (*same)(const struct record_call *, const struct record_call *))
{
    const struct record_call *leader = NULL;
    int leading = 0;
    struct vote vote = {0};
    for (int rank = 0; rank < ranks; rank++) {
        const struct record_call *call = poll->calls[rank];
        if (!call || (leader && same(call, leader)))
            continue;
        int votes = 0;
        for (int other = 0; other < ranks; other++)
            votes += poll->calls[other] && same(call, poll->calls[other]);
        vote.tied = votes == leading || (vote.tied && votes < leading);
        leader = votes > leading ? call : leader;
        leading = votes > leading ? votes : leading;
    }
    for (int rank = 0; leader && rank < ranks; rank++)
        if (poll->calls[rank])
            (same(poll->calls[rank], leader) ? &vote.most : &vote.others)->has[rank] = true;
    return vote;
}

static void blame_minority(struct inquiry *inquiry, const struct poll *poll,
                           const struct vote *vote)
{
    const struct record_call *odd = poll->calls[crowd_first(&vote->others)];
    const struct record_call *usual = poll->calls[crowd_first(&vote->most)];
    const struct words others = names_of(inquiry, &vote->others);
    const struct words most = vote->tied ? names_of(inquiry, &vote->most)
                                         : words_for_ranks(inquiry->evidence->seats, &vote->most);
    struct crowd blamed = vote->others;
    for (int rank = 0; vote->tied && rank < inquiry->evidence->ranks; rank++)
        blamed.has[rank] |= vote->most.has[rank];
    const unsigned kinds = KIND(MISMATCH) | (vote->tied ? ANY_OF_THEM : 0);
    if (same_arguments(odd, usual))
        inquiry_add(inquiry, kinds, &blamed,
                    "%s called other collectives than %s, at some time before #%" PRIu64,
                    others.text, most.text, odd->number);
    else
        inquiry_add(inquiry, kinds, &blamed, "%s called %s as #%" PRIu64 ", where %s called %s",
                    others.text, words_for_arguments(odd).text, odd->number, most.text,
                    words_for_arguments(usual).text);
}

/* Where all ranks make the same sends and receives, a vote tells which of the two is out of line.
 */
static void blame_message(struct inquiry *inquiry, int rank, const struct record_wait *wait)
{
    const int ranks = inquiry->evidence->ranks;
    struct poll poll = {0};
    for (int other = 0; other < ranks; other++) {
        const struct testimony *witness = witness_of(inquiry, other);
        const struct deed *deed = witness ? testimony_deed(witness, wait->number) : NULL;
        poll.calls[other] = deed ? &deed->call : NULL;
    }
    const struct vote vote = take_vote(&poll, ranks, same_arguments);
    if (!vote.tied && crowd_size(&vote.others) == 1 &&
        (vote.others.has[rank] || vote.others.has[wait->peer])) {
        blame_minority(inquiry, &poll, &vote);
        return;
    }
    struct crowd pair = {0};
    pair.has[rank] = pair.has[wait->peer] = true;
    inquiry_add(
        inquiry, KIND(MISMATCH) | ANY_OF_THEM, &pair, "%s and %s disagree about %s #%" PRIu64,
        name_of(inquiry, rank).text, name_of(inquiry, wait->peer).text,
        wait->operation == OPERATION_P2P ? "the size of a message in" : "collective", wait->number);
}

void blame_mismatches(struct inquiry *inquiry)
{
    const struct record_wait *refused = NULL;
    int finder = 0;
    for (int rank = 0; rank < inquiry->evidence->ranks; rank++) {
        const struct testimony *witness = witness_of(inquiry, rank);
        for (int channel = 0; witness && channel < MAX_CHANNELS; channel++) {
            const struct record_wait *wait = testimony_wait(witness, channel);
            if (wait && wait->mismatch && (!refused || wait->number < refused->number)) {
                refused = wait;
                finder = rank;
            }
        }
    }
    struct poll poll = {0};
    if ((refused || inquiry->stalled) && find_first_difference(inquiry, &poll)) {
        const struct vote vote = take_vote(&poll, inquiry->evidence->ranks, same_history);
        blame_minority(inquiry, &poll, &vote);
    } else if (refused) {
        blame_message(inquiry, finder, refused);
    }
}
