/*
 * nccl-tests cuts a host's name at its first dot, Muster does not, and Slurm may call the host
 * something else. So each spelling has a key: the short name in lower case, unless two domains have
 * that short name. A host is shown as the list of hosts spells it.
 */
#include "tools/fleet/results/name_hosts.h"

#include <ctype.h>

#include "common/error.h"
#include "common/sizes.h"
#include "formats/json_build.h"
#include "tools/json_fields.h"

/* All are objects. */
struct host_namer {
    json_t *domains;   /* from a short name to its only full name; false if it has several */
    json_t *names;     /* from a key to the name that is shown */
    json_t *spellings; /* from each spelling in lower case to the name that is shown */
    json_t *listed;    /* the expected hosts' names, as a set */
    json_t *patterns;  /* without a list: the names, with '#' for each number, as a set */
    json_t *aliases;   /* from a name that is not listed to its listed name; false for several */
    bool out_of_memory;
};

struct name_text {
    char text[NAME_MAX + 1];
};

static void set(struct host_namer *namer, json_t *object, const char *key, json_t *value)
{
    namer->out_of_memory |= json_object_set_new_nocheck(object, key, value) != 0;
}

/* Leaves false under a key that gets different values. */
static void set_unless_ambiguous(struct host_namer *namer, json_t *object, const char *key,
                                 const char *value)
{
    const bool differs = json_object_get(object, key) && !json_field_is(object, key, value);
    set(namer, object, key, differs ? json_false() : json_string_nocheck(value));
}

static struct name_text lower_case(const char *name, size_t length)
{
    struct name_text lower = {""};
    for (size_t i = 0; i < length && name[i] && i + 1 < sizeof lower.text; i++)
        lower.text[i] = (char)tolower((unsigned char)name[i]);
    return lower;
}

/* An IP address has no short form. */
static struct name_text short_name(const char *name)
{
    const bool is_address = !name[strspn(name, "0123456789.")];
    return lower_case(name, is_address || *name == '.' ? SIZE_MAX : strcspn(name, "."));
}

static struct name_text key_of(const struct host_namer *namer, const char *name)
{
    const struct name_text key = short_name(name);
    return json_is_false(json_object_get(namer->domains, key.text)) ? lower_case(name, SIZE_MAX)
                                                                    : key;
}

static struct name_text pattern_of(struct name_text name)
{
    char *to = name.text;
    for (const char *from = name.text; *from; from++)
        if (!isdigit((unsigned char)from[0]) || !isdigit((unsigned char)from[1]))
            *to++ = (char)(isdigit((unsigned char)*from) ? '#' : *from);
    *to = '\0';
    return name;
}

/* ---- Learning the names */

static void learn_domain(struct host_namer *namer, const char *name, bool is_listed)
{
    (void)is_listed;
    if (strchr(name, '.'))
        set_unless_ambiguous(namer, namer->domains, short_name(name).text,
                             lower_case(name, SIZE_MAX).text);
}

static void learn_name(struct host_namer *namer, const char *name, bool is_listed)
{
    const struct name_text key = key_of(namer, name);
    if (!json_object_get(namer->names, key.text))
        set(namer, namer->names, key.text,
            json_text(phrase("%.*s", is_listed ? INT_MAX : (int)strlen(key.text), name).text));
    json_t *shown = json_object_get(namer->names, key.text);
    set(namer, namer->spellings, key.text, json_incref(shown));
    set(namer, namer->spellings, lower_case(name, SIZE_MAX).text, json_incref(shown));
    if (is_listed)
        set(namer, namer->listed, json_string_value(shown), json_null());
    else if (json_object_size(namer->listed) == 0 && strpbrk(key.text, "0123456789"))
        set(namer, namer->patterns, pattern_of(key).text, json_null());
}

static void learn_all(struct host_namer *namer, struct fleet_results *const folders[2],
                      void (*learn)(struct host_namer *namer, const char *name, bool is_listed))
{
    const json_t *name;
    for (size_t i = 0; (name = json_array_get(folders[0]->expected, i)); i++)
        learn(namer, json_string_value(name), true);
    for (int folder = 0; folder < 2; folder++)
        for (int at = 0; at < folders[folder]->count; at++)
            for (size_t i = 0; (name = json_array_get(folders[folder]->list[at].hosts, i)); i++)
                learn(namer, json_string_value(name), false);
}

