/* A port's current address: its LID, or the GID that other hosts are most likely to reach. */
#include <string.h>

#include "transport/net/verbs/internal_verbs.h"

/* An address handle holds the index in a byte. */
enum { USABLE_GIDS = 256 };

/* With InfiniBand routers, GID 1 has the FLID in its bytes 4 and 5, and then the subnet's number.
 */
enum { FLID_GID_INDEX = 1, FLID_AT = 4, SUBNET_AT = 6, PREFIX_BYTES = 8 };

enum gid_preference { GID_ABSENT, GID_UNROUTABLE, GID_IPV6, GID_IPV4 };

static struct ip_address address_of(const uint8_t gid[16], bool infiniband)
{
    static const uint8_t mapped[12] = {[10] = 0xff, [11] = 0xff};
    const bool four = !infiniband && memcmp(gid, mapped, sizeof mapped) == 0;
    struct ip_address address = {.version = four ? 4 : 6, .prefix = 64};
    memcpy(address.bytes, four ? gid + sizeof mapped : gid, four ? 4 : 16);
    return address;
}

struct ip_address verbs_address_ip(const struct verbs_address *port_address)
{
    return address_of(port_address->gid, port_address->infiniband);
}

bool verbs_same_subnet(const struct verbs_address *a, const struct verbs_address *b)
{
    const size_t from = a->flid || b->flid ? SUBNET_AT : 0;
    return memcmp(a->gid + from, b->gid + from, PREFIX_BYTES - from) == 0;
}

struct ip_address verbs_address_for_pairing(const struct verbs_address *port_address)
{
    struct ip_address address = verbs_address_ip(port_address);
    if (port_address->flid)
        memset(address.bytes + FLID_AT, 0, sizeof port_address->flid);
    return address;
}

static bool is_link_local(const struct ip_address *address)
{
    const uint8_t *bytes = address->bytes;
    return address->version == 4 ? bytes[0] == 169 && bytes[1] == 254
                                 : bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
}

/* Querying an empty entry fails, and so does querying an entry of another container. */
static enum gid_preference read_gid(const struct verbs_port *port, int index,
                                    struct verbs_address *port_address)
{
    static const uint8_t zeros[16];
    struct ibv_gid_entry entry;
    if (index >= USABLE_GIDS ||
        port->provider->library.query_gid(port->context, port->number, (uint32_t)index, &entry, 0,
                                          sizeof entry) != 0 ||
        memcmp(entry.gid.raw, zeros, sizeof zeros) == 0)
        return GID_ABSENT;
    memcpy(port_address->gid, entry.gid.raw, sizeof port_address->gid);
    port_address->gid_index = (uint8_t)index;
    const struct ip_address address = address_of(port_address->gid, false);
    if (entry.gid_type != IBV_GID_TYPE_ROCE_V2 || is_link_local(&address))
        return GID_UNROUTABLE;
    return address.version == 4 ? GID_IPV4 : GID_IPV6;
}

bool verbs_port_is_routable(const struct verbs_port *port)
{
    struct verbs_address port_address;
    return read_gid(port, port->address.gid_index, &port_address) > GID_UNROUTABLE;
}

static bool has_first_gid(const struct verbs_port *port, const struct verbs_address *port_address)
{
    return memcmp(port_address->gid, port->address.gid, sizeof port_address->gid) == 0;
}

static bool settings_allow(const struct local_settings *settings,
                           const struct verbs_address *port_address)
{
    struct ip_address address = verbs_address_ip(port_address);
    struct ip_address range = {.version = settings->ib_range.version,
                               .prefix = settings->ib_range.prefix};
    memcpy(range.bytes, settings->ib_range.bytes, sizeof range.bytes);
    address.prefix = range.prefix;
    return (!settings->ib_family || settings->ib_family == address.version) &&
           (!range.version || ip_same_subnet(&address, &range));
}

static muster_status choose_gid(const struct verbs_port *port, int entries,
                                struct verbs_address *port_address, muster_error *why)
{
    struct verbs_address candidate = *port_address;
    const struct local_settings *settings = port->provider->settings;
    enum gid_preference best = GID_UNROUTABLE;

