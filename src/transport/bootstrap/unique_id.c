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
#include "transport/bootstrap/root_acceptor.h"

/* How long an id stays good while no rank is connected: the default for any one wait. */
#define LINGER_NS (600 * NS_PER_S)

static size_t address_size(uint8_t version)
{
    return version == 4 ? 4 : 16;
}

int bootstrap_id_addresses(const struct wire_place *place,
                           struct ip_address addresses[IP_MAX_INTERFACES])
{
    int count = 0;
    for (size_t at = 0; count < IP_MAX_INTERFACES && at < sizeof place->addresses; count++) {
        const uint8_t version = place->addresses[at++];
        const size_t size = address_size(version);
        if ((version != 4 && version != 6) || at + size > sizeof place->addresses)
            break;
        addresses[count] = (struct ip_address){.version = version, .prefix = 8 * size};
        memcpy(addresses[count].bytes, place->addresses + at, size);
        at += size;
    }
    return count;
}

static void add_address(struct wire_place *place, size_t *used, const struct ip_address *address)
{
    const size_t size = address_size(address->version);
    if (*used + 1 + size > sizeof place->addresses)
        return;
    place->addresses[*used] = address->version;
    memcpy(place->addresses + *used + 1, address->bytes, size);
    *used += 1 + size;
}

/*
 * With no interface to offer, a job on one host can still run. A rank on another host is told that
 * the hub has only loopback.
 */
muster_status bootstrap_id_place(const struct local_settings *settings,
                                 const struct ip_address *only, struct wire_place *place,
                                 muster_error *error)
{
    *place = (struct wire_place){.pid = getpid(), .stack = (uint32_t)host_net_namespace()};
    struct ip_interface interfaces[IP_MAX_INTERFACES];
    int count = 0;
    size_t used = 0;
    errno = 0;
    if (!only && ip_interfaces(settings, interfaces, &count, NULL) != MUSTER_OK &&
        error_is_shortage(errno))
        return FAIL_ERRNO(error, "cannot list the network interfaces");
    for (int i = 0; i < count; i++)
        if (!ip_is_loopback(&interfaces[i].address) && (used == 0 || !interfaces[i].last_resort))
            add_address(place, &used, &interfaces[i].address);
    if (used == 0)
        add_address(place, &used, only ? only : &ip_loopback);
    return MUSTER_OK;
}

muster_status bootstrap_id_start(struct wire_id *id, int listener, uint64_t join_ns,
                                 muster_error *error)
{
    id->dialect = (struct wire_dialect){WIRE_MAGIC, WIRE_VERSION};
    return hub_start(id, listener, LINGER_NS, join_ns, error);
}

static muster_status draft_id(const struct local_settings *settings, bool locally,
                              struct wire_id *id, muster_error *error)
{
    TRY(host_prepare(error));
    *id = (struct wire_id){.dialect = {WIRE_MAGIC, WIRE_VERSION}};
    return bootstrap_id_place(settings, locally ? &ip_loopback : NULL, &id->place, error);
}

muster_status bootstrap_id_open_port(const struct local_settings *settings, struct wire_id *id,
                                     int *listener, muster_error *error)
{
    TRY(wire_token_create(&id->token, error));
    struct ip_address addresses[IP_MAX_INTERFACES];
    const bool local =
        bootstrap_id_addresses(&id->place, addresses) == 1 && ip_is_loopback(addresses);
    return ip_listen_within(settings, local ? addresses : NULL, listener, &id->place.port, error);
}

muster_status bootstrap_id_listen(const struct local_settings *settings, bool locally,
                                  struct wire_id *id, int *listener, muster_error *error)
{
    TRY(draft_id(settings, locally, id, error));
    return bootstrap_id_open_port(settings, id, listener, error);
}

muster_status bootstrap_listen_with(const struct local_settings *settings, bool locally,
                                    muster_id *id, muster_error *error)
{
    struct wire_id content;
    TRY(draft_id(settings, locally, &content, error));
    TRY(hub_acceptor_make_id(settings, LINGER_NS, &content, error));
    memcpy(id, &content, sizeof content);
    return MUSTER_OK;
}

static muster_status listen_anew(bool locally, muster_id *id, muster_error *error)
{
    struct local_settings settings;
    TRY(local_settings_read(&settings, error));
    return bootstrap_listen_with(&settings, locally, id, error);
}

muster_status bootstrap_listen(muster_id *id, muster_error *error)
{
    return listen_anew(false, id, error);
}

muster_status bootstrap_listen_locally(muster_id *id, muster_error *error)
{
    return listen_anew(true, id, error);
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

muster_status bootstrap_name_id(const struct local_settings *settings, muster_id *id,
                                muster_error *error)
{
    const struct bootstrap_venue venue = {.job = "libmuster-nccl",
                                          .secret = parse_environment("MUSTER_JOB_TOKEN")};
    struct wire_id content = {.dialect = {WIRE_MAGIC, WIRE_VERSION},
                              .token = seek_derive_token(&venue),
                              .place.addresses = {WIRE_HOST_NAME}};
    const size_t room = sizeof content.place.addresses - 2;
    char host[BOOTSTRAP_HOST_SIZE];
    TRY(bootstrap_read_comm_id(settings, host, &content.place.port, error));
    if (strlen(host) > room)
        return FAIL(error, MUSTER_INVALID,
                    "the host's name in NCCL_COMM_ID has more than %zu bytes; give its address",
                    room);
    memcpy(content.place.addresses + 1, host, strlen(host));
    memcpy(id, &content, sizeof content);
    return MUSTER_OK;
}

const char *bootstrap_id_host(const struct wire_id *id)
{
    const uint8_t *bytes = id->place.addresses;
    const bool named = bytes[0] == WIRE_HOST_NAME && bytes[sizeof id->place.addresses - 1] == '\0';
    return named ? (const char *)bytes + 1 : NULL;
}

bool bootstrap_id_is_named(const muster_id *id)
{
    struct wire_id content;
    memcpy(&content, id, sizeof content);
    return bootstrap_id_host(&content) != NULL;
}

muster_status bootstrap_id_read(struct wire_id *content, const muster_id *id, muster_error *error)
{
    struct ip_address addresses[IP_MAX_INTERFACES];
    memcpy(content, id, sizeof *content);
    const struct wire_dialect *dialect = &content->dialect;
    if (dialect->magic == WIRE_MAGIC && dialect->version != WIRE_VERSION)
        return FAIL(error, MUSTER_INVALID,
                    "rank 0 speaks version %u of Muster's bootstrap and this rank version %d; "
                    "run the same build everywhere",
                    dialect->version, WIRE_VERSION);
    if (dialect->magic != WIRE_MAGIC ||
        (!bootstrap_id_host(content) && bootstrap_id_addresses(&content->place, addresses) == 0))
        return FAIL(error, MUSTER_INVALID, "the id was not made by muster_id_create");
    return MUSTER_OK;
}
