/* A fleet as one HTML page without scripts. Only the last table has a row for every host. */
#include <ctype.h>
#include <math.h>

#include "common/doubles.h"
#include "formats/json_build.h"
#include "tools/fleet/output/output.h"
#include "tools/json_fields.h"
#include "tools/report/sections.h"

enum { MAX_NAMED_TILES = 96, MAX_GROUPS = 50, MAX_MINOR = 20, MAX_FOLDED = 32 };

/* A tile shows its state by a sign too, for those who cannot tell the colours apart. */
static const char *const state_signs[HOST_STATES] = {"\xe2\x9c\x95", "\xe2\x80\x93", "?", ""};

static void print_state(struct markup *out, const json_t *host)
{
    markup_print(out, "<span class=\"badge g%d\">%s</span>", (int)fleet_verdict_of(host),
                 json_field_text(host, "state"));
}

static void print_link(struct markup *out, const json_t *host, const char *text)
{
    const char *page = json_field_text(host, "page");
    if (!*page) {
        markup_print(out, "%s", text);
        return;
    }
    markup_print(out, "<a href=\"./");
    for (const unsigned char *at = (const unsigned char *)page; *at; at++)
        fprintf(out->stream, isalnum(*at) || strchr("/._-", *at) ? "%c" : "%%%02X", *at);
    markup_print(out, "\">%s</a>", text);
}

static void print_header(struct markup *out, const json_t *fleet)
{
    const enum verdict verdict = fleet_verdict_of(fleet);
    const json_t *counts = json_object_get(fleet, "counts"), *note;
    markup_print(out,
                 "<header class=\"g%d\">\n<p class=\"kind\">Muster fleet</p>\n<h1>%s</h1>\n"
                 "<p>%s</p>\n",
                 (int)verdict, verdict_names[verdict], json_field_text(fleet, "summary"));
    for (size_t i = 0; (note = json_field_item(fleet, "notes", i)); i++)
        markup_print(out, "<p class=\"faint\">%s</p>\n", json_string_value(note));
    markup_print(out, "<dl class=\"counts\">\n");
    for (enum host_state state = 0; state < HOST_STATES; state++)
        markup_print(out, "<div><dt><i class=\"s%d\">%s</i> %s</dt><dd>%.0f</dd></div>\n",
                     (int)state, state_signs[state], host_state_keys[state],
                     json_field_number(counts, host_state_keys[state]));
    markup_print(out, "</dl>\n</header>\n");
}

/* Neighbours in the order of names often share a rack, so their faults show as a block. */
static void print_tiles(struct markup *out, const json_t *fleet)
{
    const bool has_names = json_field_count(fleet, "hosts") <= MAX_NAMED_TILES;
    const json_t *host;
    markup_print(out, "<article class=\"tiles%s\">\n", has_names ? " named" : "");
    for (size_t i = 0; (host = json_field_item(fleet, "hosts", i)); i++) {
        const enum host_state state = fleet_host_state(host);
        const char *name = json_field_text(host, "host");
        markup_print(out, "<a class=\"s%d\" href=\"#h%zu\" title=\"%s: %s\">%s %s</a>\n",
                     (int)state, i, name, host_state_keys[state], state_signs[state],
                     has_names ? name : "");
    }
    markup_print(out, "</article>\n");
}

/* ---- Findings */

static void print_finding(struct markup *out, const json_t *finding, bool is_of_host)
{
    markup_print(out, "<p>%s <small>%s</small></p>", fleet_finding_text(finding, is_of_host).text,
                 json_field_text(finding, "source"));
    if (*json_field_text(finding, "advice"))
        markup_print(out, "<p class=\"advice\">%s</p>", json_field_text(finding, "advice"));
    section_print_evidence(out, finding, false);
}

static void print_faults(struct markup *out, const struct host_group *group)
{
    const json_t *host = group->host;
    print_state(out, host);
    markup_print(out, "<div><b>");
    print_link(out, group->count == 1 ? host : NULL, group->names.text);
    markup_print(out, "</b>");
    if (group->count > 1) {
        markup_print(out, " <small>%zu hosts</small><p>%s</p></div>", group->count,
                     group->text.text);
        return;
    }
    if (json_field_is(host, "previous_state", "pass"))
        markup_print(out, " <small>passed before</small>");
    const size_t count = fleet_count_faults(host);
    size_t folded = 0;
    for (size_t i = 0; i < count; i++)
        if (fleet_is_main_finding(host, i))
            print_finding(out, json_field_item(host, "findings", i), true);
        else
            folded++;
    if (folded > 0)
        markup_print(out, "<details><summary>%zu more%s</summary>", folded,
                     count > MAX_FOLDED ? "; the JSON has all" : "");
    for (size_t i = 0; i < count && i < MAX_FOLDED; i++)
        if (!fleet_is_main_finding(host, i))
            print_finding(out, json_field_item(host, "findings", i), true);
    markup_print(out, folded > 0 ? "</details></div>" : "</div>");
}

