/* Keeping up the pulse and the waits of a flight record. */
#include "engine/flight/heartbeat.h"

#include "common/exec/executor_status.h"
#include "common/host.h"
#include "engine/flight/registry.h"

/* A gap in the pulse that counts, and for how long it may explain a failure. */
#define LEAST_GAP_NS NS_PER_S
#define GAP_MEMORY_NS (2 * NS_PER_S)

static void beat(struct lookout *lookout, uint64_t now)
{
    struct record_pulse *pulse = &lookout->record->front.pulse;
    if (pulse->beat_ns && now - pulse->beat_ns >= LEAST_GAP_NS) {
        RECORD_PUT(pulse->paused_ns, now - pulse->beat_ns);
        lookout->resumed_at = now;
    } else if (now - lookout->resumed_at > GAP_MEMORY_NS) {
        RECORD_PUT(pulse->paused_ns, 0);
    }
    RECORD_PUT(pulse->beat_ns, now);
    RECORD_PUT(pulse->elsewhere, household_awaited(lookout->record, now));
}

static uint64_t bits(uint64_t word, int from, int to)
{
    return word >> from & ((UINT64_C(1) << (to - from)) - 1);
}

static struct record_wait unpack_wait(struct long_wait shown, uint64_t now)
{
    const uint64_t waited_ns = shown.detail >> WAIT_TIME << WAIT_UNIT;
    return (struct record_wait){.number = shown.number,
                                .since_ns = now - size_min(waited_ns, now),
                                .seen_ns = now,
                                .step = bits(shown.detail, WAIT_STEP, WAIT_TIME),
                                .peer = bits(shown.detail, 0, WAIT_AWAITED),
                                .operation = bits(shown.detail, WAIT_OPERATION, WAIT_STEP),
                                .awaited = bits(shown.detail, WAIT_AWAITED, WAIT_OPERATION)};
}

/* A GPU's wait lasts while it is renewed, and a thread's until it is withdrawn. */
static void copy_waits(struct lookout *lookout, uint64_t now)
{
    struct record_front *front = &lookout->record->front;
    for (int channel = 0; channel < MAX_CHANNELS; channel++) {
        struct long_wait shown;
        RECORD_GET(shown, lookout->exec_status->waits[channel]);
        if (memcmp(&shown, &lookout->seen[channel], sizeof shown) != 0)
            RECORD_PUT(front->waits[channel], shown.number && shown.detail
                                                  ? unpack_wait(shown, now)
                                                  : (struct record_wait){0});
        else if (front->head.seat.device == MUSTER_HOST && front->waits[channel].number)
            RECORD_PUT(front->waits[channel].seen_ns, now);
        lookout->seen[channel] = shown;
    }
}

void lookout_look(struct lookout *lookout, uint64_t now)
{
    beat(lookout, now);
    copy_waits(lookout, now);
    household_note_waits(lookout->record, now);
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
static enum presence find_presence(const struct record_seat *seat)
{
    const enum process_state state = host_process_state(seat->pid, seat->process);
    if (state == PROCESS_GONE)
        return PRESENCE_GONE;
    return state == PROCESS_STOPPED ? PRESENCE_STOPPED : PRESENCE_UNKNOWN;
}

void lookout_finish(struct lookout *lookout)
{
    struct record *record = lookout->record;
    const struct record_head *head = &record->front.head;
    const uint64_t failed_at = record_word(&record->front.failure.at_ns);
    beat(lookout, clock_now());
    copy_waits(lookout, failed_at);
    /* The tests of links have no numbers, and their stalls may yet be withdrawn. */
    const struct stall *stall =
        record_word(&record->front.calls) ? executor_status_stall(lookout->exec_status) : NULL;
    if (stall)
        add_stall(&record->front, stall, failed_at);
    household_note_waits(record, clock_now());

    uint8_t presences[PLAN_MAX_RANKS] = {0};
    for (uint32_t rank = 0; rank < head->ranks; rank++)
        if (record->seats[rank].space == head->seat.space &&
            record->seats[rank].process != head->seat.process)
            presences[rank] = find_presence(&record->seats[rank]);
    record_put(record->front.presences, presences, sizeof presences);
}
