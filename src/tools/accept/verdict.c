/* The verdict of an acceptance, as JSON and in the terminal. */
#include "tools/accept/verdict.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { LINE_WIDTH = 118 };

static const char *const outcome_names[CHECK_OUTCOMES] = {"skipped", "pass", "inconclusive",
                                                          "fail"};

enum exit_status verdict_status(const struct checks *checks)
{
    const struct check *decider = checks_decider(checks);
    return !decider                         ? EXIT_PASSED
           : decider->outcome == CHECK_FAIL ? EXIT_TEST_FAILED
                                            : EXIT_UNFINISHED;
}

static const char *verdict_name(const struct checks *checks)
{
    static const char *const names[] = {
        [EXIT_PASSED] = "PASS", [EXIT_TEST_FAILED] = "FAIL", [EXIT_UNFINISHED] = "INCONCLUSIVE"};
    return names[verdict_status(checks)];
}

static muster_error summarize(const struct acceptance *acceptance, const struct checks *checks)
{
    const struct check *decider = checks_decider(checks);
    if (decider)
        return phrase("%s%s%s: %s", decider->id, *decider->subject.text ? ", " : "",
                      decider->subject.text, decider->measured.text);
    const char *limit =
        acceptance->demands.on_cpu ? "; only host memory and the network were tested, and no GPU"
        : acceptance_measures_links(acceptance) ? ""
                                                : "; no link between GPUs was tested";
    return phrase("%d rank%s on %d host%s met every required check%s", acceptance->ranks,
                  acceptance->ranks == 1 ? "" : "s", acceptance->host_count,
                  acceptance->host_count == 1 ? "" : "s", limit);
}

static json_t *checks_json(const struct checks *checks)
{
    json_t *list = json_array();
    for (const struct check *check = checks->list; check < checks->list + checks->count; check++)
        list = json_appended(
            list,
            json_pack("{s:s, s:o, s:b, s:s, s:o, s:o, s:o, s:o}", "id", check->id, "subject",
                      json_text(check->subject.text), "required", !check->advisory, "outcome",
                      outcome_names[check->outcome], "measured", json_text(check->measured.text),
                      "needed", json_text(check->needed.text), "source",
                      json_text(check->source.text), "advice", json_text(check->advice.text)));
    return list;
}

static json_t *runs_json(const struct acceptance *acceptance, enum series first, enum series last)
{
    json_t *list = json_array();
    for (enum series series = first; series <= last; series++)
        for (int i = 0; i < SWEPT_COUNT; i++)
            if (acceptance->attempts[series][i].document)
                list = json_appended(list, json_incref(acceptance->attempts[series][i].document));
    return list;
}

/* A long soak has very many rows, and its times are not a sweep's. */
static json_t *soaks_json(const struct acceptance *acceptance)
{
    json_t *list = json_array();
    for (int i = 0; i < SWEPT_COUNT; i++) {
        json_t *part = json_object_get(acceptance->attempts[SERIES_SOAK][i].document, "muster");
        list = part ? json_appended(list, json_incref(part)) : list;
    }
    return list;
}

json_t *verdict_json(json_t *start, const struct acceptance *acceptance,
                     const struct checks *checks)
{
    const struct demands *demands = &acceptance->demands;
    char started[32] = "";
    struct tm parts;
    if (gmtime_r(&acceptance->started, &parts))
        strftime(started, sizeof started, "%FT%TZ", &parts);
    json_t *hosts = json_array();
    for (int i = 0; i < acceptance->host_count; i++)
        hosts = json_appended(hosts, json_text(acceptance->hosts[i].host));
    return json_merged(
        start,
        json_pack("{s:s, s:o, s:s, s:f, s:s, s:s, s:o, s:i, s:o, s:o, s:O?, s:o, s:o}", "verdict",
                  verdict_name(checks), "summary", json_text(summarize(acceptance, checks).text),
                  "started", started, "seconds", acceptance->seconds, "mode",
                  demands->soak_seconds > 0 ? "soak"
                  : demands->quick          ? "quick"
                                            : "default",
                  "device", demands->on_cpu ? "cpu" : "gpu", "hosts", hosts, "ranks",
                  acceptance->ranks, "checks", checks_json(checks), "doctor",
                  acceptance->doctor ? json_incref(acceptance->doctor) : json_array(), "links",
                  acceptance->links, "runs", runs_json(acceptance, SERIES_MUSTER, SERIES_NCCL),
                  "soaks", soaks_json(acceptance)));
}

/* Its words come from other hosts, and from files. */
static void print_line(muster_error line)
{
    for (char *letter = line.text; *letter; letter++)
        *letter = iscntrl((unsigned char)*letter) ? ' ' : *letter;
    puts(line.text);
}

static void print_check(const struct check *check)
{
    static const char *const required[CHECK_OUTCOMES] = {"-", "pass", "UNSURE", "FAIL"};
    static const char *const advisory[CHECK_OUTCOMES] = {"-", "pass", "note", "note"};
    const char *subject = check->subject.text;
    const muster_error found =
        phrase("%-7s%-11s%s%s%s", (check->advisory ? advisory : required)[check->outcome],
               check->id, subject, *subject ? ": " : "", check->measured.text);
    const muster_error needs = phrase("needs %s (%s)", check->needed.text, check->source.text);
    const bool fits = strlen(found.text) + strlen(needs.text) < LINE_WIDTH;
    print_line(*check->needed.text && fits ? phrase("%s; %s", found.text, needs.text) : found);
    if (*check->needed.text && !fits)
        print_line(phrase("%18s%s", "", needs.text));
    if (*check->advice.text)
        print_line(phrase("%18s%s", "", check->advice.text));
}

void verdict_print(const struct acceptance *acceptance, const struct checks *checks)
{
    for (int i = 0; i < checks->count; i++)
        print_check(&checks->list[i]);
    putchar('\n');
    print_line(phrase("%s after %.0f s: %s", verdict_name(checks), acceptance->seconds,
                      summarize(acceptance, checks).text));
}
