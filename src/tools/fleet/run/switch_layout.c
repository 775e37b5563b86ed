/* From switches and cables to the sets of hosts that share uplinks. */
#include "tools/fleet/run/switch_layout.h"

#include <limits.h>
#include <stdio.h>

#include "common/format.h"
#include "common/list.h"
#include "formats/json_build.h"
#include "formats/text_file.h"

enum { MAX_FILE_BYTES = 256 << 20, NOT_REACHED = INT_MAX - 1 };

static muster_status find_switch(struct switch_layout *layout, const char *key, int *index,
                                 muster_error *error)
{
    const json_t *known = json_object_get(layout->switch_index, key);
    *index = known ? (int)json_integer_value(known) : layout->switch_count;
    if (known)
        return MUSTER_OK;
    struct layout_switch added = {.height = NOT_REACHED};
    SET_TEXT(added.name, key);
    if (json_object_set_new_nocheck(layout->switch_index, key, json_integer(*index)) != 0)
        return FAIL_MEMORY(error, "out of host memory");
    return list_append(&layout->switches, &layout->switch_count, &added, sizeof added, error);
}

muster_status switch_layout_describe(struct switch_layout *layout, const char *key, int line,
                                     int *index, muster_error *error)
{
    TRY(find_switch(layout, key, index, error));
    if (layout->switches[*index].line)
        return FAIL(error, MUSTER_INVALID, "line %d has described the switch %.64s already",
                    layout->switches[*index].line, key);
    layout->switches[*index].line = line;
    return MUSTER_OK;
}

muster_status switch_layout_add_cable(struct switch_layout *layout, int from, const char *key,
                                      muster_error *error)
{
    struct layout_cable cable = {{from}};
    TRY(find_switch(layout, key, &cable.switches[1], error));
    return list_append(&layout->cables, &layout->cable_count, &cable, sizeof cable, error);
}

static muster_error without_domain(const char *host)
{
    return phrase("%.*s", (int)strcspn(host, "."), host);
}

muster_status switch_layout_add_port(struct switch_layout *layout, int leaf, const char *host,
                                     const char *nic, muster_error *error)
{
    const json_t *known = json_object_get(layout->host_index, host);
    known = known ? known : json_object_get(layout->host_index, without_domain(host).text);
    if (!json_is_integer(known))
        return MUSTER_OK;
    struct layout_port port = {.host = (int)json_integer_value(known), .leaf = leaf};
    SET_TEXT(port.nic, nic);
    layout->switches[leaf].height = 0;
    return list_append(&layout->ports, &layout->port_count, &port, sizeof port, error);
}

/* A short name that several hosts share finds none of them. */
static json_t *index_hosts(const struct host_list *hosts)
{
    json_t *index = json_object();
    for (int host = 0; host < hosts->count; host++) {
        const muster_error name = without_domain(hosts->names[host]);
        index = json_with(index, name.text,
                          json_object_get(index, name.text) ? json_null() : json_integer(host));
    }
    return json_merged(index, json_incref(hosts->index));
}

/* ---- Levels */

static int compare_ports(const void *one, const void *other)
{
    const struct layout_port *a = one, *b = other;
    return a->host != b->host ? a->host - b->host : a->leaf - b->leaf;
}

/*
 * A host may have a leaf for each rail. It belongs with the first host of most of its leaves, so
 * one cable that is missing or misplaced does not move it. `first_hosts` is by switch.
 */
static void group_by_leaves(struct switch_layout *layout, int *first_hosts)
{
    const struct layout_port *const ports = layout->ports;
    int *domains = layout->domains[0];
    for (int i = layout->port_count - 1; i >= 0; i--)
        first_hosts[ports[i].leaf] = ports[i].host;
    for (int first = 0, end = 0; first < layout->port_count; first = end) {
        const int host = ports[first].host;
        while (end < layout->port_count && ports[end].host == host)
            end++;
        domains[host] = host;
        int best = host, most = 0;
        for (int i = first; i < end && i < first + FLEET_MAX_RAILS; i++) {
            const int candidate = domains[first_hosts[ports[i].leaf]];
            int votes = 0;
            for (int other = first; other < end; other++)
                votes += domains[first_hosts[ports[other].leaf]] == candidate;
            best = votes > most || (votes == most && candidate < best) ? candidate : best;
            most = votes > most ? votes : most;
        }
        domains[host] = best;
    }
}

static int component_of(struct switch_layout *layout, int level, int index)
{
    while (layout->switches[index].components[level] != index) {
        int *parent = &layout->switches[index].components[level];
        index = *parent = layout->switches[*parent].components[level];
    }
    return index;
}

static void join(struct switch_layout *layout, int level, int one, int other)
{
    const int root = component_of(layout, level, other);
    layout->switches[component_of(layout, level, one)].components[level] = root;
}

/* Joins the switches by the cables that lead up from lower levels. Returns the number of domains.
 */
