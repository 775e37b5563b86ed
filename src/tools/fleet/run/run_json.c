/* The parts and the sentences of the isolation's findings. */
#include "tools/fleet/run/run_json.h"

#include "common/clock.h"
#include "tools/json_fields.h"

enum { RUN_FORMAT_VERSION = 1, MAX_LIST_LENGTH = 120 };

/* A finding, with the names that it refers to. */
struct named_finding {
    const struct fleet_finding *finding;
    json_t *hosts[2], *devices, *switches[2];
    const json_t *account;  /* of its job; or NULL */
    const json_t *reported; /* the finding of that job's own judge; or NULL */
    bool has_all_rails;
};

static json_t *host_names(const struct fleet_run *run, const struct host_set *set)
{
    json_t *names = json_array();
    for (int host = 0; host < run->options.hosts.count; host++)
        if (!set || host_set_has(set, host))
            names = json_appended(names, json_string(run->options.hosts.names[host]));
    return names;
}

static json_t *rail_names(const struct fleet_run *run, uint64_t rails)
{
    json_t *names = json_array();
    for (int rail = 0; rail < run->rail_count; rail++)
        if (rails >> rail & 1)
            names = json_appended(names, json_text(run->rail_names[rail]));
    return names;
}

/* "gpu[001-016]", or for a long list "gpu001 and 40 more". */
static muster_error list_text(const json_t *names, bool as_ranges)
{
    const size_t count = json_array_size(names);
    const char **texts = (const char **)calloc(count + 1, sizeof *texts);
    muster_error list = {""};
    for (size_t i = 0; i < count; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        list = phrase("%s%s%s", list.text, i ? ", " : "", name);
        if (texts)
            texts[i] = name;
    }
    char *ranges = texts && as_ranges ? host_names_join(texts, (int)count) : NULL;
    list = ranges ? phrase("%s", ranges) : list;
    free(ranges);
    free((void *)texts);
    return strlen(list.text) <= MAX_LIST_LENGTH || count < 2
               ? list
               : phrase("%s and %zu more", json_string_value(json_array_get(names, 0)), count - 1);
}

/* The switches above one side, or else its hosts. */
static muster_error side_text(const struct named_finding *named, int side)
{
    const bool has_switches = json_array_size(named->switches[side]) > 0;
    return list_text(has_switches ? named->switches[side] : named->hosts[side], !has_switches);
}

static muster_error part_of(const struct named_finding *named)
{
    const struct fleet_finding *finding = named->finding;
    const muster_error one = side_text(named, 0), other = side_text(named, 1),
                       devices = list_text(named->devices, false);
    const muster_error on_rails =
        named->has_all_rails || !*devices.text
            ? phrase("%s", "")
            : phrase(" on the rail%s of %s", json_array_size(named->devices) > 1 ? "s" : "",
                     devices.text);
    if (finding->symptom == SYMPTOM_NAMED)
        return phrase("%s", json_field_text(named->reported, "part"));
    if (finding->symptom == SYMPTOM_NO_HOST_RAN)
        return phrase("the fleet");
    if (finding->kind >= JOB_GROUP && finding->blame != BLAME_HOST)
        return phrase("the group of %s", one.text);
    switch (finding->blame) {
    case BLAME_NIC:
        return phrase("%s %s", one.text, devices.text);
    case BLAME_SWITCH:
        return phrase("the switch %s%s%s", finding->level == NO_LEVEL ? "of " : "", one.text,
                      on_rails.text);
    case BLAME_TRUNK:
        return *other.text
                   ? phrase("the trunk between %s and %s%s", one.text, other.text, on_rails.text)
               : finding->level != NO_LEVEL
                   ? phrase("the uplinks of %s%s", one.text, on_rails.text)
                   : phrase("the trunk between %s and the other hosts%s", one.text, on_rails.text);
    case BLAME_RAIL:
    case BLAME_FABRIC:
        return phrase("the network %s %s%s", finding->level == NO_LEVEL ? "of" : "between",
                      one.text, on_rails.text);
    case BLAME_LINK:
        return *other.text
                   ? phrase("the link between %s and %s%s", one.text, other.text, on_rails.text)
                   : phrase("the network of %s", one.text);
    default:
        return one;
    }
}

static muster_error describe_flow(const struct fleet_finding *finding)
{
    static const char *const problems[PROBLEMS] = {
        [PROBLEM_DEAD] = "no data arrives",
        [PROBLEM_MTU] = "small messages arrive and large ones do not, so an MTU is too small",
        [PROBLEM_WRONG] = "data arrives corrupted",
        [PROBLEM_LOSSY] = "packets are lost",
        [PROBLEM_ERRORS] = "the error counters rise",
        [PROBLEM_UNMEASURED] = "the rate could not be measured"};
    if (finding->problem == PROBLEM_CONGESTED && finding->kind == JOB_PAIR)
        return phrase("their NICs are good, but they were slow while other pairs sent");
    if (finding->problem == PROBLEM_CONGESTED)
        return phrase(
            "when all hosts send at once, they get %.0f%% of the rate that they have in pairs",
            100 * finding->fraction);
    if (finding->problem != PROBLEM_SLOW)
        return phrase("%s", problems[finding->problem]);
    return finding->fraction < 0.9
               ? phrase("the rate is %.0f%% too low", 100 * (1 - finding->fraction))
               : phrase("the rate or the latency is outside its limits");
}

