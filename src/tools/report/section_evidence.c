/* What a vendor asks for: the evidence below a finding, the counters, and the inventory. */
#include "common/sizes.h"
#include "tools/evidence/inventory.h"
#include "tools/json_fields.h"
#include "tools/report/sections.h"

enum { MAX_UNFOLDED_HOSTS = 8, MAX_LISTED = 24, MAX_RISES_OF_A_PART = 8 };

struct shown_field {
    const char *key, *title;
};

/* Each list ends with an empty entry. */
static const struct shown_field host_fields[] = {
    {"vendor", "Vendor"}, {"model", "Model"},          {"serial", "Serial"}, {"bios", "BIOS"},
    {"kernel", "Kernel"}, {"driver", "NVIDIA driver"}, {"nccl", "NCCL"},     {0}};
static const struct shown_field gpu_fields[] = {{"bus", "PCI address"},
                                                {"name", "GPU"},
                                                {"serial", "Serial"},
                                                {"part_number", "Part number"},
                                                {"vbios", "VBIOS"},
                                                {"uuid", "UUID"},
                                                {0}};
static const struct shown_field nic_fields[] = {{"name", "NIC"},
                                                {"bus", "PCI address"},
                                                {"guid", "GUID or MAC"},
                                                {"board", "Board"},
                                                {"firmware", "Firmware"},
                                                {"driver", "Driver"},
                                                {0}};

static void print_value(struct markup *out, const json_t *part, const char *key)
{
    const bool has_mac = strcmp(key, "guid") == 0 && *json_field_text(part, "mac");
    const char *value = json_field_text(part, has_mac ? "mac" : key);
    if (*value)
        markup_print(out, "%s", value);
    else
        markup_print(out, "<i>unknown</i>");
}

static void print_fields(struct markup *out, const json_t *part, const struct shown_field *fields)
{
    for (const struct shown_field *field = fields; field->key; field++) {
        markup_print(out, "<div><dt>%s</dt><dd>", field->title);
        print_value(out, part, field->key);
        markup_print(out, "</dd></div>");
    }
}

/* ---- Below a finding */

static void print_rise(struct markup *out, const json_t *rise)
{
    const double seconds = json_field_number(rise, "from_unix_us") / 1e6;
    markup_print(out, "<b>%s</b> %s. <small>", json_field_text(rise, "host"),
                 json_field_text(rise, "text"));
    if (seconds > 0 && seconds < 1e11)
        markup_print(out, "After %s. ", text_format_utc_time((time_t)seconds).text);
    markup_print(out, "%s now shows %.0f.", json_field_text(rise, "counter"),
                 json_field_number(rise, "total"));
    if (*json_field_text(rise, "limit"))
        markup_print(out, " Limit: %s.", json_field_text(rise, "limit"));
    markup_print(out, "</small>");
}

static void print_identity(struct markup *out, const json_t *part)
{
    const bool is_host = json_field_is(part, "kind", "host");
    markup_print(out, "<dl><div><dt>%s</dt><dd>%s</dd></div>", is_host ? "Host" : "In host",
                 json_field_text(part, "host"));
    print_fields(out, part,
                 is_host                              ? host_fields
                 : json_field_is(part, "kind", "gpu") ? gpu_fields
                                                      : nic_fields);
    markup_print(out, "</dl>\n");
}

void section_print_evidence(struct markup *out, const json_t *finding, bool is_open)
{
    const size_t rises = json_field_count(finding, "counters");
    if (json_field_count(finding, "identity") + rises + json_field_count(finding, "reproduce") == 0)
        return;
    markup_print(out, "<details class=\"evidence\"%s><summary>Evidence</summary>\n",
                 is_open ? " open" : "");
    const json_t *entry;
    for (size_t i = 0; (entry = json_field_item(finding, "identity", i)); i++)
        print_identity(out, entry);
    for (size_t i = 0; i < rises && i < MAX_RISES_OF_A_PART; i++) {
        markup_print(out, "<p>");
        print_rise(out, json_field_item(finding, "counters", i));
        markup_print(out, "</p>\n");
    }
    if (rises > MAX_RISES_OF_A_PART)
        markup_print(out, "<p>The JSON has %zu more counters.</p>\n", rises - MAX_RISES_OF_A_PART);
    for (size_t i = 0; (entry = json_field_item(finding, "reproduce", i)); i++) {
        const char *host = json_field_text(entry, "host");
        markup_print(out, "<p class=\"faint\">To see it with %s%s%s:</p><pre>%s</pre>\n",
                     json_field_text(entry, "tool"), *host ? ", on " : "", host,
                     json_field_text(entry, "command"));
    }
    markup_print(out, "</details>\n");
}

