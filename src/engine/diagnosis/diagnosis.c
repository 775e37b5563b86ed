/*
 * The order of a diagnosis. Each kind of cause brings about the symptoms of those after it, so the
 * first that is found stands: a lost process, calls that differ, a network link that delivers
 * nothing, and last whatever lies at the end of the waits.
 */
#include <inttypes.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/format.h"
#include "engine/diagnosis/diagnosis_internal.h"

struct cause *inquiry_add(struct inquiry *inquiry, unsigned kinds, const struct crowd *ranks,
                          const char *format, ...)
{
    struct diagnosis *diagnosis = inquiry->diagnosis;
    if (crowd_first(ranks) < 0)
        return NULL;
    if (diagnosis->cause_count == MOST_CAUSES) {
        diagnosis->causes_left_out++;
        diagnosis->rest.kinds |= kinds & ~ANY_OF_THEM;
        for (int rank = 0; rank < inquiry->evidence->ranks; rank++)
            diagnosis->rest.ranks.has[rank] |= ranks->has[rank];
        return NULL;
    }
    struct cause *cause = &diagnosis->causes[diagnosis->cause_count++];
    cause->kinds = kinds & ~ANY_OF_THEM;
    cause->in_doubt = (kinds & (kinds - 1)) != 0 || kinds == KIND(UNKNOWN);
    cause->ranks = *ranks;
    cause->peer = -1;
    FORMAT_INTO(cause->text, format);
    return cause;
}

void evidence_add_findings(struct evidence *evidence)
{
    for (int finder = 0; finder < evidence->ranks; finder++)
        for (int rank = 0; evidence->testimonies[finder] && rank < evidence->ranks; rank++)
            presence_merge(&evidence->presences[rank],
                           evidence->testimonies[finder]->front.presences[rank]);
}

static void survey(struct inquiry *inquiry)
{
    for (int rank = 0; rank < inquiry->evidence->ranks; rank++) {
        const struct testimony *witness = witness_of(inquiry, rank);
        if (!witness)
            continue;
        const struct record_front *front = &witness->front;
        const struct record_wait *wait = testimony_longest_wait(witness);
        const uint64_t waited = wait ? wait_length(wait) : 0;
        inquiry->longest_wait_ns = size_max(inquiry->longest_wait_ns, waited);
        inquiry->failed |= front->failure.at_ns != 0;
        inquiry->timed_out |= front->failure.at_ns && front->failure.status == MUSTER_TIMEOUT;
        inquiry->stalled |= inquiry->timed_out ||
                            (wait && waited >= size_min(STALL_NS, front->head.timeout_ns / 2));
    }
}

/* A failure that no other rank's death brings about, or word of one. */
static bool is_home_made(const struct record_failure *failure)
{
    if (failure->status != MUSTER_PEER)
        return failure->status == MUSTER_ABORTED || failure->status == MUSTER_TIMEOUT ||
               failure->status == MUSTER_INVALID;
    return error_remote_rank(failure->text) >= 0;
}

/*
 * A rank has said itself why it failed, and its process may lack the descriptors or the memory to
 * testify. Its other ranks would then pass for dead, so its own words stand as the only cause.
 */
static bool may_lack_resources(const struct inquiry *inquiry)
{
    const int ranks = inquiry->evidence->ranks;
    bool all_home_made = true;
    bool unheard = false;
    for (int rank = 0; rank < ranks; rank++) {
        const struct testimony *witness = witness_of(inquiry, rank);
        const struct record_failure *failure = witness ? &witness->front.failure : NULL;
        if (!failure || !failure->at_ns)
            continue;
        if (failure->status == MUSTER_SYSTEM || failure->status == MUSTER_NO_MEMORY)
            return true;
        const int origin = error_remote_rank(failure->text);
        all_home_made &= is_home_made(failure);
        unheard |= origin >= 0 && origin < ranks && !witness_of(inquiry, origin);
    }
    return unheard && all_home_made && !inquiry->stalled;
}

