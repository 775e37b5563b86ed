/* Writing counters as JSON. */
#include "counters/counter_json.h"

#include "common/sizes.h"
#include "formats/json_build.h"

/* As nvidia-smi writes it. */
static json_t *uuid_json(const struct counter_part *part)
{
    muster_error text = {"GPU"};
    for (int i = 0; i < 16; i++)
        text = phrase("%s%s%02x", text.text, i <= 10 && i % 2 == 0 && i != 2 ? "-" : "",
                      part->uuid[i]);
    return json_text(memcmp(part->uuid, (uint8_t[16]){0}, 16) != 0 ? text.text : NULL);
}

static json_t *index_json(const struct counter_rise *rise, enum counter_group group)
{
    return rise->group == group ? json_integer(rise->index) : json_null();
}

static json_int_t integer(uint64_t count)
{
    return (json_int_t)size_min(count, INT64_MAX);
}

json_t *counter_rise_json(const struct counter_rise *rise)
{
    static const char *const kinds[] = {"gpu", "nic", "host"};
    static const char *const severities[] = {"normal", "warning", "fault"};
    return json_pack(
        "{s:o, s:s, s:o, s:o, s:o, s:s, s:o, s:o, s:o, s:I, s:b, s:I, s:f, s:I, s:I, s:o, s:s, s:o,"
        " s:o, s:o}",
        "host", json_text(rise->host), "part_kind", kinds[rise->part.kind], "part",
        json_text_or_null(rise->part.name), "bus", json_text_or_null(rise->part.bus), "uuid",
        uuid_json(&rise->part), "group", counter_group_keys[rise->group], "counter",
        json_text(rise->counter), "nvlink", index_json(rise, COUNTERS_NVLINK), "xid",
        index_json(rise, COUNTERS_XID), "increase", integer(rise->increase), "at_least",
        rise->is_at_least, "total", integer(rise->total), "seconds", rise->seconds, "from_unix_us",
        integer(rise->from_us), "to_unix_us", integer(rise->to_us), "activity",
        json_text(rise->activity), "severity", severities[counter_rise_severity(rise)], "text",
        json_text(counter_rise_text(rise).text), "limit", json_text(counter_rise_limit(rise).text),
        "advice", json_text_or_null(counter_rise_advice(rise)));
}

static json_t *gap_json(const struct counter_gap *gap)
{
    return json_pack(
        "{s:o, s:o, s:o, s:b, s:o}", "host", json_text(gap->host), "part",
        json_text_or_null(gap->part.name), "group",
        json_text(gap->group == COUNTER_GROUPS ? NULL : counter_group_keys[gap->group]), "failure",
        gap->is_failure, "text", json_text(counter_gap_text(gap).text));
}

json_t *counter_report_json(const struct counter_report *report)
{
    json_t *read = json_object(), *rises = json_array(), *gaps = json_array();
    for (int group = 0; group < COUNTER_GROUPS; group++)
        read =
            json_with(read, counter_group_keys[group], json_integer(report->counters_read[group]));
    for (int i = 0; i < report->rise_count; i++)
        rises = json_appended(rises, counter_rise_json(&report->rises[i]));
    for (int i = 0; i < report->gap_count; i++)
        gaps = json_appended(gaps, gap_json(&report->gaps[i]));
    return json_pack("{s:o, s:o, s:o}", "read", read, "rises", rises, "unchecked", gaps);
}