static void print_groups(struct markup *out, const json_t *fleet, enum host_topic topic,
                         const char *title)
{
    size_t count, printed[HOST_STATES] = {0}, left_out = 0;
    struct host_group *groups = fleet_group_hosts(fleet, topic, &count);
    out->out_of_memory |= !groups;
    if (count > 0)
        markup_print(out, "<section class=\"findings\">\n<h2>%s</h2>\n<ul>\n", title);
    for (size_t i = 0; i < count; i++) {
        const bool is_fault = topic == TOPIC_FAULTS;
        const enum host_state state = is_fault ? fleet_host_state(groups[i].host) : HOST_PASS;
        if (printed[state]++ >= (state == HOST_FAIL ? MAX_GROUPS : MAX_MINOR)) {
            left_out += is_fault ? groups[i].count : 1;
            continue;
        }
        markup_print(out, "<li>");
        if (is_fault) {
            print_faults(out, &groups[i]);
        } else {
            page_print_warning_badge(out);
            markup_print(out, "<p><b>%s</b> %s</p>", groups[i].names.text, groups[i].text.text);
        }
        markup_print(out, "</li>\n");
    }
    if (left_out > 0)
        markup_print(out, "<li><span></span>%s %zu more.</li>\n",
                     topic == TOPIC_FAULTS ? "The table of all hosts has" : "The JSON has",
                     left_out);
    if (count > 0)
        markup_print(out, "</ul>\n</section>\n");
    free(groups);
}

static void print_other_findings(struct markup *out, const json_t *fleet)
{
    const size_t count = fleet_count_faults(fleet);
    if (count == 0)
        return;
    markup_print(out, "<section class=\"findings\">\n<h2>Not about a single host</h2>\n<ul>\n");
    for (size_t i = 0; i < count && i < MAX_MINOR; i++) {
        const json_t *finding = json_field_item(fleet, "findings", i);
        markup_print(out, "<li>");
        page_print_badge(out, fleet_finding_verdict(finding));
        markup_print(out, "<div>");
        print_finding(out, finding, false);
        markup_print(out, "</div></li>\n");
    }
    if (count > MAX_MINOR)
        markup_print(out, "<li><span></span>The JSON has %zu more.</li>\n", count - MAX_MINOR);
    markup_print(out, "</ul>\n</section>\n");
}

/* ---- Speeds */

/* Returns, by GPU, curve and engine, a list of pairs of a host and its busbw. */
static json_t *speeds_by_kind(const json_t *fleet)
{
    json_t *kinds = json_object();
    const json_t *host, *speed;
    for (size_t i = 0; (host = json_field_item(fleet, "hosts", i)); i++) {
        for (size_t at = 0; (speed = json_field_item(host, "speeds", at)); at++) {
            const char *gpu = json_field_text(host, "gpu"), *op = json_field_text(speed, "redop");
            const muster_error key =
                phrase("%s %s %s on %s%s%s", json_field_text(speed, "collective"),
                       json_field_text(speed, "type"), strcmp(op, "none") == 0 ? "" : op,
                       json_field_text(speed, "engine"), *gpu ? ", " : "", gpu);
            if (!json_object_get(kinds, key.text))
                json_object_set_new_nocheck(kinds, key.text, json_array());
            json_t *pair = json_pack("[O, O]", host, json_object_get(speed, "busbw"));
            kinds = json_unless_failed(
                kinds, json_array_append_new(json_object_get(kinds, key.text), pair));
        }
    }
    return kinds;
}

static double busbw_of(const json_t *pairs, size_t index)
{
    return json_number_value(json_array_get(json_array_get(pairs, index), 1));
}

/* A mark for each host, from 0 to the fastest. Marks that would cover each other are drawn once. */
static void print_strip(struct markup *out, const json_t *pairs, double fastest)
{
    enum { STEPS = 400 };
    markup_print(out, "<svg class=\"strip\"><rect width=\"100%%\" y=\"8\" height=\"2\"/>");
    for (enum verdict verdict = VERDICT_PASS; verdict < VERDICTS; verdict++) {
        bool is_drawn[STEPS + 1] = {0};
        for (size_t i = 0; i < json_array_size(pairs); i++) {
            const json_t *host = json_array_get(json_array_get(pairs, i), 0);
            const int step = (int)(STEPS * (busbw_of(pairs, i) / fastest));
            if (fleet_verdict_of(host) != verdict || is_drawn[step])
                continue;
            is_drawn[step] = true;
            markup_print(out,
                         "<rect class=\"g%d\" x=\"%.2f%%\" width=\"3\" height=\"18\">"
                         "<title>%s: %s GB/s</title></rect>",
                         (int)verdict, 100.0 * step / STEPS, json_field_text(host, "host"),
                         three_digits(busbw_of(pairs, i)).text);
        }
    }
    markup_print(out, "</svg>");
}