/* Ranks also leave because they have finished, or have met the failure themselves. */
static void excuse_leavers(const struct inquiry *inquiry, struct crowd *gone)
{
    struct crowd awaited = {0};
    for (int rank = 0; rank < inquiry->evidence->ranks; rank++) {
        const struct testimony *witness = witness_of(inquiry, rank);
        if (witness && witness->front.failure.at_ns && !is_home_made(&witness->front.failure))
            return;
        for (int channel = 0; witness && channel < MAX_CHANNELS; channel++)
            if (testimony_wait(witness, channel))
                awaited.has[testimony_wait(witness, channel)->peer] = true;
    }
    for (int rank = 0; inquiry->failed && rank < inquiry->evidence->ranks; rank++)
        gone->has[rank] &= awaited.has[rank];
}

/* Signals and cgroups freeze whole processes, so a silent rank beside one that answers is slow. */
static void excuse_slow_ranks(const struct inquiry *inquiry, struct crowd *silent)
{
    const struct evidence *evidence = inquiry->evidence;
    for (int rank = 0; rank < evidence->ranks; rank++)
        for (int other = 0; silent->has[rank] && other < evidence->ranks; other++)
            if (witness_of(inquiry, other) &&
                evidence->seats[other].process == evidence->seats[rank].process)
                silent->has[rank] = false;
}

static void blame_presence(struct inquiry *inquiry, enum presence presence)
{
    static const struct {
        unsigned kinds;
        const char *one, *several;
    } findings[PRESENCE_KINDS] = {
        [PRESENCE_GONE] = {KIND(DIED), "is gone: it was killed, crashed or exited early",
                           "are gone: they were killed, crashed or exited early"},
        [PRESENCE_STOPPED] = {KIND(FROZEN), "is alive but stopped", "are alive but stopped"},
        [PRESENCE_SILENT] = {KIND(FROZEN), "is alive but frozen: its host answers, and it does not",
                             "are alive but frozen: their hosts answer, and they do not"},
        [PRESENCE_CEASED] = {KIND(DIED) | KIND(FROZEN), "died or was frozen: its record ends early",
                             "died or were frozen: their records end early"},
        [PRESENCE_UNREACHABLE] = {KIND(DIED) | KIND(LINK),
                                  "is out of reach: its host is down, or the way to it is cut",
                                  "are out of reach: a host is down, or the way to them is cut"},
    };
    struct crowd found = {0};
    for (int rank = 0; rank < inquiry->evidence->ranks; rank++)
        found.has[rank] = inquiry->evidence->presences[rank] == presence;
    if (presence == PRESENCE_GONE)
        excuse_leavers(inquiry, &found);
    if (presence == PRESENCE_SILENT)
        excuse_slow_ranks(inquiry, &found);
    if (crowd_first(&found) >= 0)
        inquiry_add(inquiry, findings[presence].kinds, &found, "%s %s",
                    names_of(inquiry, &found).text,
                    as_many(&found, findings[presence].one, findings[presence].several));
}

static void blame_lost_processes(struct inquiry *inquiry)
{
    blame_presence(inquiry, PRESENCE_GONE);
    blame_presence(inquiry, PRESENCE_STOPPED);
    blame_presence(inquiry, PRESENCE_SILENT);
    blame_presence(inquiry, PRESENCE_CEASED);
}

/* Last, because a firewall can keep an inquest from a rank that has no part in the failure. */
static void blame_unreachable(struct inquiry *inquiry)
{
    bool by_others = inquiry->stalled;
    for (int rank = 0; rank < inquiry->evidence->ranks; rank++)
        by_others |= witness_of(inquiry, rank) &&
                     witness_of(inquiry, rank)->front.failure.status == MUSTER_PEER;
    if (by_others)
        blame_presence(inquiry, PRESENCE_UNREACHABLE);
}

