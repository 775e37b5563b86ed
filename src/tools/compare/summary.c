/* The findings of a comparison, with those that read the same put together. */
#include "tools/compare/summary.h"

json_t *comparison_findings_by_text(const struct comparison *comparison, enum verdict verdict)
{
    json_t *summary = json_object();
    for (int i = 0; i < comparison->finding_count; i++) {
        const struct comparison_finding *finding = &comparison->findings[i];
        if (finding->verdict != verdict)
            continue;
        const muster_error sentence = comparison_finding_text(comparison, finding);
        if (!json_object_get(summary, sentence.text))
            json_object_set_new_nocheck(summary, sentence.text, json_object());
        if (json_object_set_new_nocheck(json_object_get(summary, sentence.text),
                                        comparison_finding_subject(comparison, finding),
                                        json_null()) != 0) {
            json_decref(summary);
            return NULL;
        }
    }
    return summary;
}
