/* Making an id, reading it, and finding the addresses at which to dial it. */
#include "transport/bootstrap/unique_id.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/parse.h"
#include "transport/bootstrap/find_root.h"
#include "transport/bootstrap/root.h"
#include "transport/bootstrap/shared_port.h"

/* How long an id stays good while no rank is connected: the default for any one wait. */
#define LINGER_NS (600 * NS_PER_S)

/* In place of an IP version: a host name follows. */
enum { HOST_NAME_TAG = 1 };

static size_t address_size(uint8_t version)
{
    return version == 4 ? 4 : 16;
}

/* Returns how many there are. They end where the bytes stop making sense. */
static int read_addresses(const struct unique_id_location *location,
                          struct ip_address addresses[IP_MAX_INTERFACES])
{
    int count = 0;
    for (size_t at = 0; count < IP_MAX_INTERFACES && at < sizeof location->addresses; count++) {
        const uint8_t version = location->addresses[at++];
        const size_t size = address_size(version);
        if ((version != 4 && version != 6) || at + size > sizeof location->addresses)
            break;
        addresses[count] = (struct ip_address){.version = version, .prefix = 8 * size};
        memcpy(addresses[count].bytes, location->addresses + at, size);
        at += size;
    }
    return count;
}

static void add_address(struct unique_id_location *location, size_t *used,
                        const struct ip_address *address)
{
    const size_t size = address_size(address->version);
    if (*used + 1 + size > sizeof location->addresses)
        return;
    location->addresses[*used] = address->version;
    memcpy(location->addresses + *used + 1, address->bytes, size);
    *used += 1 + size;
}

/*
 * With no interface to offer, a job on one host can still run. A rank on another host is told that
 * the root has only loopback.
 */
muster_status unique_id_init(const struct local_settings *settings, const struct ip_address *only,
                             struct unique_id *id, muster_error *error)
{
    TRY(host_prepare(error));
    *id = (struct unique_id){
        {HANDSHAKE_MAGIC, HANDSHAKE_VERSION},
        .location = {.pid = getpid(), .net_namespace = (uint32_t)host_net_namespace()}};
    struct unique_id_location *location = &id->location;
    struct ip_interface interfaces[IP_MAX_INTERFACES];
    int count = 0;
    size_t used = 0;
    errno = 0;
    if (!only && ip_interfaces(settings, interfaces, &count, NULL) != MUSTER_OK &&
        error_is_shortage(errno))
        return FAIL_ERRNO(error, "cannot list the network interfaces");
    for (int i = 0; i < count; i++)
        if (!ip_is_loopback(&interfaces[i].address) && (used == 0 || !interfaces[i].last_resort))
            add_address(location, &used, &interfaces[i].address);
    if (used == 0)
        add_address(location, &used, only ? only : &ip_loopback);
    return MUSTER_OK;
}

muster_status unique_id_start_root(const struct unique_id *id, int listener, uint64_t join_ns,
                                   muster_error *error)
{
    return root_start(id, listener, LINGER_NS, join_ns, error);
}

bool unique_id_is_loopback(const struct unique_id *id)
{
    struct ip_address addresses[IP_MAX_INTERFACES];
    return read_addresses(&id->location, addresses) == 1 && ip_is_loopback(addresses);
}

muster_status unique_id_open_port(const struct local_settings *settings, struct unique_id *id,
                                  int *listener, muster_error *error)
{
    TRY(secret_create(&id->secret, error));
    struct ip_address addresses[IP_MAX_INTERFACES];
    const bool local = read_addresses(&id->location, addresses) == 1 && ip_is_loopback(addresses);
    return ip_listen_within(settings, local ? addresses : NULL, listener, &id->location.port,
                            error);
}

muster_status unique_id_listen(const struct local_settings *settings, bool loopback_only,
                               struct unique_id *id, int *listener, muster_error *error)
{
    TRY(unique_id_init(settings, loopback_only ? &ip_loopback : NULL, id, error));
    return unique_id_open_port(settings, id, listener, error);
}

