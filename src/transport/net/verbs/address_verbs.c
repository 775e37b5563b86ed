/* A port's present address: its LID, or the GID that other hosts are most likely to reach. */
#include <ifaddrs.h>
#include <netinet/in.h>
#include <string.h>

#include "transport/net/verbs/internal_verbs.h"

/* An address handle holds the index in a byte. */
enum { USABLE_GIDS = 256 };

enum gid_merit { GID_ABSENT, GID_UNROUTABLE, GID_IPV6, GID_IPV4 };

static struct ip_address address_of(const uint8_t gid[16], bool infiniband)
{
    static const uint8_t mapped[12] = {[10] = 0xff, [11] = 0xff};
    const bool four = !infiniband && memcmp(gid, mapped, sizeof mapped) == 0;
    struct ip_address address = {.version = four ? 4 : 6, .prefix = 64};
    memcpy(address.bytes, four ? gid + sizeof mapped : gid, four ? 4 : 16);
    return address;
}

struct ip_address verbs_route_address(const struct verbs_route *route)
{
    return address_of(route->gid, route->infiniband);
}

static bool is_link_local(const struct ip_address *address)
{
    const uint8_t *bytes = address->bytes;
    return address->version == 4 ? bytes[0] == 169 && bytes[1] == 254
                                 : bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
}

/* An empty entry is an error, and so is one that belongs to another container. */
static enum gid_merit read_gid(const struct verbs_port *port, int index, struct verbs_route *route)
{
    static const uint8_t zeros[16];
    struct ibv_gid_entry entry;
    if (index >= USABLE_GIDS ||
        port->driver->library.query_gid(port->context, port->number, (uint32_t)index, &entry, 0,
                                        sizeof entry) != 0 ||
        memcmp(entry.gid.raw, zeros, sizeof zeros) == 0)
        return GID_ABSENT;
    memcpy(route->gid, entry.gid.raw, sizeof route->gid);
    route->gid_index = (uint8_t)index;
    const struct ip_address address = address_of(route->gid, false);
    if (entry.gid_type != IBV_GID_TYPE_ROCE_V2 || is_link_local(&address))
        return GID_UNROUTABLE;
    return address.version == 4 ? GID_IPV4 : GID_IPV6;
}

bool verbs_port_is_routable(const struct verbs_port *port)
{
    struct verbs_route route;
    return read_gid(port, port->route.gid_index, &route) > GID_UNROUTABLE;
}

static bool has_first_gid(const struct verbs_port *port, const struct verbs_route *route)
{
    return memcmp(route->gid, port->route.gid, sizeof route->gid) == 0;
}

static muster_status choose_gid(const struct verbs_port *port, int entries,
                                struct verbs_route *route, muster_error *why)
{
    struct verbs_route tried = *route;
    enum gid_merit best = GID_UNROUTABLE;

    /* Peers know the port by its first address, which comes back at any index after a repair. */
    for (int turn = -1; turn < entries && turn < USABLE_GIDS; turn++) {
        const enum gid_merit merit =
            read_gid(port, turn < 0 ? port->route.gid_index : turn, &tried);
        if (merit > GID_UNROUTABLE && has_first_gid(port, &tried)) {
            *route = tried;
            return MUSTER_OK;
        }
        if (merit > best && turn >= 0) {
            best = merit;
            *route = tried;
        }
    }
    if (best == GID_UNROUTABLE)
        return FAIL(why, MUSTER_INVALID,
                    "no routable RoCE v2 GID (give its interface an IP address, or set "
                    "NCCL_IB_GID_INDEX)");
    return MUSTER_OK;
}

int verbs_query_port(const struct verbs_port *port, struct ibv_port_attr *attributes)
{
    return port->driver->library.query_port(port->context, port->number,
                                            (struct _compat_ibv_port_attr *)attributes);
}

muster_status verbs_route_find(const struct verbs_port *port, struct verbs_route *route,
                               muster_error *why)
{
    struct ibv_port_attr attributes = {0};
    const int refused = verbs_query_port(port, &attributes);
    if (refused)
        return FAIL(why, MUSTER_DEVICE, "cannot query the port: %s", strerror(refused));
    if (attributes.state == IBV_PORT_INIT || attributes.state == IBV_PORT_ARMED)
        return FAIL(why, MUSTER_DEVICE, "port not active (is a subnet manager running?)");
    if (attributes.state != IBV_PORT_ACTIVE)
        return FAIL(why, MUSTER_DEVICE, "port down");
    if (attributes.max_msg_sz < PARCEL_MAX_BYTES)
        return FAIL(why, MUSTER_UNSUPPORTED, "messages are limited to %u bytes, and %d are needed",
                    attributes.max_msg_sz, PARCEL_MAX_BYTES);

    *route = (struct verbs_route){
        .lid = attributes.lid,
        .mtu = (uint8_t)attributes.active_mtu,
        .infiniband = attributes.link_layer != IBV_LINK_LAYER_ETHERNET,
        .needs_grh = (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0,
    };
    const int pkey_index = port->driver->settings->ib_pkey;
    if (route->infiniband && pkey_index > 0 && pkey_index >= attributes.pkey_tbl_len)
        return FAIL(why, MUSTER_DEVICE, "NCCL_IB_PKEY is %d, but must be an index below %u",
                    pkey_index, attributes.pkey_tbl_len);
    const int index = route->infiniband ? 0 : port->driver->settings->ib_gid_index;
    if (index < 0)
        return choose_gid(port, attributes.gid_tbl_len, route, why);
    if (read_gid(port, index, route) == GID_ABSENT)
        return FAIL(why, MUSTER_INVALID, "no GID at index %d%s", index,
                    route->infiniband ? "" : ", which NCCL_IB_GID_INDEX names");
    return MUSTER_OK;
}

static const uint8_t *bytes_of(const struct sockaddr *address)
{
    return address->sa_family == AF_INET
               ? (const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr
               : ((const struct sockaddr_in6 *)address)->sin6_addr.s6_addr;
}

uint8_t verbs_subnet_bits(const struct ip_address *address)
{
    const size_t size = address->version == 4 ? 4 : 16;
    int bits = (int)size * 8;
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all) != 0)
        return (uint8_t)bits;
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        if (!one->ifa_addr || !one->ifa_netmask ||
            one->ifa_addr->sa_family != (size == 4 ? AF_INET : AF_INET6) ||
            memcmp(bytes_of(one->ifa_addr), address->bytes, size) != 0)
            continue;
        bits = 0;
        for (size_t i = 0; i < size; i++)
            bits += __builtin_popcount(bytes_of(one->ifa_netmask)[i]);
    }
    freeifaddrs(all);
    return (uint8_t)bits;
}
