/* NCCL's lists of devices. */
#include "common/settings/name_filter.h"

#include <stdlib.h>
#include <string.h>

struct name_match {
    bool excludes;
    bool has_names;
    bool listed;
    bool listed_whole;
};

static bool port_matches(const char *after_name, int port)
{
    if (*after_name != ':' || port == NAME_FILTER_ANY_PORT)
        return true;
    char *rest = NULL;
    const long wanted = strtol(after_name + 1, &rest, 10);
    return rest == after_name + 1 || wanted == NAME_FILTER_ANY_PORT || wanted == port;
}

static struct name_match look_up(const char *filter, const char *name, int port)
{
    const char *entry = filter;
    struct name_match match = {.excludes = *entry == '^'};
    entry += match.excludes;
    const bool exact = *entry == '=';
    for (entry += exact; *entry; entry += *entry == ',') {
        const size_t length = strcspn(entry, ":,");
        match.has_names |= length > 0;
        if (length > 0 && strncmp(name, entry, length) == 0 && port_matches(entry + length, port)) {
            match.listed |= !exact || name[length] == '\0';
            match.listed_whole |= name[length] == '\0';
        }
        entry += strcspn(entry, ",");
    }
    return match;
}

bool name_filter_allows(const char *filter, const char *name, int port)
{
    const struct name_match match = look_up(filter, name, port);
    return !match.has_names || match.listed != match.excludes;
}

bool name_filter_lists(const char *filter, const char *name, int port)
{
    const struct name_match match = look_up(filter, name, port);
    return match.listed && !match.excludes;
}

bool name_filter_lists_exactly(const char *filter, const char *name)
{
    const struct name_match match = look_up(filter, name, NAME_FILTER_ANY_PORT);
    return match.listed_whole && !match.excludes;
}