/* What is wrong, without a full stop. */
static muster_error describe(const struct named_finding *named)
{
    const struct fleet_finding *finding = named->finding;
    const char *reason = json_field_text(named->account, "reason");
    const char *when = finding->kind == JOB_PROBE ? "it ran jobs at first, but later " : "";
    switch (finding->symptom) {
    case SYMPTOM_NO_RESULT:
        return phrase("%s%s%s", when,
                      finding->kind > JOB_PROBE ? "its jobs with other hosts give no result: " : "",
                      reason);
    case SYMPTOM_NO_HOST_RAN:
        return phrase("no host has run a job. For the first, %s", reason);
    case SYMPTOM_JOB_FAILS:
        return phrase("collectives do not pass. %s", json_field_text(named->reported, "text"));
    case SYMPTOM_FLOW:
        return describe_flow(finding);
    case SYMPTOM_NO_RAIL:
        return phrase("ports that other hosts have are down or missing");
    case SYMPTOM_SLOW_COLLECTIVE:
        return phrase("all_reduce reaches only %.0f%% of the rate of a host's NICs",
                      100 * finding->fraction);
    case SYMPTOM_NOT_IN_LAYOUT:
        return phrase("not in the file of --topology, so not tested with all hosts sending");
    default:
        return phrase("not tested%s%s", *reason ? ": " : ", for lack of good partners", reason);
    }
}

static const char *advice_for(const struct named_finding *named)
{
    static const char *const by_blame[BLAMES] = {
        [BLAME_NIC] = "Check its cable and switch port.",
        [BLAME_HOST] = "Check its PCIe links, its NICs' settings and its cables.",
        [BLAME_RAIL] = "Check that rail's switches, and the settings that its NICs share.",
        [BLAME_FABRIC] = "Check the switches, and the settings that all NICs share.",
        [BLAME_LINK] = "Either end may be at fault, or the path between them.",
        [BLAME_SWITCH] = "Check that switch.",
        [BLAME_TRUNK] = "Check those uplinks."};
    const struct fleet_finding *finding = named->finding;
    if (*json_field_text(named->reported, "advice"))
        return json_field_text(named->reported, "advice");
    if (finding->is_unproven)
        return "Other pairs may have slowed it. Test again with --topology, or with fewer hosts.";
    if (finding->blame == BLAME_SWITCH && finding->level == NO_LEVEL)
        return "Check whether these hosts share a switch; --topology would tell.";
    switch (finding->symptom) {
    case SYMPTOM_NO_HOST_RAN:
        return "Check --launcher, and that the hosts have the programs at the same path or at "
               "--programs.";
    case SYMPTOM_NOT_IN_LAYOUT:
        return "Add to the file what is missing.";
    case SYMPTOM_SLOW_COLLECTIVE:
        return "Muster's engine may be the cause; compare with --engine nccl.";
    case SYMPTOM_NO_RESULT:
    case SYMPTOM_JOB_FAILS:
    case SYMPTOM_UNTESTED:
        return "Remove the cause, and test again in a new folder.";
    default:
        break;
    }
    if (finding->problem == PROBLEM_CONGESTED &&
        (finding->blame != BLAME_TRUNK || json_array_size(named->hosts[1]) > 0))
        return "Check the uplinks. If they are built to be blocking, or flows are hashed onto "
               "them, give --blocking.";
    return by_blame[finding->blame] ? by_blame[finding->blame] : "";
}

static json_t *entry_of(const struct named_finding *named)
{
    static const char *const checks[JOB_KINDS] = {"start",   "start",      "network",
                                                  "network", "collective", "collective"};
    const struct fleet_finding *finding = named->finding;
    const bool is_named = finding->symptom == SYMPTOM_NAMED;
    const muster_error part = part_of(named), what = describe(named);
    const muster_error text = is_named ? phrase("%s", json_field_text(named->reported, "text"))
                                       : phrase("%s: %s%s", part.text, what.text,
                                                what.text[strlen(what.text) - 1] == '.' ? "" : ".");
    json_t *switches = json_copy(named->switches[0]);
    return json_pack(
        "{s:s, s:s, s:o, s:s, s:b, s:O, s:O, s:O, s:o, s:o, s:s, s:o, s:[O*]}", "check",
        checks[finding->kind], "outcome", verdict_keys[finding->outcome], "part",
        json_text(part.text), "blame", blame_names[finding->blame], "in_doubt", finding->in_doubt,
        "hosts", named->hosts[0], "other_hosts", named->hosts[1], "devices",
        is_named ? json_object_get(named->reported, "devices") : named->devices, "switches",
        json_unless_failed(switches, json_array_extend(switches, named->switches[1])), "text",
        json_text(text.text), "advice", advice_for(named), "percent_of_reference",
        json_figure_or_null(100 * finding->fraction), "logs",
        json_object_get(named->account, "log"));
}