/* ---- Counters */

/* Normal rises are folded away. */
static void print_rises(struct markup *out, const json_t *counters, const char *severity)
{
    const bool is_normal = strcmp(severity, "normal") == 0;
    size_t count = 0;
    const json_t *rise;
    for (size_t i = 0; (rise = json_field_item(counters, "rises", i)); i++) {
        if (!json_field_is(rise, "severity", severity) || count++ >= MAX_LISTED)
            continue;
        if (count == 1 && is_normal)
            markup_print(out, "<details><summary>Rises that healthy hardware has</summary>");
        markup_print(out, count == 1 ? "<ul>\n<li>" : "<li>");
        if (strcmp(severity, "warning") == 0)
            page_print_warning_badge(out);
        else
            markup_print(out, "<span class=\"badge g%d\">%s</span>",
                         is_normal ? VERDICT_SKIPPED : VERDICT_FAIL, severity);
        markup_print(out, "<div>");
        print_rise(out, rise);
        markup_print(out, "</div></li>\n");
    }
    if (count > MAX_LISTED)
        markup_print(out, "<li><span></span>The JSON has %zu more like these.</li>\n",
                     count - MAX_LISTED);
    if (count > 0)
        markup_print(out, is_normal ? "</ul></details>\n" : "</ul>\n");
}

void section_counters_print(struct markup *out, const json_t *counters)
{
    if (!json_is_object(counters))
        return;
    const size_t rises = json_field_count(counters, "rises");
    const size_t gaps = json_field_count(counters, "unchecked");
    const char *group;
    const json_t *count;
    double read = 0;
    json_object_foreach(json_object_get(counters, "read"), group, count)
    {
        read += json_number_value(count);
    }
    markup_print(out,
                 "<section id=\"counters\" class=\"findings\">\n<h2>Error counters</h2>\n"
                 "<p class=\"faint\">%.0f counters were watched, and %zu rose.</p>\n",
                 read, rises);
    print_rises(out, counters, "fault");
    print_rises(out, counters, "warning");
    print_rises(out, counters, "normal");
    if (gaps > 0) {
        markup_print(out, "<details><summary>Counters that could not be read: %zu</summary>\n",
                     gaps);
        for (size_t i = 0; i < gaps && i < MAX_LISTED; i++) {
            const json_t *gap = json_field_item(counters, "unchecked", i);
            markup_print(out, "<p><b>%s</b> %s</p>\n", json_field_text(gap, "host"),
                         json_field_text(gap, "text"));
        }
        if (gaps > MAX_LISTED)
            markup_print(out, "<p>The JSON has %zu more.</p>\n", gaps - MAX_LISTED);
        markup_print(out, "</details>\n");
    }
    markup_print(out, "</section>\n");
}

/* ---- The inventory */

/* The optional end tags are left out, since a cluster has thousands of rows. */
static void print_parts(struct markup *out, const json_t *parts, const struct shown_field *fields)
{
    if (json_array_size(parts) == 0)
        return;
    markup_print(out, "<div class=\"parts\"><table><thead><tr>");
    for (const struct shown_field *field = fields; field->key; field++)
        markup_print(out, "<th>%s", field->title);
    markup_print(out, "</thead>\n");
    for (size_t i = 0; i < json_array_size(parts); i++) {
        markup_print(out, "<tr>");
        for (const struct shown_field *field = fields; field->key; field++) {
            markup_print(out, "<td>");
            print_value(out, json_array_get(parts, i), field->key);
        }
        markup_print(out, "\n");
    }
    markup_print(out, "</table></div>\n");
}

