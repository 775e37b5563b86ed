/*
 * The order of the stages, and the jobs that a host runs by itself. Each host is first accepted
 * alone. Whenever a job of several hosts gives no result, each of its hosts is probed, so that a
 * host that has died since is left out and is not held against its partners.
 */
#include <math.h>

#include "common/list.h"
#include "common/sizes.h"
#include "tools/judge/fleet/stage.h"

enum { STAGE_ALONE = -1, MAX_STARTS = 2 };

static const struct fleet_stage *const stages[] = {&stage_pairs, &stage_load, &stage_groups,
                                                   &stage_whole};

muster_status isolation_open(struct isolation *isolation, const struct fleet_setup *setup,
                             muster_error *error)
{
    const size_t count = (size_t)setup->host_count;
    *isolation = (struct isolation){.setup = *setup,
                                    .jobs = calloc(count, sizeof *isolation->jobs),
                                    .state = calloc(1, sizeof *isolation->state)};
    struct isolation_state *state = isolation->state;
    if (state)
        *state = (struct isolation_state){.hosts = calloc(count, sizeof *state->hosts),
                                          .most_ranks = 1,
                                          .job_hosts = calloc(count, sizeof *state->job_hosts),
                                          .stage = STAGE_ALONE};
    if (!isolation->jobs || !state || !state->hosts || !state->job_hosts)
        return FAIL_MEMORY(error, "out of host memory");
    for (size_t host = 0; host < count; host++)
        state->hosts[host].needs_own_job = true;
    return MUSTER_OK;
}

static void close_stage(struct isolation_state *state)
{
    if (state->context)
        stages[state->stage]->close(state->context);
    free(state->context);
    state->context = NULL;
}

void isolation_close(struct isolation *isolation)
{
    if (isolation->state) {
        close_stage(isolation->state);
        free(isolation->state->hosts);
        free(isolation->state->job_hosts);
    }
    free(isolation->state);
    free(isolation->jobs);
    free(isolation->findings);
}

/* ---- For the stages */

void stage_add_job(struct isolation *isolation, enum fleet_job_kind kind)
{
    const struct isolation_state *state = isolation->state;
    const int index = isolation->job_count++;
    isolation->jobs[index] = (struct fleet_job){.kind = kind,
                                                .id = {isolation->rounds + 1, index},
                                                .hosts = state->job_hosts + state->job_host_count};
}

void stage_add_host(struct isolation *isolation, int host)
{
    struct isolation_state *state = isolation->state;
    state->hosts[host].is_busy = true;
    state->job_hosts[state->job_host_count++] = host;
    isolation->jobs[isolation->job_count - 1].host_count++;
}

muster_status stage_add_finding(struct isolation *isolation, const struct fleet_finding *finding,
                                muster_error *error)
{
    for (int i = isolation->finding_count - 1; i >= 0; i--) {
        struct fleet_finding *known = &isolation->findings[i];
        if (known->kind == finding->kind && known->blame == finding->blame &&
            known->symptom == finding->symptom && known->problem == finding->problem &&
            known->level == finding->level && known->is_unproven == finding->is_unproven &&
            (finding->symptom != SYMPTOM_NAMED || known->job.round != finding->job.round) &&
            memcmp(known->hosts, finding->hosts, sizeof known->hosts) == 0) {
            known->rails |= finding->rails;
            known->in_doubt &= finding->in_doubt;
            known->outcome = verdict_worse(known->outcome, finding->outcome);
            known->fraction = fmin(known->fraction, finding->fraction);
            return MUSTER_OK;
        }
    }
    return list_append(&isolation->findings, &isolation->finding_count, finding, sizeof *finding,
                       error);
}