static json_t *finding_json(const struct fleet_run *run, const struct fleet_finding *finding)
{
    struct named_finding named = {
        .finding = finding,
        .devices = rail_names(run, finding->rails),
        .account = json_array_get(json_array_get(run->accounts, (size_t)finding->job.round - 1),
                                  (size_t)finding->job.index),
        .has_all_rails = (finding->rails & run->isolation.rails) == run->isolation.rails};
    if (finding->symptom == SYMPTOM_NAMED || finding->symptom == SYMPTOM_JOB_FAILS)
        named.reported = json_field_item(named.account, "findings", (size_t)finding->item);
    for (int side = 0; side < 2; side++) {
        named.hosts[side] = host_names(run, &finding->hosts[side]);
        named.switches[side] = finding->level == NO_LEVEL
                                   ? json_array()
                                   : switch_layout_names(&run->options.layout, finding->level,
                                                         &finding->hosts[side], named.devices);
    }
    json_t *entry = entry_of(&named);
    for (int side = 0; side < 2; side++) {
        json_decref(named.hosts[side]);
        json_decref(named.switches[side]);
    }
    json_decref(named.devices);
    return entry;
}

static json_t *unfinished_json(const struct fleet_run *run)
{
    return json_pack(
        "{s:s, s:s, s:s, s:s, s:b, s:[], s:[], s:[], s:[], s:o, s:s, s:n, s:[]}", "check",
        "finished", "outcome", "inconclusive", "part", "the run", "blame", "software", "in_doubt",
        false, "hosts", "other_hosts", "devices", "switches", "text",
        json_sprintf("the run has not finished its round %d.", run->isolation.rounds), "advice",
        "If it has been stopped, repeat its command to resume it.", "percent_of_reference", "logs");
}

static json_t *notes_json(const struct isolation *isolation)
{
    static const char *const notes[FLEET_NOTES] = {
        [NOTE_ONE_HOST] = "A single host sends nothing over its NICs.",
        [NOTE_NO_LAYOUT] = "Without --topology, uplinks are loaded fully only if the hosts are "
                           "listed rack by rack.",
        [NOTE_NO_RATED_SPEED] = "The rails have no rated speed, so they were only compared with "
                                "each other; see --nic-gbps.",
        [NOTE_PARTLY_LOADED] = "One switch has most of the hosts, so the other hosts could load "
                               "its uplinks only partly.",
        [NOTE_SPLIT_JOB] = "The fleet is too large for one job, so its parts ran as separate jobs "
                           "at the same time.",
        [NOTE_HOSTS_LEFT_OUT] = "Hosts with a fault were left out of the later rounds. Test them "
                                "again after the repair.",
        [NOTE_PASSED_LATER] = "A group failed once, and passed when it was repeated.",
        [NOTE_SPEED_NOT_JUDGED] = "The data of the whole fleet's all_reduce was checked, but its "
                                  "speed had no reference."};
    json_t *list = json_array();
    for (enum fleet_note note = 0; note < FLEET_NOTES; note++)
        list = isolation->notes[note] ? json_appended(list, json_string(notes[note])) : list;
    return list;
}

json_t *run_json(const struct fleet_run *run, bool is_finished)
{
    const struct isolation *isolation = &run->isolation;
    enum verdict verdict = is_finished ? VERDICT_PASS : VERDICT_INCONCLUSIVE;
    json_t *findings = json_array();
    for (int i = 0; i < isolation->finding_count; i++) {
        verdict = verdict_worse(verdict, isolation->findings[i].outcome);
        findings = json_appended(findings, finding_json(run, &isolation->findings[i]));
    }
    return json_pack(
        "{s:s, s:i, s:b, s:s, s:o, s:o, s:i, s:i, s:f, s:o, s:o}", "format", RUN_FORMAT, "version",
        RUN_FORMAT_VERSION, "finished", is_finished, "verdict", verdict_names[verdict], "findings",
        is_finished || isolation->has_no_host ? findings
                                              : json_appended(findings, unfinished_json(run)),
        "notes", notes_json(isolation), "rounds", isolation->rounds, "jobs", isolation->all_jobs,
        "seconds", run->earlier_seconds + (double)(clock_now() - run->began) / NS_PER_S, "settings",
        run_options_settings(&run->options), "hosts", host_names(run, NULL));
}
