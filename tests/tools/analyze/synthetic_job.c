/* Synthetic flight records. */
#include "tests/tools/analyze/synthetic_job.h"

#include <criterion/criterion.h>
#include <limits.h>
#include <stdio.h>

#include "common/record/record_file.h"
#include "tests/support/temp_folder.h"

#define TIMEOUT_NS (60 * NS_PER_S)

static struct record_rank_info rank_info_of(const struct synthetic_job *job, int rank)
{
    struct record_rank_info rank_info = {.process = job->id * RECORD_MAX_RANKS + rank,
                                         .pid = 4700 + rank,
                                         .device = (int16_t)(rank % job->ranks_per_host),
                                         .job_rank = (uint16_t)rank};
    snprintf(rank_info.host, sizeof rank_info.host, "node%d", rank / job->ranks_per_host);
    return rank_info;
}

static void add_call(struct record *record, uint64_t number, bool finished)
{
    const uint64_t start = record->front.head.opened_ns + number * SYNTHETIC_CYCLE_NS;
    struct record_call call = {.number = number,
                               .collectives = number,
                               .history = number,
                               .bytes = 64 * MIB,
                               .operation = OPERATION_ALL_REDUCE,
                               .type = MUSTER_FLOAT,
                               .method = 1};
    call.check = record_call_checksum(&call);
    record->calls[number % TIMESTAMP_COUNT] = call;
    record->timestamps[number % TIMESTAMP_COUNT] =
        (struct timestamp){number, start, finished ? start + SYNTHETIC_CYCLE_NS - NS_PER_US : 0};
    record->front.calls = record->front.collectives = number;
}

static void fill(struct record *record, const struct synthetic_job *job, int rank)
{
    struct record_front *front = &record->front;
    const uint64_t ahead_ns = (uint64_t)(rank / job->ranks_per_host) * 1000 * NS_PER_S;
    memset(record, 0, sizeof *record);
    front->head = (struct record_head){RECORD_MAGIC,
                                       RECORD_VERSION,
                                       0,
                                       job->id,
                                       rank,
                                       job->ranks,
                                       TIMEOUT_NS,
                                       NS_PER_S + ahead_ns,
                                       1800000000 + job->id,
                                       ahead_ns,
                                       .rank_info = rank_info_of(job, rank)};
    front->head.bytes = (uint32_t)record_size(&front->head);
    memset(record->messages, 0, front->head.bytes - sizeof *record);
    front->methods[1] = (struct record_method){"ring"};
    for (int other = 0; other < job->ranks; other++)
        record_rank_infos(record)[other] = rank_info_of(job, other);
    for (uint64_t number = 1; number <= job->operations + job->stalled; number++)
        add_call(record, number, number <= job->operations);
    const uint64_t since = front->head.opened_ns + (job->operations + 1) * SYNTHETIC_CYCLE_NS;
    front->heartbeat.beat_ns = since + (job->stalled ? TIMEOUT_NS : 0);
    if (job->stalled)
        front->waits[0] = (struct record_wait){front->calls, since, front->heartbeat.beat_ns,
                                               .peer = (rank + job->ranks - 1) % job->ranks};
    if (job->frozen)
        front->failure =
            (struct record_failure){front->heartbeat.beat_ns, MUSTER_TIMEOUT, "time is up"};
}

void synthetic_record_write(const struct record *record)
{
    const struct record_head *head = &record->front.head;
    char name[128], path[PATH_MAX];
    snprintf(name, sizeof name, "records/%s/%llx-%u.flight", head->rank_info.host,
             (unsigned long long)head->job, head->rank);
    temp_folder_write(name, "");
    snprintf(path, sizeof path, "%s/%s", temp_folder_path(), name);
    FILE *file = fopen(path, "wb");
    cr_assert(file && fwrite(record, head->bytes, 1, file) == 1 && fclose(file) == 0);
}

void synthetic_job_write(const struct synthetic_job *job)
{
    struct record *record = record_allocate();
    cr_assert(record);
    for (int rank = 0; rank < job->ranks; rank++) {
        fill(record, job, rank);
        if (job->edit)
            job->edit(record, rank);
        synthetic_record_write(record);
    }
    free(record);
}
