/*
 * Finding a root among several addresses and ports. They are tried side by side, each a moment
 * after the one before, and the first at which the root proves itself wins. So the best one is
 * preferred, and neither a firewall nor a silent listener holds up the rest.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_DIALER_H
#define MUSTER_TRANSPORT_BOOTSTRAP_DIALER_H

#include "transport/bootstrap/handshake.h"
#include "transport/socket/ip.h"

enum { DIALER_MAX_TARGETS = 64 };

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
struct dialer {
    struct secret secret;
    bool persistent; /* a target that fails is tried again and again */

    uint32_t serial; /* of the place that was added */
    int count;
    struct dial_target targets[DIALER_MAX_TARGETS];
    uint64_t next_start;

    struct dial_target *winner;
    struct wire_proof proof; /* the winner's */
};

/* Ignores a target that it has, or has no room for. */
void dialer_add(struct dialer *dialer, const struct ip_address *address, uint16_t port);

/* This host's interfaces, which are slow to list. Start from zeros but for the first. */
struct unique_id_local_interfaces {
    const struct local_settings *settings;
    bool listed;
    int count;
    struct ip_interface interfaces[IP_MAX_INTERFACES];
};

/* Adds the ways to a root, those over this host's own subnets first. */
void unique_id_add_targets(struct dialer *dialer, const struct unique_id_location *location,
                           struct unique_id_local_interfaces *origin);

/* The place is on another host, but its only address is also this host's. `offer` describes it. */
bool unique_id_leads_to_own_host(const struct dialer *dialer,
                                 const struct unique_id_location *location, muster_error *offer);

/* Before the first run. A path that has failed may still pass a handshake, and would win again. */
void dialer_try_last(struct dialer *dialer, const struct ip_address *address);

/* True once there is a winner. False at the deadline, or when all have failed for good. */
bool dialer_run(struct dialer *dialer, uint64_t deadline);

/* Some target has accepted a connection, and has not yet answered. */
bool dialer_awaits_response(const struct dialer *dialer);

/* At some target, the kernel or another program has turned the call away. */
bool dialer_was_refused(const struct dialer *dialer);

/* Some target has yet to be tried, or to succeed or fail. */
bool dialer_is_trying(const struct dialer *dialer);

/* The errno if some target could not be tried for lack of descriptors or memory; or 0. */
int dialer_shortage(const struct dialer *dialer);

/* The winner's socket becomes the caller's. */
int dialer_take(struct dialer *dialer);

/* Says what happened at which address and port. */
muster_status dial_explain(const struct dialer *dialer, bool with_remedy, muster_error *error);

void dialer_close(struct dialer *dialer);

#endif
