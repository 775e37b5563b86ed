/* What the bond's files share. A link to a peer has rails, and a rail has a lane for each strand.
 */
#ifndef MUSTER_TRANSPORT_NET_BOND_INTERNAL_H
#define MUSTER_TRANSPORT_NET_BOND_INTERNAL_H

#include <pthread.h>

#include "common/record/record.h"
#include "transport/net/bond/bond.h"
#include "transport/net/bond/frame_header.h"

struct lane {
    struct rail *rail;
    struct strand *strand; /* while the rail is live */
    struct strand *fresh;  /* of a generation that has not started */
    int fresh_socket;
    uint64_t outstanding; /* bytes sent and not acknowledged */
    bool unpushed;

    bool owes_probe, owes_echo, owes_ack, owes_goodbye;
    int owed_padding;       /* frames, which go before its first probe and its first echo */
    int stuck_checks;       /* in a row, which found its data unacknowledged */
    bool echoed;            /* so padding has passed both ways */
    bool heard_piece;       /* and has said nothing since */
    uint64_t heard_at;      /* its last frame */
    uint64_t waiting_since; /* for any frame, having sent one that needs an answer; or 0 */
};

enum rail_state {
    RAIL_UNTRIED,
    RAIL_DIALLING,
    RAIL_PROVING, /* live, and awaits the echo of each lane's first probe */
    RAIL_UP,
    RAIL_DOWN
};

struct rail {
    struct bond_link *link;
    struct path path;
    enum rail_state state;
    struct lane *lanes;
    int lane_count;
    uint32_t weight; /* its share of the traffic */
    uint64_t outstanding;
    bool carries;  /* this end sends pieces by it */
    bool retiring; /* pieces that were sent by a closed generation may still land */

    uint32_t generation;
    uint32_t closed, peer_closed; /* the last generation that each end has closed */
    uint32_t fresh_generation;
    int fresh_count;
    uint32_t to_tell; /* a bit for each path whose closing this rail has yet to announce */
    bool asking;      /* the peer has not answered its closing */

    bool doomed; /* found faulty where it could not be closed */
    enum loss loss, peer_loss;
    char cause[256];
    uint64_t doomed_at, silent_ns;
    struct failover news;
    bool has_news; /* which waits until the peer proves to be alive */
    bool reported; /* users know it as lost or unreachable */
    bool was_up;
    uint64_t retry_at;
    int retries;
    uint64_t up_at;      /* when it last came up */
    int flaps;           /* its losses in a row that each came soon after that */
    uint64_t held_until; /* for those, it is dialled only if the link has no other rail */

    uint64_t unrecorded; /* bytes sent since the flight record was last written */
    uint64_t busy_ns;
};

struct piece {
    struct parcel part;
    struct lane *lane; /* that it was sent by; NULL while it waits */
    bool last;
};

/* A piece that has landed before its turn. */
struct landing {
    struct notice notice;
    const struct rail *rail; /* NULL for none */
    bool last;
};

enum knock { KNOCK_NONE, KNOCK_PENDING, KNOCK_HEARD, KNOCK_FAILED };

struct bond_link {
    struct bond *bond;
    struct bond_link *next_link, *next_busy;
    int peer;
    int end; /* this rank's index in a path; end 0 dials */
    bool threaded;
    bool busy;
    bool needs_tending, owes_words;

    struct piece *pieces; /* a ring */
    uint64_t capacity;
    uint64_t acked, next, sent, queued; /* in rising order; `next` falls back to resend */
    int width;                          /* how many rails this end means to send by */

    uint64_t taken, told; /* pieces received in order, and how many the peer was told of */
    bool ack_is_old;
    struct landing landings[BOND_WINDOW];

    uint64_t pieces_seen, used_at; /* by the checks of its health */
    uint64_t acked_seen, sound_at; /* by the flight record */
    bool given_up;

    enum knock knock;
    muster_error knock_failure;
    uint64_t up_at; /* when its first rail came up; or 0 */
    bool settled;   /* its first rails have come up or been given up, so pieces may go */
    bool joined;    /* an introduction has succeeded */
    bool last_try;
    uint64_t lost_at;     /* when it last lost a rail that was up */
    uint64_t stranded_at; /* since when it has had no rail, and no call under way; or 0 */
    bool said_goodbye;
    uint64_t left_at; /* when the peer said goodbye; or 0 */

