/* A hub's roll: who has joined, who has given a share of the current exchange, and who is missing.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_ROOT_MEMBERS_H
#define MUSTER_TRANSPORT_BOOTSTRAP_ROOT_MEMBERS_H

#include "transport/bootstrap/bootstrap.h"
#include "transport/bootstrap/protocol.h"

struct hub_seat {
    struct hub_connection *member;  /* NULL once it is gone */
    char name[WIRE_NAME_SIZE + 40]; /* "rank 1 (pid 12)"; empty until the seat is taken */
    uint32_t ranks;
    uint64_t timeout_ns;
    bool may_exit;
    bool has_shared;   /* in the current exchange */
    bool wants_result; /* of the last that it shared in */
};

struct hub_exchange {
    char *shares; /* NULL between exchanges */
    uint32_t bytes;
    uint32_t count;
    const struct hub_seat *first;
    const struct hub_seat *least_patient;
    uint64_t start;
    uint64_t deadline;
};

/* What the first rank to tell of a collective had for its history. */
struct hub_history {
    uint64_t collective;
    uint64_t hash;
    const struct hub_seat *seat;
};

/* Starts zeroed, but for an exchange whose deadline is WIRE_NEVER. */
struct hub_roll {
    struct hub_seat seats[BOOTSTRAP_MAX_RANKS];
    uint32_t seats_taken;
    uint32_t absent;                 /* the seats that were still free when the roll was closed */
    const struct hub_seat *sizer;    /* who gave the rank count; the largest, if ranks disagree */
    const struct hub_seat *departed; /* the first to leave */
    uint8_t left[BOOTSTRAP_MAX_RANKS];
    struct hub_history histories[2 * WIRE_HISTORIES]; /* by collective, modulo their number */

    struct hub_exchange exchange;
    uint64_t results;
    char *result; /* of the previous exchange, which may still be on its way */
    size_t result_size;
};

/* Names the rank's host too, if `elsewhere`. */
muster_status roll_seat(struct hub_roll *roll, const struct wire_hello *hello, bool elsewhere,
                        muster_error *error);
bool roll_is_full(const struct hub_roll *roll);

/* From now on the exchanges go on without the ranks that have not joined, whose shares are zeros.
 */
void roll_close(struct hub_roll *roll);

/* The last share ends the exchange, and counts one more result. */
muster_status roll_add_share(struct hub_roll *roll, uint32_t rank, const struct wire_reader *share,
                             muster_error *error);

/* An exchange needs every rank, so it cannot end once one has left. */
muster_status roll_check_exchange_can_end(const struct hub_roll *roll, muster_error *error);

/* Fails if a rank has given another history for one of these collectives. */
muster_status roll_add_history(struct hub_roll *roll, const struct hub_seat *seat,
                               const struct wire_history *history, muster_error *error);

/* Appends those who have not shared to the text. */
void roll_name_absentees(const struct hub_roll *roll, muster_error *text);

void roll_free(struct hub_roll *roll);

#endif