static int group_by_level(struct switch_layout *layout, int level, int *first_hosts)
{
    struct layout_switch *switches = layout->switches;
    for (int i = 0; i < layout->switch_count; i++)
        switches[i].components[level] = i;
    for (int i = 0; i < 2 * layout->cable_count; i++) {
        const int from = layout->cables[i / 2].switches[i % 2],
                  to = layout->cables[i / 2].switches[!(i % 2)];
        if (switches[from].height >= level)
            continue;
        switches[to].height = switches[to].height < level ? switches[to].height : level;
        join(layout, level, from, to);
    }
    for (int i = 1; i < layout->port_count; i++)
        if (layout->ports[i].host == layout->ports[i - 1].host)
            join(layout, level, layout->ports[i].leaf, layout->ports[i - 1].leaf);
    for (int i = 0; i < layout->switch_count; i++)
        switches[i].components[level] = component_of(layout, level, i);
    for (int i = layout->port_count - 1; i >= 0; i--)
        first_hosts[switches[layout->ports[i].leaf].components[level]] = layout->ports[i].host;
    int count = 0;
    for (int i = 0; i < layout->port_count; i++) {
        const struct layout_port *port = &layout->ports[i];
        int *domain = &layout->domains[level][port->host];
        const int first = first_hosts[switches[port->leaf].components[level]];
        count += *domain == NO_HOST && first == port->host;
        *domain = first;
    }
    return count;
}

static muster_status find_levels(struct switch_layout *layout, int host_count, muster_error *error)
{
    for (int level = 0; level < FLEET_MAX_LEVELS; level++) {
        layout->domains[level] = calloc((size_t)host_count, sizeof(int));
        if (!layout->domains[level])
            return FAIL_MEMORY(error, "out of host memory");
        for (int host = 0; host < host_count; host++)
            layout->domains[level][host] = NO_HOST;
    }
    int *first_hosts = calloc((size_t)layout->switch_count, sizeof *first_hosts);
    if (!first_hosts)
        return FAIL_MEMORY(error, "out of host memory");
    qsort(layout->ports, (size_t)layout->port_count, sizeof *layout->ports, compare_ports);
    group_by_leaves(layout, first_hosts);
    layout->levels = 1;
    while (layout->levels < FLEET_MAX_LEVELS &&
           group_by_level(layout, layout->levels, first_hosts) > 1)
        layout->levels++;
    free(first_hosts);

    /* If no switch joins all leaves, the last levels are equal. */
    while (layout->levels > 1 &&
           memcmp(layout->domains[layout->levels - 1], layout->domains[layout->levels - 2],
                  host_count * sizeof(int)) == 0)
        layout->levels--;
    return MUSTER_OK;
}

static muster_status parse(struct switch_layout *layout, char *text, const struct host_list *hosts,
                           muster_error *error)
{
    layout->switch_index = json_object();
    layout->host_index = index_hosts(hosts);
    if (!layout->switch_index || !layout->host_index)
        return FAIL_MEMORY(error, "out of host memory");
    const bool is_of_infiniband = strstr(text, "switchguid=") || strstr(text, "caguid=");
    TRY((is_of_infiniband ? read_ibnetdiscover : read_topology_conf)(layout, text, error));
    if (layout->switch_count == 0)
        return FAIL(error, MUSTER_INVALID, "it describes no switch");
    for (int i = 0; i < layout->switch_count; i++)
        if (!layout->switches[i].line)
            return FAIL(error, MUSTER_INVALID,
                        "it names the switch %s but does not describe it; is the file whole?",
                        layout->switches[i].name);
    if (layout->port_count == 0)
        return FAIL(error, MUSTER_INVALID, "it has none of the fleet's hosts, such as %s%s",
                    hosts->names[0],
                    is_of_infiniband ? "; a NIC's description must begin with its host's name"
                                     : "");
    return find_levels(layout, hosts->count, error);
}

muster_status switch_layout_read(struct switch_layout *layout, const char *path,
                                 const struct host_list *hosts, muster_error *error)
{
    char *text = NULL;
    muster_error cause;
    muster_status status = text_file_load(path, MAX_FILE_BYTES, &text, &cause);
    if (status == MUSTER_OK)
        status = parse(layout, text, hosts, &cause);
    free(text);
    return status == MUSTER_OK ? MUSTER_OK
                               : FAIL(error, status, "--topology: %.200s: %s", path, cause.text);
}

void switch_layout_free(struct switch_layout *layout)
{
    free(layout->switches);
    free(layout->ports);
    free(layout->cables);
    json_decref(layout->switch_index);
    json_decref(layout->host_index);
    for (int level = 0; level < FLEET_MAX_LEVELS; level++)
        free(layout->domains[level]);
}

/* ---- Names */

static bool is_listed(const json_t *names, const char *name)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (strcmp(json_string_value(json_array_get(names, i)), name) == 0)
            return true;
    return false;
}

json_t *switch_layout_names(const struct switch_layout *layout, int level,
                            const struct host_set *hosts, const json_t *nics)
{
    const struct layout_port *const end = layout->ports + layout->port_count;
    bool has_nics = false;
    for (const struct layout_port *port = layout->ports; port < end && level == 0; port++)
        has_nics |= host_set_has(hosts, port->host) && is_listed(nics, port->nic);
    bool *is_reached = calloc((size_t)layout->switch_count, sizeof *is_reached);
    json_t *names = is_reached ? json_array() : NULL;
    for (const struct layout_port *port = layout->ports; port < end && names; port++)
        if (host_set_has(hosts, port->host) && (!has_nics || is_listed(nics, port->nic)))
            is_reached[level ? layout->switches[port->leaf].components[level] : port->leaf] = true;
    for (int i = 0; i < layout->switch_count && names; i++)
        if (layout->switches[i].height == level &&
            is_reached[level ? layout->switches[i].components[level] : i])
            names = json_appended(names, json_text(layout->switches[i].name));
    free(is_reached);
    return names;
}
