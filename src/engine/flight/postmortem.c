/* Coordinating a postmortem. */
#include "engine/flight/postmortem.h"

/* The coordinator polls every millisecond unless its machine is busy. */
#define LATE_POLL_NS (100 * NS_PER_MS)

struct postmortem_clock postmortem_clock_start(uint64_t now)
{
    return (struct postmortem_clock){now, now, now + POSTMORTEM_NS, 0};
}

void postmortem_clock_update(struct postmortem_clock *clock, uint64_t now, int answers)
{
    /* The other ranks have probably lost that time too, and may lose as much again. */
    if (now - clock->polled_at > LATE_POLL_NS)
        clock->deadline += 2 * (now - clock->polled_at);
    /* A silent rank gets twice as long as the slowest answer took, and half the usual time more. */
    if (answers > clock->answers)
        clock->deadline =
            size_max(clock->deadline, now + (now - clock->opened_at) + POSTMORTEM_NS / 2);
    clock->polled_at = now;
    clock->answers = answers;
}

bool postmortem_open(struct postmortem *postmortem, const struct record *record,
                     struct snapshot *own, const struct unique_id *ids,
                     const struct local_settings *settings)
{
    const struct record_head *head = &record->front.head;
    const struct wire_hello hello = {.rank = head->rank, .ranks = head->ranks};
    *postmortem = (struct postmortem){direct_query_open(ids, settings, &hello, sizeof *own),
                                      postmortem_clock_start(clock_now()), record, own};
    return postmortem->query != NULL;
}

void postmortem_close(struct postmortem *postmortem)
{
    direct_query_close(postmortem->query, NULL, 0);
    postmortem->query = NULL;
}

static struct snapshot *answer_of(const struct postmortem *postmortem, int rank)
{
    const struct wire_reader *reply = direct_query_reply(postmortem->query, rank);
    return reply && reply->header.length == sizeof(struct snapshot) ? (void *)reply->payload : NULL;
}

static bool has_lower_coordinator(const struct postmortem *postmortem)
{
    for (int rank = 0; rank < (int)postmortem->own->front.head.rank; rank++) {
        const struct snapshot *other = answer_of(postmortem, rank);
        if (other && other->is_coordinator)
            return true;
    }
    return false;
}

static uint64_t last_deadline(const struct postmortem *postmortem)
{
    return postmortem->clock.opened_at + postmortem_longest_ns(postmortem->own->front.head.ranks);
}

static enum liveness liveness_of(const struct postmortem *postmortem, int rank)
{
    const enum liveness liveness = direct_query_liveness(postmortem->query, rank);
    const bool cut_short = postmortem->clock.deadline > last_deadline(postmortem);
    return cut_short && liveness == LIVENESS_SILENT ? LIVENESS_UNKNOWN : liveness;
}

static void gather_evidence(const struct postmortem *postmortem, struct evidence *evidence)
{
    const struct record_head *head = &postmortem->own->front.head;
    *evidence = (struct evidence){.ranks = (int)head->ranks,
                                  .rank_infos = record_rank_infos(postmortem->record),
                                  .stall_ns = STALL_NS};
    for (int rank = 0; rank < evidence->ranks; rank++) {
        struct snapshot *answer = answer_of(postmortem, rank);
        evidence->liveness[rank] = liveness_of(postmortem, rank);
        if (answer && snapshot_sanitize(answer, rank, head->ranks))
            evidence->snapshots[rank] = answer;
    }
    evidence->snapshots[head->rank] = postmortem->own;
    evidence->liveness[head->rank] = LIVENESS_RUNNING;
    diagnosis_add_reported_liveness(evidence);
}

static void conclude(struct postmortem *postmortem, struct postmortem_result *result)
{
    struct evidence evidence;
    struct diagnosis diagnosis;
    gather_evidence(postmortem, &evidence);
    diagnosis_make(&diagnosis, &evidence);
    *result = (struct postmortem_result){.coordinator = postmortem->own->front.head.rank};
    record_pack_liveness(result->liveness, evidence.liveness, (uint32_t)evidence.ranks);
    memcpy(result->failure, postmortem->own->front.failure.text, sizeof result->failure);
    diagnosis_write(&diagnosis, evidence.rank_infos, result->diagnosis);
    result->cause_count = (uint32_t)diagnosis_to_facts(&diagnosis, &evidence, result->causes);
    direct_query_close(postmortem->query, result,
                       (size_t)((char *)&result->causes[result->cause_count] - (char *)result));
    postmortem->query = NULL;
}

enum postmortem_state postmortem_advance(struct postmortem *postmortem,
                                         struct postmortem_result *result)
{
    /* Read before the last poll, which then shows all answers that came by the deadline. */
    const uint64_t before = clock_now();
    const bool over = direct_query_progress(postmortem->query);
    struct postmortem_clock *clock = &postmortem->clock;
    postmortem_clock_update(clock, clock_now(), direct_query_reply_count(postmortem->query));
    const bool late = before >= size_min(clock->deadline, last_deadline(postmortem));
    if (has_lower_coordinator(postmortem)) {
        postmortem_close(postmortem);
        return POSTMORTEM_YIELDED;
    }
    if (!over && !late)
        return POSTMORTEM_RUNNING;
    conclude(postmortem, result);
    return POSTMORTEM_CONCLUDED;
}