    int rail_count;
    struct rail rails[];
};

struct bond {
    struct bond_config config;
    struct driver_events events;
    struct bond_link **links; /* by rank; NULL until first used */
    struct bond_link *first_link;
    struct bond_link *first_busy;
    uint64_t now;
    uint64_t ack_at; /* 0 if no acknowledgement waits */
    uint64_t checked_at;
    uint32_t ports_down;
    uint32_t told_isolated; /* the NICs of which a tentative rail was reported unreachable */
    bool leaving, leaving_now;
    muster_status status;
    muster_error error;

    uint64_t record_at; /* when the flight record is next written */
    struct record_network recorded;
    uint64_t longest_busy_ns[MAX_NICS];

    pthread_mutex_t lock; /* for the failovers */
    struct failover *failovers;
    int failover_count, failover_capacity;
};

static inline bool rail_is_live(const struct rail *rail)
{
    return rail->state == RAIL_PROVING || rail->state == RAIL_UP;
}

static inline bool link_has_rail(const struct bond_link *link, enum rail_state state)
{
    for (int i = 0; i < link->rail_count; i++)
        if (link->rails[i].state == state)
            return true;
    return false;
}

static inline bool rail_stands_by(const struct rail *rail)
{
    return !rail->path.sends[0] && !rail->path.sends[1];
}

/* It is dialled with the link, whatever befalls the others. */
static inline bool rail_is_needed(const struct rail *rail)
{
    return !rail_stands_by(rail) || rail->path.stands_in[0] || rail->path.stands_in[1];
}

static inline struct piece *link_piece(const struct bond_link *link, uint64_t number)
{
    return &link->pieces[number & (link->capacity - 1)];
}

/* Has the next bond_progress look at it. */
static inline void link_wake(struct bond_link *link)
{
    if (link->busy)
        return;
    link->busy = true;
    link->next_busy = link->bond->first_busy;
    link->bond->first_busy = link;
}

static inline void link_wake_to_tend(struct bond_link *link)
{
    link->needs_tending = true;
    link_wake(link);
}

static inline void link_wake_to_speak(struct bond_link *link)
{
    link->owes_words = true;
    link_wake(link);
}

/* bond.c. Creates it on first use; NULL if that fails the bond. */
struct bond_link *bond_link(struct bond *bond, int peer);

/* send.c. link_transmit is true if it handed over a frame. */
bool link_transmit(struct bond_link *link);
bool link_is_flushed(const struct bond_link *link);
void link_take_ack(struct bond_link *link, uint64_t ack);
void link_send_ack(struct bond_link *link);
void link_resend(struct bond_link *link, const struct rail *rail);

/* receive.c */
void bond_frame_arrived(void *context, struct strand *strand, const uint64_t words[FRAME_WORDS]);
void link_forget(struct bond_link *link, const struct rail *rail);

/* rails.c. rail_doom may be called from a driver's events. Only LOSS_BROKE has a `cause`. */
void rail_doom(struct rail *rail, enum loss loss, const char *cause);
void rail_close_strands(struct rail *rail);
void rail_drop_fresh(struct rail *rail);
void link_tend(struct bond_link *link);

/* redial.c */
void link_make_calls(struct bond_link *link);
void link_check_stranded(struct bond_link *link);
void link_take_goodbye(struct bond_link *link);

/* health.c */
void bond_strand_broke(void *context, struct strand *strand, const char *cause);
void bond_port_changed(void *context, int nic, bool up);
void bond_check_health(struct bond *bond);

/* record.c. Both do nothing without a flight record, or once a failure has sealed it. */
void bond_record(struct bond *bond);
void bond_record_failover(struct bond *bond, const struct failover *news);

/* report.c */
extern const char *const loss_causes[LOSS_KINDS]; /* from LOSS_PORT_DOWN on */
const char *rail_nic(const struct rail *rail, bool mine);
const char *rail_cause(const struct rail *rail);
void rail_draft_news(struct rail *rail, enum failover_kind kind);
void rail_publish_news(struct rail *rail);
void link_announce(struct bond_link *link);
void link_fail(struct bond_link *link, const char *what);

#endif
