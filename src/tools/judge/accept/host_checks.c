/* The checks of the hosts: their presence, GPUs, NICs, NVLink domain and doctor's findings. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "tools/judge/accept/accept_checks.h"

enum { MAX_LISTED = 8, MIN_GPUS_OF_A_HOST = 3 };

static struct suspected_part suspect_host(const struct host_inventory *host)
{
    return (struct suspected_part){SUSPECT_HOST, BLAME_HOST, .hosts = {host->host}};
}

static muster_error on_each(const struct acceptance *acceptance)
{
    return acceptance->host_count > 1 ? phrase(" on each of %d hosts", acceptance->host_count)
                                      : phrase(" on %s", acceptance->hosts->host);
}

static void check_absent(struct accept_checks *checks, const struct acceptance *acceptance)
{
    muster_error absent = {""}, present = {""};
    for (int i = 0; i < acceptance->absent_count && i <= MAX_LISTED; i++)
        absent = i < MAX_LISTED
                     ? phrase("%s%s%d", absent.text, i ? ", " : "", acceptance->absent[i])
                     : phrase("%s and %d more", absent.text, acceptance->absent_count - i);
    for (int i = 0; i < acceptance->host_count && i <= MAX_LISTED; i++)
        present = i < MAX_LISTED
                      ? phrase("%s%s%s", present.text, i ? ", " : "", acceptance->hosts[i].host)
                      : phrase("%s and %d more", present.text, acceptance->host_count - i);
    if (acceptance->absent_count > 0)
        accept_checks_add(
            checks, &(struct accept_check){
                        "hosts", .outcome = VERDICT_INCONCLUSIVE,
                        .subject = phrase("process%s %s", acceptance->absent_count > 1 ? "es" : "",
                                          absent.text),
                        .measured = phrase("never started. These hosts came, and were tested: %s",
                                           present.text),
                        .needed = {"every process"}, .source = {"the launcher"},
                        .advice = {"Look at the launcher's log for the missing hosts."},
                        .suspect = {SUSPECT_PART, BLAME_SOFTWARE, .in_doubt = true}});
}

/* ---- GPUs and NICs */

static int64_t gpus_needed(const struct acceptance *acceptance, const struct host_inventory *host,
                           muster_error *source)
{
    int64_t needed = host->gpus_on_bus;
    *source = phrase("the GPUs on its PCI bus");
    for (const struct host_inventory *other = acceptance->hosts;
         other < acceptance->hosts + acceptance->host_count; other++) {
        if (other->gpus_on_bus > needed && strcmp(other->gpu, host->gpu) == 0) {
            needed = other->gpus_on_bus;
            *source = phrase("as many as %s has", other->host);
        }
    }
    const struct saved_run *baseline = accept_options_any_baseline(&acceptance->options);
    if (baseline && baseline->hosts > 0 && !acceptance->options.oversubscribe &&
        baseline->ranks / baseline->hosts > needed) {
        needed = baseline->ranks / baseline->hosts;
        *source = phrase("as many as the baseline has");
    }
    if (acceptance->options.expected_gpus == NOT_GIVEN)
        return needed;
    *source = phrase("--expect-gpus");
    return acceptance->options.expected_gpus;
}

/* NVLink bridges are optional, so only another host can show that this host has lost a bridge. */
static const struct host_inventory *host_with_more_bridges(const struct acceptance *acceptance,
                                                           const struct host_inventory *host)
{
    for (const struct host_inventory *other = acceptance->hosts;
         other < acceptance->hosts + acceptance->host_count && host->bridge_links >= 0; other++)
        if (other->bridge_links > host->bridge_links && other->gpus_on_bus == host->gpus_on_bus &&
            strcmp(other->gpu, host->gpu) == 0)
            return other;
    return NULL;
}

