/* The section on links: heat maps for each kind and method, and the links that are marked. */
#include <stdlib.h>

#include "common/sizes.h"
#include "tools/json_fields.h"
#include "tools/report/heat_map.h"
#include "tools/report/sections.h"

enum { MAX_LISTED = 32, MAX_HOSTS_IN_DETAIL = 4 };

struct section_heading {
    const char *key, *title;
};

static const struct section_heading kinds[] = {{"pair", "Pairs"},
                                               {"host", "GPUs and host memory"},
                                               {"rail", "Rails"},
                                               {"mnnvl", "NVLink between hosts"}};
static const struct section_heading methods[] = {{"raw", "raw, without Muster's engine"},
                                                 {"engine", "through Muster's engine"}};

/* If `host` is given, only the links inside that host are chosen. */
static size_t select_links(struct map_link *chosen, const json_t *links, const char *kind,
                           const char *method, const char *host)
{
    size_t count = 0;
    const json_t *entry;
    for (size_t i = 0; (entry = json_field_item(links, "links", i)); i++) {
        if (!json_field_is(entry, "kind", kind) || !json_field_is(entry, "method", method))
            continue;
        const struct map_link link = heat_map_read_link(entry);
        if (!host || (strcmp(link.from.host, host) == 0 && strcmp(link.to.host, host) == 0))
            chosen[count++] = link;
    }
    return count;
}

static void print_figures(struct markup *out, const struct map_link *link)
{
    static const char *const names[MEASURE_COUNT] = {"One way", "Both ways", "Latency"};
    for (enum link_measure measure = 0; measure < MEASURE_COUNT; measure++) {
        if (link->figures[measure] < 0)
            continue;
        markup_print(out, " %s %s %s", names[measure], three_digits(link->figures[measure]).text,
                     measure == MEASURE_LATENCY ? "\xc2\xb5s" : "GB/s");
        if (link->usual[measure] > 0)
            markup_print(out, ", usually %s", three_digits(link->usual[measure]).text);
        markup_print(out, ".");
    }
}

static void print_marked(struct markup *out, const struct map_link *links, size_t count)
{
    size_t marked = 0, listed = 0;
    for (size_t i = 0; i < count; i++)
        marked += links[i].mark != MARK_NONE;
    if (marked == 0)
        return;
    markup_print(out, "<details><summary>Marked links: %zu of %zu</summary><ul>\n", marked, count);
    for (enum link_mark mark = MARK_DEAD; mark > MARK_NONE; mark--)
        for (const struct map_link *link = links; link < links + count; link++) {
            if (link->mark != mark || listed++ >= MAX_LISTED)
                continue;
            markup_print(out, "<li><b>%s %s to %s %s:</b>", link->from.host, link->from.part,
                         link->to.host, link->to.part);
            print_figures(out, link);
            markup_print(out, " %s</li>\n",
                         mark == MARK_WRONG ? "Wrong data."
                                            : json_field_text(link->entry, "error"));
        }
    if (marked > MAX_LISTED)
        markup_print(out, "<li>and %zu more, which the JSON has</li>\n", marked - MAX_LISTED);
    markup_print(out, "</ul></details>\n");
}

/* The first few hosts that have a marked link inside them. */
static size_t find_marked_hosts(const char **hosts, const struct map_link *links, size_t count)
{
    size_t found = 0;
    for (size_t i = 0; i < count && found < MAX_HOSTS_IN_DETAIL; i++) {
        bool wanted = links[i].mark && strcmp(links[i].from.host, links[i].to.host) == 0;
        for (size_t known = 0; known < found; known++)
            wanted &= strcmp(hosts[known], links[i].from.host) != 0;
        if (wanted)
            hosts[found++] = links[i].from.host;
    }
    return found;
}

static void print_group(struct markup *out, const json_t *links, const struct section_heading *kind,
                        const struct section_heading *method, struct map_link *chosen)
{
    const size_t count = select_links(chosen, links, kind->key, method->key, NULL);
    if (count == 0)
        return;
    markup_print(out, "<article>\n<h3>%s <small>%s</small></h3>\n", kind->title, method->title);
    const bool is_summarized = heat_map_print_all(out, chosen, count);
    print_marked(out, chosen, count);
    const char *hosts[MAX_HOSTS_IN_DETAIL];
    const size_t found = is_summarized ? find_marked_hosts(hosts, chosen, count) : 0;
    for (size_t i = 0; i < found; i++) {
        const size_t inside = select_links(chosen, links, kind->key, method->key, hosts[i]);
        if (inside == count)
            break;
        markup_print(out, "<details><summary>Inside %s</summary>\n", hosts[i]);
        heat_map_print_all(out, chosen, inside);
        markup_print(out, "</details>\n");
    }
    markup_print(out, "</article>\n");
}

void section_links_print(struct markup *out, const json_t *links, const char *id, const char *title)
{
    const size_t count = json_field_count(links, "links");
    if (count + json_field_count(links, "notes") == 0)
        return;
    struct map_link *chosen = markup_allocate(out, count, sizeof *chosen);
    if (!chosen)
        return;
    markup_print(out, "<section id=\"%s\">\n<h2>%s</h2>\n", id, title);
    const json_t *note;
    for (size_t i = 0; (note = json_field_item(links, "notes", i)); i++)
        if (json_is_string(note))
            markup_print(out, "<p class=\"faint\">%s</p>\n", json_string_value(note));
    if (count > 0)
        heat_map_print_key(out);
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++)
        for (size_t method = 0; method < COUNT_OF(methods); method++)
            print_group(out, links, &kinds[kind], &methods[method], chosen);
    markup_print(out, "</section>\n");
    free(chosen);
}
