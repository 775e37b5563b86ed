/* Flight records: any bytes in any of their words must leave a diagnosis and excerpts that are
 * safe. */
#include <stdlib.h>

#include "common/clock.h"
#include "engine/diagnosis/diagnosis.h"
#include "engine/diagnosis/straggler.h"
#include "engine/flight/trace_chunk.h"

enum { RANKS = 3, CALLS = 12 };

/* The input is a list of these, so that little of it makes large changes to a stalled job. */
struct damage {
    uint8_t rank;
    uint8_t part;
    uint8_t word;
    uint8_t width;
    uint8_t bytes[8];
};

static struct record records[RANKS];

static void make_sound(struct record *record, uint32_t rank)
{
    memset(record, 0, sizeof *record);
    record->front.head = (struct record_head){.rank = rank, .ranks = RANKS, .timeout_ns = NS_PER_S};
    record->front.calls = record->front.collectives = CALLS;
    record->front.waits[0] = (struct record_wait){CALLS, 1, NS_PER_S, .peer = (rank + 1) % RANKS};
    for (uint64_t number = 1; number <= CALLS; number++) {
        record->calls[number] = (struct record_call){number, number, number, .bytes = 8};
        record->timestamps[number] = (struct timestamp){number, 10 * number, 10 * number + 5};
    }
}

static void apply(const struct damage *damage)
{
    static const size_t parts[] = {offsetof(struct record, front.head.timeout_ns),
                                   offsetof(struct record, front.network),
                                   offsetof(struct record, front.network.nics),
                                   offsetof(struct record, front.methods),
                                   offsetof(struct record, front.messages),
                                   offsetof(struct record, seats),
                                   offsetof(struct record, timestamps),
                                   offsetof(struct record, calls),
                                   offsetof(struct record, failovers),
                                   offsetof(struct record, samples)};
    memcpy((char *)&records[damage->rank % RANKS] + parts[damage->part % COUNT_OF(parts)] +
               damage->word * sizeof(uint64_t),
           damage->bytes, 1 + damage->width % sizeof damage->bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct testimony testimonies[RANKS];
    static struct excerpt excerpt;
    struct evidence evidence = {.ranks = RANKS, .seats = records[0].seats};
    struct pace paces[RANKS];
    struct traffic_log logs[RANKS];
    for (uint32_t rank = 0; rank < RANKS; rank++)
        make_sound(&records[rank], rank);
    for (size_t i = 0; i < size / sizeof(struct damage); i++)
        apply((const struct damage *)data + i);
    for (int rank = 0; rank < RANKS; rank++) {
        struct record *record = &records[rank];
        for (struct record_call *call = record->calls; call <= &record->calls[CALLS]; call++)
            call->check = record_call_check(call);
        record_tidy(record);
        testimony_take(&testimonies[rank], record);
        evidence.testimonies[rank] = &testimonies[rank];
        evidence.presences[rank] = PRESENCE_ANSWERS;
        paces[rank] = pace_of(record, CALLS);
        traffic_log_of(&logs[rank], record);
        excerpt_take(&excerpt, record, &(struct excerpt_cursor){0});
    }
    evidence_add_findings(&evidence);
    struct diagnosis diagnosis;
    char text[DIAGNOSIS_TEXT_SIZE];
    diagnosis_make(&diagnosis, &evidence);
    diagnosis_write(&diagnosis, evidence.seats, text);
    for (const char *letter = text; *letter; letter++)
        if (*letter != '\n' && (*letter < ' ' || *letter > '~'))
            abort();
    if (straggler_find_rank(paces, RANKS).rank >= RANKS ||
        straggler_find_link(logs, RANKS).nic.peer >= RANKS)
        abort();
    return 0;
}
