/* `muster analyze`: the diagnosis, the stragglers and the timeline of a job, from its files. */
#include <inttypes.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/record/record_file.h"
#include "formats/json_build.h"
#include "tools/analyze/comm_analysis.h"
#include "tools/command.h"
#include "tools/judge/verdict.h"

/* ---- One communicator as text and as JSON. Ranks are numbered as in the whole job */

/* "job 5f0c...: 8 ranks, started 2026-12-25 20:10:11 UTC" */
static muster_error analyze_title(const struct comm_records *comm)
{
    const struct record_head *head = &comm->records->head;
    const time_t opened = (time_t)head->opened_unix_s;
    char date[48] = "at an unknown time";
    struct tm parts;
    if (gmtime_r(&opened, &parts))
        strftime(date, sizeof date, "%F %T UTC", &parts);
    return phrase("job %s: %u rank%s, started %s", record_index_comm_id(comm).text, head->ranks,
                  head->ranks == 1 ? "" : "s", date);
}

static muster_error describe_late_rank(const struct comm_analysis *analysis)
{
    return straggler_describe_rank(&analysis->rank_infos[analysis->late_rank.rank],
                                   analysis->late_rank.late_ns);
}

static muster_error describe_slow_link(const struct comm_analysis *analysis)
{
    const struct slow_link *link = &analysis->slow_link;
    return straggler_describe_link(&analysis->rank_infos[link->rank],
                                   &analysis->rank_infos[link->nic.peer], link);
}

static void print_rank_set(const struct comm_analysis *analysis, const char *label,
                           const struct rank_set *set)
{
    if (rank_set_first(set) >= 0)
        printf("%s: %s\n", label, format_rank_set(analysis->rank_infos, set).text);
}

static void analyze_print(const struct comm_analysis *analysis)
{
    char diagnosis[DIAGNOSIS_TEXT_SIZE];
    printf("%s, %" PRIu64 " operations\n", analyze_title(analysis->comm).text,
           analysis->operations);
    print_rank_set(analysis, "no record", &analysis->missing);
    print_rank_set(analysis, "cut short", &analysis->truncated);
    diagnosis_write(&analysis->diagnosis, analysis->rank_infos, diagnosis);
    fputs(diagnosis, stdout);
    if (!*diagnosis && *analysis->failure)
        printf("failure, for which the records show no culprit: %s\n", analysis->failure);
    if (analysis->late_rank.rank >= 0)
        printf("straggler: %s\n", describe_late_rank(analysis).text);
    if (analysis->slow_link.rank >= 0)
        printf("straggler: %s\n", describe_slow_link(analysis).text);
    if (comm_analysis_has_finding(analysis))
        return;
    if (rank_set_first(&analysis->unknown) >= 0)
        printf("INCONCLUSIVE: cannot tell whether the job has stalled without the record%s of %s. "
               "Gather the files of all hosts.\n",
               rank_set_size(&analysis->unknown) > 1 ? "s" : "",
               format_rank_set(analysis->rank_infos, &analysis->unknown).text);
    else if (analysis->waits_elsewhere)
        puts("INCONCLUSIVE: cannot tell whether the job has stalled, because a rank waits in "
             "another communicator. Add the records of that communicator.");
    else
        puts("these records show no stall, no failure and no straggler");
}

static json_t *rank_set_json(const struct comm_analysis *analysis, const struct rank_set *set)
{
    json_t *list = json_array();
    for (int rank = -1; (rank = rank_set_next(set, rank + 1)) >= 0;)
        list = json_appended(list, json_integer(analysis->rank_infos[rank].job_rank));
    return list;
}

static json_t *causes_json(const struct comm_analysis *analysis)
{
    json_t *list = json_array();
    for (int i = 0; i < analysis->diagnosis.cause_count; i++) {
        const struct cause *cause = &analysis->diagnosis.causes[i];
        json_t *kinds = json_array();
        for (int kind = 0; kind < CAUSE_KINDS; kind++)
            if (cause->kinds >> kind & 1)
                kinds = json_appended(kinds, json_string(cause_names[kind]));
        list = json_appended(list, json_pack("{s:o, s:b, s:o, s:o}", "kinds", kinds, "in_doubt",
                                             cause->in_doubt, "ranks",
                                             rank_set_json(analysis, &cause->ranks), "text",
                                             json_text(cause->text)));
    }
    return list;
}