muster_status bootstrap_create_id_with(const struct local_settings *settings, bool loopback_only,
                                       muster_id *id, muster_error *error)
{
    struct unique_id content;
    TRY(unique_id_init(settings, loopback_only ? &ip_loopback : NULL, &content, error));
    TRY(shared_port_create_id(settings, LINGER_NS, &content, error));
    memcpy(id, &content, sizeof content);
    return MUSTER_OK;
}

static muster_status create_id_from_environment(bool loopback_only, muster_id *id,
                                                muster_error *error)
{
    struct local_settings settings;
    TRY(local_settings_read(&settings, error));
    return bootstrap_create_id_with(&settings, loopback_only, id, error);
}

muster_status bootstrap_create_id(muster_id *id, muster_error *error)
{
    return create_id_from_environment(false, id, error);
}

muster_status bootstrap_create_loopback_id(muster_id *id, muster_error *error)
{
    return create_id_from_environment(true, id, error);
}

muster_status bootstrap_read_comm_id(const struct local_settings *settings,
                                     char host[BOOTSTRAP_HOST_SIZE], uint16_t *port,
                                     muster_error *error)
{
    static const char name[] = "NCCL_COMM_ID";
    const char *text = parse_environment(name);
    const char *colon = strrchr(text, ':');
    const bool bracketed = colon && *text == '[' && colon[-1] == ']';
    const int length = colon ? (int)(colon - text) - 2 * bracketed : 0;
    snprintf(host, BOOTSTRAP_HOST_SIZE, "%.*s", length, text + bracketed);
    if (length == 0 || length >= BOOTSTRAP_HOST_SIZE || strpbrk(host, "[]/, \t\r\n") ||
        (!bracketed && strchr(host, ':')))
        return parse_invalid(name, text, "HOST:PORT or [IPV6]:PORT", error);
    int64_t number = 0;
    TRY(parse_integer("the port in NCCL_COMM_ID", colon + 1, 1, UINT16_MAX, &number, error));
    *port = (uint16_t)number;
    const int *range = settings->ports;
    if (range[0] && (*port < range[0] || *port > range[1]))
        return FAIL(error, MUSTER_INVALID,
                    "NCCL_COMM_ID's port %u is outside MUSTER_PORT_RANGE=%d-%d", *port, range[0],
                    range[1]);
    return MUSTER_OK;
}

muster_status bootstrap_create_named_id(const struct local_settings *settings, muster_id *id,
                                        muster_error *error)
{
    const struct bootstrap_rendezvous rendezvous = {
        .job = "libmuster-nccl", .secret = parse_environment("MUSTER_JOB_TOKEN")};
    struct unique_id content = {.version = {HANDSHAKE_MAGIC, HANDSHAKE_VERSION},
                                .secret = find_root_secret(&rendezvous),
                                .location.addresses = {HOST_NAME_TAG}};
    const size_t room = sizeof content.location.addresses - 2;
    char host[BOOTSTRAP_HOST_SIZE];
    TRY(bootstrap_read_comm_id(settings, host, &content.location.port, error));
    if (strlen(host) > room)
        return FAIL(error, MUSTER_INVALID,
                    "the host's name in NCCL_COMM_ID has more than %zu bytes; give its address",
                    room);
    memcpy(content.location.addresses + 1, host, strlen(host));
    memcpy(id, &content, sizeof content);
    return MUSTER_OK;
}

const char *unique_id_host(const struct unique_id *id)
{
    const uint8_t *bytes = id->location.addresses;
    const bool named =
        bytes[0] == HOST_NAME_TAG && bytes[sizeof id->location.addresses - 1] == '\0';
    return named ? (const char *)bytes + 1 : NULL;
}

bool bootstrap_id_is_named(const muster_id *id)
{
    struct unique_id content;
    memcpy(&content, id, sizeof content);
    return unique_id_host(&content) != NULL;
}

