/* Flight records: any bytes in any of their words must leave a diagnosis and trace chunks that are
 * safe. */
#include <stdlib.h>

#include "common/clock.h"
#include "common/record/record_file.h"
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

static struct record *records[RANKS];

static void make_valid(struct record *record, uint32_t rank)
{
    memset(record, 0, record_size(&(struct record_head){.ranks = RANKS}));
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
                                   offsetof(struct record, front.liveness),
                                   offsetof(struct record, totals),
                                   offsetof(struct record, messages),
                                   offsetof(struct record, timestamps),
                                   offsetof(struct record, calls),
                                   offsetof(struct record, failovers),
                                   offsetof(struct record, samples)};
    memcpy((char *)records[damage->rank % RANKS] + parts[damage->part % COUNT_OF(parts)] +
               damage->word * sizeof(uint64_t),
           damage->bytes, 1 + damage->width % sizeof damage->bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct snapshot snapshots[RANKS];
    static struct trace_chunk chunk;
    static struct record_rank_info rank_infos[RANKS];
    static struct evidence evidence = {RANKS, rank_infos, .stall_ns = STALL_NS};
    struct rank_pace paces[RANKS];
    struct nic_traffic logs[RANKS];
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        records[rank] = records[rank] ? records[rank] : record_allocate();
        make_valid(records[rank], rank);
    }
    for (size_t i = 0; i < size / sizeof(struct damage); i++)
        apply((const struct damage *)data + i);
    for (int rank = 0; rank < RANKS; rank++) {
        struct record *record = records[rank];
        for (struct record_call *call = record->calls; call <= &record->calls[CALLS]; call++)
            call->check = record_call_checksum(call);
        record_sanitize_front(&record->front);
        record_update_totals(record);
        rank_infos[rank] = record->front.head.rank_info;
        snapshot_take(&snapshots[rank], record);
        evidence.snapshots[rank] = &snapshots[rank];
        evidence.liveness[rank] = LIVENESS_RUNNING;
        paces[rank] = straggler_pace_of(record, CALLS);
        straggler_read_traffic(&logs[rank], record);
        trace_chunk_take(&chunk, record, &(struct trace_chunk_cursor){0});
    }
    diagnosis_add_reported_liveness(&evidence);
    struct diagnosis diagnosis;
    char text[DIAGNOSIS_TEXT_SIZE];
    diagnosis_make(&diagnosis, &evidence);
    diagnosis_write(&diagnosis, evidence.rank_infos, text);
    for (const char *letter = text; *letter; letter++)
        if (*letter != '\n' && (*letter < ' ' || *letter > '~'))
            abort();
    if (straggler_find_rank(paces, RANKS).rank >= RANKS ||
        straggler_find_link(logs, RANKS).nic.peer >= RANKS)
        abort();
    return 0;
}