static json_t *stragglers_json(const struct comm_analysis *analysis)
{
    const struct late_rank *late = &analysis->late_rank;
    const struct slow_link *link = &analysis->slow_link;
    json_t *list = json_array();
    if (late->rank >= 0)
        list = json_appended(list, json_pack("{s:s, s:i, s:f, s:o}", "kind", "rank", "rank",
                                             analysis->rank_infos[late->rank].job_rank, "late_us",
                                             (double)late->late_ns / NS_PER_US, "text",
                                             json_text(describe_late_rank(analysis).text)));
    if (link->rank >= 0)
        list = json_appended(
            list, json_pack("{s:s, s:i, s:s, s:i, s:s, s:I, s:f, s:f, s:o}", "kind", "link", "rank",
                            analysis->rank_infos[link->rank].job_rank, "nic", link->nic.name,
                            "peer", analysis->rank_infos[link->nic.peer].job_rank, "peer_nic",
                            link->nic.peer_nic, "bytes", (json_int_t)link->nic.bytes, "busy_us",
                            (double)link->nic.busy_ns / NS_PER_US, "usual_us",
                            (double)link->usual_ns / NS_PER_US, "text",
                            json_text(describe_slow_link(analysis).text)));
    return list;
}

/* NULL if memory runs out. */
static json_t *analyze_json(const struct comm_analysis *analysis)
{
    const struct record_head *head = &analysis->comm->records->head;
    const struct diagnosis *diagnosis = &analysis->diagnosis;
    return json_pack(
        "{s:s, s:i, s:I, s:I, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:b}", "id",
        record_index_comm_id(analysis->comm).text, "ranks", head->ranks, "started_unix_s",
        (json_int_t)head->opened_unix_s, "operations", (json_int_t)analysis->operations, "missing",
        rank_set_json(analysis, &analysis->missing), "cut_short",
        rank_set_json(analysis, &analysis->truncated), "failure",
        json_text_or_null(analysis->failure), "headline", json_text_or_null(diagnosis->headline),
        "causes", causes_json(analysis), "waiting", rank_set_json(analysis, &diagnosis->waiters),
        "stragglers", stragglers_json(analysis), "inconclusive",
        comm_analysis_is_inconclusive(analysis));
}

/* ---- The command */

enum { MAX_LISTED = 8 };
enum { FLAG_JOB, FLAG_TRACE };

struct analyze_state {
    const struct command_line *line;
    struct record_index index;
    struct chrome_trace *timeline;
    struct comm_analysis analysis;
    char last_cause[sizeof(struct cause){0}.text];
    enum verdict verdict;

    /* Under --json. */
    json_t *communicators;
    json_t *skipped;
};

static void warn(void *context, const char *path, const char *reason)
{
    struct analyze_state *state = context;
    state->index.in_place = false; /* a rank that lacks a record may not have removed it */
    fprintf(stderr, "muster analyze: '%s' %s\n", path, reason);
    if (state->line->json)
        state->skipped =
            json_appended(state->skipped, json_pack("{s:o, s:o}", "path", json_text(path), "reason",
                                                    json_text(reason)));
}

static muster_status find_job(struct analyze_state *state, muster_error *error)
{
    struct local_settings settings;
    char *const *paths = state->line->operands;
    char *usual[2] = {NULL, NULL};
    if (!*paths) {
        TRY(local_settings_read(&settings, error));
        usual[0] = (char *)record_folder(&settings);
        state->index.in_place = true;
    }
    TRY(record_index_build(&state->index, *paths ? paths : usual, error));
    return record_index_choose(&state->index, state->line->values[FLAG_JOB], error);
}

/* When the first record was opened, on rank 0's clock. */
static uint64_t first_opening(const struct record_index *index)
{
    const struct record_head *first = NULL;
    for (const struct comm_records *at = index->comms; at < index->comms + index->comm_count; at++)
        for (size_t i = 0; at->chosen && i < at->count; i++) {
            const struct record_head *head = &at->records[i].head;
            if (!first || (int64_t)(head->opened_ns - head->ahead_ns - first->opened_ns +
                                    first->ahead_ns) < 0)
                first = head;
        }
    return first ? first->opened_ns - first->ahead_ns : 0;
}

