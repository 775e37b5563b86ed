/* Reading the rendezvous address from the variables of a launcher or the user. */
#include "launch/rendezvous.h"

#include <stdio.h>
#include <string.h>

#include "common/error.h"
#include "common/hash.h"
#include "common/parse.h"

/* Below the ports that Linux assigns, the ports of Kubernetes' services, and torchrun's 29400. */
enum { SLURM_FIRST_PORT = 20000, SLURM_PORTS = 9000 };

static const char *variable_or_empty(const char *name)
{
    const char *text = parse_environment(name);
    return text ? text : "";
}

/* False for what cannot be a name or an address. */
static bool set_host(struct rendezvous *rendezvous, const char *text, size_t length)
{
    if (length >= 2 && text[0] == '[' && text[length - 1] == ']') {
        text++;
        length -= 2;
    }
    snprintf(rendezvous->host, sizeof rendezvous->host, "%.*s", (int)length, text);
    return length > 0 && length < sizeof rendezvous->host &&
           !strpbrk(rendezvous->host, "[]/, \t\r\n");
}

/* From `first` on, or else from the bottom of MUSTER_PORT_RANGE. Never `taken`. */
static muster_status set_ports(struct bootstrap_rendezvous *address,
                               const struct local_settings *settings, int first, int taken,
                               muster_error *error)
{
    const int *range = settings->ports;
    const int last = range[0] ? range[1] : UINT16_MAX;
    for (int port = range[0] ? range[0] : first;
         port <= last && address->port_count < BOOTSTRAP_MAX_PORTS; port++)
        if (port != taken)
            address->ports[address->port_count++] = (uint16_t)port;
    if (address->port_count == 0)
        return FAIL(error, MUSTER_INVALID,
                    "MUSTER_PORT_RANGE holds no port but MASTER_PORT, which is torchrun's");
    return MUSTER_OK;
}

static muster_status read_comm_id(struct rendezvous *rendezvous,
                                  const struct local_settings *settings, muster_error *error)
{
    uint16_t *port = &rendezvous->address.ports[rendezvous->address.port_count++];
    TRY(bootstrap_read_comm_id(settings, rendezvous->host, port, error));
    rendezvous->address.origin = "NCCL_COMM_ID";
    snprintf(rendezvous->job, sizeof rendezvous->job, "port %u", *port);
    return MUSTER_OK;
}

/* The first of a list such as "rack[1-2]-node[07,09-12],login": rack1-node07. */
static bool set_first_host(struct rendezvous *rendezvous, const char *list)
{
    char host[RENDEZVOUS_TEXT_SIZE];
    size_t length = 0;
    while (*list && *list != ',') {
        const bool bracket = *list == '[';
        const size_t part = bracket ? strspn(++list, "0123456789") : strcspn(list, "[,");
        if (part == 0 || length + part >= sizeof host)
            return false;
        memcpy(host + length, list, part);
        length += part;
        list += bracket ? strspn(list, "0123456789,-") : part;
        if (bracket && *list++ != ']')
            return false;
    }
    host[length] = '\0';
    return set_host(rendezvous, host, length);
}

static muster_status read_step(struct rendezvous *rendezvous, const struct local_settings *settings,
                               muster_error *error)
{
    static const char name[] = "SLURM_STEP_NODELIST";
    if (!set_first_host(rendezvous, variable_or_empty(name)))
        return parse_invalid(name, variable_or_empty(name), "a list of hosts such as node[01-04]",
                             error);
    rendezvous->address.origin = "the first of SLURM_STEP_NODELIST";
    snprintf(rendezvous->job, sizeof rendezvous->job, "step %.100s.%.100s",
             variable_or_empty("SLURM_JOB_ID"), variable_or_empty("SLURM_STEP_ID"));
    const int first =
        SLURM_FIRST_PORT + (int)(hash_text(HASH_START, rendezvous->job) % SLURM_PORTS);
    return set_ports(&rendezvous->address, settings, first, 0, error);
}

/* MASTER_ADDR is no part of the job's name, since hosts may spell it differently. */
static muster_status read_master(struct rendezvous *rendezvous,
                                 const struct local_settings *settings, muster_error *error)
{
    const char *host = variable_or_empty("MASTER_ADDR");
    int64_t port = 0;
    if (!set_host(rendezvous, host, strlen(host)))
        return parse_invalid("MASTER_ADDR", host, "a host's name or address", error);
    TRY(parse_integer("MASTER_PORT", variable_or_empty("MASTER_PORT"), 1, UINT16_MAX, &port,
                      error));
    rendezvous->address.origin = "MASTER_ADDR";
    snprintf(rendezvous->job, sizeof rendezvous->job, "run %d %.200s", (int)port,
             variable_or_empty("TORCHELASTIC_RUN_ID"));
    const int first = (int)port + (port < UINT16_MAX ? 1 : -BOOTSTRAP_MAX_PORTS);
    return set_ports(&rendezvous->address, settings, first, (int)port, error);
}

static bool has_step(const struct launch *launch)
{
    return launch->in_slurm && *variable_or_empty("SLURM_STEP_NODELIST");
}

bool rendezvous_is_configured(const struct launch *launch)
{
    return *variable_or_empty("NCCL_COMM_ID") || has_step(launch) ||
           *variable_or_empty("MASTER_ADDR");
}

muster_status rendezvous_read(struct rendezvous *rendezvous, const struct launch *launch,
                              const struct local_settings *settings, muster_error *error)
{
    *rendezvous = (struct rendezvous){.address = {.host = rendezvous->host,
                                                  .job = rendezvous->job,
                                                  .secret = parse_environment("MUSTER_JOB_TOKEN")}};
    if (*variable_or_empty("NCCL_COMM_ID"))
        return read_comm_id(rendezvous, settings, error);
    return has_step(launch) ? read_step(rendezvous, settings, error)
                            : read_master(rendezvous, settings, error);
}
