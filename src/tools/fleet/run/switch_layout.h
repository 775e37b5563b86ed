/* Which switches the hosts of a fleet hang on, from Slurm's topology.conf or from ibnetdiscover. */
#ifndef MUSTER_TOOLS_FLEET_RUN_SWITCH_LAYOUT_H
#define MUSTER_TOOLS_FLEET_RUN_SWITCH_LAYOUT_H

#include "tools/fleet/host_list.h"
#include "tools/judge/fleet/isolation.h"

struct layout_switch {
    char name[96];
    int line;                         /* that describes it; 0 while it is only mentioned */
    int height;                       /* 0 for a leaf, which has hosts of the fleet */
    int components[FLEET_MAX_LEVELS]; /* equal for switches that the levels up to that one join */
};

struct layout_port {
    int host, leaf;
    char nic[NIC_NAME_SIZE]; /* empty if the file does not say */
};

struct layout_cable {
    int switches[2];
};

/* Start from zeros, which stand for no layout. */
struct switch_layout {
    struct layout_switch *switches;
    struct layout_port *ports; /* of the fleet's hosts */
    struct layout_cable *cables;
    int switch_count, port_count, cable_count;
    json_t *switch_index, *host_index;

    /* As in struct fleet_setup. */
    int levels;
    int *domains[FLEET_MAX_LEVELS];
};

/* The file may have more hosts than the fleet, or fewer. Free the layout even after a failure. */
muster_status switch_layout_read(struct switch_layout *layout, const char *path,
                                 const struct host_list *hosts, muster_error *error);
void switch_layout_free(struct switch_layout *layout);

/*
 * Returns a list of the names of the switches at a level above some hosts. Of the leaves, it has
 * only those of the NICs in the list `nics`, if the file names these NICs.
 */
json_t *switch_layout_names(const struct switch_layout *layout, int level,
                            const struct host_set *hosts, const json_t *nics);

/* ---- For the readers of the two formats, which change their text */

muster_status read_topology_conf(struct switch_layout *layout, char *text, muster_error *error);
muster_status read_ibnetdiscover(struct switch_layout *layout, char *text, muster_error *error);

/* Each finds a switch by its key, or adds it. */
muster_status switch_layout_describe(struct switch_layout *layout, const char *key, int line,
                                     int *index, muster_error *error);
muster_status switch_layout_add_cable(struct switch_layout *layout, int from, const char *key,
                                      muster_error *error);

/* Passes over a host that is not of the fleet. Domain names are ignored. */
muster_status switch_layout_add_port(struct switch_layout *layout, int leaf, const char *host,
                                     const char *nic, muster_error *error);

#endif
