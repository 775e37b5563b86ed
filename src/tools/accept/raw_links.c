/* What the plain copies of `muster links` say about the hardware. */
#include "tools/accept/raw_links.h"

#include <math.h>
#include <string.h>

#include "tools/fields.h"

bool raw_links_show(const json_t *finding)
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
        if (raw_links_show(finding) && !field_is(finding, "problem", "unmeasured"))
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
