/* Presiding over an inquest. */
#include "engine/flight/postmortem.h"

#include "transport/bootstrap/bootstrap.h"

_Static_assert(sizeof(struct ruling) <= BOOTSTRAP_MAX_BYTES, "a hub_port takes it");

/* The presider looks every millisecond unless its machine is busy. */
#define LATE_LOOK_NS (100 * NS_PER_MS)

struct inquest_clock inquest_clock_start(uint64_t now)
{
    return (struct inquest_clock){now, now, now + INQUEST_NS, 0};
}

void inquest_clock_look(struct inquest_clock *clock, uint64_t now, int answers)
{
    /* The other ranks have probably lost that time too, and may lose as much again. */
    if (now - clock->looked_at > LATE_LOOK_NS)
        clock->deadline += 2 * (now - clock->looked_at);
    /* A silent rank gets twice as long as the slowest answer took, and half the usual time more. */
    if (answers > clock->answers)
        clock->deadline =
            size_max(clock->deadline, now + (now - clock->opened_at) + INQUEST_NS / 2);
    clock->looked_at = now;
    clock->answers = answers;
}

bool inquest_open(struct inquest *inquest, const struct record *record, const struct testimony *own,
                  const struct unique_id *ids, const struct local_settings *settings)
{
    const struct record_head *head = &record->front.head;
    *inquest = (struct inquest){direct_query_open(ids, settings, (int)head->rank, (int)head->ranks,
                                                  sizeof(struct testimony)),
                                inquest_clock_start(clock_now()), record, own};
    return inquest->hearing != NULL;
}

void inquest_close(struct inquest *inquest)
{
    direct_query_close(inquest->hearing, NULL, 0);
    inquest->hearing = NULL;
}

static bool has_lower_rival(const struct inquest *inquest)
{
    for (int rank = 0; rank < (int)inquest->own->front.head.rank; rank++) {
        const struct testimony *other = direct_query_reply(inquest->hearing, rank);
        if (other && other->presides)
            return true;
    }
    return false;
}

static int count_answers(const struct inquest *inquest)
{
    int answers = 0;
    for (int rank = 0; rank < (int)inquest->own->front.head.ranks; rank++)
        answers += direct_query_reply(inquest->hearing, rank) != NULL;
    return answers;
}

static enum presence presence_of(const struct inquest *inquest, int rank)
{
    const enum presence presence = direct_query_liveness(inquest->hearing, rank);
    const bool cut_short = inquest->clock.deadline > inquest->clock.opened_at + LONGEST_INQUEST_NS;
    return cut_short && presence == PRESENCE_SILENT ? PRESENCE_UNKNOWN : presence;
}

static void pool(const struct inquest *inquest, struct evidence *evidence)
{
    const struct record_head *head = &inquest->own->front.head;
    *evidence = (struct evidence){.ranks = (int)head->ranks, .seats = inquest->record->seats};
    for (int rank = 0; rank < evidence->ranks; rank++) {
        struct testimony *heard = direct_query_reply(inquest->hearing, rank);
        evidence->presences[rank] = presence_of(inquest, rank);
        if (heard && testimony_tidy(heard, rank, head->ranks))
            evidence->testimonies[rank] = heard;
    }
    evidence->testimonies[head->rank] = inquest->own;
    evidence->presences[head->rank] = PRESENCE_ANSWERS;
    evidence_add_findings(evidence);
}

static void conclude(struct inquest *inquest, struct ruling *ruling)
{
    struct evidence evidence;
    struct diagnosis diagnosis;
    pool(inquest, &evidence);
    diagnosis_make(&diagnosis, &evidence);
    *ruling = (struct ruling){.presider = inquest->own->front.head.rank};
    memcpy(ruling->presences, evidence.presences, sizeof ruling->presences);
    memcpy(ruling->failure, inquest->own->front.failure.text, sizeof ruling->failure);
    diagnosis_write(&diagnosis, evidence.seats, ruling->diagnosis);
    ruling->cause_count = (uint32_t)diagnosis_record(&diagnosis, &evidence, ruling->causes);
    direct_query_close(inquest->hearing, ruling, sizeof *ruling);
    inquest->hearing = NULL;
}

enum inquest_state inquest_advance(struct inquest *inquest, struct ruling *ruling)
{
    /* Before the last look, which then shows all that has come by the deadline. */
    const uint64_t before = clock_now();
    const bool over = direct_query_progress(inquest->hearing);
    struct inquest_clock *clock = &inquest->clock;
    inquest_clock_look(clock, clock_now(), count_answers(inquest));
    const bool late = before >= size_min(clock->deadline, clock->opened_at + LONGEST_INQUEST_NS);
    if (has_lower_rival(inquest)) {
        inquest_close(inquest);
        return INQUEST_YIELDED;
    }
    if (!over && !late)
        return INQUEST_GOES_ON;
    conclude(inquest, ruling);
    return INQUEST_CONCLUDED;
}
