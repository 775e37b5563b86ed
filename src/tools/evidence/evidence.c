/* Giving each finding its parts' identity and counters. */
#include "tools/evidence/evidence.h"

#include "tools/evidence/inventory.h"
#include "tools/json_fields.h"

enum { MAX_RISES = 64 };

static bool has_text(const json_t *object, const char *key, const char *text)
{
    return *text && json_field_is(object, key, text);
}

/* The counters of a GPU or a NIC are its own. Those of any other part are all that its hosts have.
 */
static bool is_of_finding(const json_t *rise, const json_t *finding)
{
    const bool is_gpu = json_field_is(finding, "blame", "gpu");
    const bool is_device = is_gpu || json_field_is(finding, "blame", "nic");
    const char *name = json_string_value(json_field_item(finding, "devices", 0));
    bool is_on_host = false;
    const json_t *part;

    /* The rises of `muster links` name their host by NCCL_HOSTID, if that is set. */
    const char *host = json_field_text(rise, "host");
    for (size_t i = 0; (part = json_field_item(finding, "identity", i)); i++)
        if (has_text(part, "host_id", json_field_text(rise, "host")))
            host = json_field_text(part, "host");
    for (size_t i = 0; (part = json_field_item(finding, "identity", i)); i++) {
        if (!json_field_is(part, "host", host))
            continue;
        is_on_host = true;
        if (has_text(part, "bus", json_field_text(rise, "bus")))
            return true;
    }

    /* An interface without hardware is not in the inventory, and TCP counts for a whole host. */
    const bool is_of_nic =
        json_field_is(rise, "group", "tcp") || (name && json_field_is(rise, "part", name));
    return is_on_host && (!is_device || (!is_gpu && is_of_nic));
}

/* The worst come first, so that the limit drops only the least important. */
static json_t *rises_of(const json_t *finding, const json_t *counters)
{
    static const char *const severities[] = {"fault", "warning", "normal", NULL};
    json_t *rises = json_array(), *rise;
    for (const char *const *severity = severities; *severity; severity++)
        for (size_t i = 0; (rise = json_array_get(json_object_get(counters, "rises"), i)); i++)
            if (json_array_size(rises) < MAX_RISES && json_field_is(rise, "severity", *severity) &&
                is_of_finding(rise, finding))
                rises = json_appended(rises, json_incref(rise));
    return rises;
}

json_t *evidence_add_to_findings(json_t *document, const json_t *ranks)
{
    const json_t *inventory = json_object_get(document, "inventory");
    json_t *finding;
    for (size_t i = 0; (finding = json_array_get(json_object_get(document, "findings"), i)); i++) {
        int failed =
            json_object_set_new(finding, "identity", inventory_identify(inventory, finding, ranks));
        failed |= json_object_set_new(finding, "counters",
                                      rises_of(finding, json_object_get(document, "counters")));
        json_t *commands = json_copy(json_object_get(finding, "reproduce"));
        for (size_t at = 0; at < json_field_count(finding, "counters"); at++)
            commands = reproduce_add_counter(commands, inventory,
                                             json_field_item(finding, "counters", at));
        failed |= json_object_set_new(finding, "reproduce", commands);
        document = json_unless_failed(document, failed);
    }
    return document;
}

json_t *evidence_add_to_links(json_t *links, const struct reproduce_job *job)
{
    links = json_with(links, "inventory", json_incref((json_t *)job->inventory));
    json_t *finding;
    for (size_t i = 0; (finding = json_array_get(json_object_get(links, "findings"), i)); i++)
        links = json_unless_failed(
            links,
            json_object_set_new(finding, "reproduce", reproduce_link_finding(job, links, finding)));
    return evidence_add_to_findings(links, json_object_get(links, "ranks"));
}

json_t *evidence_add_to_burn(json_t *burn, const struct reproduce_job *job)
{
    burn = json_with(burn, "inventory", json_incref((json_t *)job->inventory));
    json_t *finding;
    for (size_t i = 0; (finding = json_array_get(json_object_get(burn, "findings"), i)); i++)
        burn = json_unless_failed(
            burn, json_object_set_new(finding, "reproduce", reproduce_burn_finding(job, finding)));
    return evidence_add_to_findings(burn, NULL);
}
