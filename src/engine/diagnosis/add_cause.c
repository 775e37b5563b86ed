/* Adding a cause to a diagnosis. */
#include "engine/diagnosis/diagnosis_internal.h"

#include "common/format.h"

struct cause *diagnosis_add_cause(struct diagnosis_ctx *ctx, unsigned kinds,
                                  const struct rank_set *ranks, const char *format, ...)
{
    struct diagnosis *diagnosis = ctx->diagnosis;
    if (rank_set_first(ranks) < 0)
        return NULL;
    if (diagnosis->cause_count == MAX_CAUSES) {
        diagnosis->causes_left_out++;
        diagnosis->rest.kinds |= kinds & ~RANK_UNCERTAIN;
        for (int rank = 0; rank < ctx->evidence->ranks; rank++)
            diagnosis->rest.ranks.has[rank] |= ranks->has[rank];
        return NULL;
    }
    struct cause *cause = &diagnosis->causes[diagnosis->cause_count++];
    cause->kinds = kinds & ~RANK_UNCERTAIN;
    cause->in_doubt = (kinds & (kinds - 1)) != 0 || kinds == KIND(UNKNOWN);
    cause->weight = kinds & (KIND(DIED) | KIND(FROZEN) | KIND(LINK) | KIND(MISMATCH)) ? WEIGHT_LOST
                                                                                      : WEIGHT_IDLE;
    cause->ranks = *ranks;
    cause->peer = -1;
    FORMAT_INTO(cause->text, format);
    return cause;
}
