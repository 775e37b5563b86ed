/* The hosts and parts whose versions differ from the rest. An unknown value differs from nothing.
 */
#include <ctype.h>
#include <stdio.h>

#include "common/sizes.h"
#include "tools/evidence/inventory.h"
#include "tools/json_fields.h"

enum { MAX_NAMED = 4, MAX_PRINTED = 10 };

static const struct compared_item {
    const char *name;
    const char *parts; /* the list of a host that has it; NULL for the host itself */
    const char *key;
    const char *model; /* only parts that have the same value of this key are compared; or NULL */
} items[] = {{"model", NULL, "model", NULL},
             {"BIOS", NULL, "bios", "model"},
             {"kernel", NULL, "kernel", NULL},
             {"NVIDIA driver", NULL, "driver", NULL},
             {"NCCL", NULL, "nccl", NULL},
             {"GPU", "gpus", "name", NULL},
             {"VBIOS", "gpus", "vbios", "name"},
             {"NIC firmware", "nics", "firmware", "board"},
             {"NIC driver", "nics", "driver", "board"},

             /* Only the hosts of a fleet have these keys. */
             {"Muster", NULL, "muster", NULL},
             {"number of GPUs", NULL, "gpu_count", "model"},
             {"number of NICs", NULL, "nic_count", "model"},
             {"NCCL's environment", NULL, "settings", NULL}};

/* Returns the member, which is first set to `empty` if it is missing. It takes over `empty`. */
static json_t *member_of(json_t *object, const char *key, json_t *empty)
{
    if (json_object_get(object, key))
        json_decref(empty);
    else
        json_object_set_new(object, key, empty);
    return json_object_get(object, key);
}

/* `models` holds, by model and then by value, the list of the parts that have that value. */
static json_t *add_owner(json_t *models, const struct compared_item *item, const json_t *host,
                         const json_t *part)
{
    const char *value = json_field_text(part, item->key);
    if (!*value)
        return models;
    json_t *values =
        member_of(models, item->model ? json_field_text(part, item->model) : "", json_object());
    const json_t *name =
        item->parts ? json_object_get(part, strcmp(item->parts, "gpus") == 0 ? "bus" : "name")
                    : NULL;
    json_t *owner = json_pack("{s:O, s:O?}", "host", json_object_get(host, "host"), "part", name);
    return json_unless_failed(models,
                              json_array_append_new(member_of(values, value, json_array()), owner));
}

/* Of values that are equally common, the first host's counts as the usual value. */
static json_t *add_rare_values(json_t *differences, const char *item, json_t *values)
{
    const char *value, *usual = NULL;
    json_t *owners;
    size_t most = 0;
    json_object_foreach(values, value, owners)
    {
        usual = json_array_size(owners) > most ? value : usual;
        most = size_max(most, json_array_size(owners));
    }
    json_object_foreach(values, value, owners)
    {
        if (value != usual)
            differences =
                json_appended(differences, json_pack("{s:s, s:s, s:s, s:I, s:O}", "item", item,
                                                     "value", value, "usual", usual, "usual_count",
                                                     (json_int_t)most, "parts", owners));
    }
    return differences;
}

json_t *inventory_differences(const json_t *hosts)
{
    json_t *differences = json_array();
    for (const struct compared_item *item = items; item < items + COUNT_OF(items); item++) {
        json_t *models = json_object(), *values;
        const json_t *host, *part;
        const char *model;
        for (size_t i = 0; (host = json_array_get(hosts, i)); i++) {
            if (!item->parts)
                models = add_owner(models, item, host, host);
            for (size_t at = 0; item->parts && (part = json_field_item(host, item->parts, at));
                 at++)
                models = add_owner(models, item, host, part);
        }
        json_object_foreach(models, model, values)
        {
            differences = add_rare_values(differences, item->name, values);
        }
        differences = json_unless_failed(differences, !models);
        json_decref(models);
    }
    return differences;
}

/* The host's different values of an item, in one text that is empty if none is known. */
static muster_error values_text(const json_t *host, const struct compared_item *item)
{
    muster_error text = phrase("%s", item->parts ? "" : json_field_text(host, item->key));
    const json_t *part;
    for (size_t i = 0; item->parts && (part = json_field_item(host, item->parts, i)); i++) {
        const char *value = json_field_text(part, item->key);
        size_t first = 0;
        while (!json_field_is(json_field_item(host, item->parts, first), item->key, value))
            first++;
        if (*value && first == i)
            text = phrase("%s%s%s", text.text, *text.text ? " and " : "", value);
    }
    return text;
}

json_t *inventory_changes(const json_t *before, const json_t *now)
{
    json_t *changes = json_array();
    for (const struct compared_item *item = items; before && item < items + COUNT_OF(items);
         item++) {
        const muster_error previous = values_text(before, item), value = values_text(now, item);
        if (*previous.text && *value.text && strcmp(previous.text, value.text) != 0)
            changes = json_appended(changes, json_pack("{s:s, s:o, s:o}", "item", item->name,
                                                       "previous", json_text(previous.text),
                                                       "value", json_text(value.text)));
    }
    return changes;
}

muster_error inventory_difference_text(const json_t *difference)
{
    const size_t count = json_field_count(difference, "parts");
    muster_error names = {""};
    size_t named = 0, hosts = 0;
    const json_t *part, *previous = NULL;
    for (size_t i = 0; (part = json_field_item(difference, "parts", i)); i++, previous = part) {
        const char *host = json_field_text(part, "host");
        const char *name = count <= MAX_NAMED ? json_field_text(part, "part") : "";
        const bool is_new = !previous || !json_field_is(previous, "host", host);
        hosts += is_new;
        if ((is_new || *name) && named < MAX_NAMED)
            names =
                phrase("%s%s%s%s%s", names.text, named++ ? ", " : "", host, *name ? " " : "", name);
    }
    if (hosts > named)
        names = phrase("%s and %zu more hosts", names.text, hosts - named);
    if (count > MAX_NAMED && count > hosts)
        names = phrase("%s (%zu parts)", names.text, count);
    const double others = json_field_number(difference, "usual_count");
    return phrase("%s: %s is %s, and %.0f other%s %s.", names.text,
                  json_field_text(difference, "item"), json_field_text(difference, "value"), others,
                  others == 1 ? " has" : "s have", json_field_text(difference, "usual"));
}

void inventory_differences_print(const json_t *inventory, const char *prefix)
{
    const size_t count = json_field_count(inventory, "differences");
    for (size_t i = 0; i < count && i < MAX_PRINTED; i++) {
        muster_error line = inventory_difference_text(json_field_item(inventory, "differences", i));
        for (char *letter = line.text; *letter; letter++)
            *letter = iscntrl((unsigned char)*letter) ? ' ' : *letter;
        printf("%s%s\n", prefix, line.text);
    }
    if (count > MAX_PRINTED)
        printf("%sThe JSON lists %zu more differences.\n", prefix, count - MAX_PRINTED);
}
