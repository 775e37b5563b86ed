/* What the bond's files share. A peer has NIC pairs, and a NIC pair has one or more conns. */
#ifndef MUSTER_TRANSPORT_NET_BOND_INTERNAL_H
#define MUSTER_TRANSPORT_NET_BOND_INTERNAL_H

#include <pthread.h>

#include "common/record/record.h"
#include "transport/net/bond/bond.h"

/* The words that the bond puts in every frame. */
enum bond_word {
    WORD_KIND,   /* enum bond_frame_kind; a fragment has its length from bit KIND_BITS on */
    WORD_ACK,    /* how many fragments the frame's sender has received in order */
    WORD_NUMBER, /* of a fragment; in FRAME_CLOSED and FRAME_CLOSED_ACK, of a NIC pair */
    WORD_TAG,    /* two words */
    WORD_GENERATION = WORD_TAG,
    WORD_CAUSE /* enum bond_loss */
};

enum { KIND_BITS = 32 };

enum bond_frame_kind {
    FRAME_FRAGMENT = 1,  /* any fragment of a message but its last */
    FRAME_LAST_FRAGMENT, /* with the message's tag */
    FRAME_ACK,           /* may carry padding */
    FRAME_PROBE,
    FRAME_ECHO,       /* answers a probe, on the same conn */
    FRAME_CLOSED,     /* the sender has closed that NIC pair, up to that generation */
    FRAME_CLOSED_ACK, /* the same, as an answer */
    FRAME_GOODBYE
};

enum pair_failure_cause {
    LOSS_NONE,
    LOSS_BROKE,
    LOSS_PORT_DOWN,
    LOSS_SILENCE,
    LOSS_NO_DATA, /* small packets pass, but data does not */
    LOSS_KINDS
};

/* No fragment is sent that lies this far beyond the last acknowledged one. A power of two. */
enum { BOND_WINDOW = 512 };

struct bond_conn {
    struct bond_pair *pair;
    struct net_conn *net_conn;     /* while the NIC pair is live */
    struct net_conn *pending_conn; /* of a generation that has not started */
    int pending_socket;
    uint64_t outstanding; /* bytes sent and not acknowledged */
    bool unpushed;

    bool owes_probe, owes_echo, owes_ack, owes_goodbye;
    int owed_padding;       /* frames to send before the first probe and the first echo */
    int stuck_checks;       /* consecutive checks that found its data unacknowledged */
    bool echo_received;     /* padding has passed both ways */
    bool received_fragment; /* and has sent no frame since */
    uint64_t received_at;   /* when its last frame arrived */
    uint64_t waiting_since; /* since when it has awaited an answer; or 0 */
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
    bool awaits_resend; /* fragments of a closed generation may still arrive */

    uint32_t generation;
    uint32_t closed, peer_closed; /* the last generation that each end has closed */
    uint32_t pending_generation;
    int pending_count;
    uint32_t closings_to_send; /* a bit for each NIC pair whose closing this one must announce */
    bool awaits_close_reply;   /* the peer has not answered FRAME_CLOSED */

    bool failed; /* has failed, and is closed at the next update */
    enum pair_failure_cause loss, peer_loss;
    char cause[256];
    uint64_t failed_at, silent_ns;
    struct failover failover;
    bool has_failover; /* it is published once the peer is known to be alive */
    bool reported;     /* users have been told that it is lost or unreachable */
    bool only_logged;  /* they were told so only in the log */
    bool was_up;
    uint64_t unanswered_ns; /* its first test has been silent so long while another pair was up */
    uint64_t retry_at;
    int retries;
    uint64_t up_at;      /* when it last came up */
    int flaps;           /* consecutive losses, each soon after it came up */
    uint64_t held_until; /* until then it is dialled only if no other NIC pair is up */

    uint64_t unrecorded; /* bytes sent since the flight record was last written */
    uint64_t busy_ns;
};

struct bond_fragment {
    struct net_message message;
    struct bond_conn *conn; /* that sent it; NULL while it waits */
    bool last;
};

/* A fragment that has arrived ahead of its turn. */
struct bond_arrival {
    struct net_tag tag;
    const struct bond_pair *pair; /* NULL for none */
    bool last;
};

enum bond_wakeup { WAKEUP_NONE, WAKEUP_PENDING, WAKEUP_DELIVERED, WAKEUP_FAILED };