float stage_flow_share(const struct isolation *isolation, const struct fleet_flow *flow, int end)
{
    /* A socket that sends both ways delays its own acknowledgements, which can cost BBR a third. */
    const float allowed[FLOW_RATES] = {1, flow->is_tcp ? 0.7F : 1};
    const float *usual = isolation->state->rails[flow->rails[end]].usual;
    float share = INFINITY;
    for (int rate = 0; rate < FLOW_RATES; rate++)
        share =
            fminf(share, usual[rate] > 0 ? flow->rates[rate] / (allowed[rate] * usual[rate]) : 0);
    return share;
}

/* ---- A host by itself */

static void plan_own_jobs(struct isolation *isolation)
{
    const struct isolation_state *state = isolation->state;
    for (int host = 0; host < isolation->setup.host_count; host++) {
        if (!state->hosts[host].needs_own_job)
            continue;
        stage_add_job(isolation, state->stage == STAGE_ALONE ? JOB_ALONE : JOB_PROBE);
        stage_add_host(isolation, host);
    }
}

static void note_ranks(struct isolation *isolation, int ranks)
{
    struct isolation_state *state = isolation->state;
    state->most_ranks = ranks > state->most_ranks ? ranks : state->most_ranks;
    if (isolation->fewest_ranks == 0 || (ranks > 0 && ranks < isolation->fewest_ranks))
        isolation->fewest_ranks = ranks;
}

/* A verdict of the host's own is no finding here, because the fleet's judge reads that itself. */
static muster_status record_own_job(struct isolation *isolation, const struct fleet_job *job,
                                    const struct fleet_result *result, muster_error *error)
{
    struct fleet_host *host = &isolation->state->hosts[job->hosts[0]];
    if (host->tries++ == 0 || result->end >= host->worst_end) {
        host->worst_end = result->end;
        host->worst_job = job->id;
    }
    host->needs_own_job =
        result->end < END_UNFINISHED && !result->is_final && host->tries < MAX_STARTS;
    if (host->needs_own_job)
        return MUSTER_OK;
    host->tries = 0;
    if (result->end == END_DONE) {
        host->is_excluded |= result->verdict == VERDICT_FAIL;
        if (job->kind == JOB_ALONE && !host->is_excluded)
            note_ranks(isolation, result->ranks);
        return MUSTER_OK;
    }
    host->is_excluded = host->is_lost = true;
    struct fleet_finding finding = {.kind = job->kind,
                                    .symptom = SYMPTOM_NO_RESULT,
                                    .blame = BLAME_HOST,
                                    .outcome = host->worst_end == END_NOT_RUN ? VERDICT_INCONCLUSIVE
                                                                              : VERDICT_FAIL,
                                    .level = NO_LEVEL,
                                    .job = host->worst_job};
    host_set_add(&finding.hosts[0], job->hosts[0]);
    return stage_add_finding(isolation, &finding, error);
}

/* If no host runs a job, the launcher is a likelier cause than all hosts. */
static void blame_launcher(struct isolation *isolation)
{
    if (isolation->finding_count < isolation->setup.host_count)
        return;
    struct fleet_finding *finding = isolation->findings;
    isolation->finding_count = 1;
    isolation->has_no_host = true;
    finding->symptom = SYMPTOM_NO_HOST_RAN;
    finding->blame = BLAME_SOFTWARE;
    finding->outcome = VERDICT_INCONCLUSIVE;
    finding->in_doubt = true;
    for (int host = 0; host < isolation->setup.host_count; host++)
        host_set_add(&finding->hosts[0], host);
}

/* Likewise if all the remaining hosts stop running jobs, as when a credential expires. */
static void excuse_lost_hosts(struct isolation *isolation)
{
    for (int host = 0; host < isolation->setup.host_count; host++)
        if (!isolation->state->hosts[host].is_excluded)
            return;
    int lost = 0;
    for (int i = 0; i < isolation->finding_count; i++)
        lost += isolation->findings[i].kind == JOB_PROBE;
    for (int i = 0; i < isolation->finding_count && lost > 1; i++)
        if (isolation->findings[i].kind == JOB_PROBE)
            isolation->findings[i].outcome = VERDICT_INCONCLUSIVE;
}