static void print_speed_row(struct markup *out, const char *kind, const json_t *pairs)
{
    const size_t count = json_array_size(pairs);
    double *rates = markup_allocate(out, count, sizeof *rates);
    if (!rates)
        return;
    for (size_t i = 0; i < count; i++)
        rates[i] = busbw_of(pairs, i);
    const double median = doubles_median(rates, count);
    markup_print(out, "<tr><td>%s<td>%zu<td>%s<td>%s<td>%s<td>", kind, count,
                 three_digits(rates[0]).text, three_digits(median).text,
                 three_digits(rates[count - 1]).text);
    print_strip(out, pairs, rates[count - 1]);
    markup_print(out, "\n");
    free(rates);
}

static void print_speeds(struct markup *out, const json_t *fleet)
{
    json_t *kinds = speeds_by_kind(fleet);
    const char *kind;
    const json_t *pairs;
    out->out_of_memory |= !kinds;
    if (json_object_size(kinds) > 0)
        markup_print(
            out,
            "<section>\n<h2>Speeds</h2>\n<p class=\"faint\">The plateau of each host "
            "alone, as busbw in GB/s. A host may be %g%% slower than its peers or its past. "
            "A mark has the colour of its host's verdict.</p>\n"
            "<article class=\"rows\"><table>\n<thead><tr><th>Curve<th>Hosts<th>Slowest"
            "<th>Median<th>Fastest<th>From 0 to the fastest</thead>\n",
            json_field_number(fleet, "tolerance_percent"));
    json_object_foreach(kinds, kind, pairs)
    {
        print_speed_row(out, kind, pairs);
    }
    if (json_object_size(kinds) > 0)
        markup_print(out, "</table></article>\n</section>\n");
    json_decref(kinds);
}

/* ---- All hosts */

static void print_change(struct markup *out, const json_t *host, const char *key)
{
    const double percent = fleet_host_lowest(host, key);
    markup_print(out, "<td>%s", isnan(percent) ? "" : phrase("%+.1f%%", percent).text);
}

static void print_hosts(struct markup *out, const json_t *fleet)
{
    const json_t *host;
    markup_print(out, "<section>\n<h2>All hosts</h2>\n<p class=\"faint\">A change is that of the "
                      "host's worst plateau.</p>\n<article class=\"rows\"><table>\n<thead><tr>"
                      "<th>Host<th>State<th>Before<th>GPU<th>Against peers<th>Against past"
                      "<th>Results<th>Worst finding</thead>\n");
    for (size_t i = 0; (host = json_field_item(fleet, "hosts", i)); i++) {
        const json_t *worst = json_field_item(host, "findings", 0);
        markup_print(out, "<tr id=\"h%zu\"><td>", i);
        print_link(out, host, json_field_text(host, "host"));
        markup_print(out, "<td>");
        print_state(out, host);
        markup_print(out, "<td>%s<td>%s", json_field_text(host, "previous_state"),
                     json_field_text(host, "gpu"));
        print_change(out, host, "peers_percent");
        print_change(out, host, "past_percent");
        markup_print(out, "<td>%zu<td>%s\n", json_field_count(host, "results"),
                     fleet_host_state(host) == HOST_PASS ? ""
                                                         : fleet_finding_text(worst, true).text);
    }
    markup_print(out, "</table></article>\n</section>\n");
}

muster_status fleet_page_write(FILE *stream, const json_t *fleet, muster_error *error)
{
    struct markup out = {.stream = stream};
    page_print_head(&out, fleet_verdict_of(fleet));
    print_header(&out, fleet);
    markup_print(&out, "<main>\n");
    print_tiles(&out, fleet);
    print_other_findings(&out, fleet);
    print_groups(&out, fleet, TOPIC_FAULTS, "Hosts that did not pass");
    section_differences_print(&out, fleet);
    print_groups(&out, fleet, TOPIC_CHANGES, "Changes since the previous results");
    print_groups(&out, fleet, TOPIC_WARNINGS, "Warnings");
    print_speeds(&out, fleet);
    print_hosts(&out, fleet);
    page_print_end(&out);
    return markup_finish(&out, error);
}
