/* The check of the links, and what their plain copies say about the hardware. */
#include <math.h>
#include <string.h>

#include "tools/accept/checks.h"
#include "tools/accept/raw_links.h"

static bool shows_raw(const json_t *finding)
{
    const json_t *methods = json_object_get(finding, "methods");
    for (size_t i = 0; i < json_array_size(methods); i++) {
        const char *method = json_string_value(json_array_get(methods, i));
        if (method && strcmp(method, "raw") == 0)
            return true;
    }
    return false;
}

const char *raw_links_culprit(const struct acceptance *acceptance)
{
    const json_t *findings = json_object_get(acceptance->links, "findings");
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        if (shows_raw(finding) && !field_is(finding, "problem", "unmeasured"))
            return field_text(finding, "part");
    }
    return NULL;
}

/* The mean over plain copies of a kind, while both ways are busy; outliers are findings already. */
static double mean_rate(const json_t *links, const char *kind)
{
    double sum = 0;
    int count = 0;
    for (size_t i = 0; i < json_array_size(links); i++) {
        const json_t *link = json_array_get(links, i);
        const double rate = json_number_value(json_object_get(link, "both_ways"));
        const bool counts =
            field_is(link, "method", "raw") && field_is(link, "kind", kind) && rate > 0;
        sum += counts ? rate : 0;
        count += counts;
    }
    return count ? sum / count : 0;
}

double raw_links_capacity(const struct acceptance *acceptance, enum operation operation)
{
    const json_t *links = json_object_get(acceptance->links, "links");
    const double ranks = acceptance->ranks, hosts = acceptance->host_count;
    const double inside = ranks > hosts ? mean_rate(links, "pair") : INFINITY;
    if (hosts <= 1)
        return isinf(inside) ? 0 : inside;
    const double rails =
        (double)json_array_size(json_object_get(acceptance->links, "nics")) / hosts;
    const double of_host = mean_rate(links, "rail") * rails;
    /* busbw counts (n-1)/n of a rank's buffer. Of that buffer, a host sends the others' shares. */
    const double sent = (hosts - 1) / hosts * (operation == OPERATION_ALLTOALL ? ranks / hosts : 1);
    return fmin(inside, of_host / sent * (ranks - 1) / ranks);
}

/* Wrong data is a fault wherever it comes from. */
static enum check_outcome outcome_of(const json_t *finding)
{
    if (field_is(finding, "problem", "unmeasured"))
        return CHECK_INCONCLUSIVE;
    return shows_raw(finding) || field_is(finding, "problem", "wrong") ? CHECK_FAIL
                                                                       : CHECK_INCONCLUSIVE;
}

void judge_links(struct checks *checks, const struct acceptance *acceptance)
{
    const json_t *findings = json_object_get(acceptance->links, "findings");
    const struct check usual = {"links", .needed = {"no link that is dead, wrong or an outlier"},
                                .source = {"muster links, from the median of like links"}};
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        struct check check = usual;
        check.outcome = outcome_of(finding);
        check.subject = phrase("%s", field_text(finding, "part"));
        check.measured = phrase("%s", field_text(finding, "text"));
        if (check.outcome == CHECK_INCONCLUSIVE && !field_is(finding, "problem", "unmeasured"))
            check.advice = phrase("plain copies do not show this, so it may be Muster's engine");
        checks_add(checks, &check);
    }
    if (json_array_size(findings) > 0)
        return;
    const size_t count = json_array_size(json_object_get(acceptance->links, "links"));
    const bool whole = findings && !*acceptance->links_trouble.text;
    struct check check = usual;
    check.outcome = whole ? CHECK_PASS : CHECK_INCONCLUSIVE;
    check.measured = whole ? phrase("no outlier in %zu measurements", count)
                     : *acceptance->links_trouble.text
                         ? phrase("not measured: %s", acceptance->links_trouble.text)
                         : checks_excuse(acceptance);
    checks_add(checks, &check);
}
