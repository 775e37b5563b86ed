/* Finding from records which ranks were running to the end. A postmortem asks the ranks instead. */
#ifndef MUSTER_TOOLS_ANALYZE_LIVENESS_H
#define MUSTER_TOOLS_ANALYZE_LIVENESS_H

#include "engine/diagnosis/diagnosis.h"

/* Fills in `liveness`. It looks at the processes of this host, too. */
void liveness_from_records(struct evidence *evidence);

/*
 * A stall shows only in the records of the ranks that wait. Marks the ranks without a snapshot,
 * unless the job can be seen to run now, or to have ended. `in_place` is as in struct record_index.
 */
void liveness_find_unknown(const struct evidence *evidence, bool in_place,
                           struct rank_set *unknown);

#endif
