/* Taking a testimony from a flight record, and reading it. */
#include "engine/diagnosis/snapshot.h"

/* A wait is last seen at most this long after its end. */
#define SIGHT_NS (200 * NS_PER_MS)

enum { DEEDS_AHEAD = 16 };

const struct record_wait *testimony_wait(const struct testimony *testimony, int channel)
{
    const struct record_front *front = &testimony->front;
    const struct record_wait *wait = &front->waits[channel];
    const uint64_t end = front->failure.at_ns ? front->failure.at_ns : front->pulse.beat_ns;
    const bool lasts = wait->expired || wait->mismatch || wait->seen_ns + WAIT_STALE_NS >= end;
    return wait->number && lasts ? wait : NULL;
}

const struct record_wait *testimony_longest_wait(const struct testimony *testimony)
{
    const struct record_wait *longest = NULL;
    for (int channel = 0; channel < MAX_CHANNELS; channel++) {
        const struct record_wait *wait = testimony_wait(testimony, channel);
        if (wait && (!longest || wait_length(wait) > wait_length(longest)))
            longest = wait;
    }
    return longest;
}

/* The operation that it waits in, or else the last that has ended. */
static uint64_t find_place(const struct testimony *testimony, const struct record *record)
{
    const struct record_wait *wait = testimony_longest_wait(testimony);
    if (wait)
        return wait->number;
    uint64_t number = testimony->front.calls;
    for (struct deed deed; record_deed(record, number, &deed) && !deed.end_ns;)
        number--;
    return number;
}

/* One block's end is an operation's, so a wait that was seen well after that still lasts. */
static void drop_ended_waits(struct record_front *front, const struct record *record)
{
    for (struct record_wait *wait = front->waits; wait < front->waits + MAX_CHANNELS; wait++) {
        struct deed deed;
        if (!wait->number || wait->expired || wait->mismatch)
            continue;
        const bool ended = record_deed(record, wait->number, &deed) && deed.end_ns &&
                           deed.end_ns + SIGHT_NS >= wait->seen_ns;
        if (ended ||
            record_word(&record->timestamps[wait->number % TIMESTAMP_COUNT].number) > wait->number)
            *wait = (struct record_wait){0};
    }
}

void testimony_take(struct testimony *testimony, const struct record *record)
{
    memset(testimony, 0, sizeof *testimony);
    RECORD_GET(testimony->front, record->front);
    drop_ended_waits(&testimony->front, record);
    const uint64_t last =
        size_min(testimony->front.calls, find_place(testimony, record) + DEEDS_AHEAD);
    for (uint64_t back = size_min(last, TESTIMONY_DEEDS); back-- > 0;)
        testimony->deed_count +=
            record_deed(record, last - back, &testimony->deeds[testimony->deed_count]);
}

bool testimony_tidy(struct testimony *testimony, uint32_t rank, uint32_t ranks)
{
    if (testimony->front.head.rank != rank || testimony->front.head.ranks != ranks ||
        testimony->deed_count > TESTIMONY_DEEDS)
        return false;
    record_tidy_front(&testimony->front);
    for (uint32_t i = 0; i < testimony->deed_count; i++)
        if (!record_call_is_whole(&testimony->deeds[i].call))
            return false;
    return true;
}

const struct deed *testimony_deed(const struct testimony *testimony, uint64_t number)
{
    for (uint32_t i = 0; i < testimony->deed_count; i++)
        if (testimony->deeds[i].call.number == number)
            return &testimony->deeds[i];
    return NULL;
}

const struct deed *testimony_unfinished(const struct testimony *testimony)
{
    const struct deed *first = NULL;
    for (uint32_t i = testimony->deed_count; i-- > 0 && !testimony->deeds[i].end_ns;)
        first = &testimony->deeds[i];
    return first;
}

const struct deed *testimony_last(const struct testimony *testimony)
{
    return testimony->deed_count ? &testimony->deeds[testimony->deed_count - 1] : NULL;
}