/* A lost process shows in every communicator that it was in, and is named once. */
static void print_comm(struct analyze_state *state)
{
    const struct comm_analysis *analysis = &state->analysis;
    const char *cause =
        analysis->diagnosis.cause_count == 1 ? analysis->diagnosis.causes->text : "";
    state->verdict = verdict_worse(state->verdict,
                                   comm_analysis_has_finding(analysis)       ? VERDICT_FAIL
                                   : comm_analysis_is_inconclusive(analysis) ? VERDICT_INCONCLUSIVE
                                                                             : VERDICT_PASS);
    if (state->line->json)
        state->communicators = json_appended(state->communicators, analyze_json(analysis));
    else if (*cause && strcmp(cause, state->last_cause) == 0)
        printf("%s: the same cause\n", analyze_title(analysis->comm).text);
    else
        analyze_print(analysis);
    if (*cause)
        memcpy(state->last_cause, cause, sizeof state->last_cause);
}

static muster_status analyze(struct analyze_state *state, muster_error *error)
{
    const struct record_index *index = &state->index;
    const char *trace = state->line->values[FLAG_TRACE];
    TRY(find_job(state, error));
    if (trace)
        TRY(chrome_trace_open(&state->timeline, trace, first_opening(index), error));
    for (size_t i = 0; i < index->comm_count; i++) {
        if (!index->comms[i].chosen)
            continue;
        TRY(comm_analysis_make(&state->analysis, index, &index->comms[i], state->timeline, error));
        print_comm(state);
    }
    return MUSTER_OK;
}

static void print_rest(const struct analyze_state *state)
{
    const struct record_index *index = &state->index;
    if (state->timeline)
        printf("trace: %s\n", chrome_trace_path(state->timeline));
    size_t others = 0;
    for (size_t i = index->comm_count; i-- > 0;)
        if (!index->comms[i].chosen && others++ < MAX_LISTED)
            printf("%s  %s\n", others == 1 ? "\nalso here, for --job:\n" : "",
                   analyze_title(&index->comms[i]).text);
    if (others > MAX_LISTED)
        printf("  and %zu older ones, which --json lists\n", others - MAX_LISTED);
}

static json_t *as_json(const struct analyze_state *state)
{
    const struct record_index *index = &state->index;
    json_t *others = json_array();
    for (size_t i = index->comm_count; i-- > 0;)
        if (!index->comms[i].chosen)
            others =
                json_appended(others, json_string(record_index_comm_id(&index->comms[i]).text));
    return json_pack("{s:O, s:o, s:O, s:o}", "communicators", state->communicators, "other_jobs",
                     others, "passed_over", state->skipped, "trace",
                     json_text(state->timeline ? chrome_trace_path(state->timeline) : NULL));
}

static enum exit_status run(const struct command_line *line)
{
    struct analyze_state state = {.line = line,
                                  .index = {.warn = warn, .context = &state},
                                  .communicators = json_array(),
                                  .skipped = json_array()};
    muster_error error;
    const muster_status status = analyze(&state, &error);
    enum exit_status verdict = verdict_exit_status(state.verdict);
    if (status != MUSTER_OK)
        verdict = command_fail(line, status, &error);
    else if (line->json)
        verdict = command_print_json(line, as_json(&state), verdict);
    else
        print_rest(&state);
    json_decref(state.communicators);
    json_decref(state.skipped);
    chrome_trace_close(state.timeline);
    record_index_free(&state.index);
    return verdict;
}

static const struct command_flag flags[] = {
    [FLAG_JOB] = {"job", "ID", "the job whose id begins so; the newest", 0},
    [FLAG_TRACE] = {"trace", "FILE", "also write a timeline, as JSON for Perfetto", 0},
};

const struct subcommand analyze_command = {
    .name = "analyze",
    .operand = "[DIR]...",
    .takes_many_operands = true,
    .summary = "Names the rank or link that stalls or slows a job, from its flight records",
    .details =
        "The job may be running or dead. Each DIR is searched with all below it, and may be one\n"
        "record; the default is MUSTER_RECORD_DIR, or " RECORD_DEFAULT_FOLDER
        ". Gather the files of all hosts\n"
        "if you can; some may be missing or cut short.\n\n"
        "Exit status: 0 nothing found; 1 a stall, a failure or a straggler; 2 bad usage, or no\n"
        "records; 3 cannot tell, because the missing records could hide a stall; or could\n"
        "not finish.\n",
    .flags = flags,
    .flag_count = COUNT_OF(flags),
    .run = run,
};
