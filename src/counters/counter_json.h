/* Counters in JSON. docs/reference/counters.md describes the keys. NULL means no memory. */
#ifndef MUSTER_COUNTERS_COUNTER_JSON_H
#define MUSTER_COUNTERS_COUNTER_JSON_H

#include <jansson.h>

#include "counters/counter.h"

/*
 * host, part_kind ("gpu", "nic" or "host"), part, bus, uuid, group, counter, nvlink, xid, increase,
 * at_least, total, seconds, from_unix_us, to_unix_us, activity, severity ("normal", "warning" or
 * "fault"), text, limit and advice. What does not apply is null.
 */
json_t *counter_rise_json(const struct counter_rise *rise);

/*
 * The value of a document's key "counters": `read`, which counts the counters of each group;
 * `rises`; and `unchecked`, whose entries have host, part, group, failure and text.
 */
json_t *counter_report_json(const struct counter_report *report);

#endif
