/* An acceptance in the terminal: a line for each kind of check, and each part at fault once. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "tools/accept/print.h"

enum { MAX_FINDINGS = 20 };

muster_error accept_check_text(const struct accept_check *check)
{
    const char *subject = check->suspect.links_finding ? "" : check->subject.text;
    const size_t length = strlen(check->measured.text);
    const bool has_stop = length > 0 && check->measured.text[length - 1] == '.';
    return phrase("%s%s%s%s", subject, *subject ? ": " : "", check->measured.text,
                  has_stop ? "" : ".");
}

muster_error acceptance_summary_text(const struct acceptance *acceptance,
                                     const struct accept_checks *checks)
{
    if (checks->deciding_check)
        return phrase("%s: %s", checks->deciding_check->id,
                      accept_check_text(checks->deciding_check).text);
    const char *limit = acceptance->options.on_cpu ? " No GPU was tested."
                        : acceptance->host_count > 1 && acceptance_has_efa(acceptance)
                            ? " No NIC was measured by itself."
                        : acceptance_measures_links(acceptance)
                            ? ""
                            : " No link between GPUs was tested.";
    const char *speed =
        checks->judged_speed ? ""
        : acceptance_measures_links(acceptance)
            ? " The links were held to their rated speed, and the collectives to no figure."
            : " The speed of the collectives was not judged.";
    return phrase("%d rank%s on %d host%s met every required check.%s%s", acceptance->ranks,
                  acceptance->ranks == 1 ? "" : "s", acceptance->host_count,
                  acceptance->host_count == 1 ? "" : "s", limit, speed);
}

/* The text comes from other hosts and from files. */
static void print_without_controls(const char *text)
{
    for (; *text; text++)
        putchar(iscntrl((unsigned char)*text) ? ' ' : *text);
}

static const char *outcome_word(const struct accept_check *check)
{
    return check->advisory && check->outcome > VERDICT_PASS ? "warning"
                                                            : verdict_keys[check->outcome];
}

static void print_start(const struct accept_check *check)
{
    printf("%-13s%-11s", outcome_word(check), strcmp(check->id, "wrong") == 0 ? "data" : check->id);
}

static void print_needed_rate(const struct accept_check *check)
{
    if (check->needs_rate)
        print_without_controls(
            phrase(" It needs %s (%s).", check->needed.text, check->source.text).text);
}

static void print_advice(const struct accept_check *check)
{
    print_needed_rate(check);
    if (*check->advice.text)
        putchar(' ');
    print_without_controls(check->advice.text);
    putchar('\n');
}

static bool has_passed(const struct accept_check *check)
{
    return check->outcome <= VERDICT_PASS;
}

/* Whether two checks share a line. Findings have lines of their own. */
static bool share_line(const struct accept_check *one, const struct accept_check *other)
{
    return strcmp(one->id, other->id) == 0 && !other->is_finding && !other->repeats_finding &&
           (has_passed(one) ? has_passed(other) && *other->brief.text
                            : strcmp(outcome_word(one), outcome_word(other)) == 0);
}

/* Prints one line for the checks that share a line with `first`, unless it is already printed. */
static void print_line(const struct accept_checks *checks, const struct accept_check *first)
{
    const struct accept_check *const end = checks->list + checks->count;
    const struct accept_check *check = checks->list;
    while (check < end && !share_line(first, check))
        check++;
    if (check != first)
        return;
    print_start(first);
    int count = 0;
    for (; check < end; check++) {
        if (!share_line(first, check))
            continue;
        if (has_passed(first))
            print_without_controls(phrase("%s%s", count ? ", " : "", check->brief.text).text);
        count++;
    }
    if (!has_passed(first))
        print_without_controls(accept_check_text(first).text);
    if (!has_passed(first) && count > 1)
        printf(" There %s %d more like it.", count == 2 ? "is" : "are", count - 1);
    putchar('\n');
}

/* One line names the checks that all pass and have nothing to say. */
static void print_others(const struct accept_checks *checks)
{
    const struct accept_check *const end = checks->list + checks->count;
    muster_error names = {""};
    for (const struct accept_check *check = checks->list; check < end; check++) {
        bool is_listed = check->outcome == VERDICT_PASS;
        for (const struct accept_check *other = checks->list; other < end && is_listed; other++)
            is_listed = strcmp(other->id, check->id) != 0 ||
                        (has_passed(other) && !*other->brief.text &&
                         (other >= check || other->outcome != VERDICT_PASS));
        if (is_listed)
            names = phrase("%s%s%s", names.text, *names.text ? ", " : "", check->id);
    }
    if (*names.text)
        printf("%-13s%s\n", verdict_keys[VERDICT_PASS], names.text);
}

/* The shape of a curve in host memory or on a shared GPU says nothing, and stays in the JSON. */
static bool is_shown(const struct accept_check *check)
{
    if (strcmp(check->id, "engine") == 0)
        return false;
    return !check->advisory ||
           (strcmp(check->id, "curve") != 0 && strcmp(check->id, "agreement") != 0);
}

void acceptance_print(const struct acceptance *acceptance, const struct accept_checks *checks)
{
    const struct accept_check *const end = checks->list + checks->count;
    for (const struct accept_check *check = checks->list; check < end; check++)
        if (has_passed(check) && *check->brief.text)
            print_line(checks, check);
    print_others(checks);
    for (const struct accept_check *check = checks->list; check < end; check++)
        if (!has_passed(check) && is_shown(check))
            print_line(checks, check);
    int count = 0;
    for (const struct accept_check *check = checks->list; check < end; check++) {
        if (!check->is_finding || check == checks->deciding_check || ++count > MAX_FINDINGS)
            continue;
        print_start(check);
        print_without_controls(accept_check_text(check).text);
        print_advice(check);
    }
    if (count > MAX_FINDINGS)
        printf("%d more parts are at fault; --out or --json lists them all.\n",
               count - MAX_FINDINGS);
    printf("\n%s after %.0f s: ", verdict_names[checks->verdict], acceptance->seconds);
    print_without_controls(acceptance_summary_text(acceptance, checks).text);
    if (checks->deciding_check)
        print_advice(checks->deciding_check);
    else
        putchar('\n');
}
