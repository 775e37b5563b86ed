/* The check of the links, from the findings of `muster links` before and after the load. */
#include <string.h>

#include "tools/judge/accept/accept_checks.h"

static const struct accept_check base = {
    "links", .needed = {"no link that is dead, wrong, slow or lossy"}, .source = {"muster links"}};

bool link_checks_is_engine_only(const json_t *finding)
{
    const char *method = json_string_value(json_field_item(finding, "methods", 0));
    return method && strcmp(method, link_method_names[METHOD_ENGINE]) == 0;
}

static struct suspected_part suspect_of(const json_t *finding)
{
    struct suspected_part suspect = {
        SUSPECT_PART,
        .in_doubt = json_is_true(json_object_get(finding, "in_doubt")),
        .hosts = {json_string_value(json_field_item(finding, "hosts", 0))},
        .devices = {json_string_value(json_field_item(finding, "devices", 0))},
        .bus = json_string_value(json_object_get(finding, "bus")),
        .links_finding = finding};
    while (suspect.blame < BLAME_SOFTWARE &&
           !json_field_is(finding, "blame", blame_names[suspect.blame]))
        suspect.blame++;
    return suspect;
}

static bool has_host(const json_t *finding, const char *key, const json_t *host)
{
    for (size_t i = 0; i < json_field_count(finding, key); i++)
        if (json_equal(json_field_item(finding, key, i), host))
            return true;
    return false;
}

static bool share_host(const json_t *one, const json_t *other)
{
    static const char *const keys[] = {"hosts", "other_hosts"};
    for (int side = 0; side < 2; side++)
        for (size_t i = 0; i < json_field_count(one, keys[side]); i++)
            if (has_host(other, keys[0], json_field_item(one, keys[side], i)) ||
                has_host(other, keys[1], json_field_item(one, keys[side], i)))
                return true;
    return false;
}

enum finding_overlap { OVERLAP_NONE, OVERLAP_HOSTS, OVERLAP_SAME };

/* Compares a finding with the findings of the other measurement. */
static enum finding_overlap overlap_of(const json_t *finding, const json_t *links)
{
    enum finding_overlap overlap = OVERLAP_NONE;
    const json_t *other;
    for (size_t i = 0; (other = json_field_item(links, "findings", i)); i++) {
        if (json_field_is(other, "part", json_field_text(finding, "part")) &&
            json_field_is(other, "problem", json_field_text(finding, "problem")))
            return OVERLAP_SAME;
        if (overlap == OVERLAP_NONE && share_host(finding, other))
            overlap = OVERLAP_HOSTS;
    }
    return overlap;
}

static muster_error onset_text(const struct acceptance *acceptance)
{
    const struct soak_slowdown slowdown = soak_checks_find_slowdown(acceptance);
    return slowdown.points > 0 ? phrase(" It was good before the load, which slowed down at %s.",
                                        soak_checks_time_text(acceptance, slowdown.from_us).text)
                               : phrase(" It was good before the load.");
}

/* A GPU that falls off the bus stops the NIC that uses its memory, and its peers' copies. */
static bool has_lost_gpu(const struct acceptance *acceptance, const char *host)
{
    const json_t *finding;
    for (size_t i = 0; host && (finding = json_array_get(acceptance->doctor, i)); i++)
        if (json_field_is(finding, "host", host) && json_field_is(finding, "check", "gpus") &&
            json_field_is(finding, "outcome", "fault") &&
            json_is_true(json_object_get(finding, "after_load")))
            return true;
    return false;
}

