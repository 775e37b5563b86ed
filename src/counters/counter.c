/* Judging a rise, and putting it into words. */
#include "counters/counter.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "counters/counter_kinds.h"

const char *const counter_group_keys[COUNTER_GROUPS] = {"xid",        "ecc",  "nvlink",   "pcie",
                                                        "infiniband", "roce", "ethernet", "tcp"};
const char *const counter_group_names[COUNTER_GROUPS] = {"Xid",        "ECC",  "NVLink",   "PCIe",
                                                         "InfiniBand", "RoCE", "Ethernet", "TCP"};

/* TCP finds its rate by losing segments, so a healthy network loses up to this share. */
static const double TCP_LOSS = 0.02;

/* Limits are for the time in which the counter rose, so that a long test does not dilute a burst.
 */
static double rising_seconds(const struct counter_rise *rise)
{
    return fmax(fmin(((double)rise->to_us - (double)rise->from_us) / 1e6, rise->seconds), 0);
}

static double allowed(const struct counter_rise *rise, struct counter_limit limit)
{
    return limit.count < 0 ? INFINITY
                           : floor(limit.count + limit.per_second * rising_seconds(rise) +
                                   TCP_LOSS * (double)rise->sent);
}

/* In a long run a limit may grow beyond what a small counter can hold. */
static bool exceeds(const struct counter_rise *rise, const struct counter_kind *kind,
                    struct counter_limit limit)
{
    const double highest = ldexp(1, (int)kind->saturating_bits) - 1;
    const bool has_filled = kind->saturating_bits && (double)rise->total == highest &&
                            (double)rise->increase > highest / 2;
    return (double)rise->increase > allowed(rise, limit) || (has_filled && limit.count >= 0);
}

static enum counter_severity severity_if_used(const struct counter_rise *rise)
{
    const struct counter_kind *kind = counter_kind_find(rise->counter);
    if (!kind)
        return COUNTER_WARNING;
    if (kind->source == FROM_XID_EVENTS)
        return xid_meaning_of(rise->index).severity;
    return exceeds(rise, kind, kind->fault)     ? COUNTER_FAULT
           : exceeds(rise, kind, kind->warning) ? COUNTER_WARNING
                                                : COUNTER_NORMAL;
}

enum counter_severity counter_rise_severity(const struct counter_rise *rise)
{
    const enum counter_severity severity = severity_if_used(rise);
    return severity == COUNTER_FAULT && !rise->is_used ? COUNTER_WARNING : severity;
}

static muster_error time_text(uint64_t unix_us)
{
    const int second = (int)(unix_us / 1000000 % (uint64_t)(24 * 3600));
    return phrase("%02d:%02d:%02d", second / 3600, second / 60 % 60, second % 60);
}

muster_error counter_rise_text(const struct counter_rise *rise)
{
    const struct counter_kind *kind = counter_kind_find(rise->counter);
    const muster_error amount =
        phrase("%s%" PRIu64 " %s%s", rise->is_at_least ? "at least " : "", rise->increase,
               kind ? kind->noun : "error", rise->increase == 1 ? "" : "s");
    const char *verb = kind ? kind->verb : "had";
    const char *name = *rise->part.name ? rise->part.name : counter_group_names[rise->group];
    const muster_error what =
        rise->group == COUNTERS_XID
            ? phrase("%s %s Xid %d (%s) %s", name, verb, rise->index,
                     xid_meaning_of(rise->index).text, rise->increase == 1 ? "once" : amount.text)
        : rise->index != COUNTER_NO_INDEX
            ? phrase("NVLink %d of %s %s %s", rise->index, name, verb, amount.text)
        : rise->sent ? phrase("%s %s %s of %" PRIu64, name, verb, amount.text, rise->sent)
                     : phrase("%s %s %s", name, verb, amount.text);
    return phrase("%s%s during %s, between %s and %s UTC%s", what.text,
                  rise->in_other_activities ? ", most of all" : "", rise->activity,
                  time_text(rise->from_us).text, time_text(rise->to_us + 999999).text,
                  severity_if_used(rise) != counter_rise_severity(rise)
                      ? "; the test may not have used it"
                      : "");
}

muster_error counter_rise_limit(const struct counter_rise *rise)
{
    const struct counter_kind *kind = counter_kind_find(rise->counter);
    if (!kind || kind->source == FROM_XID_EVENTS)
        return phrase("none");
    const double most =
        allowed(rise, severity_if_used(rise) == COUNTER_FAULT ? kind->fault : kind->warning);
    return most > 0 ? phrase("at most %.0f in %.0f s", most, ceil(rising_seconds(rise)))
                    : phrase("none");
}

const char *counter_rise_advice(const struct counter_rise *rise)
{
    const struct counter_kind *kind = counter_kind_find(rise->counter);
    return rise->group == COUNTERS_XID ? xid_meaning_of(rise->index).advice
           : kind                      ? kind->advice
                                       : "";
}

muster_error counter_gap_text(const struct counter_gap *gap)
{
    return phrase("%s counters%s%s%s: %s",
                  gap->group == COUNTER_GROUPS ? "the" : counter_group_names[gap->group],
                  *gap->part.name ? " of " : "", gap->part.name,
                  gap->other_parts ? phrase(" and %d more", gap->other_parts).text : "",
                  gap->reason);
}

static int groups_read(const struct counter_report *report)
{
    int count = 0;
    for (int group = 0; group < COUNTER_GROUPS; group++)
        count += report->counters_read[group] > 0;
    return count;
}

bool counter_report_has_readings(const struct counter_report *report)
{
    return groups_read(report) > 0;
}

void counter_report_mark_used(struct counter_report *report,
                              bool (*is_used)(const void *context, const struct counter_rise *rise),
                              const void *context)
{
    for (int i = 0; i < report->rise_count; i++)
        if (severity_if_used(&report->rises[i]) == COUNTER_FAULT)
            report->rises[i].is_used = is_used(context, &report->rises[i]);
}

muster_error counter_report_groups(const struct counter_report *report)
{
    muster_error list = {""};
    for (int group = 0, left = groups_read(report); group < COUNTER_GROUPS; group++) {
        if (report->counters_read[group] == 0)
            continue;
        left--;
        list = phrase("%s%s%s", list.text, counter_group_names[group],
                      left > 1 ? ", "
                      : left   ? " and "
                               : "");
    }
    return list;
}

void counter_report_free(struct counter_report *report)
{
    free(report->rises);
    free(report->gaps);
    *report = (struct counter_report){0};
}
