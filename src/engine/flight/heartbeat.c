/* Updating the heartbeat and the waits of a flight record. */
#include "engine/flight/heartbeat.h"

#include "common/exec/executor_status.h"
#include "common/host.h"
#include "engine/flight/registry.h"

/* The shortest gap in the heartbeat that counts, and for how long a gap may explain a failure. */
#define MIN_GAP_NS NS_PER_S
#define GAP_MEMORY_NS (2 * NS_PER_S)

static void beat(struct heartbeat *heartbeat, uint64_t now)
{
    struct record_heartbeat *recorded = &heartbeat->record->front.heartbeat;
    if (recorded->beat_ns && now - recorded->beat_ns >= MIN_GAP_NS) {
        RECORD_PUT(recorded->paused_ns, now - recorded->beat_ns);
        heartbeat->resumed_at = now;
    } else if (now - heartbeat->resumed_at > GAP_MEMORY_NS) {
        RECORD_PUT(recorded->paused_ns, 0);
    }
    RECORD_PUT(recorded->beat_ns, now);
    RECORD_PUT(recorded->awaited_elsewhere, registry_awaited(heartbeat->record, now));
}

static uint64_t bits(uint64_t word, int from, int to)
{
    return word >> from & ((UINT64_C(1) << (to - from)) - 1);
}

static struct record_wait unpack_wait(struct long_wait published, uint64_t now)
{
    const uint64_t waited_ns = published.detail >> WAIT_TIME << WAIT_UNIT;
    return (struct record_wait){.number = published.number,
                                .since_ns = now - size_min(waited_ns, now),
                                .seen_ns = now,
                                .step = bits(published.detail, WAIT_STEP, WAIT_TIME),
                                .peer = bits(published.detail, 0, WAIT_AWAITED),
                                .operation = bits(published.detail, WAIT_OPERATION, WAIT_STEP),
                                .awaited = bits(published.detail, WAIT_AWAITED, WAIT_OPERATION)};
}

/* A GPU's wait lasts while it is renewed, and a thread's wait until it is withdrawn. */
static void copy_waits(struct heartbeat *heartbeat, uint64_t now)
{
    struct record_front *front = &heartbeat->record->front;
    for (int channel = 0; channel < MAX_CHANNELS; channel++) {
        struct long_wait published;
        RECORD_GET(published, heartbeat->exec_status->waits[channel]);
        if (memcmp(&published, &heartbeat->seen[channel], sizeof published) != 0)
            RECORD_PUT(front->waits[channel], published.number && published.detail
                                                  ? unpack_wait(published, now)
                                                  : (struct record_wait){0});
        else if (front->head.rank_info.device == MUSTER_HOST && front->waits[channel].number)
            RECORD_PUT(front->waits[channel].seen_ns, now);
        heartbeat->seen[channel] = published;
    }
}

void heartbeat_update(struct heartbeat *heartbeat, uint64_t now)
{
    beat(heartbeat, now);
    copy_waits(heartbeat, now);
    registry_note_waits(heartbeat->record, now);
}

static void add_stall(struct record_front *front, const struct stall *stall, uint64_t now)
{
    const uint64_t waited_ns = stall->mismatch ? 0 : front->head.timeout_ns;
    RECORD_PUT(front->waits[stall->channel % MAX_CHANNELS],
               (struct record_wait){.number = stall->number,
                                    .since_ns = now - size_min(waited_ns, now),
                                    .seen_ns = now,
                                    .step = (uint16_t)stall->step,
                                    .peer = stall->peer,
                                    .operation = stall->operation,
                                    .awaited = stall->awaited,
                                    .expired = !stall->mismatch,
                                    .mismatch = stall->mismatch});
}

/* What /proc shows of a rank's process, if that is stopped or gone. */
static enum liveness find_liveness(const struct record_rank_info *rank_info)
{
    const enum process_state state = host_process_state(rank_info->pid, rank_info->process);
    if (state == PROCESS_GONE)
        return LIVENESS_GONE;
    return state == PROCESS_STOPPED ? LIVENESS_STOPPED : LIVENESS_UNKNOWN;
}

void heartbeat_finish(struct heartbeat *heartbeat)
{
    struct record *record = heartbeat->record;
    const struct record_head *head = &record->front.head;
    const uint64_t failed_at = record_word(&record->front.failure.at_ns);
    beat(heartbeat, clock_now());
    copy_waits(heartbeat, failed_at);
    /* The link self-tests have no operation numbers, and their stalls may still be withdrawn. */
    const struct stall *stall =
        record_word(&record->front.calls) ? executor_status_stall(heartbeat->exec_status) : NULL;
    if (stall)
        add_stall(&record->front, stall, failed_at);
    registry_note_waits(record, clock_now());

    uint8_t liveness[PLAN_MAX_RANKS] = {0};
    for (uint32_t rank = 0; rank < head->ranks; rank++)
        if (record->rank_infos[rank].pid_namespace == head->rank_info.pid_namespace &&
            record->rank_infos[rank].process != head->rank_info.process)
            liveness[rank] = find_liveness(&record->rank_infos[rank]);
    record_put(record->front.liveness, liveness, sizeof liveness);
}