static void check_finding(struct accept_checks *checks, const struct acceptance *acceptance,
                          const json_t *finding, enum accept_phase phase)
{
    struct accept_check check = base;
    const enum finding_overlap overlap = overlap_of(finding, acceptance->links[!phase]);
    const bool is_new =
        phase == AFTER_LOAD && overlap == OVERLAP_NONE && acceptance->links[BEFORE_LOAD];
    if (phase == BEFORE_LOAD && overlap == OVERLAP_SAME)
        return;
    check.outcome =
        json_field_is(finding, "problem", "unmeasured") ? VERDICT_INCONCLUSIVE : VERDICT_FAIL;
    check.subject = phrase("%s", json_field_text(finding, "part"));
    check.measured =
        phrase("%s%s", json_field_text(finding, "text"), is_new ? onset_text(acceptance).text : "");
    check.advice = phrase("%s", json_field_text(finding, "advice"));
    check.suspect = suspect_of(finding);

    /* Another fault of its host explains a link without a figure, but not a low figure. */
    if (check.outcome == VERDICT_INCONCLUSIVE &&
        json_field_number(finding, "percent_of_reference") == 0)
        check.suspect.scope = check.suspect.hosts[0] ? SUSPECT_HOST : SUSPECT_UNKNOWN;
    if (check.suspect.blame != BLAME_GPU && json_field_is(finding, "problem", "dead") &&
        has_lost_gpu(acceptance, check.suspect.hosts[0])) {
        check.suspect.in_doubt = true;
        check.advice =
            phrase("The GPU that this host has lost may be the cause, so repair that first.");
    }

    /* A fault that begins during the measurement affects only some links, which can mislead. */
    const bool is_superseded = phase == BEFORE_LOAD && overlap == OVERLAP_HOSTS;
    if (is_superseded && check.suspect.blame > BLAME_NIC &&
        !json_field_is(finding, "problem", "wrong"))
        check.suspect.scope = SUSPECT_UNKNOWN;
    check.suspect.in_doubt |=
        is_superseded || (phase == BEFORE_LOAD && acceptance->links[AFTER_LOAD] &&
                          !json_field_is(finding, "problem", "wrong"));
    if (check.outcome == VERDICT_FAIL && link_checks_is_engine_only(finding)) {
        check.advice = (muster_error){""};
        const bool corrupts = json_field_is(finding, "problem", "wrong");
        accept_checks_attribute(checks, acceptance, checks->nccl,
                                corrupts ? VERDICT_FAIL : VERDICT_INCONCLUSIVE, &check);
        check.suspect.in_doubt = true;
    } else if (checks->nccl == NCCL_PASSES && check.suspect.blame == BLAME_FABRIC &&
               !json_field_is(finding, "kind", link_kind_names[LINK_MNNVL]) &&
               json_field_is(finding, "problem", "slow") && acceptance_measures_links(acceptance) &&
               !acceptance_crosses_tcp(acceptance) &&
               acceptance->host_count > acceptance_largest_domain(acceptance)) {
        check.outcome = VERDICT_INCONCLUSIVE;
        check.suspect.in_doubt = true;
        check.advice = phrase("NCCL passes on this network, so the limit may be that of one queue "
                              "pair. Compare with ib_write_bw, and give its rate as --nic-gbps.");
    }
    accept_checks_add(checks, &check);
}

void link_checks_add(struct accept_checks *checks, const struct acceptance *acceptance)
{
    const int before = checks->count;

    /* What the plain copies show comes first, since it decides about what only the engine shows. */
    for (int i = 0; i < 2 * PHASES; i++) {
        const enum accept_phase phase = i % PHASES ? BEFORE_LOAD : AFTER_LOAD;
        const json_t *finding;
        for (size_t at = 0; (finding = json_field_item(acceptance->links[phase], "findings", at));
             at++)
            if (link_checks_is_engine_only(finding) == (i >= PHASES))
                check_finding(checks, acceptance, finding, phase);
    }
    struct accept_check check = base;
    int count = 0;
    for (enum link_kind kind = 0; kind < LINK_KINDS; kind++)
        count += (int)acceptance_link_figure(acceptance, link_kind_names[kind], "links");
    check.outcome = VERDICT_PASS;
    check.measured = check.brief =
        phrase("%d link%s good, before and after the load", count, count == 1 ? " is" : "s are");
    for (int phase = AFTER_LOAD; phase >= BEFORE_LOAD; phase--) {
        if (acceptance->links[phase] && !*acceptance->links_failure[phase].text)
            continue;
        check.outcome = VERDICT_INCONCLUSIVE;
        check.measured = *acceptance->links_failure[phase].text
                             ? phrase("not measured: %s", acceptance->links_failure[phase].text)
                             : accept_checks_skip_text(acceptance);
    }
    if (checks->count == before)
        accept_checks_add(checks, &check);
}