static struct accept_check check_gpus(const struct acceptance *acceptance,
                                      const struct host_inventory *host)
{
    struct accept_check check = {"gpus", .outcome = VERDICT_PASS,
                                 .subject = phrase("%s", host->host)};
    const int64_t needed = gpus_needed(acceptance, host, &check.source);
    const bool ran = acceptance_first_run(acceptance) != NULL;
    const int found = ran ? acceptance_gpus_used(acceptance, host->host) : host->gpus_visible;

    /* Each of several processes may see a GPU of its own. */
    const int usable = host->processes > 1 ? host->gpus_on_bus : host->gpus_visible;
    const struct host_inventory *bridged = host_with_more_bridges(acceptance, host);
    check.measured = phrase("%d %s", found, ran ? "tested" : "visible");
    check.needed = phrase("%" PRId64, needed);
    check.brief = phrase("%d x %s%s", found, host->gpu, on_each(acceptance).text);
    if (*host->failure) {
        check.outcome = VERDICT_INCONCLUSIVE;
        check.measured = phrase("not counted: %s", host->failure);
    } else if (found == 0 && needed == 0) {
        check.outcome = VERDICT_INCONCLUSIVE;
        check.measured = phrase("no GPU");
        check.needed = phrase("at least one");
        check.advice = phrase("--device cpu tests host memory and the network.");
    } else if (found < needed && usable < needed) {
        check.outcome = VERDICT_FAIL;
        check.measured = phrase("%d of %" PRId64 " GPUs can be used, and %d are on its bus", usable,
                                needed, host->gpus_on_bus);
        check.advice = phrase("Look for the lost GPU with `muster doctor`, or name fewer with "
                              "--expect-gpus.");
        check.suspect = suspect_host(host);
    } else if (found < needed) {
        check.outcome = ran ? VERDICT_FAIL : VERDICT_INCONCLUSIVE;
        check.subject = phrase("the job");
        check.measured = phrase("only %d of %" PRId64 " GPUs of a host were tested", found, needed);
        check.advice = phrase("Give every GPU a rank, or name fewer with --expect-gpus.");
    } else if (bridged) {
        check.outcome = VERDICT_FAIL;
        check.measured = phrase("its GPUs have %d NVLinks up", host->bridge_links);
        check.needed = phrase("%d", bridged->bridge_links);
        check.source = phrase("as many as %s has", bridged->host);
        check.advice = phrase("`nvidia-smi nvlink -s` shows which bridge to fit or reseat.");
        check.suspect = suspect_host(host);
    } else if (acceptance->ranks == 1 && acceptance->options.expected_gpus == NOT_GIVEN) {
        check.outcome = VERDICT_INCONCLUSIVE;
        check.measured = phrase("it has one GPU, so no link was compared with anything");
        check.advice = phrase("If one GPU is right, say so with --expect-gpus 1.");
    }
    return check;
}

/* Without a number from the user, ports for storage and management do not count. */
static int nics_of(const struct acceptance *acceptance, const struct host_inventory *host)
{
    if (host->efa_nics > 0)
        return host->efa_nics;
    const bool only_of_gpus = acceptance->options.expected_nics == NOT_GIVEN && host->gpu_nics > 0;
    return only_of_gpus && host->gpu_nics < host->nics ? host->gpu_nics : host->nics;
}

/* Whether another host is left with just the same ports. */
static bool has_same_nics_as_another(const struct acceptance *acceptance,
                                     const struct host_inventory *host)
{
    for (const struct host_inventory *other = acceptance->hosts;
         other < acceptance->hosts + acceptance->host_count; other++)
        if (other != host && nics_of(acceptance, other) == nics_of(acceptance, host) &&
            strcmp(other->nic_names, host->nic_names) == 0)
            return true;
    return false;
}

static struct accept_check check_nics(const struct acceptance *acceptance,
                                      const struct host_inventory *host)
{
    const int64_t given = acceptance->options.expected_nics;
    int64_t needed = given;
    for (int i = 0; given == NOT_GIVEN && i < acceptance->host_count; i++)
        if (nics_of(acceptance, &acceptance->hosts[i]) > needed)
            needed = nics_of(acceptance, &acceptance->hosts[i]);
    const int found = nics_of(acceptance, host);
    const char *names = host->efa_nics > 0 ? "EFA" : host->nic_names;
    struct accept_check check = {
        "nics",
        .outcome = VERDICT_PASS,
        .subject = phrase("%s", host->host),
        .measured = phrase("%d working%s%s", found, found ? ": " : "", names),
        .needed = phrase("%" PRId64, needed),
        .source = phrase(given == NOT_GIVEN ? "the most that a host has" : "--expect-nics"),
        .brief = phrase("%d working%s", found, on_each(acceptance).text)};
    if (given == NOT_GIVEN && acceptance->host_count == 1) {
        check.outcome = VERDICT_SKIPPED;
        check.advisory = true;
        check.needed = check.source = (muster_error){""};
        check.brief = phrase("not checked, because one host uses none; see --expect-nics");
    } else if (found < needed) {
        check.outcome = VERDICT_FAIL;
        check.measured =
            phrase("%d of %" PRId64 " NICs work%s%s", found, needed, found ? ": " : "", names);
        check.suspect = suspect_host(host);
        check.suspect.in_doubt = has_same_nics_as_another(acceptance, host);
        check.advice = phrase(
            "Check the cables and switch ports of the others.%s",
            check.suspect.in_doubt
                ? " Other hosts lack the same ports, so first look for a switch that they share."
                : "");
    } else if (host->has_nvswitch && given >= host->gpus_on_bus && host->gpu_nics > 0 &&
               host->gpu_nics < host->gpus_on_bus) {
        /* Such a server is built with a NIC for each GPU, and storage ports can hide a lost NIC. */
        check.outcome = VERDICT_FAIL;
        check.measured = phrase("its %d GPUs have only %d NICs of full speed to send by",
                                host->gpus_on_bus, host->gpu_nics);
        check.advice = phrase("`muster topo` shows which GPU lacks its NIC.");
        check.suspect = suspect_host(host);
    }
    return check;
}

