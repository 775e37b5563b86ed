/*
 * Finding a hub among several addresses and ports. They are tried side by side, each a moment after
 * the one before, and the first at which the hub proves itself wins. So the best one is preferred,
 * and neither a firewall nor a silent listener holds up the rest.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_DIAL_H
#define MUSTER_TRANSPORT_BOOTSTRAP_DIAL_H

#include "transport/bootstrap/handshake.h"
#include "transport/socket/ip.h"

enum { DIAL_MAX_TARGETS = 64 };

enum dial_stage { DIAL_NEW, DIAL_CONNECTING, DIAL_KNOCKED, DIAL_FAILED };

struct dial_target {
    struct ip_address address;
    uint16_t port;
    struct ip_interface from; /* without a name, routing chooses */

    enum dial_stage stage;
    int socket;
    uint64_t due; /* when a persistent dial starts it afresh */
    uint64_t pause_ns;
    struct handshake handshake;
    struct wire_reader answer;

    /* Why the last try failed: an errno, or else what answered. */
    int cause;
    enum handshake_verdict verdict;
};

/* Starts zeroed, but for the first two. */
struct dial {
    struct wire_token token;
    bool persistent; /* a target that fails is tried again and again */

    uint32_t serial; /* of the place that was added */
    int count;
    struct dial_target targets[DIAL_MAX_TARGETS];
    uint64_t next_start;

    struct dial_target *winner;
    struct wire_proof proof; /* the winner's */
};

/* Ignores a target that it has, or has no room for. */
void dial_add(struct dial *dial, const struct ip_address *address, uint16_t port);

/* This host's interfaces, which are slow to list. Start from zeros but for the first. */
struct dial_origin {
    const struct local_settings *settings;
    bool listed;
    int count;
    struct ip_interface interfaces[IP_MAX_INTERFACES];
};

/* Adds the ways to a hub, those over this host's own subnets first. */
void dial_add_place(struct dial *dial, const struct wire_place *place, struct dial_origin *origin);

/* The place is on another host, but its only address is also this host's. `offer` describes it. */
bool dial_leads_to_own_host(const struct dial *dial, const struct wire_place *place,
                            muster_error *offer);

/* Before the first run. A path that has failed may still pass a handshake, and would win again. */
void dial_try_last(struct dial *dial, const struct ip_address *address);

/* True once there is a winner. False at the deadline, or when all have failed for good. */
bool dial_run(struct dial *dial, uint64_t deadline);

/* Some target has accepted a connection, and has not yet answered. */
bool dial_awaits_answer(const struct dial *dial);

/* At some target, the kernel or another program has turned the call away. */
bool dial_was_refused(const struct dial *dial);

/* Some target has yet to be tried, or to succeed or fail. */
bool dial_goes_on(const struct dial *dial);

/* The errno if some target could not be tried for lack of descriptors or memory; or 0. */
int dial_shortage(const struct dial *dial);

/* The winner's socket becomes the caller's. */
int dial_take(struct dial *dial);

/* Says what happened at which address and port. */
muster_status dial_explain(const struct dial *dial, bool with_remedy, muster_error *error);

void dial_close(struct dial *dial);

#endif
