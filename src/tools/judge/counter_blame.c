/* An NVLink has two ends, so its errors may be the effect of another part's fault. */
#include "tools/judge/counter_blame.h"

enum { MIN_GPUS_OF_A_HOST = 3, XID_NVLINK = 74, XID_OFF_THE_BUS = 79 };

static bool is_same_part(const struct counter_part *one, const struct counter_part *other)
{
    return strcmp(one->name, other->name) == 0 && strcmp(one->bus, other->bus) == 0;
}

static bool is_of_nvlink(const struct counter_rise *rise)
{
    return rise->group == COUNTERS_NVLINK ||
           (rise->group == COUNTERS_XID && rise->index == XID_NVLINK);
}

static bool is_alike(const struct counter_rise *rise, const struct counter_rise *other)
{
    return rise->group == other->group && is_same_part(&rise->part, &other->part) &&
           strcmp(rise->host, other->host) == 0 &&
           counter_rise_severity(rise) == counter_rise_severity(other);
}

/* The name of another GPU of the rise's host that has fallen off the bus; or NULL. */
static const char *lost_neighbour(const struct counter_report *report,
                                  const struct counter_rise *rise)
{
    for (const struct counter_rise *other = report->rises;
         other < report->rises + report->rise_count; other++)
        if (other->group == COUNTERS_XID && other->index == XID_OFF_THE_BUS &&
            strcmp(other->host, rise->host) == 0 && !is_same_part(&other->part, &rise->part))
            return other->part.name;
    return NULL;
}

static int gpus_with_nvlink_faults(const struct counter_report *report, const char *host)
{
    const struct counter_part *seen[TOPOLOGY_MAX_GPUS];
    int count = 0;
    for (const struct counter_rise *rise = report->rises;
         rise < report->rises + report->rise_count && count < TOPOLOGY_MAX_GPUS; rise++) {
        bool is_new = is_of_nvlink(rise) && strcmp(rise->host, host) == 0 &&
                      counter_rise_severity(rise) == COUNTER_FAULT;
        for (int i = 0; i < count; i++)
            is_new &= !is_same_part(seen[i], &rise->part);
        seen[count] = &rise->part;
        count += is_new;
    }
    return count;
}

static void consider_other_end(const struct counter_report *report, const struct counter_rise *rise,
                               struct counter_blame *result)
{
    const char *lost = lost_neighbour(report, rise);
    const int gpus = gpus_with_nvlink_faults(report, rise->host);
    if (lost) {
        result->severity = COUNTER_WARNING;
        result->advice = phrase("The loss of %s explains this, so repair that GPU first.", lost);
    } else if (gpus >= MIN_GPUS_OF_A_HOST) {
        result->blame = BLAME_HOST;
        result->in_doubt = true;
        result->part = phrase("%s", rise->host);
        result->advice =
            phrase("%d GPUs of this host have such errors, so first look at what they "
                   "share: an NVSwitch, the baseboard, or a GPU that links to them all.",
                   gpus);
    }
}

struct counter_blame counter_blame_of(const struct counter_report *report, int index)
{
    static const enum blame blames[] = {[COUNTER_PART_GPU] = BLAME_GPU,
                                        [COUNTER_PART_NIC] = BLAME_NIC,
                                        [COUNTER_PART_HOST] = BLAME_HOST};
    const struct counter_rise *rise = &report->rises[index];
    const struct counter_part *part = &rise->part;
    struct counter_blame result = {.severity = counter_rise_severity(rise),
                                   .blame = blames[part->kind]};
    int others = 0;
    for (int i = 0; i < report->rise_count && result.severity != COUNTER_NORMAL; i++) {
        if (i == index || !is_alike(rise, &report->rises[i]))
            continue;
        result.severity = i < index ? COUNTER_NORMAL : result.severity;
        others++;
    }
    if (result.severity == COUNTER_NORMAL)
        return result;
    result.part =
        phrase("%s%s%s%s", rise->host, *part->name ? " " : "", part->name,
               part->kind == COUNTER_PART_GPU && *part->bus ? phrase(" (%s)", part->bus).text : "");
    result.text = phrase("%s%s", counter_rise_text(rise).text,
                         others ? phrase("; %d more of its %s counters rose too", others,
                                         counter_group_names[rise->group])
                                      .text
                                : "");
    result.advice = phrase("%s", counter_rise_advice(rise));
    if (result.severity == COUNTER_FAULT && is_of_nvlink(rise))
        consider_other_end(report, rise, &result);
    return result;
}
