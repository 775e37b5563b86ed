/*
 * A hearing: one rank calls on all the others, takes a statement from each, and tells them the
 * outcome. It does without the root, whose process or path may be the very thing that has failed.
 *
 * Every rank listens at a root_port of its own, with a secret of its own. A caller is admitted as a
 * rank is to a root, is sent the statement as WIRE_CONTRIBUTION, and answers with WIRE_RESULT.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_DIRECT_QUERY_H
#define MUSTER_TRANSPORT_BOOTSTRAP_DIRECT_QUERY_H

#include "common/record/record.h"
#include "transport/bootstrap/wire_format.h"

struct direct_query;

/* `ids` are by rank, and have no port where a rank does not listen. Both must outlive it. */
struct direct_query *direct_query_open(const struct unique_id *ids,
                                       const struct local_settings *settings, int rank, int ranks,
                                       size_t reply_bytes);

/* Goes on without blocking. True once nothing is left to wait for. */
bool direct_query_progress(struct direct_query *query);

/* NULL if there is none yet. It lasts as long as the hearing. */
void *direct_query_reply(const struct direct_query *query, int rank);

/* What the call has shown so far. */
enum liveness direct_query_liveness(const struct direct_query *query, int rank);

/* Sends the outcome, unless it is NULL, to all who admitted the call. Accepts a NULL hearing. */
void direct_query_close(struct direct_query *query, const void *result, size_t bytes);

#endif
