/* This host's IP interfaces and ports. */
#include "transport/socket/ip.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/error.h"
#include "common/list.h"
#include "common/settings/name_filter.h"

const struct ip_address ip_loopback = {.version = 4, .prefix = 32, .bytes = {127, 0, 0, 1}};

/* NCCL's order, best first. Bridges for containers have the same addresses on every host. */
enum interface_class { INFINIBAND, ORDINARY, BRIDGE, LOOPBACK, INTERFACE_CLASSES };

bool ip_is_container_bridge(const char *name)
{
    static const char bridges[] = "docker,virbr,podman,cni,flannel,lxcbr,lxdbr,kube-,nodelocaldns";
    const bool docker_network = strncmp(name, "br-", 3) == 0 && strlen(name) == 15 &&
                                strspn(name + 3, "0123456789abcdef") == 12;
    return docker_network || name_filter_allows(bridges, name, NAME_FILTER_ANY_PORT);
}

static enum interface_class class_of(const struct ifaddrs *entry)
{
    const char *name = entry->ifa_name;
    if (entry->ifa_flags & IFF_LOOPBACK)
        return LOOPBACK;
    if (ip_is_container_bridge(name))
        return BRIDGE;
    return strncmp(name, "ib", 2) == 0 ? INFINIBAND : ORDINARY;
}

bool ip_address_from(const struct sockaddr *socket_address, struct ip_address *address)
{
    const int family = socket_address ? socket_address->sa_family : AF_UNSPEC;
    if (family == AF_INET) {
        *address = (struct ip_address){.version = 4, .prefix = 32};
        memcpy(address->bytes, &((const struct sockaddr_in *)socket_address)->sin_addr, 4);
    } else if (family == AF_INET6) {
        const struct in6_addr *bytes = &((const struct sockaddr_in6 *)socket_address)->sin6_addr;
        const bool mapped = IN6_IS_ADDR_V4MAPPED(bytes);
        *address = (struct ip_address){.version = mapped ? 4 : 6, .prefix = mapped ? 32 : 128};
        memcpy(address->bytes, bytes->s6_addr + (mapped ? 12 : 0), mapped ? 4 : 16);
    }
    return family == AF_INET || family == AF_INET6;
}

/* False also for a link-local IPv6 address, which means nothing to a peer without its scope. */
static bool read_address(const struct ifaddrs *entry, struct ip_address *address)
{
    struct ip_address mask;
    if (!ip_address_from(entry->ifa_addr, address))
        return false;
    if (ip_address_from(entry->ifa_netmask, &mask)) {
        address->prefix = 0;
        for (size_t i = 0; i < sizeof mask.bytes; i++)
            address->prefix += __builtin_popcount(mask.bytes[i]);
    }
    return address->version == 4 || address->bytes[0] != 0xfe || (address->bytes[1] & 0xc0) != 0x80;
}

static bool is_up(const struct ifaddrs *entry)
{
    return (entry->ifa_flags & IFF_UP) && (entry->ifa_flags & IFF_RUNNING);
}

/* Asked of the kernel, because /sys may show another network namespace. */
static uint32_t speed_of(const char *name)
{
    struct ethtool_cmd command = {.cmd = ETHTOOL_GSET};
    struct ifreq request = {.ifr_data = (void *)&command};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    const int probe = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return 0;
    const bool answered = ioctl(probe, SIOCETHTOOL, &request) == 0;
    close(probe);
    const uint32_t mbps = (uint32_t)command.speed_hi << 16 | command.speed;
    return answered && mbps != (uint32_t)SPEED_UNKNOWN ? mbps : 0;
}

