/* What an inquest learns by asking, worked out from files: which ranks were there to the end. */
#ifndef MUSTER_TOOLS_ANALYZE_ROLL_CALL_H
#define MUSTER_TOOLS_ANALYZE_ROLL_CALL_H

#include "engine/flight/diagnosis.h"

/* Fills in the presences. It looks at the processes of this host, too. */
void roll_call(struct evidence *evidence);

#endif
