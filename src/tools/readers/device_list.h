/* The list of devices in a log or in JSON, and what it says about the job. */
#ifndef MUSTER_TOOLS_READERS_DEVICE_LIST_H
#define MUSTER_TOOLS_READERS_DEVICE_LIST_H

#include "tools/readers/saved_run.h"

struct device_list_entry {
    double rank, group;
    double ranks;  /* that it stands for: nccl-tests' JSON lists one device of each process */
    double number; /* -1 for host memory */
    const char *host, *bus, *name;
};

/* Start from zeros. */
struct device_list {
    json_t *hosts;       /* the ranks of the first group in each */
    json_t *gpus;        /* as a set */
    json_t *group_hosts; /* the pairs of a group and one of its hosts, as a set */
    double first_group, listed, group_ranks;
    double last_number; /* of the device of the highest rank */
    bool has_groups;
};

muster_status device_list_add(struct device_list *devices, struct saved_run *run,
                              const struct device_list_entry *device, muster_error *error);

/* Fills in the counts of hosts and of the first group, and empties the list. */
void device_list_finish(struct device_list *devices, struct saved_run *run);

#endif
