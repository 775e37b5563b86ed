/*
 * Flight records: any bytes in any of their words must leave the analysis of their job, and their
 * trace chunks, safe.
 */
#include <stdlib.h>

#include "engine/flight/trace_chunk.h"
#include "tools/analyze/job_analysis.h"

/* The ranks have two communicators. */
enum { RANKS = 3, RECORDS = 2 * RANKS, CALLS = 20 };

/* The input is a list of these, so that little of it makes large changes to a stalled job. */
struct damage {
    uint8_t rank;
    uint8_t part;
    uint8_t word;
    uint8_t width;
    uint8_t bytes[8];
};

static struct record *records[RECORDS];

static void make_valid(struct record *record, uint32_t index, bool from_nccl)
{
    const uint32_t rank = index % RANKS;
    memset(record, 0, record_size(&(struct record_head){.ranks = RANKS}));
    record->front.head =
        (struct record_head){.job = index / RANKS,
                             .rank = rank,
                             .ranks = RANKS,
                             .timeout_ns = NS_PER_S,
                             .rank_info = {.process = rank, .pid = 1, .job_rank = (uint16_t)rank},
                             .flags = from_nccl ? RECORD_FROM_NCCL : 0};
    record->front.calls = record->front.collectives = CALLS;
    record->front.heartbeat.beat_ns = NS_PER_S;
    record->front.waits[0] = (struct record_wait){CALLS, 1, NS_PER_S, .peer = (rank + 1) % RANKS};
    for (uint64_t number = 1; number <= CALLS; number++) {
        record->calls[number] = (struct record_call){number, number, number, .bytes = 8};
        record->timestamps[number] =
            (struct timestamp){number, 10 * number, number < CALLS ? 10 * number + 5 : 0};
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
    memcpy((char *)records[damage->rank % RECORDS] + parts[damage->part % COUNT_OF(parts)] +
               damage->word * sizeof(uint64_t),
           damage->bytes, 1 + damage->width % sizeof damage->bytes);
}

static void add_record(struct record_index *index, struct record *record)
{
    static struct trace_chunk chunk;
    const struct record_extent whole = {true, true, true, .is_whole = true};
    for (struct record_call *call = record->calls; call <= &record->calls[CALLS]; call++)
        call->check = record_call_checksum(call);
    record_sanitize_front(&record->front);
    trace_chunk_take(&chunk, record, &(struct trace_chunk_cursor){0});
    struct record_digest *digest = record_digest_make(record, &whole, &(struct record_state){0});
    if (!digest || !record_digest_sanitize(digest, record_digest_size(digest)) ||
        record_index_add(index, digest, false, NULL) != MUSTER_OK)
        abort();
}

static void check_comm(const struct comm_analysis *comm)
{
    char text[DIAGNOSIS_TEXT_SIZE];
    diagnosis_write(&comm->diagnosis, comm->rank_infos, text);
    for (const char *letter = text; *letter; letter++)
        if (*letter != '\n' && (*letter < ' ' || *letter > '~'))
            abort();
    if (comm->late_rank.rank >= RANKS || comm->slow_link.nic.peer >= RANKS)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct record_index index = {0};
    for (uint32_t i = 0; i < RECORDS; i++) {
        records[i] = records[i] ? records[i] : record_allocate();
        make_valid(records[i], i, size % 2);
    }
    for (size_t i = 0; i < size / sizeof(struct damage); i++)
        apply((const struct damage *)data + i);
    for (int i = 0; i < RECORDS; i++)
        add_record(&index, records[i]);
    if (record_index_group(&index, NULL) != MUSTER_OK)
        abort();
    struct job_analysis analysis = {.records = {&index, .number = index.comms->job}};
    if (job_analysis_make(&analysis, NULL) != MUSTER_OK || analysis.shown_count < 1)
        abort();
    for (int i = 0;
         i < analysis.shown_count && job_analysis_select(&analysis, i, NULL) == MUSTER_OK; i++)
        check_comm(analysis.comm);
    job_analysis_free(&analysis);
    for (int i = 0; i < index.count; i++)
        free(index.records[i].digest);
    record_index_free(&index);
    return 0;
}