muster_status unique_id_read(struct unique_id *content, const muster_id *id, muster_error *error)
{
    struct ip_address addresses[IP_MAX_INTERFACES];
    memcpy(content, id, sizeof *content);
    const struct handshake_version *version = &content->version;
    if (version->magic == HANDSHAKE_MAGIC && version->number != HANDSHAKE_VERSION)
        return FAIL(error, MUSTER_INVALID,
                    "rank 0 speaks version %u of Muster's bootstrap and this rank version %d; "
                    "run the same build everywhere",
                    version->number, HANDSHAKE_VERSION);
    if (version->magic != HANDSHAKE_MAGIC ||
        (!unique_id_host(content) && read_addresses(&content->location, addresses) == 0))
        return FAIL(error, MUSTER_INVALID, "the id was not made by muster_id_create");
    return MUSTER_OK;
}

void unique_id_add_targets(struct dialer *dialer, const struct unique_id *id,
                           struct unique_id_local_interfaces *local)
{
    const uint16_t port = id->location.port;
    struct ip_address addresses[IP_MAX_INTERFACES];
    const int count = read_addresses(&id->location, addresses);
    dialer->secret = id->secret;
    dialer->serial = id->location.serial;
    dialer->max_segment = UNIQUE_ID_MAX_SEGMENT;
    if (count > 0 && id->location.net_namespace == (uint32_t)host_net_namespace()) {
        dialer_add(dialer, ip_is_loopback(addresses) ? addresses : &ip_loopback, port, NULL, NULL);
        return;
    }
    if (!local->listed)
        (void)ip_interfaces(local->settings, local->interfaces, &local->count, NULL);
    local->listed = true;
    int nics_in_subnet[IP_MAX_INTERFACES] = {0};
    for (int i = 0; i < count; i++) {
        for (int k = 0; k < local->count; k++)
            nics_in_subnet[i] += ip_same_subnet(&local->interfaces[k].address, &addresses[i]);
        if (nics_in_subnet[i] > 0)
            dialer_add(dialer, &addresses[i], port, NULL, NULL);
    }
    for (int i = 0; i < count; i++)
        dialer_add(dialer, &addresses[i], port, NULL, NULL);
    /* Of several NICs in one subnet, routing always takes the same NIC, even if it is dead. */
    for (int turn = 0; turn < local->count; turn++) {
        for (int i = 0; i < count; i++) {
            const struct ip_interface *from = &local->interfaces[(i + turn) % local->count];
            if (nics_in_subnet[i] > 1 && ip_same_subnet(&from->address, &addresses[i]))
                dialer_add(dialer, &addresses[i], port, &from->address, from->name);
        }
    }
}

bool unique_id_leads_to_own_host(const struct dialer *dialer, const struct unique_id *id,
                                 muster_error *offer)
{
    if (dialer->count == 0 || id->location.net_namespace == (uint32_t)host_net_namespace())
        return false;
    const struct ip_address *address = &dialer->targets[0].address;
    error_format(offer, "only loopback");
    if (ip_is_loopback(address))
        return true;
    struct ip_interface own[IP_MAX_INTERFACES];
    int count = 0;
    (void)ip_interfaces(&(struct local_settings){0}, own, &count, NULL);
    for (int i = 0; i < count && dialer->count == 1; i++) {
        error_format(offer, "the address that this host has on %s", own[i].name);
        if (memcmp(own[i].address.bytes, address->bytes, sizeof address->bytes) == 0)
            return true;
    }
    return false;
}

/* An id's secret is random, so even two ids with the same mask reveal neither secret. */
void bootstrap_mask_id(const struct bootstrap *bootstrap, void *id)
{
    struct unique_id content;
    memcpy(&content, id, sizeof content);
    const struct secret key = bootstrap_secret(bootstrap, "id mask", 0);
    const struct secret mask = secret_derive(&key, &content.location, sizeof content.location);
    for (size_t i = 0; i < sizeof mask.bytes; i++)
        content.secret.bytes[i] ^= mask.bytes[i];
    memcpy(id, &content, sizeof content);
}
