/* Reading a file of references, and printing references in its format. */
#include "tools/check/references_file.h"

#include <inttypes.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"
#include "formats/text_file.h"

muster_status references_file_read(struct user_references *references, const char *path,
                                   muster_error *error)
{
    char *text = NULL;
    muster_error cause;
    muster_status status = text_file_load(path, MIB, &text, &cause);
    if (status == MUSTER_OK)
        status = user_references_parse(references, text, &cause);
    return status == MUSTER_OK ? status : FAIL(error, status, "'%s': %s", path, cause.text);
}

void references_file_print_line(FILE *stream, const struct reference *reference)
{
    const char *quote = strpbrk(reference->gpu, " \t") ? "\"" : "";
    fprintf(stream, "gpu=%s%s%s gpus_per_host=%d hosts=%d", quote, reference->gpu, quote,
            reference->gpus_per_host, reference->hosts);
    if (reference->max_hosts > reference->hosts)
        fprintf(stream, "-%d", reference->max_hosts);
    fprintf(stream, " collective=%s", reference->collective);
    for (const struct reference_point *point = reference->points; point->bytes; point++) {
        const int unit = (int)size_min((uint64_t)__builtin_ctzll(point->bytes) / 10, 3);
        fprintf(stream, " %" PRIu64 "%c=%g", point->bytes >> 10 * unit, "BKMG"[unit],
                point -> busbw);
    }
    if (reference->without_nvls > 0)
        fprintf(stream, " without_nvls=%g", reference->without_nvls);
    if (reference->tolerance > 0)
        fprintf(stream, " tolerance=%.3g%%", 100 * reference->tolerance);
    fprintf(stream, "%s source=\"%s\"\n", reference->is_range ? " gate=0" : "", reference->source);
}