/* ---- Names in paths */

/* A host that left no readable result is known only by a name that looks like those of others. */
static json_t *host_at(const struct host_namer *namer, const char *text, size_t length)
{
    const struct name_text word = lower_case(text, length);
    json_t *known = json_object_get(namer->spellings, word.text);
    if (known)
        return json_incref(known);
    return json_object_get(namer->patterns, pattern_of(word).text) ? json_stringn(text, length)
                                                                   : NULL;
}

/* A name is bounded by what is no letter or digit, and the longest name counts. */
static json_t *hosts_in(const struct host_namer *namer, const char *part, size_t length)
{
    json_t *hosts = json_array();
    for (size_t start = 0; start < length; start++) {
        if (start > 0 && isalnum((unsigned char)part[start - 1]))
            continue;
        for (size_t end = length; end > start; end--) {
            json_t *host = isalnum((unsigned char)part[end])
                               ? NULL
                               : host_at(namer, part + start, end - start);
            if (host) {
                hosts = json_appended(hosts, host);
                start = end;
            }
        }
    }
    return hosts;
}

/* Those of the last part of the path that names any. */
static json_t *hosts_in_path(const struct host_namer *namer, const char *path)
{
    for (size_t end = strlen(path);;) {
        const char *slash = memrchr(path, '/', end), *part = slash ? slash + 1 : path;
        json_t *hosts = hosts_in(namer, part, (size_t)(path + end - part));
        if (!hosts || json_array_size(hosts) > 0 || !slash)
            return hosts;
        json_decref(hosts);
        end = (size_t)(slash - path);
    }
}

/* ---- Renaming */

static const char *shown_name(const struct host_namer *namer, const char *name)
{
    const char *shown = json_field_text(namer->names, key_of(namer, name).text);
    const char *alias = json_field_text(namer->aliases, shown);
    return *alias ? alias : *shown ? shown : name;
}

static bool is_unlisted(const struct host_namer *namer, const char *name)
{
    return json_object_size(namer->listed) > 0 && !json_object_get(namer->listed, name);
}

static void replace_hosts(struct host_namer *namer, struct fleet_result *result, json_t *hosts)
{
    namer->out_of_memory |= !hosts;
    json_decref(result->hosts);
    result->hosts = hosts;
    result->host_count = (int)size_max(result->host_count, json_array_size(hosts));
}

/* A host that calls itself by a name that is not listed is the listed host that its path names. */
static void learn_alias(struct host_namer *namer, struct fleet_result *result, json_t *notes)
{
    const char *name = json_string_value(json_array_get(result->hosts, 0));
    if (!name || result->host_count != 1 || result->is_named)
        return;
    const char *own = json_field_text(namer->names, key_of(namer, name).text);
    json_t *in_path = is_unlisted(namer, own) ? hosts_in_path(namer, result->path) : NULL;
    const char *listed = json_string_value(json_array_get(in_path, 0));
    if (json_array_size(in_path) == 1 && !is_unlisted(namer, listed)) {
        const muster_error note = phrase("A result from a host that is not listed counts for the "
                                         "listed host in its path: %.80s is %s.",
                                         own, listed);
        if (json_object_size(namer->aliases) == 0)
            namer->out_of_memory |= json_array_append_new(notes, json_text(note.text)) != 0;
        set_unless_ambiguous(namer, namer->aliases, own, listed);
        replace_hosts(namer, result, json_incref(in_path));
    }
    json_decref(in_path);
}

static int compare_names(const void *one, const void *other)
{
    return strverscmp(*(const char *const *)one, *(const char *const *)other);
}

/* Returns the names as they are shown, sorted, and each once. */
static json_t *shown_names(const struct host_namer *namer, const json_t *hosts)
{
    const size_t count = json_array_size(hosts);
    const char **names = (const char **)calloc(count + 1, sizeof *names);
    if (!names)
        return NULL;
    for (size_t i = 0; i < count; i++)
        names[i] = shown_name(namer, json_string_value(json_array_get(hosts, i)));
    qsort((void *)names, count, sizeof *names, compare_names);
    json_t *shown = json_array();
    for (size_t i = 0; i < count; i++)
        if (i == 0 || strcmp(names[i - 1], names[i]) != 0)
            shown = json_appended(shown, json_string(names[i]));
    free((void *)names);
    return shown;
}