static bool differs(const json_t *inventory, const json_t *host)
{
    const json_t *difference, *part;
    for (size_t i = 0; (difference = json_field_item(inventory, "differences", i)); i++)
        for (size_t at = 0; (part = json_field_item(difference, "parts", at)); at++)
            if (json_field_is(part, "host", json_field_text(host, "host")))
                return true;
    return false;
}

static void print_host(struct markup *out, const json_t *host, bool is_different, bool is_open)
{
    const size_t gpus = json_field_count(host, "gpus"), nics = json_field_count(host, "nics");
    markup_print(
        out, "<details%s><summary><b>%s</b> <small>%zu GPU%s, %zu NIC%s%s</small></summary>\n<dl>",
        is_open ? " open" : "", json_field_text(host, "host"), gpus, gpus == 1 ? "" : "s", nics,
        nics == 1 ? "" : "s", is_different ? "; it differs" : "");
    print_fields(out, host, host_fields);
    markup_print(out, "</dl>\n");
    print_parts(out, json_object_get(host, "gpus"), gpu_fields);
    print_parts(out, json_object_get(host, "nics"), nic_fields);
    if (json_field_number(host, "nics_left_out") > 0)
        markup_print(out, "<p>%.0f more NICs did not fit.</p>\n",
                     json_field_number(host, "nics_left_out"));
    markup_print(out, "</details>\n");
}

/* The hosts that differ come first. */
static void print_hosts(struct markup *out, const json_t *inventory)
{
    const size_t count = json_field_count(inventory, "hosts");
    size_t printed = 0;
    for (size_t i = 0; i < 2 * count; i++) {
        const json_t *host = json_field_item(inventory, "hosts", i < count ? i : i - count);
        const bool is_different = differs(inventory, host);
        if (is_different != (i < count))
            continue;
        if (printed++ == MAX_UNFOLDED_HOSTS)
            markup_print(out, "<details><summary>%zu more hosts</summary>\n",
                         count - MAX_UNFOLDED_HOSTS);
        print_host(out, host, is_different, printed == 1);
    }
    if (count > MAX_UNFOLDED_HOSTS)
        markup_print(out, "</details>\n");
}

void section_differences_print(struct markup *out, const json_t *inventory)
{
    const size_t count = json_field_count(inventory, "differences");
    if (count == 0)
        return;
    markup_print(out, "<section id=\"differences\" class=\"findings\">\n"
                      "<h2>Hosts that differ</h2>\n<ul>\n");
    for (size_t i = 0; i < count && i < MAX_LISTED; i++) {
        markup_print(out, "<li>");
        page_print_warning_badge(out);
        markup_print(out, "<p>%s</p></li>\n",
                     inventory_difference_text(json_field_item(inventory, "differences", i)).text);
    }
    if (count > MAX_LISTED)
        markup_print(out, "<li><span></span>The JSON has %zu more.</li>\n", count - MAX_LISTED);
    markup_print(out, "</ul>\n</section>\n");
}

void section_inventory_print(struct markup *out, const json_t *inventory)
{
    if (!json_is_object(inventory))
        return;
    markup_print(
        out,
        "<section id=\"inventory\">\n<h2>Inventory</h2>\n<article class=\"evidence\">\n"
        "<p class=\"faint\">The command, and the settings of its first process:</p><pre>%s",
        json_field_text(inventory, "command"));
    const json_t *setting;
    for (size_t i = 0; (setting = json_field_item(inventory, "env", i)); i++)
        if (json_is_string(setting))
            markup_print(out, "\n%s", json_string_value(setting));
    markup_print(out, "</pre>\n");
    print_hosts(out, inventory);
    markup_print(out, "<p class=\"faint\">A value is unknown if the system does not show it, or "
                      "shows it only to root, as it does a host's serial.</p>\n</article>\n"
                      "</section>\n");
}
