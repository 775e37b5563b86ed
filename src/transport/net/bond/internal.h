/* What the bond's files share. A link to a peer has NIC pairs, and a NIC pair has a conn for each
 * conn.
 */
#ifndef MUSTER_TRANSPORT_NET_BOND_INTERNAL_H
#define MUSTER_TRANSPORT_NET_BOND_INTERNAL_H

#include <pthread.h>

#include "common/record/record.h"
#include "transport/net/bond/bond.h"
#include "transport/net/bond/frame_header.h"

struct bond_conn {
    struct bond_pair *pair;
    struct net_conn *net_conn;     /* while the NIC pair is live */
    struct net_conn *pending_conn; /* of a generation that has not started */
    int pending_socket;
    uint64_t outstanding; /* bytes sent and not acknowledged */
    bool unpushed;

    bool owes_probe, owes_echo, owes_ack, owes_goodbye;
    int owed_padding;       /* frames, which go before its first probe and its first echo */
    int stuck_checks;       /* in a row, which found its data unacknowledged */
    bool echo_received;     /* so padding has passed both ways */
    bool received_fragment; /* and has said nothing since */
    uint64_t received_at;   /* its last frame */
    uint64_t waiting_since; /* for any frame, having sent one that needs an answer; or 0 */
};

enum bond_pair_state {
    PAIR_UNTRIED,
    PAIR_DIALLING,
    PAIR_TESTING, /* live, and awaits the echo of each conn's first probe */
    PAIR_UP,
    PAIR_DOWN
};

struct bond_pair {
    struct bond_peer *peer;
    struct nic_pair spec;
    enum bond_pair_state state;
    struct bond_conn *conns;
    int conn_count;
    uint32_t weight; /* its share of the traffic */
    uint64_t outstanding;
    bool is_sender;     /* this end sends fragments by it */
    bool awaits_resend; /* fragments that were sent by a closed generation may still land */

    uint32_t generation;
    uint32_t closed, peer_closed; /* the last generation that each end has closed */
    uint32_t pending_generation;
    int pending_count;
    uint32_t
        closings_to_send; /* a bit for each path whose closing this NIC pair has yet to announce */
    bool awaits_close_reply; /* the peer has not answered its closing */

    bool failed; /* found faulty where it could not be closed */
    enum bond_loss loss, peer_loss;
    char cause[256];
    uint64_t failed_at, silent_ns;
    struct failover failover;
    bool has_failover; /* which waits until the peer proves to be alive */
    bool reported;     /* users know it as lost or unreachable */
    bool was_up;
    uint64_t retry_at;
    int retries;
    uint64_t up_at;      /* when it last came up */
    int flaps;           /* its losses in a row that each came soon after that */
    uint64_t held_until; /* for those, it is dialled only if the link has no other NIC pair */

    uint64_t unrecorded; /* bytes sent since the flight record was last written */
    uint64_t busy_ns;
};

struct bond_fragment {
    struct net_message message;
    struct bond_conn *conn; /* that it was sent by; NULL while it waits */
    bool last;
};

/* A fragment that has landed before its turn. */
struct bond_arrival {
    struct net_tag tag;
    const struct bond_pair *pair; /* NULL for none */
    bool last;
};

enum bond_wakeup { WAKEUP_NONE, WAKEUP_PENDING, WAKEUP_DELIVERED, WAKEUP_FAILED };

struct bond_peer {
    struct bond *bond;
    struct bond_peer *next_peer, *next_busy;
    int rank;
    int end; /* this rank's index in a path; end 0 dials */
    bool threaded;
    bool busy;
    bool needs_update, owes_control;

    struct bond_fragment *fragments; /* a ring */
    uint64_t capacity;
    uint64_t acked, next, sent, queued; /* in rising order; `next` falls back to resend */
    int sender_count;                   /* how many NIC pairs this end means to send by */

    uint64_t received,
        received_acked; /* fragments received in order, and how many the peer was told of */
    bool ack_is_old;
    struct bond_arrival arrivals[BOND_WINDOW];

    uint64_t fragments_seen, used_at; /* by the checks of its health */
    uint64_t acked_seen, healthy_at;  /* by the flight record */
    bool given_up;

    enum bond_wakeup wakeup;
    muster_error wakeup_failure;
    uint64_t up_at;     /* when its first NIC pair came up; or 0 */
    bool ready;         /* its first NIC pairs have come up or been given up, so fragments may go */
    bool was_connected; /* an introduction has succeeded */
    bool last_try;
    uint64_t lost_at;         /* when it last lost a NIC pair that was up */
    uint64_t disconnected_at; /* since when it has had no NIC pair, and no call under way; or 0 */
    bool said_goodbye;
    uint64_t left_at; /* when the peer said goodbye; or 0 */

