/* The content of a muster_id: where a bootstrap root or a monitor listens, and its secret. */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_UNIQUE_ID_H
#define MUSTER_TRANSPORT_BOOTSTRAP_UNIQUE_ID_H

#include "transport/bootstrap/bootstrap.h"
#include "transport/socket/dialer.h"

/*
 * The bootstrap's TCP segments are no longer than this, so that ranks can connect, and name the
 * fault, behind a switch port with a wrong MTU.
 */
enum { UNIQUE_ID_MAX_SEGMENT = 1200 };

struct unique_id_location {
    int32_t pid;
    uint32_t net_namespace;
    uint32_t serial; /* tells apart the roots that share a port */
    uint16_t port;

    /* Best first: each is its IP version, then its 4 or 16 bytes. Or a 1, then a host name. */
    uint8_t addresses[90];
};

struct unique_id {
    struct handshake_version version;
    struct secret secret;
    struct unique_id_location location;
};

_Static_assert(sizeof(struct unique_id) == sizeof(muster_id), "the id must fill its public form");

/* Fails for bytes that this version's bootstrap_create_id did not write. */
muster_status unique_id_read(struct unique_id *content, const muster_id *id, muster_error *error);

/* Its listener can be reached only from its own IP stack. */
bool unique_id_is_loopback(const struct unique_id *id);

/* The host name in an id from bootstrap_create_named_id; NULL for any other id. */
const char *unique_id_host(const struct unique_id *id);

/*
 * The id of a listener in this process, without its port and secret. The listener is at `only`, or
 * if that is NULL at the interfaces that NCCL_SOCKET_IFNAME allows.
 */
muster_status unique_id_init(const struct local_settings *settings, const struct ip_address *only,
                             struct unique_id *id, muster_error *error);

/* Completes such an id with a random secret and the port of a new listening socket. */
muster_status unique_id_open_port(const struct local_settings *settings, struct unique_id *id,
                                  int *listener, muster_error *error);

/* Both of those steps. */
muster_status unique_id_listen(const struct local_settings *settings, bool loopback_only,
                               struct unique_id *id, int *listener, muster_error *error);

/* Starts a bootstrap root, which takes over the listening socket. */
muster_status unique_id_start_root(const struct unique_id *id, int listener, uint64_t join_ns,
                                   muster_error *error);

/* This host's interfaces, which are slow to list. Starts from zeros, but for the settings. */
struct unique_id_local_interfaces {
    const struct local_settings *settings;
    bool listed;
    int count;
    struct ip_interface interfaces[IP_MAX_INTERFACES];
};

/* Gives a dialer the id's secret and addresses. Addresses in this host's own subnets come first. */
void unique_id_add_targets(struct dialer *dialer, const struct unique_id *id,
                           struct unique_id_local_interfaces *local);

/* The id is of another host, but its only address is also this host's. `offer` describes that. */
bool unique_id_leads_to_own_host(const struct dialer *dialer, const struct unique_id *id,
                                 muster_error *offer);

#endif
