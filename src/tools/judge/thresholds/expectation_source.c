/* Saying where an expectation comes from, or why there is none. */
#include <string.h>

#include "common/error.h"
#include "common/format.h"
#include "tools/judge/thresholds/expected_busbw.h"

static muster_error no_reference_text(const struct expected_busbw *expectation,
                                      const struct system_spec *system, const char *collective)
{
    muster_error text;
    if (expected_busbw_at(NULL, system, collective, UINT64_MAX, NVLS_ACROSS_HOSTS).busbw > 0)
        error_format(&text, "no reference reaches down to %s, where latency sets the speed",
                     format_size(expectation->bytes).text);
    else if (system->has_only_tcp && system->hosts > 1)
        error_format(&text, "TCP has no reference, because the CPUs limit its speed");
    else
        error_format(&text, "there is no reference for %s on %d host%s with %d x %s", collective,
                     system->hosts, system->hosts == 1 ? "" : "s", system->gpus_per_host,
                     system->gpu ? system->gpu : "an unknown GPU");
    return text;
}

muster_error expected_busbw_source_text(const struct expected_busbw *expectation,
                                        const struct system_spec *system, const char *collective)
{
    const struct reference *row = expectation->reference;
    if (expectation->origin == EXPECTED_NOTHING)
        return no_reference_text(expectation, system, collective);
    muster_error text, cited;
    const bool is_other = strcmp(row->collective, collective) != 0;
    error_format(&cited, "%s%s%d x %s%s in %s", is_other ? row->collective : "",
                 is_other ? " on " : "", row->gpus_per_host * row->hosts, row->gpu,
                 expectation->lacks_nvls ? " without NVLS" : "", row->source);
    if (expectation->origin == EXPECTED_BY_USER)
        error_format(&text, "your reference%s, %s", expectation->lacks_nvls ? " without NVLS" : "",
                     row->source);
    else if (expectation->origin == EXPECTED_AS_PUBLISHED)
        error_format(&text, "the figure for %s", cited.text);
    else if (expectation->assumes_nics)
        error_format(&text, "the speed of the fastest NICs that these GPUs can use, bounded by %s",
                     cited.text);
    else
        error_format(&text, "the rated speed of %d x %g Gb/s in each host, bounded by %s",
                     system->nics, system->nic_gbps, cited.text);
    const uint64_t known =
        expectation->lacks_nvls ? reference_last_point(row)->bytes : row->points[0].bytes;
    if (expectation->origin != EXPECTED_FROM_NICS && expectation->bytes < known - known / 100)
        error_format(&text, "%s, scaled down from %s", text.text, format_size(known).text);
    return text;
}
