/* What a postmortem learns by asking, worked out from files: which ranks were there to the end. */
#ifndef MUSTER_TOOLS_ANALYZE_LIVENESS_H
#define MUSTER_TOOLS_ANALYZE_LIVENESS_H

#include "engine/diagnosis/diagnosis.h"

/* Fills in the presences. It looks at the processes of this host, too. */
void liveness_from_records(struct evidence *evidence);

/*
 * A stall shows only in the records of the ranks that wait. Marks the ranks without a snapshot,
 * unless the job can be seen to run now, or to have ended. `in_place` is as in struct record_index.
 */
void liveness_find_unknown(const struct evidence *evidence, bool in_place,
                           struct rank_set *unknown);

#endif