    /* Peers know the port by its first address, which comes back at any index after a repair. */
    for (int attempt = -1; attempt < entries && attempt < USABLE_GIDS; attempt++) {
        const enum gid_preference preference =
            read_gid(port, attempt < 0 ? port->address.gid_index : attempt, &candidate);
        if (preference > GID_UNROUTABLE && has_first_gid(port, &candidate)) {
            *port_address = candidate;
            return MUSTER_OK;
        }
        if (preference > best && attempt >= 0 && settings_allow(settings, &candidate)) {
            best = preference;
            *port_address = candidate;
        }
    }
    if (best == GID_UNROUTABLE && (settings->ib_range.version || settings->ib_family))
        return FAIL(why, MUSTER_INVALID, "no routable RoCE v2 GID that NCCL_IB_ADDR_%s allows",
                    settings->ib_range.version ? "RANGE" : "FAMILY");
    if (best == GID_UNROUTABLE)
        return FAIL(why, MUSTER_INVALID,
                    "no routable RoCE v2 GID (give its interface an IP address, or set "
                    "NCCL_IB_GID_INDEX)");
    return MUSTER_OK;
}

/* An unused InfiniBand GID is not empty: it has the subnet's prefix, and a GUID of zeros. */
static bool take_gid_with_flid(const struct verbs_port *port, struct verbs_address *port_address)
{
    static const uint8_t no_guid[8];
    if (read_gid(port, FLID_GID_INDEX, port_address) != GID_ABSENT &&
        memcmp(port_address->gid + PREFIX_BYTES, no_guid, sizeof no_guid) != 0)
        port_address->flid =
            (uint16_t)(port_address->gid[FLID_AT] << 8 | port_address->gid[FLID_AT + 1]);
    return port_address->flid != 0;
}

int verbs_query_port(const struct verbs_port *port, struct ibv_port_attr *attributes)
{
    return port->provider->library.query_port(port->context, port->number,
                                              (struct _compat_ibv_port_attr *)attributes);
}

muster_status verbs_address_find(const struct verbs_port *port, struct verbs_address *port_address,
                                 muster_error *why)
{
    struct ibv_port_attr attributes = {0};
    const int failure = verbs_query_port(port, &attributes);
    if (failure)
        return FAIL(why, MUSTER_DEVICE, "cannot query the port: %s", strerror(failure));
    if (attributes.state == IBV_PORT_INIT || attributes.state == IBV_PORT_ARMED)
        return FAIL(why, MUSTER_DEVICE, "port not active (is a subnet manager running?)");
    if (attributes.state != IBV_PORT_ACTIVE)
        return FAIL(why, MUSTER_DEVICE, "port down");
    if (attributes.max_msg_sz < NET_MESSAGE_MAX_BYTES)
        return FAIL(why, MUSTER_UNSUPPORTED, "messages are limited to %u bytes, and %d are needed",
                    attributes.max_msg_sz, NET_MESSAGE_MAX_BYTES);

    *port_address = (struct verbs_address){
        .lid = attributes.lid,
        .mtu = (uint8_t)attributes.active_mtu,
        .infiniband = attributes.link_layer != IBV_LINK_LAYER_ETHERNET,
        .needs_grh = (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0,
    };
    const int pkey_index = port->provider->settings->ib_pkey;
    if (port_address->infiniband && pkey_index > 0 && pkey_index >= attributes.pkey_tbl_len)
        return FAIL(why, MUSTER_DEVICE, "NCCL_IB_PKEY is %d, but must be an index below %u",
                    pkey_index, attributes.pkey_tbl_len);
    if (port_address->infiniband && take_gid_with_flid(port, port_address))
        return MUSTER_OK;
    const int index = port_address->infiniband ? 0 : port->provider->settings->ib_gid_index;
    if (index < 0)
        return choose_gid(port, attributes.gid_tbl_len, port_address, why);
    if (read_gid(port, index, port_address) == GID_ABSENT)
        return FAIL(why, MUSTER_INVALID, "no GID at index %d%s", index,
                    port_address->infiniband ? "" : ", which NCCL_IB_GID_INDEX names");
    return MUSTER_OK;
}
