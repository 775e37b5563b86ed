/* A fleet in the terminal, and as a list of the hosts to drain. */
#include <ctype.h>

#include "common/format.h"
#include "tools/evidence/inventory.h"
#include "tools/fleet/host_list.h"
#include "tools/fleet/output/output.h"
#include "tools/json_fields.h"
#include "tools/readers/reader.h"

enum { MAX_GROUPS = 20, MAX_MINOR_GROUPS = 5, MAX_REASON_LENGTH = 200 };

/* The texts come from files, and may hold a terminal's control codes. */
__attribute__((format(printf, 2, 3))) static void print_line(const char *word, const char *format,
                                                             ...)
{
    char text[3 * sizeof(muster_error)], clean[sizeof text];
    FORMAT_INTO(text, format);
    READER_COPY(clean, text);
    printf("%-13s%s\n", word, clean);
}

static void print_finding(const char *word, const char *hosts, const json_t *finding)
{
    print_line(word, "%s%s%s %s", hosts ? hosts : "", hosts && *hosts ? ": " : "",
               fleet_finding_text(finding, hosts != NULL).text, json_field_text(finding, "advice"));
}

static void print_faults(const struct host_group *group)
{
    const json_t *host = group->host;
    const bool is_new = group->count == 1 && json_field_is(host, "previous_state", "pass");
    print_finding(json_field_text(host, "state"),
                  phrase("%s%s", group->names.text, is_new ? " (passed before)" : "").text,
                  json_field_item(host, "findings", 0));
    size_t left_out = 0;
    for (size_t i = 1, count = group->count == 1 ? fleet_count_faults(host) : 0; i < count; i++)
        if (fleet_is_main_finding(host, i))
            print_finding("", "", json_field_item(host, "findings", i));
        else
            left_out++;
    if (left_out > 0)
        print_line("", "It has %zu more finding%s.", left_out, left_out == 1 ? "" : "s");
}

/* Each state has its own limit, so that many failures do not hide the missing hosts. */
static muster_status print_groups(const json_t *fleet, enum host_topic topic, const char *word,
                                  muster_error *error)
{
    size_t count, printed[HOST_STATES] = {0}, left_out = 0;
    struct host_group *groups = fleet_group_hosts(fleet, topic, &count);
    if (!groups)
        return FAIL_MEMORY(error, "out of host memory");
    for (const struct host_group *group = groups; group < groups + count; group++) {
        const enum host_state state = word ? HOST_PASS : fleet_host_state(group->host);
        if (printed[state]++ >= (state == HOST_FAIL ? MAX_GROUPS : MAX_MINOR_GROUPS))
            left_out += word ? 1 : group->count;
        else if (word)
            print_line(word, "%s: %s", group->names.text, group->text.text);
        else
            print_faults(group);
    }
    free(groups);
    if (left_out > 0)
        print_line("", "--out or --json lists %zu more%s.", left_out,
                   word ? "" : " hosts that did not pass");
    return MUSTER_OK;
}

static void print_other_findings(const json_t *fleet)
{
    const size_t count = fleet_count_faults(fleet);
    for (size_t i = 0; i < count && i < MAX_GROUPS; i++) {
        const json_t *finding = json_field_item(fleet, "findings", i);
        print_finding(json_field_text(finding, "outcome"), NULL, finding);
    }
    if (count > MAX_GROUPS)
        print_line("", "--out or --json lists %zu more findings.", count - MAX_GROUPS);
}

muster_status fleet_print(const json_t *fleet, muster_error *error)
{
    const json_t *counts = json_object_get(fleet, "counts"), *note;
    printf("hosts %.0f", json_field_number(counts, "hosts"));
    for (enum host_state state = 0; state < HOST_STATES; state++)
        printf(", %s %.0f", host_state_keys[state],
               json_field_number(counts, host_state_keys[state]));
    printf("\n\n");
    TRY(print_groups(fleet, TOPIC_FAULTS, NULL, error));
    print_other_findings(fleet);
    inventory_differences_print(fleet, "differs      ");
    TRY(print_groups(fleet, TOPIC_CHANGES, "changed", error));
    TRY(print_groups(fleet, TOPIC_WARNINGS, "warning", error));
    for (size_t i = 0; (note = json_field_item(fleet, "notes", i)); i++)
        print_line("note", "%s", json_string_value(note));
    printf("%s: %s\n", json_field_text(fleet, "verdict"), json_field_text(fleet, "summary"));
    return MUSTER_OK;
}

/* ---- The drain list */

/* To scontrol, ALL is every node. */
static bool is_safe_name(const char *name)
{
    struct host_list list = {0};
    const bool is_name = host_list_add(&list, name, NULL) == MUSTER_OK;
    host_list_free(&list);
    return is_name && strcasecmp(name, "ALL") != 0;
}

/* Nothing is left that a shell, xargs or scontrol would interpret. */
static void print_reason(const char *text)
{
    bool needs_space = false;
    for (size_t length = 0; *text && length + 1 < MAX_REASON_LENGTH; text++) {
        const bool is_safe = isalnum((unsigned char)*text) || strchr(".,:%/_+-", *text);
        if (is_safe)
            length += (size_t)printf("%s%c", needs_space ? " " : "", *text);
        needs_space = !is_safe && *text != '\'' && *text != ')';
    }
}

void fleet_print_drain_list(const json_t *fleet, enum verdict least)
{
    size_t inconclusive = 0, unlisted = 0, unsafe = 0;
    const json_t *host;
    for (size_t i = 0; (host = json_field_item(fleet, "hosts", i)); i++) {
        const enum verdict verdict = fleet_verdict_of(host);
        if (verdict < least) {
            inconclusive += verdict == VERDICT_INCONCLUSIVE;
        } else if (!json_is_true(json_object_get(host, "listed"))) {
            unlisted++;
        } else if (!is_safe_name(json_field_text(host, "host"))) {
            unsafe++;
        } else {
            const muster_error text =
                fleet_finding_text(json_field_item(host, "findings", 0), true);
            printf("%s ", json_field_text(host, "host"));
            print_reason(phrase("muster %s %s", verdict_names[verdict], text.text).text);
            putchar('\n');
        }
    }
    const size_t counts[] = {inconclusive, unlisted, unsafe};
    static const char *const reasons[] = {"inconclusive", "not in the list of hosts",
                                          "with a name that is unsafe for scontrol"};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (counts[i] > 0)
            fprintf(stderr, "muster fleet judge: hosts left out, %s: %zu\n", reasons[i], counts[i]);
    if (fleet_count_faults(fleet) > 0)
        fputs("muster fleet judge: the list lacks findings that are not about a single host\n",
              stderr);
}
