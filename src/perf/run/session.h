/* A rank's session with its backend. */
#ifndef MUSTER_PERF_RUN_SESSION_H
#define MUSTER_PERF_RUN_SESSION_H

#include "perf/rank.h"

/* All ranks call it, before their first session. */
muster_status session_load_kernels(struct rank *rank);

/* The first fields of a session for the rank's group. */
struct session session_describe(struct rank *rank);

/* Makes the rank's session, and connects it unless `ids` is NULL. */
muster_status session_open(struct rank *rank, const struct session *description,
                           const muster_id *ids);

/* Sets the session that another thread may inspect or interrupt; NULL for none. */
void session_publish(struct rank *rank, struct session *session);

/* All ranks call it, even without a session. A failed link of any rank fails their summaries. */
muster_status session_check_links(struct rank *rank);

#endif
