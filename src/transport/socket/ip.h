/* This host's IP interfaces and ports, for the bootstrap and the network alike. */
#ifndef MUSTER_TRANSPORT_SOCKET_IP_H
#define MUSTER_TRANSPORT_SOCKET_IP_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#include "common/host.h"
#include "common/settings/settings.h"

enum { IP_MAX_INTERFACES = 16, IP_TEXT_SIZE = 64 };

/* Plain bytes, so that ranks can exchange it. */
struct ip_address {
    uint8_t version; /* 4 or 6 */
    uint8_t prefix;  /* the bits that name its subnet */
    uint8_t bytes[16];
};

extern const struct ip_address ip_loopback;

struct ip_interface {
    char name[16];
    struct ip_address address; /* IPv4 if it has one */
    uint32_t index;            /* the kernel's */
    uint32_t mbps;             /* 0 if unknown */
    bool last_resort;          /* loopback or a container bridge, and not asked for by name */
};

/*
 * The interfaces that are up and that NCCL_SOCKET_IFNAME allows, best first. With none it fails,
 * and lists the interfaces that exist.
 */
muster_status ip_interfaces(const struct local_settings *settings,
                            struct ip_interface found[IP_MAX_INTERFACES], int *count,
                            muster_error *error);

/* An interface that NCCL_SOCKET_IFNAME allows, but that cannot be used. */
struct ip_down_interface {
    char name[16];
    struct ip_address address; /* of version 0 if it has none */
    const char *state;         /* such as "has no carrier" */
    bool named;                /* NCCL_SOCKET_IFNAME has its whole name */
};

/* Leaves out the last resorts that are not named. Free `*found`, also after a failure. */
muster_status ip_down_interfaces(const struct local_settings *settings,
                                 struct ip_down_interface **found, int *count, muster_error *error);

/*
 * A non-blocking socket that listens within MUSTER_PORT_RANGE: at `address`, or if that is NULL at
 * every address of both versions.
 */
muster_status ip_listen_within(const struct local_settings *settings,
                               const struct ip_address *address, int *socket, uint16_t *port,
                               muster_error *error);

/* The same at `*port`, or at any if that is 0. Returns the socket, or -1 with errno set. */
int ip_listen_at(const struct ip_address *address, uint16_t *port);

/* The prefix length of the interface that has this address, or the address's length if none has. */
uint8_t ip_subnet_bits(const struct ip_address *address);

/* By its name, such as docker0. */
bool ip_is_container_bridge(const char *name);

bool ip_set_option(int socket, int level, int name, int value);

/* False for another family than IP. An IPv4 address in IPv6's form comes out as IPv4. */
bool ip_address_from(const struct sockaddr *socket_address, struct ip_address *address);
bool ip_is_loopback(const struct ip_address *address);
socklen_t ip_socket_address(const struct ip_address *address, uint16_t port,
                            struct sockaddr_storage *into);
bool ip_same_subnet(const struct ip_address *a, const struct ip_address *b);

/* Returns `text`. */
const char *ip_text(const struct ip_address *address, char text[IP_TEXT_SIZE]);

#endif
