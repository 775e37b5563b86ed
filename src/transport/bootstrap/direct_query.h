/*
 * One rank dials every other rank's monitor, takes a reply from each, and sends them a result. It
 * does without the bootstrap root, whose process or path may be what has failed. The processes of
 * muster analyze query each other in the same way.
 *
 * Each monitor has rank_sockets with a secret of its own. It admits the dialing rank as a root
 * would, sends its reply as WIRE_CONTRIBUTION, and receives the result as WIRE_RESULT.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_DIRECT_QUERY_H
#define MUSTER_TRANSPORT_BOOTSTRAP_DIRECT_QUERY_H

#include "common/record/record.h"
#include "transport/bootstrap/wire_format.h"

struct direct_query;

/*
 * `ids` are by rank, and have no port where a rank is not to be asked. Both pointers are kept. Each
 * rank but that of `hello` gets that hello, and may reply with up to `reply_limit` bytes.
 */
struct direct_query *direct_query_open(const struct unique_id *ids,
                                       const struct local_settings *settings,
                                       const struct wire_hello *hello, size_t reply_limit);

/* Goes on without blocking. True once nothing is left to wait for. */
bool direct_query_progress(struct direct_query *query);

/* NULL if there is none yet. It lasts as long as the query, unless the caller takes its payload. */
struct wire_reader *direct_query_reply(struct direct_query *query, int rank);

int direct_query_reply_count(const struct direct_query *query);

/* What the connection to that rank has shown so far. */
enum liveness direct_query_liveness(const struct direct_query *query, int rank);

/* Sends the result, unless it is NULL, to all ranks that were reached. Accepts a NULL query. */
void direct_query_close(struct direct_query *query, const void *result, size_t bytes);

#endif
