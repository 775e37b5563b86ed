/* Making an id, and reading one. */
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

static size_t address_size(uint8_t version)
{
    return version == 4 ? 4 : 16;
}

int unique_id_addresses(const struct unique_id_location *location,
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
muster_status unique_id_locate(const struct local_settings *settings, const struct ip_address *only,
                               struct unique_id_location *location, muster_error *error)
{
    *location =
        (struct unique_id_location){.pid = getpid(), .stack = (uint32_t)host_net_namespace()};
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

muster_status unique_id_start_root(struct unique_id *id, int listener, uint64_t join_ns,
                                   muster_error *error)
{
    id->dialect = (struct handshake_version){WIRE_MAGIC, WIRE_VERSION};
    return root_start(id, listener, LINGER_NS, join_ns, error);
}

static muster_status init_id(const struct local_settings *settings, bool loopback_only,
                             struct unique_id *id, muster_error *error)
{
    TRY(host_prepare(error));
    *id = (struct unique_id){.dialect = {WIRE_MAGIC, WIRE_VERSION}};
    return unique_id_locate(settings, loopback_only ? &ip_loopback : NULL, &id->location, error);
}

muster_status unique_id_open_port(const struct local_settings *settings, struct unique_id *id,
                                  int *listener, muster_error *error)
{
    TRY(secret_create(&id->secret, error));
    struct ip_address addresses[IP_MAX_INTERFACES];
    const bool local =
        unique_id_addresses(&id->location, addresses) == 1 && ip_is_loopback(addresses);
    return ip_listen_within(settings, local ? addresses : NULL, listener, &id->location.port,
                            error);
}

muster_status unique_id_listen(const struct local_settings *settings, bool loopback_only,
                               struct unique_id *id, int *listener, muster_error *error)
{
    TRY(init_id(settings, loopback_only, id, error));
    return unique_id_open_port(settings, id, listener, error);
}

muster_status bootstrap_create_id_with(const struct local_settings *settings, bool loopback_only,
                                       muster_id *id, muster_error *error)
{
    struct unique_id content;
    TRY(init_id(settings, loopback_only, &content, error));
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
    struct unique_id content = {.dialect = {WIRE_MAGIC, WIRE_VERSION},
                                .secret = find_root_secret(&rendezvous),
                                .location.addresses = {WIRE_HOST_NAME}};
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
        bytes[0] == WIRE_HOST_NAME && bytes[sizeof id->location.addresses - 1] == '\0';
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
    const struct handshake_version *dialect = &content->dialect;
    if (dialect->magic == WIRE_MAGIC && dialect->version != WIRE_VERSION)
        return FAIL(error, MUSTER_INVALID,
                    "rank 0 speaks version %u of Muster's bootstrap and this rank version %d; "
                    "run the same build everywhere",
                    dialect->version, WIRE_VERSION);
    if (dialect->magic != WIRE_MAGIC ||
        (!unique_id_host(content) && unique_id_addresses(&content->location, addresses) == 0))
        return FAIL(error, MUSTER_INVALID, "the id was not made by muster_id_create");
    return MUSTER_OK;
}