static bool is_blamed(const struct diagnosis *diagnosis, int rank)
{
    for (int i = 0; i < diagnosis->cause_count; i++)
        if (diagnosis->causes[i].ranks.has[rank])
            return true;
    return false;
}

static bool waits_for_any(const struct testimony *witness, const struct crowd *crowd)
{
    for (int channel = 0; witness && channel < MAX_CHANNELS; channel++) {
        const struct record_wait *wait = testimony_wait(witness, channel);
        if (wait && crowd->has[wait->peer])
            return true;
    }
    return false;
}

static void find_waiters(const struct inquiry *inquiry)
{
    struct diagnosis *diagnosis = inquiry->diagnosis;
    struct crowd awaited = {0};
    for (int rank = 0; rank < inquiry->evidence->ranks; rank++)
        awaited.has[rank] = is_blamed(diagnosis, rank);
    /* In turn upwards and downwards, so that a ring takes few rounds either way. */
    for (int round = 0, last = inquiry->evidence->ranks - 1, added = 1; added > 0; round++) {
        added = 0;
        for (int i = 0; i <= last; i++) {
            const int rank = round % 2 ? last - i : i;
            if (awaited.has[rank] || !waits_for_any(witness_of(inquiry, rank), &awaited))
                continue;
            awaited.has[rank] = diagnosis->waiters.has[rank] = true;
            added++;
        }
    }
}

/* An operation that a headline can name. A higher score is nearer to the trouble. */
struct scene {
    int score;
    const struct testimony *witness;
    const struct deed *deed;
    const struct record_wait *wait;
    bool finished;
};

static struct scene scene_of(const struct inquiry *inquiry, int rank)
{
    const struct testimony *witness = witness_of(inquiry, rank);
    if (!witness)
        return (struct scene){0};
    const struct record_wait *wait = testimony_longest_wait(witness);
    if (wait)
        return (struct scene){3 + is_blamed(inquiry->diagnosis, wait->peer), witness,
                              testimony_deed(witness, wait->number), wait, false};
    const struct deed *open = testimony_unfinished(witness);
    const struct deed *deed = open ? open : testimony_last(witness);
    return (struct scene){(deed != NULL) + (open != NULL), witness, deed, NULL, !open};
}

static struct words describe_scene(const struct scene *scene)
{
    struct words words = {""};
    if (scene->deed) {
        const struct record_call *call = &scene->deed->call;
        const char *method = scene->witness->front.methods[call->method].name;
        snprintf(words.text, sizeof words.text, " %s %s #%" PRIu64 " (%.32s%s%s)",
                 scene->finished ? "after" : "in", operation_names[call->operation], call->number,
                 words_for_bytes(call->bytes).text, *method ? ", " : "", method);
    } else if (scene->wait) {
        snprintf(words.text, sizeof words.text, " in %s #%" PRIu64,
                 operation_names[scene->wait->operation], scene->wait->number);
    }
    return words;
}

static void write_headline(const struct inquiry *inquiry)
{
    struct scene best = {0};
    for (int rank = 0; rank < inquiry->evidence->ranks; rank++) {
        const struct scene scene = scene_of(inquiry, rank);
        if (scene.score > best.score ||
            (scene.score == best.score && scene.wait && scene.wait->number < best.wait->number))
            best = scene;
    }
    uint64_t idle_ns = inquiry->longest_wait_ns;
    if (inquiry->timed_out && best.witness)
        idle_ns = size_max(idle_ns, best.witness->front.head.timeout_ns);
    const bool timed = inquiry->stalled && idle_ns > 0;
    snprintf(inquiry->diagnosis->headline, sizeof inquiry->diagnosis->headline, "%s%s%s%.16s",
             inquiry->stalled ? "stall" : "failure", describe_scene(&best).text,
             timed ? ", no progress for " : "", timed ? words_for_time(idle_ns).text : "");
}