    int pair_count;
    struct bond_pair pairs[];
};

struct bond {
    struct bond_config config;
    struct net_provider_events events;
    struct bond_peer **peers; /* by rank; NULL until first used */
    struct bond_peer *first_peer;
    struct bond_peer *first_busy;
    uint64_t now;
    uint64_t ack_at; /* 0 if no acknowledgement waits */
    uint64_t checked_at;
    uint32_t ports_down;
    uint32_t
        reported_isolated; /* the NICs of which a tentative NIC pair was reported unreachable */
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

static inline bool bond_pair_is_live(const struct bond_pair *pair)
{
    return pair->state == PAIR_TESTING || pair->state == PAIR_UP;
}

static inline bool bond_peer_has_pair(const struct bond_peer *peer, enum bond_pair_state state)
{
    for (int i = 0; i < peer->pair_count; i++)
        if (peer->pairs[i].state == state)
            return true;
    return false;
}

static inline bool bond_pair_is_standby(const struct bond_pair *pair)
{
    return !pair->spec.sends[0] && !pair->spec.sends[1];
}

/* It is dialled with the link, whatever befalls the others. */
static inline bool bond_pair_is_needed(const struct bond_pair *pair)
{
    return !bond_pair_is_standby(pair) || pair->spec.is_fallback[0] || pair->spec.is_fallback[1];
}

static inline struct bond_fragment *bond_peer_fragment(const struct bond_peer *peer,
                                                       uint64_t number)
{
    return &peer->fragments[number & (peer->capacity - 1)];
}

/* Has the next bond_progress look at it. */
static inline void bond_peer_wake(struct bond_peer *peer)
{
    if (peer->busy)
        return;
    peer->busy = true;
    peer->next_busy = peer->bond->first_busy;
    peer->bond->first_busy = peer;
}

static inline void bond_peer_wake_for_update(struct bond_peer *peer)
{
    peer->needs_update = true;
    bond_peer_wake(peer);
}

static inline void bond_peer_wake_for_control(struct bond_peer *peer)
{
    peer->owes_control = true;
    bond_peer_wake(peer);
}

/* bond.c. Creates it on first use; NULL if that fails the bond. */
struct bond_peer *bond_get_peer(struct bond *bond, int peer_rank);

/* send.c. bond_peer_transmit is true if it handed over a frame. */
bool bond_peer_transmit(struct bond_peer *peer);
bool bond_peer_is_flushed(const struct bond_peer *peer);
void bond_peer_handle_ack(struct bond_peer *peer, uint64_t ack);
void bond_peer_send_ack(struct bond_peer *peer);
void bond_peer_resend(struct bond_peer *peer, const struct bond_pair *pair);

/* receive.c */
void bond_frame_arrived(void *context, struct net_conn *net_conn,
                        const uint64_t words[FRAME_WORDS]);
void bond_peer_drop_arrivals(struct bond_peer *peer, const struct bond_pair *pair);

/* pair_state.c. bond_pair_mark_failed may be called from a provider's events. Only LOSS_BROKE has a
 * `cause`. */
void bond_pair_mark_failed(struct bond_pair *pair, enum bond_loss loss, const char *cause);
void bond_pair_close_conns(struct bond_pair *pair);
void bond_pair_drop_pending(struct bond_pair *pair);
void bond_peer_update(struct bond_peer *peer);

/* redial.c */
void bond_peer_dial(struct bond_peer *peer);
void bond_peer_check_disconnected(struct bond_peer *peer);
void bond_peer_handle_goodbye(struct bond_peer *peer);

/* health.c */
void bond_conn_broke(void *context, struct net_conn *net_conn, const char *cause);
void bond_port_changed(void *context, int nic, bool up);
void bond_check_health(struct bond *bond);

/* record.c. Both do nothing without a flight record, or once a failure has sealed it. */
void bond_record(struct bond *bond);
void bond_record_failover(struct bond *bond, const struct failover *failover);

/* report.c */
extern const char *const bond_loss_causes[LOSS_KINDS]; /* from LOSS_PORT_DOWN on */
const char *bond_pair_nic_name(const struct bond_pair *pair, bool mine);
const char *bond_pair_cause(const struct bond_pair *pair);
void bond_pair_prepare_failover(struct bond_pair *pair, enum failover_kind kind);
void bond_pair_publish_failover(struct bond_pair *pair);
void bond_peer_log_pairs(struct bond_peer *peer);
void bond_peer_fail(struct bond_peer *peer, const char *what);

#endif
