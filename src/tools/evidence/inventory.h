/*
 * What a vendor asks for: the serial numbers and versions of a job's hosts, GPUs and NICs. It is
 * the JSON object `inventory`, which docs/reference/evidence.md describes. Null means unknown.
 */
#ifndef MUSTER_TOOLS_EVIDENCE_INVENTORY_H
#define MUSTER_TOOLS_EVIDENCE_INVENTORY_H

#include "common/error.h"
#include "launch/process_group.h"
#include "tools/command.h"
#include "topology/probe/nvml.h"

/* ---- inventory_host.c */

/* One entry of `hosts`, as this process sees it. `root` goes before every path. `nvml` may be NULL.
 */
json_t *inventory_host_read(const char *root, const struct nvml *nvml);

/* ---- inventory.c */

/*
 * Collective. Process 0 gets the inventory, and the other processes get NULL. The GPUs' driver and
 * NCCL are asked only if `asks_driver`.
 */
muster_status inventory_gather(struct process_group *group, const struct command_line *line,
                               bool asks_driver, json_t **inventory, muster_error *error);

/*
 * Adds what one process has seen to a list of hosts. The processes of a host may each see other
 * GPUs. It takes over both values, as the functions of json_build.h do.
 */
json_t *inventory_add_process(json_t *hosts, json_t *seen);

/* The host of that name or that NCCL_HOSTID; or NULL. */
const json_t *inventory_find_host(const json_t *inventory, const char *name);

/*
 * The parts that a finding names, each with its `kind` and `host`. `ranks` is the list of `muster
 * links`, which has the bus ids of the names of GPUs; it may be NULL.
 */
json_t *inventory_identify(const json_t *inventory, const json_t *finding, const json_t *ranks);

/* ---- inventory_differences.c */

/* The list `differences`. */
json_t *inventory_differences(const json_t *hosts);

/* The same items in which two entries of one host differ, with `item`, `previous` and `value`. */
json_t *inventory_changes(const json_t *before, const json_t *now);

/* An entry of `differences` as a sentence. */
muster_error inventory_difference_text(const json_t *difference);

/* Prints a line for each difference to the standard output, after `prefix`. */
void inventory_differences_print(const json_t *inventory, const char *prefix);

#endif