void diagnosis_make(struct diagnosis *diagnosis, const struct evidence *evidence)
{
    static void (*const steps[])(struct inquiry *) = {
        blame_lost_processes, blame_mismatches, blame_outages, blame_roots, blame_unreachable};
    memset(diagnosis, 0, sizeof *diagnosis);
    diagnosis->rest = (struct cause){.in_doubt = true, .peer = -1, .text = "further causes"};
    struct inquiry inquiry = {.evidence = evidence, .diagnosis = diagnosis};
    survey(&inquiry);
    if (may_lack_resources(&inquiry))
        return;
    for (size_t i = 0; i < COUNT_OF(steps) && diagnosis->cause_count == 0; i++)
        steps[i](&inquiry);
    if (diagnosis->cause_count == 0)
        return;
    find_waiters(&inquiry);
    write_headline(&inquiry);
}

void diagnosis_write(const struct diagnosis *diagnosis, const struct record_seat *seats,
                     char text[DIAGNOSIS_TEXT_SIZE])
{
    _Static_assert(DIAGNOSIS_TEXT_SIZE > 600 + MOST_CAUSES * (40 + sizeof diagnosis->causes->text),
                   "all lines fit");
    const char *end = text + DIAGNOSIS_TEXT_SIZE;
    *text = '\0';
    if (diagnosis->cause_count == 0)
        return;
    text += snprintf(text, end - text, "%s\n", diagnosis->headline);
    for (int i = 0; i < diagnosis->cause_count; i++)
        text += snprintf(text, end - text, "%s: %s\n",
                         diagnosis_label(diagnosis->causes[i].in_doubt), diagnosis->causes[i].text);
    if (diagnosis->causes_left_out > 0)
        text += snprintf(text, end - text, "and %d more causes\n", diagnosis->causes_left_out);
    const struct crowd *waiters = &diagnosis->waiters;
    const bool one = diagnosis->cause_count == 1 && (diagnosis->causes->kinds == KIND(LINK) ||
                                                     crowd_size(&diagnosis->causes->ranks) == 1);
    if (crowd_first(waiters) >= 0)
        snprintf(text, end - text, "%s %s for %s, directly or through others\n",
                 words_for_ranks(seats, waiters).text, as_many(waiters, "waits", "wait"),
                 one ? "it" : "them");
}

/* Where several kinds fit, a link is named first if its own end has seen it fall silent. */
static enum cause_kind main_kind(const struct cause *cause)
{
    if (cause->no_rail)
        return CAUSE_NO_RAIL;
    return *cause->nics ? CAUSE_LINK : (enum cause_kind)__builtin_ctz(cause->kinds);
}

int diagnosis_record(const struct diagnosis *diagnosis, const struct evidence *evidence,
                     struct fact_entry causes[MOST_CAUSES + 1])
{
    const int count = diagnosis->cause_count + (diagnosis->causes_left_out > 0);
    for (int i = 0; i < count; i++) {
        const struct cause *cause = i < MOST_CAUSES ? &diagnosis->causes[i] : &diagnosis->rest;
        struct run_fact *fact = &causes[i].fact;
        causes[i] =
            (struct fact_entry){.fact = run_fact_make(FACT_CAUSE, main_kind(cause), SOURCE_MUSTER,
                                                      -1, "%s", cause->text)};
        fact->in_doubt = cause->in_doubt;
        fact->fits = cause->kinds | 1U << fact->subkind;
        fact->peer = cause->peer < 0 ? -1 : evidence->seats[cause->peer].job_rank;
        memcpy(fact->nic, cause->nics, sizeof fact->nic);
        memcpy(fact->peer_nic, cause->peer_nics, sizeof fact->peer_nic);
        for (int rank = 0; rank < evidence->ranks; rank++)
            if (cause->ranks.has[rank] && rank != cause->peer)
                fact_entry_add_rank(&causes[i], evidence->seats[rank].job_rank);
    }
    return count;
}
