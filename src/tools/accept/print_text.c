/* An acceptance in the terminal: a line for each kind of check, and each part at fault once. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "tools/accept/print.h"

enum { MOST_FINDINGS = 20 };

muster_error check_sentence(const struct check *check)
{
    const char *subject = check->suspect.of_links ? "" : check->subject.text;
    const size_t length = strlen(check->measured.text);
    const bool has_stop = length > 0 && check->measured.text[length - 1] == '.';
    return phrase("%s%s%s%s", subject, *subject ? ": " : "", check->measured.text,
                  has_stop ? "" : ".");
}

muster_error acceptance_summary(const struct acceptance *acceptance, const struct checks *checks)
{
    if (checks->decider)
        return phrase("%s: %s", checks->decider->id, check_sentence(checks->decider).text);
    const char *limit = acceptance->demands.on_cpu ? " No GPU was tested."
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

/* Its words come from other hosts, and from files. */
static void print_plainly(const char *text)
{
    for (; *text; text++)
        putchar(iscntrl((unsigned char)*text) ? ' ' : *text);
}

static const char *word_for(const struct check *check)
{
    return check->advisory && check->outcome > VERDICT_PASS ? "warning"
                                                            : verdict_keys[check->outcome];
}

static void print_start(const struct check *check)
{
    printf("%-13s%-11s", word_for(check), strcmp(check->id, "wrong") == 0 ? "data" : check->id);
}

static void print_need(const struct check *check)
{
    if (check->needs_rate)
        print_plainly(phrase(" It needs %s (%s).", check->needed.text, check->source.text).text);
}

static void print_advice(const struct check *check)
{
    print_need(check);
    if (*check->advice.text)
        putchar(' ');
    print_plainly(check->advice.text);
    putchar('\n');
}

static bool is_quiet(const struct check *check)
{
    return check->outcome <= VERDICT_PASS;
}

/* Whether two checks share a line. Findings have lines of their own. */
static bool share_line(const struct check *one, const struct check *other)
{
    return strcmp(one->id, other->id) == 0 && !other->is_finding && !other->repeats_finding &&
           (is_quiet(one) ? is_quiet(other) && *other->brief.text
                          : strcmp(word_for(one), word_for(other)) == 0);
}

/* Prints the line of the checks that share one with `first`, unless an earlier check has. */
static void print_line(const struct checks *checks, const struct check *first)
{
    const struct check *const end = checks->list + checks->count;
    const struct check *check = checks->list;
    while (check < end && !share_line(first, check))
        check++;
    if (check != first)
        return;
    print_start(first);
    int count = 0;
    for (; check < end; check++) {
        if (!share_line(first, check))
            continue;
        if (is_quiet(first))
            print_plainly(phrase("%s%s", count ? ", " : "", check->brief.text).text);
        count++;
    }
    if (!is_quiet(first))
        print_plainly(check_sentence(first).text);
    if (!is_quiet(first) && count > 1)
        printf(" There %s %d more like it.", count == 2 ? "is" : "are", count - 1);
    putchar('\n');
}

/* One line names the checks that all pass and have nothing to say. */
static void print_others(const struct checks *checks)
{
    const struct check *const end = checks->list + checks->count;
    muster_error names = {""};
    for (const struct check *check = checks->list; check < end; check++) {
        bool is_listed = check->outcome == VERDICT_PASS;
        for (const struct check *other = checks->list; other < end && is_listed; other++)
            is_listed = strcmp(other->id, check->id) != 0 ||
                        (is_quiet(other) && !*other->brief.text &&
                         (other >= check || other->outcome != VERDICT_PASS));
        if (is_listed)
            names = phrase("%s%s%s", names.text, *names.text ? ", " : "", check->id);
    }
    if (*names.text)
        printf("%-13s%s\n", verdict_keys[VERDICT_PASS], names.text);
}

/* The shape of a curve in host memory or on a shared GPU says nothing, and stays in the JSON. */
static bool is_shown(const struct check *check)
{
    if (strcmp(check->id, "engine") == 0)
        return false;
    return !check->advisory ||
           (strcmp(check->id, "curve") != 0 && strcmp(check->id, "agreement") != 0);
}

void acceptance_print(const struct acceptance *acceptance, const struct checks *checks)
{
    const struct check *const end = checks->list + checks->count;
    for (const struct check *check = checks->list; check < end; check++)
        if (is_quiet(check) && *check->brief.text)
            print_line(checks, check);
    print_others(checks);
    for (const struct check *check = checks->list; check < end; check++)
        if (!is_quiet(check) && is_shown(check))
            print_line(checks, check);
    int count = 0;
    for (const struct check *check = checks->list; check < end; check++) {
        if (!check->is_finding || check == checks->decider || ++count > MOST_FINDINGS)
            continue;
        print_start(check);
        print_plainly(check_sentence(check).text);
        print_advice(check);
    }
    if (count > MOST_FINDINGS)
        printf("%d more parts are at fault; --out or --json lists them all.\n",
               count - MOST_FINDINGS);
    printf("\n%s after %.0f s: ", verdict_names[checks->verdict], acceptance->seconds);
    print_plainly(acceptance_summary(acceptance, checks).text);
    if (checks->decider)
        print_advice(checks->decider);
    else
        putchar('\n');
}