/* A run that dies early lists no devices. It is of the hosts that all others in its file have. */
static json_t *hosts_of_file(const struct fleet_results *results, int index)
{
    const char *path = results->list[index].path;
    json_t *common = NULL;
    while (index > 0 && strcmp(results->list[index - 1].path, path) == 0)
        index--;
    for (; index < results->count && strcmp(results->list[index].path, path) == 0; index++) {
        json_t *hosts = results->list[index].hosts;
        if (json_array_size(hosts) > 0 && common && !json_equal(common, hosts))
            return NULL;
        common = json_array_size(hosts) > 0 ? hosts : common;
    }
    return json_incref(common);
}

static void rename_result(struct host_namer *namer, struct fleet_results *results, int index)
{
    static const char *const sides[] = {"hosts", "other_hosts"};
    struct fleet_result *result = &results->list[index];
    if (json_array_size(result->hosts) == 0 && result->kind != RESULT_FLEET_RUN) {
        json_t *hosts = hosts_of_file(results, index);
        replace_hosts(namer, result, hosts ? hosts : hosts_in_path(namer, result->path));
    }
    replace_hosts(namer, result, shown_names(namer, result->hosts));
    json_t *only = result->host_count == 1 ? json_array_get(result->hosts, 0) : NULL, *entry;
    for (size_t i = 0; (entry = json_array_get(result->findings, i)); i++)
        for (size_t side = 0; side < COUNT_OF(sides); side++)
            set(namer, entry, sides[side], shown_names(namer, json_object_get(entry, sides[side])));
    for (size_t i = 0; (entry = json_array_get(result->inventories, i)); i++)
        set(namer, entry, "host",
            only ? json_incref(only)
                 : json_string(shown_name(namer, json_field_text(entry, "host"))));
}

/* A list that is spelled in another way must not fail, and so drain, every host. */
static muster_status require_listed_result(const struct host_namer *namer,
                                           const struct fleet_results *results, muster_error *error)
{
    const char *example = NULL, *name;
    for (const struct fleet_result *result = results->list; result < results->list + results->count;
         result++)
        for (size_t i = 0; result->kind != RESULT_FLAW &&
                           (name = json_string_value(json_array_get(result->hosts, i)));
             i++) {
            if (!is_unlisted(namer, name))
                return MUSTER_OK;
            example = example ? example : name;
        }
    return json_object_size(namer->listed) == 0
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID, "no result is from a host of --hosts%s%.80s",
                      example ? "; the first is from " : "", example ? example : "");
}

muster_status fleet_name_hosts(struct fleet_results *results, struct fleet_results *previous,
                               muster_error *error)
{
    struct fleet_results *const folders[2] = {results, previous};
    json_t *all = json_pack("[{}, {}, {}, {}, {}, {}]");
    struct host_namer namer = {json_array_get(all, 0), json_array_get(all, 1),
                               json_array_get(all, 2), json_array_get(all, 3),
                               json_array_get(all, 4), json_array_get(all, 5),
                               .out_of_memory = !all};
    learn_all(&namer, folders, learn_domain);
    learn_all(&namer, folders, learn_name);
    for (int folder = 0; folder < 2; folder++)
        for (int i = 0; i < folders[folder]->count; i++)
            learn_alias(&namer, &folders[folder]->list[i], results->notes);
    for (int folder = 0; folder < 2; folder++) {
        for (int i = 0; i < folders[folder]->count; i++)
            rename_result(&namer, folders[folder], i);
        json_t *expected = folders[folder]->expected;
        folders[folder]->expected = expected ? shown_names(&namer, expected) : NULL;
        namer.out_of_memory |= expected && !folders[folder]->expected;
        json_decref(expected);
    }
    const muster_status status = namer.out_of_memory
                                     ? FAIL_MEMORY(error, "out of host memory")
                                     : require_listed_result(&namer, results, error);
    json_decref(all);
    return status;
}