/* The trays of a rack such as NVL72 must be in one NVLink domain, or they use the network. */
static struct accept_check check_domain(const struct acceptance *acceptance,
                                        const struct host_inventory *host)
{
    const int own = acceptance_domain_size(acceptance, host),
              largest = acceptance_largest_domain(acceptance);
    int in_rack = 0, other_domain = 0;
    for (const struct host_inventory *other = acceptance->hosts;
         other < acceptance->hosts + acceptance->host_count; other++) {
        if (memcmp(other->fabric.cluster, host->fabric.cluster, sizeof host->fabric.cluster) != 0)
            continue;
        in_rack++;
        if (other->fabric.clique != host->fabric.clique)
            other_domain = (int)size_max(other_domain, acceptance_domain_size(acceptance, other));
    }
    struct accept_check check = {"domain",
                                 .outcome = VERDICT_PASS,
                                 .subject = phrase("%s", host->host),
                                 .measured = phrase("in an NVLink domain of %d hosts", own),
                                 .needed = {"one NVLink domain for the trays of each rack"},
                                 .source = {"the GPUs' cluster and clique ids"},
                                 .brief = phrase("NVLink joins up to %d hosts", largest)};
    if (*host->failure || (own > 1 && own > other_domain))
        return check;

    /* A scheduler may give a job a single tray of another rack, for which there is no reference. */
    const bool has_own_rack = in_rack == 1 && largest > 1 && fabric_id_is_set(&host->fabric);
    check.outcome = has_own_rack ? VERDICT_INCONCLUSIVE : VERDICT_FAIL;
    check.measured = has_own_rack ? phrase("it is the only tray of its rack in this job")
                     : own > 1    ? phrase("its NVLink domain has only %d of its rack's trays", own)
                                  : phrase("it is outside the NVLink domain of %s",
                                        largest > 1 ? "the other trays" : "every other tray");
    check.advice = phrase("Compare the clique ids in `nvidia-smi -q`, and check the rack's NVLink "
                          "partitions. NCCL_MNNVL_ENABLE=0 tests trays over the network alone.");
    check.suspect = suspect_host(host);
    check.suspect.scope = SUSPECT_PART;
    check.suspect.in_doubt = largest == 1 || own == other_domain || has_own_rack;
    return check;
}

/* Adds a check for each host that does not pass, or else one check for all hosts. */
static void check_each(struct accept_checks *checks, const struct acceptance *acceptance,
                       struct accept_check (*judge)(const struct acceptance *,
                                                    const struct host_inventory *))
{
    const int before = checks->count;
    bool has_general = false;
    for (int i = 0; i < acceptance->host_count; i++) {
        const struct accept_check check = judge(acceptance, &acceptance->hosts[i]);
        const bool is_general = check.suspect.scope == SUSPECT_UNKNOWN;
        if (check.outcome == VERDICT_PASS || (is_general && has_general))
            continue;
        has_general |= is_general;
        accept_checks_add(checks, &check);
    }
    if (checks->count > before || acceptance->host_count == 0)
        return;
    struct accept_check check = judge(acceptance, acceptance->hosts);
    if (acceptance->host_count > 1)
        check.subject =
            phrase("%s, and %d more hosts", check.subject.text, acceptance->host_count - 1);
    accept_checks_add(checks, &check);
}

/* ---- The doctor */