struct bond_peer {
    struct bond *bond;
    struct bond_peer *next_peer, *next_busy, *next_unacked;
    int rank;
    int end; /* this rank's index in a nic_pair; end 0 dials */
    bool threaded;
    bool standby_on_demand;
    bool wants_standby; /* end 1 has asked end 0 for it */
    bool busy;
    bool needs_update, owes_control;

    struct bond_fragment *fragments; /* a ring */
    uint64_t capacity;
    uint64_t acked, next, sent, queued; /* in rising order; `next` falls back to resend */
    int sender_count;                   /* how many NIC pairs this end means to send by */

    uint64_t received, received_acked; /* fragments in order; how many were acknowledged */
    bool ack_is_old;
    bool may_owe_ack;  /* it is in the bond's list of such peers */
    int arrival_count; /* that wait for their turn */
    struct bond_arrival arrivals[BOND_WINDOW];

    uint64_t fragments_seen, used_at; /* for health.c */
    uint64_t acked_seen, healthy_at;  /* for record.c */
    bool given_up;

    enum bond_wakeup wakeup;
    muster_error wakeup_failure;
    uint64_t up_at;     /* when its first NIC pair came up; or 0 */
    bool ready;         /* its first NIC pairs are up or have failed, so fragments may go */
    bool was_connected; /* a handshake has succeeded */
    bool last_try;
    uint64_t lost_at;         /* when it last lost a NIC pair that was up */
    uint64_t disconnected_at; /* since when no NIC pair is up or being dialled; or 0 */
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
    struct bond_peer *first_busy, *first_unacked;
    uint64_t now;
    uint64_t ack_at; /* 0 if no acknowledgement waits */
    uint64_t checked_at;
    uint32_t ports_down;
    uint32_t reported_isolated; /* the NICs for which a tentative pair was reported unreachable */
    bool has_crossed_rails;     /* a tentative pair has been up */
    bool leaving, leaving_now;
    muster_status status;
    muster_error error;

    uint64_t record_at; /* when the flight record is next written */
    struct record_network recorded;
    uint64_t longest_busy_ns[MAX_NICS];
    _Atomic uint64_t sent_bytes[MAX_NICS], received_bytes[MAX_NICS]; /* see bond_count_bytes */

    pthread_mutex_t lock; /* for the failovers */
    struct failover *failovers;
    int failover_count;
};

/* Any thread may read these counters, but only one writes them, so the addition needs no lock. */
static inline void bond_count_bytes(_Atomic uint64_t *by_nic, const struct bond_pair *pair,
                                    uint64_t bytes)
{
    _Atomic uint64_t *counter = &by_nic[pair->spec.nics[pair->peer->end]];
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + bytes,
                          memory_order_relaxed);
}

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

/* Whether the pair is dialled from the start, whatever happens to the other pairs. */
static inline bool bond_pair_is_needed(const struct bond_pair *pair)
{
    return !bond_pair_is_standby(pair) || pair->spec.is_fallback[0] || pair->spec.is_fallback[1];
}

static inline struct bond_fragment *bond_peer_fragment(const struct bond_peer *peer,
                                                       uint64_t number)
{
    return &peer->fragments[number & (peer->capacity - 1)];
}

/* Makes the next bond_progress visit the peer. */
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

/* bond.c. Creates the peer on first use. Returns NULL, and fails the bond, if it cannot. */
struct bond_peer *bond_get_peer(struct bond *bond, int peer_rank);

/* send.c. bond_peer_transmit is true if it gave the provider a fragment. */
bool bond_peer_transmit(struct bond_peer *peer);
bool bond_peer_is_flushed(const struct bond_peer *peer);
void bond_peer_handle_ack(struct bond_peer *peer, uint64_t ack);
void bond_peer_send_ack(struct bond_peer *peer);
void bond_peer_resend(struct bond_peer *peer, const struct bond_pair *pair);

/* receive.c */
void bond_frame_arrived(void *context, struct net_conn *net_conn,
                        const uint64_t words[FRAME_WORDS]);
void bond_peer_drop_arrivals(struct bond_peer *peer, const struct bond_pair *pair);

/* pair_state.c. The first may run in a provider's event. Only LOSS_BROKE has a `cause`. */
void bond_pair_mark_failed(struct bond_pair *pair, enum pair_failure_cause loss, const char *cause);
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

/* record.c. Both do nothing without a flight record, or once a failure has ended the record. */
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