/* ---- Rounds */

/* A part is named by its rails, unless the fault is on all of them. */
static void widen_findings(struct isolation *isolation)
{
    for (int i = 0; i < isolation->finding_count; i++) {
        struct fleet_finding *finding = &isolation->findings[i];
        const bool has_all = (finding->rails & isolation->rails) == isolation->rails;
        const bool is_of_job = finding->symptom == SYMPTOM_NO_RESULT;
        if (has_all && finding->blame == BLAME_NIC && finding->symptom != SYMPTOM_NAMED &&
            (__builtin_popcountll(finding->rails) > 1 || is_of_job))
            finding->blame = BLAME_HOST;
        if (has_all && finding->blame == BLAME_RAIL)
            finding->blame = BLAME_FABRIC;
    }
}

/* Plans a round of the present stage, or else ends that stage. */
static muster_status advance(struct isolation *isolation, muster_error *error)
{
    struct isolation_state *state = isolation->state;
    const struct fleet_stage *stage = stages[state->stage];
    if (!state->context) {
        state->stage_rounds = 0;
        state->context = calloc(1, stage->context_size);
        if (!state->context)
            return FAIL_MEMORY(error, "out of host memory");
        TRY(stage->open(isolation, state->context, error));
    }
    TRY(stage->plan(isolation, state->context, error));
    state->stage_rounds++;
    if (isolation->job_count > 0)
        return MUSTER_OK;
    TRY(stage->conclude(isolation, state->context, error));
    widen_findings(isolation);
    close_stage(state);
    const int passes = isolation->setup.levels ? isolation->setup.levels : PASSES_WITHOUT_LAYOUT;
    if (stage != &stage_load || ++state->level >= passes)
        state->stage++;
    return MUSTER_OK;
}

muster_status isolation_plan(struct isolation *isolation, muster_error *error)
{
    struct isolation_state *state = isolation->state;
    isolation->job_count = state->job_host_count = 0;
    for (int host = 0; host < isolation->setup.host_count; host++)
        state->hosts[host].is_busy = false;
    plan_own_jobs(isolation);
    if (isolation->job_count == 0 && state->stage == STAGE_ALONE) {
        blame_launcher(isolation);
        isolation->notes[NOTE_ONE_HOST] = isolation->setup.host_count == 1;
        state->stage =
            isolation->notes[NOTE_ONE_HOST] || isolation->has_no_host ? (int)COUNT_OF(stages) : 0;
    }
    while (isolation->job_count == 0 && state->stage < (int)COUNT_OF(stages))
        TRY(advance(isolation, error));
    if (isolation->job_count == 0)
        excuse_lost_hosts(isolation);
    isolation->rounds += isolation->job_count > 0;
    isolation->all_jobs += isolation->job_count;
    return MUSTER_OK;
}

muster_status isolation_record(struct isolation *isolation, const struct fleet_job *job,
                               const struct fleet_result *result, muster_error *error)
{
    struct isolation_state *state = isolation->state;
    if (job->kind == JOB_ALONE || job->kind == JOB_PROBE)
        return record_own_job(isolation, job, result, error);
    for (int i = 0; i < job->host_count && result->end != END_DONE; i++)
        state->hosts[job->hosts[i]].needs_own_job = true;
    for (int i = 0; i < result->culprit_count; i++) {
        const struct fleet_culprit *culprit = &result->culprits[i];
        struct fleet_finding finding = {.kind = job->kind,
                                        .symptom = SYMPTOM_NAMED,
                                        .blame = culprit->blame,
                                        .outcome = VERDICT_FAIL,
                                        .level = NO_LEVEL,
                                        .job = job->id,
                                        .item = culprit->item};
        host_set_add(&finding.hosts[0], culprit->host);
        state->hosts[culprit->host].is_excluded = true;
        TRY(stage_add_finding(isolation, &finding, error));
    }
    return stages[state->stage]->record(isolation, state->context, job, result, error);
}