static struct accept_check check_finding(const json_t *finding)
{
    const char *host = json_field_text(finding, "host"),
               *subject = json_field_text(finding, "subject");
    const char *gpu = json_field_text(finding, "gpu"), *nic = json_field_text(finding, "nic");
    const char *fix = json_field_text(finding, "fix");
    const bool is_fault = json_field_is(finding, "outcome", "fault");
    const bool is_late = json_is_true(json_object_get(finding, "after_load"));
    return (struct accept_check){
        "doctor",
        !is_fault,
        VERDICT_FAIL,
        phrase("%s%s%s", host, *subject ? " " : "", subject),
        phrase("%s: %s%s", json_field_text(finding, "check"), json_field_text(finding, "evidence"),
               is_late ? ", since the load" : ""),
        phrase(is_fault ? "no fault" : "no warning"),
        {"muster doctor"},
        *fix ? phrase("%c%s.", toupper((unsigned char)*fix), fix + 1) : phrase("%s", ""),
        .suspect = {SUSPECT_PART,
                    *gpu   ? BLAME_GPU
                    : *nic ? BLAME_NIC
                           : BLAME_HOST,
                    .hosts = {host}, .devices = {*nic ? nic : NULL}, .bus = *gpu ? gpu : NULL},
        .doctor_finding = finding};
}

/* If several GPUs of a host have a fault, such as a stopped Fabric Manager, the host is blamed. */
static void blame_host_if_common(const struct acceptance *acceptance, const json_t *finding,
                                 struct accept_check *check)
{
    const json_t *other;
    int gpus = 0;
    for (size_t i = 0; (other = json_array_get(acceptance->doctor, i)); i++)
        gpus += json_field_is(other, "host", check->suspect.hosts[0]) &&
                *json_field_text(other, "gpu") &&
                json_field_is(other, "check", json_field_text(finding, "check")) &&
                json_field_is(other, "outcome", "fault");
    if (gpus < MIN_GPUS_OF_A_HOST && !json_field_is(finding, "check", "gpudirect"))
        return;
    check->subject = phrase("%s", check->suspect.hosts[0]);
    check->measured =
        phrase("%s, on %s%s", check->measured.text, json_field_text(finding, "subject"),
               gpus > 1 ? phrase(" and %d more", gpus - 1).text : "");
    check->suspect =
        (struct suspected_part){SUSPECT_PART, BLAME_HOST, .hosts = {check->suspect.hosts[0]}};
}

/* One host cannot tell that its only port is meant to work, but a job that loses RDMA shows it. */
static bool has_lost_rdma(const struct acceptance *acceptance)
{
    const json_t *finding;
    for (enum accept_phase phase = 0; phase < PHASES; phase++)
        for (size_t i = 0; (finding = json_field_item(acceptance->links[phase], "findings", i));
             i++)
            if (json_field_is(finding, "blame", blame_names[BLAME_SOFTWARE]))
                return true;
    return false;
}

static bool has_lost_bridge(const struct acceptance *acceptance, const char *name)
{
    for (const struct host_inventory *host = acceptance->hosts;
         host < acceptance->hosts + acceptance->host_count; host++)
        if (strcmp(host->host, name) == 0)
            return host_with_more_bridges(acceptance, host) != NULL;
    return false;
}

static void check_doctor(struct accept_checks *checks, const struct acceptance *acceptance)
{
    size_t faults = 0;
    for (size_t i = 0; i < json_array_size(acceptance->doctor); i++) {
        const json_t *finding = json_array_get(acceptance->doctor, i);
        struct accept_check one = check_finding(finding);
        one.advisory &= !(json_field_is(finding, "check", "ports") && has_lost_rdma(acceptance));
        one.advisory &= !(json_field_is(finding, "check", "nvlink") &&
                          has_lost_bridge(acceptance, one.suspect.hosts[0]));
        if (!one.advisory && one.suspect.blame == BLAME_GPU)
            blame_host_if_common(acceptance, finding, &one);
        faults += !one.advisory;
        accept_checks_add(checks, &one);
    }
    struct accept_check check = {"doctor", .outcome = VERDICT_PASS,
                                 .measured = {"no fault, before or after the load"},
                                 .needed = {"no fault"}, .source = {"muster doctor"}};
    check.brief = check.measured;
    if (*acceptance->doctor_failure.text || !acceptance->doctor) {
        check.outcome = VERDICT_INCONCLUSIVE;
        check.measured = *acceptance->doctor_failure.text
                             ? phrase("not examined: %s", acceptance->doctor_failure.text)
                             : accept_checks_skip_text(acceptance);
    } else if (!acceptance->doctor_ran[AFTER_LOAD]) {
        check.measured = check.brief = phrase("no fault before the load");
    }
    if (faults == 0 || check.outcome != VERDICT_PASS)
        accept_checks_add(checks, &check);
}

void host_checks_add(struct accept_checks *checks, const struct acceptance *acceptance)
{
    check_absent(checks, acceptance);
    check_doctor(checks, acceptance);
    if (!acceptance->options.on_cpu)
        check_each(checks, acceptance, check_gpus);
    check_each(checks, acceptance, check_nics);
    if (acceptance_expects_mnnvl(acceptance))
        check_each(checks, acceptance, check_domain);
}
