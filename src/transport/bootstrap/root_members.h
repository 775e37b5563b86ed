/* A bootstrap root's table of ranks: which have joined, and which an all-gather still waits for. */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_ROOT_MEMBERS_H
#define MUSTER_TRANSPORT_BOOTSTRAP_ROOT_MEMBERS_H

#include "transport/bootstrap/bootstrap.h"
#include "transport/bootstrap/wire_format.h"

struct root_member {
    struct rank_socket *client;     /* NULL once it is gone */
    char name[WIRE_NAME_SIZE + 40]; /* "rank 1 (pid 12)"; empty until the rank joins */
    uint32_t ranks;
    uint64_t timeout_ns;
    bool may_exit;
    bool has_contributed; /* in the current all-gather */
    bool wants_result;    /* of its last all-gather */
};

struct root_gather {
    char *contributions; /* NULL between all-gathers */
    uint32_t bytes;
    uint32_t count;
    const struct root_member *first;
    const struct root_member *shortest_timeout;
    uint64_t start;
    uint64_t deadline;
};

/* The history hash of a collective, from the first rank that reported it. */
struct root_history {
    uint64_t collective;
    uint64_t hash;
    const struct root_member *member;
};

/* Starts zeroed, but for an all-gather whose deadline is CLOCK_NEVER. */
struct root_members {
    struct root_member by_rank[BOOTSTRAP_MAX_RANKS];
    uint32_t joined;
    uint32_t absent; /* the ranks that had not joined when the root stopped waiting */
    const struct root_member *size_source; /* the rank that gave the largest rank count */
    const struct root_member *first_departed;
    uint8_t left[BOOTSTRAP_MAX_RANKS];
    struct root_history histories[2 * WIRE_HISTORIES]; /* by collective, modulo their number */

    struct root_gather gather;
    uint64_t results;
    char *result; /* of the previous all-gather, which may still be on its way */
    size_t result_size;
};

/* Names the rank's host too, if `on_other_host`. */
muster_status root_members_add(struct root_members *members, const struct wire_hello *hello,
                               bool on_other_host, muster_error *error);
bool root_members_all_joined(const struct root_members *members);

/* From now on, ranks that have not joined contribute zeros to every all-gather. */
void root_members_stop_waiting(struct root_members *members);

/* The last contribution ends the all-gather, and counts one more result. */
muster_status root_members_add_contribution(struct root_members *members, uint32_t rank,
                                            const struct wire_reader *contribution,
                                            muster_error *error);

/* An all-gather needs every rank, so it cannot end once a rank has left. */
muster_status root_members_check_gather_can_end(const struct root_members *members,
                                                muster_error *error);

/* Fails if a rank has given another history for one of these collectives. */
muster_status root_members_add_history(struct root_members *members,
                                       const struct root_member *member,
                                       const struct wire_history *history, muster_error *error);

/* Appends the ranks that have not contributed to the text. */
void root_members_list_missing(const struct root_members *members, muster_error *text);

void root_members_free(struct root_members *members);

#endif
