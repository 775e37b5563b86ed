/*
 * A hearing: one rank calls on all the others, takes a statement from each, and tells them the
 * outcome. It does without the hub, whose process or path may be the very thing that has failed.
 *
 * Every rank listens at a hub_port of its own, with a token of its own. A caller is admitted as a
 * rank is to a hub, is sent the statement as WIRE_SHARE, and answers with WIRE_RESULT.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_DIRECT_QUERY_H
#define MUSTER_TRANSPORT_BOOTSTRAP_DIRECT_QUERY_H

#include "common/record/record.h"
#include "transport/bootstrap/protocol.h"

struct hearing;

/* `ids` are by rank, and have no port where a rank does not listen. Both must outlive it. */
struct hearing *hearing_open(const struct wire_id *ids, const struct local_settings *settings,
                             int rank, int ranks, size_t statement_bytes);

/* Goes on without blocking. True once nothing is left to wait for. */
bool hearing_advance(struct hearing *hearing);

/* NULL if there is none yet. It lasts as long as the hearing. */
void *hearing_statement(const struct hearing *hearing, int rank);

/* What the call has shown so far. */
enum presence hearing_presence(const struct hearing *hearing, int rank);

/* Sends the outcome, unless it is NULL, to all who admitted the call. Accepts a NULL hearing. */
void hearing_close(struct hearing *hearing, const void *outcome, size_t bytes);

#endif