static void add_interface(const struct ifaddrs *entry, const char *filter,
                          struct ip_interface *found, int *count)
{
    /* "eth0:1" is a further address of eth0. */
    struct ip_interface interface = {0};
    char *name = interface.name;
    snprintf(name, sizeof interface.name, "%.*s", (int)strcspn(entry->ifa_name, ":"),
             entry->ifa_name);
    if (!is_up(entry) || !read_address(entry, &interface.address) ||
        !name_filter_allows(filter, name, NAME_FILTER_ANY_PORT))
        return;
    for (int i = 0; i < *count; i++) {
        if (strcmp(found[i].name, name) != 0)
            continue;
        if (found[i].address.version > interface.address.version)
            found[i].address = interface.address;
        return;
    }
    if (*count == IP_MAX_INTERFACES)
        return;
    interface.index = if_nametoindex(name);
    interface.mbps = speed_of(name);
    interface.last_resort =
        class_of(entry) >= BRIDGE && !name_filter_lists(filter, name, NAME_FILTER_ANY_PORT);
    found[(*count)++] = interface;
}

static muster_status report_none(const struct ifaddrs *all, const char *filter, muster_error *error)
{
    muster_error list = {""};
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        struct ip_address address;
        char text[IP_TEXT_SIZE];
        if (read_address(entry, &address))
            error_format(&list, "%s%s%s (%s%s)", list.text, *list.text ? ", " : "", entry->ifa_name,
                         ip_text(&address, text), is_up(entry) ? "" : ", down");
    }
    const char *known = *list.text ? list.text : "none with an address";
    if (*filter)
        return FAIL(error, MUSTER_INVALID,
                    "NCCL_SOCKET_IFNAME=%s matches no interface that is up; this host has %s",
                    filter, known);
    return FAIL(error, MUSTER_SYSTEM, "no network interface is up; this host has %s", known);
}

muster_status ip_interfaces(const struct local_settings *settings,
                            struct ip_interface found[IP_MAX_INTERFACES], int *count,
                            muster_error *error)
{
    struct ifaddrs *all = NULL;
    *count = 0;
    if (getifaddrs(&all) != 0)
        return FAIL_ERRNO(error, "cannot list the network interfaces");
    for (enum interface_class kind = 0; kind < INTERFACE_CLASSES; kind++)
        for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
            if (class_of(entry) == kind)
                add_interface(entry, settings->socket_ifname, found, count);
    const muster_status status =
        *count > 0 ? MUSTER_OK : report_none(all, settings->socket_ifname, error);
    freeifaddrs(all);
    return status;
}

/* IPv4 if it has one. */
static struct ip_address address_of(const struct ifaddrs *all, const char *name)
{
    struct ip_address best = {0}, address;
    const size_t length = strlen(name);
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        if (strcspn(entry->ifa_name, ":") == length && memcmp(entry->ifa_name, name, length) == 0 &&
            read_address(entry, &address) && (!best.version || address.version < best.version))
            best = address;
    return best;
}

muster_status ip_down_interfaces(const struct local_settings *settings,
                                 struct ip_down_interface **found, int *count, muster_error *error)
{
    const char *filter = settings->socket_ifname;
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all) != 0)
        return FAIL_ERRNO(error, "cannot list the network interfaces");
    muster_status status = MUSTER_OK;
    for (const struct ifaddrs *entry = all; entry && status == MUSTER_OK; entry = entry->ifa_next) {
        /* Each interface has one entry for its link, and one more for each address. */
        if ((entry->ifa_addr && entry->ifa_addr->sa_family != AF_PACKET) ||
            !name_filter_allows(filter, entry->ifa_name, NAME_FILTER_ANY_PORT))
            continue;
        struct ip_down_interface down = {.address = address_of(all, entry->ifa_name),
                                         .state = is_up(entry)                ? "has no address"
                                                  : entry->ifa_flags & IFF_UP ? "has no carrier"
                                                                              : "is switched off",
                                         .named =
                                             name_filter_lists_exactly(filter, entry->ifa_name)};
        snprintf(down.name, sizeof down.name, "%s", entry->ifa_name);
        if ((!is_up(entry) || !down.address.version) && (down.named || class_of(entry) < BRIDGE))
            status = list_append(found, count, &down, sizeof down, error);
    }
    freeifaddrs(all);
    return status;
}

uint8_t ip_subnet_bits(const struct ip_address *address)
{
    uint8_t bits = address->version == 4 ? 32 : 128;
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all) != 0)
        return bits;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        struct ip_address own = {0};
        (void)read_address(entry, &own); /* a link-local address has a subnet too */
        if (own.version == address->version &&
            memcmp(own.bytes, address->bytes, sizeof own.bytes) == 0)
            bits = own.prefix;
    }
    freeifaddrs(all);
    return bits;
}

