/* Ordering and grouping a fleet's hosts, so that one fault on a thousand hosts takes one line. */
#include <math.h>

#include "common/sizes.h"
#include "formats/json_build.h"
#include "tools/fleet/host_list.h"
#include "tools/fleet/output/output.h"
#include "tools/json_fields.h"

enum { MAX_NAMES_LENGTH = 160, MAX_MAIN_FINDINGS = 3 };

enum verdict fleet_verdict_of(const json_t *fleet_or_host)
{
    return json_field_is(fleet_or_host, "verdict", "PASS")   ? VERDICT_PASS
           : json_field_is(fleet_or_host, "verdict", "FAIL") ? VERDICT_FAIL
                                                             : VERDICT_INCONCLUSIVE;
}

enum host_state fleet_host_state(const json_t *host)
{
    enum host_state state = 0;
    while (state < HOST_PASS && !json_field_is(host, "state", host_state_keys[state]))
        state++;
    return state;
}

double fleet_host_lowest(const json_t *host, const char *key)
{
    double lowest = NAN;
    const json_t *speed;
    for (size_t i = 0; (speed = json_field_item(host, "speeds", i)); i++)
        if (json_is_number(json_object_get(speed, key)))
            lowest = fmin(lowest, json_field_number(speed, key));
    return lowest;
}

/* `list` has hosts or their names. The text is empty if memory runs out. */
static muster_error names_text(const json_t *list)
{
    const size_t count = json_array_size(list);
    const char **names = (const char **)calloc(count + 1, sizeof *names);
    for (size_t i = 0; names && i < count; i++) {
        const json_t *item = json_array_get(list, i);
        names[i] = json_is_string(item) ? json_string_value(item) : json_field_text(item, "host");
    }
    char *joined = names ? host_names_join(names, (int)count) : NULL;
    free((void *)names);
    if (!joined)
        return (muster_error){""};
    const char *cut =
        strlen(joined) > MAX_NAMES_LENGTH ? memrchr(joined, ',', MAX_NAMES_LENGTH) : NULL;
    const muster_error text =
        cut ? phrase("%.*s,... (%zu hosts)", (int)(cut - joined), joined, count)
            : phrase("%s", joined);
    free(joined);
    return text;
}

/* A finding that blames a part names it in its text. */
muster_error fleet_finding_text(const json_t *finding, bool is_of_host)
{
    const char *check = json_field_text(finding, "check"), *text = json_field_text(finding, "text");
    if (strcmp(check, "missing") == 0)
        return phrase("%s", text);
    if (is_of_host || *json_field_text(finding, "part"))
        return phrase("%s: %s", check, text);
    const muster_error hosts = names_text(json_object_get(finding, "hosts"));
    return phrase("%s: %s: %s", *hosts.text ? hosts.text : json_field_text(finding, "source"),
                  check, text);
}

size_t fleet_count_faults(const json_t *fleet_or_host)
{
    size_t count = 0;
    for (const json_t *finding; (finding = json_field_item(fleet_or_host, "findings", count)) &&
                                fleet_finding_verdict(finding) > VERDICT_PASS;)
        count++;
    return count;
}

static bool is_comparison(const json_t *finding)
{
    return json_field_is(finding, "check", "peers") || json_field_is(finding, "check", "past");
}

bool fleet_is_main_finding(const json_t *host, size_t index)
{
    const json_t *finding = json_field_item(host, "findings", index);
    const json_t *before = json_field_item(host, "findings", index - 1);
    if (is_comparison(finding))
        return !json_field_is(before, "check", json_field_text(finding, "check"));
    return index < MAX_MAIN_FINDINGS;
}

/* ---- Groups */

static json_t *add_to_group(json_t *groups, const char *key, const json_t *host)
{
    if (!json_object_get(groups, key))
        groups = json_unless_failed(groups, json_object_set_new_nocheck(groups, key, json_array()));
    json_t *hosts = json_object_get(groups, key);
    if (json_array_get(hosts, json_array_size(hosts) - 1) == host)
        return groups;
    return json_unless_failed(groups, json_array_append(hosts, (json_t *)host));
}

/* A key is the text after one letter, which keeps hosts of different states apart. */
static json_t *add_host(json_t *groups, const json_t *host, enum host_topic topic)
{
    const size_t faults = fleet_count_faults(host);
    const json_t *entry;
    if (topic == TOPIC_FAULTS && faults > 0) {
        const muster_error text = fleet_finding_text(json_field_item(host, "findings", 0), true);
        return add_to_group(groups, phrase("%d%s", fleet_host_state(host), text.text).text, host);
    }
    for (size_t i = faults;
         topic == TOPIC_WARNINGS && faults == 0 && (entry = json_field_item(host, "findings", i));
         i++)
        groups =
            add_to_group(groups, phrase("0%s", fleet_finding_text(entry, true).text).text, host);
    for (size_t i = 0; topic == TOPIC_CHANGES && (entry = json_field_item(host, "changes", i)); i++)
        groups =
            add_to_group(groups,
                         phrase("0%s changed from %s to %s", json_field_text(entry, "item"),
                                json_field_text(entry, "previous"), json_field_text(entry, "value"))
                             .text,
                         host);
    return groups;
}

static int compare_by_name(const struct host_group *a, const struct host_group *b)
{
    const int by_name =
        strverscmp(json_field_text(a->host, "host"), json_field_text(b->host, "host"));
    return by_name ? by_name : strcmp(a->text.text, b->text.text);
}

static int compare_largest_first(const void *one, const void *other)
{
    const struct host_group *a = one, *b = other;
    return a->count != b->count ? (a->count < b->count) - (a->count > b->count)
                                : compare_by_name(a, b);
}

/* A fault that a result shows by itself comes before a host that is only slower than others. */
static double slowness_of(const json_t *host)
{
    if (!is_comparison(json_field_item(host, "findings", 0)))
        return INFINITY;
    return -fmin(
        0, fmin(fleet_host_lowest(host, "peers_percent"), fleet_host_lowest(host, "past_percent")));
}

static int compare_worst_first(const void *one, const void *other)
{
    const struct host_group *a = one, *b = other;
    const int by_state = (int)fleet_host_state(a->host) - (int)fleet_host_state(b->host);
    const double slowness[] = {slowness_of(a->host), slowness_of(b->host)};
    if (by_state)
        return by_state;
    return slowness[0] != slowness[1] ? (slowness[0] < slowness[1]) - (slowness[0] > slowness[1])
                                      : compare_largest_first(a, b);
}

struct host_group *fleet_group_hosts(const json_t *fleet, enum host_topic topic, size_t *count)
{
    json_t *groups = json_object();
    for (size_t i = 0; i < json_field_count(fleet, "hosts"); i++)
        groups = add_host(groups, json_field_item(fleet, "hosts", i), topic);
    struct host_group *list = groups ? calloc(json_object_size(groups) + 1, sizeof *list) : NULL;
    const char *key;
    const json_t *hosts;
    *count = 0;
    json_object_foreach(groups, key, hosts)
    {
        if (list)
            list[(*count)++] = (struct host_group){json_array_get(hosts, 0), phrase("%s", key + 1),
                                                   names_text(hosts), json_array_size(hosts)};
    }
    json_decref(groups);
    if (list)
        qsort(list, *count, sizeof *list,
              topic == TOPIC_FAULTS ? compare_worst_first : compare_largest_first);
    return list;
}
