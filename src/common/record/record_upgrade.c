/* Converting flight records of version 1. */
#include "common/record/record_upgrade.h"

enum { HEARTBEAT_V1_BYTES = offsetof(struct record_heartbeat, closed_ns) };

struct record_start_v1 {
    char head[RECORD_V1_HEAD_BYTES];
    struct record_failure failure;
    char heartbeat[HEARTBEAT_V1_BYTES];
};

struct record_v1 {
    struct record_start_v1 start;
    uint64_t calls_made;
    uint64_t collectives;
    struct record_wait waits[MAX_CHANNELS];
    struct record_network network;
    struct record_method methods[RECORD_METHODS];
    uint8_t liveness[RECORD_V1_MAX_RANKS];
    struct record_messages messages[RECORD_V1_MAX_RANKS];
    struct record_rank_info rank_infos[RECORD_V1_MAX_RANKS];
    struct timestamp timestamps[TIMESTAMP_COUNT];
    struct record_call calls[TIMESTAMP_COUNT];
    struct failover failovers[RECORD_FAILOVERS];
    struct record_sample samples[RECORD_SAMPLES];
};

_Static_assert(sizeof(struct record_v1) == RECORD_V1_BYTES, "its parts keep their layouts");

void record_upgrade_start(struct record_front *front)
{
    struct record_start_v1 old;
    memcpy(&old, front, sizeof old);
    memset(front, 0, offsetof(struct record_front, calls));
    memcpy(&front->head, old.head, sizeof old.head);
    front->failure = old.failure;
    memcpy(&front->heartbeat, old.heartbeat, sizeof old.heartbeat);
}

struct record_extent record_upgrade(struct record *record, const void *old, size_t bytes)
{
    const struct record_v1 *from = old;
    struct record_front *front = &record->front;
    const size_t ranks = front->head.ranks;
    front->calls = from->calls_made;
    front->collectives = from->collectives;
    memcpy(front->waits, from->waits, sizeof front->waits);
    front->network = from->network;
    memcpy(front->methods, from->methods, sizeof front->methods);
    record_pack_liveness(front->liveness, from->liveness, front->head.ranks);
    memcpy(record->timestamps, from->timestamps, sizeof record->timestamps);
    memcpy(record->calls, from->calls, sizeof record->calls);
    memcpy(record->failovers, from->failovers, sizeof record->failovers);
    memcpy(record->samples, from->samples, sizeof record->samples);
    memcpy(record->messages, from->messages, ranks * sizeof *from->messages);
    memcpy(record_rank_infos(record), from->rank_infos, ranks * sizeof *from->rank_infos);
    const size_t table_bytes = bytes - size_min(bytes, offsetof(struct record_v1, rank_infos));
    return (struct record_extent){
        .has_waits = bytes >= offsetof(struct record_v1, network),
        .has_network = bytes >= offsetof(struct record_v1, methods),
        .has_calls = bytes >= offsetof(struct record_v1, calls) + record_used_call_bytes(front),
        .is_whole = bytes == sizeof *from,
        .rank_infos = (uint32_t)size_min(table_bytes / sizeof *from->rank_infos, ranks)};
}