bool ip_set_option(int socket, int level, int name, int value)
{
    return setsockopt(socket, level, name, &value, sizeof value) == 0;
}

/* Returns -1 with errno set. Accepted sockets inherit TCP_NODELAY. */
static int listen_once(const struct ip_address *address, uint16_t *port)
{
    struct sockaddr_storage local = {0};
    socklen_t size = ip_socket_address(address, *port, &local);
    const int listener = socket(local.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0)
        return -1;
    /* SO_REUSEADDR, or the previous job's closed connections would hold a port for a minute. */
    if ((address->version == 4 || ip_set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0)) &&
        ip_set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1) &&
        ip_set_option(listener, IPPROTO_TCP, TCP_NODELAY, 1) &&
        bind(listener, (struct sockaddr *)&local, size) == 0 && listen(listener, SOMAXCONN) == 0 &&
        getsockname(listener, (struct sockaddr *)&local, &size) == 0) {
        *port = ntohs(address->version == 4 ? ((struct sockaddr_in *)&local)->sin_port
                                            : ((struct sockaddr_in6 *)&local)->sin6_port);
        return listener;
    }
    const int cause = errno;
    close(listener);
    errno = cause;
    return -1;
}

int ip_listen_at(const struct ip_address *address, uint16_t *port)
{
    if (address)
        return listen_once(address, port);
    const int listener = listen_once(&(struct ip_address){.version = 6}, port);
    if (listener >= 0 || errno == EADDRINUSE)
        return listener;
    return listen_once(&(struct ip_address){.version = 4}, port);
}

muster_status ip_listen_within(const struct local_settings *settings,
                               const struct ip_address *address, int *socket, uint16_t *port,
                               muster_error *error)
{
    /* From the top, because a rendezvous looks for its root at the bottom. */
    const int *range = settings->ports;
    for (int candidate = range[1]; candidate >= range[0]; candidate--) {
        *port = (uint16_t)candidate;
        *socket = ip_listen_at(address, port);
        if (*socket >= 0)
            return MUSTER_OK;
        if (errno != EADDRINUSE)
            break;
    }
    if (range[0] == 0)
        return FAIL_ERRNO(error, "cannot listen at a TCP port");
    return FAIL_ERRNO(error, "cannot listen at any port of MUSTER_PORT_RANGE=%d-%d%s", range[0],
                      range[1], errno == EADDRINUSE ? ", so widen it" : "");
}

socklen_t ip_socket_address(const struct ip_address *address, uint16_t port,
                            struct sockaddr_storage *into)
{
    memset(into, 0, sizeof *into);
    if (address->version == 4) {
        struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&v4.sin_addr, address->bytes, sizeof v4.sin_addr);
        memcpy(into, &v4, sizeof v4);
        return sizeof v4;
    }
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    memcpy(&v6.sin6_addr, address->bytes, sizeof v6.sin6_addr);
    memcpy(into, &v6, sizeof v6);
    return sizeof v6;
}

/* By the shorter prefix, so that both ends get the same answer. */
bool ip_same_subnet(const struct ip_address *a, const struct ip_address *b)
{
    const unsigned bits = a->prefix < b->prefix ? a->prefix : b->prefix;
    if (a->version != b->version || bits > 8 * sizeof a->bytes)
        return false;
    const unsigned whole = bits / 8;
    return memcmp(a->bytes, b->bytes, whole) == 0 &&
           (bits % 8 == 0 || (a->bytes[whole] ^ b->bytes[whole]) >> (8 - bits % 8) == 0);
}

bool ip_is_loopback(const struct ip_address *address)
{
    return address->version == 4 ? address->bytes[0] == IN_LOOPBACKNET
                                 : memcmp(address->bytes, &in6addr_loopback, 16) == 0;
}

const char *ip_text(const struct ip_address *address, char text[IP_TEXT_SIZE])
{
    return inet_ntop(address->version == 4 ? AF_INET : AF_INET6, address->bytes, text,
                     IP_TEXT_SIZE);
}
