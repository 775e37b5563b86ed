/* Making an id, and reaching the hub that it names. */
#include "transport/bootstrap_id.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "transport/hub.h"

/* How long an id stays good while no rank is connected: the default for any one wait. */
#define LINGER_NS (600 * NS_PER_S)

muster_status bootstrap_listen(muster_id *id, muster_error *error)
{
    struct wire_id content;
    memset(&content, 0, sizeof content);
    content.magic = WIRE_MAGIC;
    content.version = WIRE_VERSION;
    content.pid = getpid();
    content.address_size = sizeof content.address.v4;
    content.address.v4.sin_family = AF_INET;
    content.address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    TRY(wire_token_create(&content.token, error));
    TRY(hub_start(&content, LINGER_NS, error));
    memset(id, 0, sizeof *id);
    memcpy(id, &content, sizeof content);
    return MUSTER_OK;
}

static bool has_address(const struct wire_id *id)
{
    const int family = id->address.any.sa_family;
    return (family == AF_INET && id->address_size == sizeof id->address.v4) ||
           (family == AF_INET6 && id->address_size == sizeof id->address.v6);
}

muster_status bootstrap_id_read(struct wire_id *content, const muster_id *id, muster_error *error)
{
    memcpy(content, id, sizeof *content);
    if (content->magic == WIRE_MAGIC && content->version != WIRE_VERSION)
        return FAIL(error, MUSTER_INVALID,
                    "rank 0 speaks version %u of Muster's bootstrap and this rank version %d; "
                    "run the same build everywhere",
                    content->version, WIRE_VERSION);
    if (content->magic != WIRE_MAGIC || !has_address(content))
        return FAIL(error, MUSTER_INVALID, "the id was not made by muster_id_create");
    return MUSTER_OK;
}

static void describe_hub(const struct wire_id *id, char *text, size_t size)
{
    char host[64] = "?";
    char port[8] = "?";
    getnameinfo(&id->address.any, id->address_size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(text, size, "rank 0 (pid %d) at %s port %s", id->pid, host, port);
}

static enum wire_progress greet(int socket, const struct wire_id *id,
                                const struct bootstrap_config *config, uint64_t deadline)
{
    const struct wire_hello hello = {.token = id->token,
                                     .timeout_ns = config->timeout_ns,
                                     .rank = config->rank,
                                     .ranks = config->ranks,
                                     .pid = getpid()};
    const struct wire_message message = {{WIRE_HELLO, sizeof hello}, &hello};
    struct wire_reader answer = {0};
    enum wire_progress progress = wire_write_until(socket, &message, deadline);
    if (progress == WIRE_COMPLETE)
        progress = wire_read_until(socket, &answer, 0, deadline);
    if (progress == WIRE_COMPLETE && answer.header.kind != WIRE_WELCOME)
        progress = WIRE_CLOSED;
    wire_reader_reset(&answer);
    return progress;
}

muster_status bootstrap_id_connect(int *socket, const struct wire_id *id,
                                   const struct bootstrap_config *config, uint64_t deadline,
                                   muster_error *error)
{
    char hub[128];
    describe_hub(id, hub, sizeof hub);
    *socket = wire_connect(id, deadline);
    if (*socket < 0 && (errno == ECONNREFUSED || errno == ECONNRESET))
        return FAIL(error, MUSTER_PEER,
                    "rank %d cannot reach %s: it has ended, its job is over, or it is on another "
                    "host",
                    config->rank, hub);
    if (*socket < 0)
        return FAIL_ERRNO(error, "rank %d cannot connect to %s", config->rank, hub);

    const enum wire_progress progress = greet(*socket, id, config, deadline);
    if (progress == WIRE_COMPLETE)
        return MUSTER_OK;
    wire_close(*socket);
    if (progress == WIRE_PENDING)
        return FAIL(error, MUSTER_TIMEOUT, "%s does not answer rank %d", hub, config->rank);
    return FAIL(error, MUSTER_PEER,
                "%s did not admit rank %d: it has failed, or the id belongs to another job", hub,
                config->rank);
}
