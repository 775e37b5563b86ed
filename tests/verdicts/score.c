/* Comparing what `muster accept` said with the truth. */
#include "tests/verdicts/score.h"

#include <math.h>

/* A finding, in the terms of the truth. One that lists no device stands for all, as for hosts. */
struct scored_finding {
    struct faulty_part part;
    struct host_set far_hosts;
    struct host_set optional; /* that a switch or a trunk may leave to their own findings */
    enum blame blame;
    bool in_doubt, names_nothing, is_whole;
};

static bool is_subset(const struct scored_finding *claim, const struct planted_fault *fault,
                      const struct host_set *some, const struct host_set *all,
                      const struct host_set *more)
{
    const bool is_leaf = fault->kind->location == AT_LEAF || fault->kind->location == AT_TRUNK;
    for (size_t i = 0; i < COUNT_OF(some->words); i++)
        if (some->words[i] & ~all->words[i] & ~more->words[i] &
            ~(is_leaf ? claim->optional.words[i] : 0))
            return false;
    return true;
}

static bool is_equal(const struct scored_finding *claim, const struct planted_fault *fault,
                     const struct host_set *one, const struct host_set *other)
{
    return is_subset(claim, fault, one, other, other) && is_subset(claim, fault, other, one, one);
}

/* Returns the last of them, or 0. */
static int read_hosts(const json_t *finding, const char *key, struct host_set *set)
{
    int host = 0;
    for (size_t i = 0; i < json_field_count(finding, key); i++) {
        host = (int)strtol(json_string_value(json_field_item(finding, key, i)) + strlen("node"),
                           NULL, 10);
        host_set_add(set, host);
    }
    return host;
}

/* A GPU's number is its place among those that its host had when the job began. */
static void read_device(struct cluster *cluster, int host, const char *name,
                        struct faulty_part *part)
{
    const struct simulated_server *server = cluster->server;
    const struct topology *healthy = server->probe.topology;
    const int port = server_find_port(server, name);
    int gpu = strchr(name, ':') ? topology_find_gpu(healthy, name) : TOPOLOGY_NONE;
    if (strncmp(name, "GPU ", 4) == 0 || strncmp(name, "rank ", 5) == 0) {
        gpu = (int)strtol(name + 4, NULL, 10) % (*name == 'G' ? MAX_GPUS : cluster->gpus);
        EACH_FAULT (fault, cluster)
            gpu += fault->kind->effect == GPU_MISSING && fault->onset == 0 &&
                   host_set_has(&fault->part.hosts, host) &&
                   __builtin_ctzll(fault->part.gpus) <= gpu;
    }
    part->gpus |= gpu >= 0 ? 1U << gpu : 0;
    part->ports |= port >= 0 ? UINT64_C(1) << port : 0;
}

static struct scored_finding read_claim(struct cluster *cluster, const json_t *finding)
{
    struct scored_finding claim = {.in_doubt = json_is_true(json_object_get(finding, "in_doubt")),
                                   .names_nothing = json_field_is(finding, "part", "the cluster")};
    struct faulty_part *part = &claim.part;
    while (claim.blame < BLAMES && !json_field_is(finding, "blame", blame_names[claim.blame]))
        claim.blame++;
    const int host = read_hosts(finding, "hosts", &part->hosts);
    read_hosts(finding, "other_hosts", &claim.far_hosts);
    const bool is_everywhere = claim.blame == BLAME_RAIL || claim.blame == BLAME_FABRIC ||
                               !json_field_count(finding, "hosts");
    for (int other = 0; other < cluster->hosts && is_everywhere; other++)
        host_set_add(&part->hosts, other);
    EACH_FAULT (fault, cluster)
        if (claim.blame >= BLAME_SWITCH && claim.blame <= BLAME_TRUNK &&
            fault->kind->location < AT_LEAF)
            host_set_add(&claim.optional, part_first_host(&fault->part));
    if (claim.blame == BLAME_GPU)
        read_device(cluster, host, json_field_text(finding, "bus"), part);
    for (size_t i = 0, by_bus = part->gpus; i < json_field_count(finding, "devices") && !by_bus;
         i++)
        read_device(cluster, host, json_string_value(json_field_item(finding, "devices", i)), part);
    claim.is_whole =
        claim.blame == BLAME_HOST || claim.blame == BLAME_FABRIC || !(part->gpus | part->ports);
    if (claim.is_whole) {
        part->gpus = (1U << cluster->server->gpus) - 1;
        part->ports = cluster->server->rails;
    }
    return claim;
}

/* The GPUs or the ports, whichever the fault is about. */
static uint64_t devices_of(const struct faulty_part *part, const struct planted_fault *fault)
{
    return fault->part.ports ? part->ports : part->gpus;
}

static int size_of(const struct faulty_part *part, const struct planted_fault *fault)
{
    return host_set_count(&part->hosts) * __builtin_popcountll(devices_of(part, fault));
}

/* A driver or a setting may be behind these. */
static bool may_be_software(const struct planted_fault *fault)
{
    const enum effect effect = fault->kind->effect;
    return effect == NO_NVLS || effect == NO_GPUDIRECT || effect == OUTSIDE_CLIQUE;
}

static bool contains(const struct scored_finding *claim, const struct planted_fault *fault)
{
    const enum location location = fault->kind->location;
    if (location >= AT_NCCL || claim->blame == BLAME_ENGINE)
        return location >= AT_NCCL &&
               claim->blame == (location == AT_NCCL ? BLAME_SOFTWARE : BLAME_ENGINE);
    return (claim->blame != BLAME_SOFTWARE || may_be_software(fault)) &&
           !(devices_of(&fault->part, fault) & ~devices_of(&claim->part, fault)) &&
           is_subset(claim, fault, &fault->part.hosts, &claim->part.hosts, &claim->far_hosts);
}

/* Whether the two are the same part, but perhaps for their devices. */
static bool is_same_place(const struct scored_finding *claim, const struct planted_fault *fault)
{
    const struct host_set *hosts = &fault->part.hosts;
    const bool is_near = is_equal(claim, fault, &claim->part.hosts, hosts);
    if (fault->kind->location == AT_PATH)
        return claim->blame == BLAME_LINK &&
               is_subset(claim, fault, hosts, &claim->part.hosts, &claim->far_hosts);
    if (fault->kind->location == AT_TRUNK || claim->blame == BLAME_TRUNK)
        return fault->kind->location == AT_TRUNK && claim->blame == BLAME_TRUNK &&
               (is_near || is_equal(claim, fault, &claim->far_hosts, hosts));
    return is_near && is_subset(claim, fault, &claim->far_hosts, hosts, hosts);
}

static bool is_exact(const struct scored_finding *claim, const struct planted_fault *fault)
{
    /* No finding has a smaller kind of part for these than their host. */
    const bool is_host_enough =
        fault->kind->effect == GPU_MISSING || fault->kind->location == AT_PCIE_SWITCH;
    return contains(claim, fault) &&
           (fault->kind->location >= AT_NCCL ||
            (is_same_place(claim, fault) &&
             (devices_of(&claim->part, fault) == devices_of(&fault->part, fault) ||
              (is_host_enough && claim->is_whole))));
}

/* It is in doubt, and lists no more devices than the faulty parts among them have. */
static bool is_candidate(const struct cluster *cluster, const struct scored_finding *claim,
                         const struct planted_fault *fault)
{
    int needed = 0;
    EACH_FAULT (other, cluster)
        if (contains(claim, other) && !other->part.ports == !fault->part.ports)
            needed += size_of(&other->part, other);
    struct faulty_part listed = claim->part;
    if (claim->blame == BLAME_TRUNK &&
        is_subset(claim, fault, &fault->part.hosts, &claim->far_hosts, &claim->far_hosts))
        listed.hosts = claim->far_hosts;
    const int ends = claim->blame == BLAME_LINK && fault->part.ports ? 2 : 1;
    return claim->in_doubt && contains(claim, fault) && ends * size_of(&listed, fault) <= needed;
}

static bool has_rails(const struct scored_finding *claim, const struct planted_fault *fault)
{
    return fault->part.ports && fault->kind->location != AT_HOST_NICS &&
           claim->blame < BLAME_ENGINE && is_same_place(claim, fault);
}

/*
 * How many of the faulty part's devices a finding has, if all that it names is faulty. That is a
 * port or a GPU whose links the fault has taken down, or faulty rails at the fault's place.
 */
static int piece_size(const struct cluster *cluster, const struct scored_finding *claim,
                      const struct planted_fault *fault)
{
    const struct host_set *hosts = &fault->part.hosts;
    const enum effect effect = fault->kind->effect;
    const uint64_t devices = devices_of(&claim->part, fault), own = devices_of(&fault->part, fault);
    if ((effect == NVLINKS_DOWN || effect == PORT_DOWN) && claim->blame <= BLAME_NIC &&
        is_subset(claim, fault, &claim->part.hosts, hosts, hosts) && !(devices & ~own))
        return size_of(&claim->part, fault);
    uint64_t faulty = 0;
    EACH_FAULT (other, cluster)
        faulty |= has_rails(claim, other) ? other->part.ports : 0;
    return has_rails(claim, fault) && !(devices & ~faulty)
               ? __builtin_popcountll(devices & own) * host_set_count(hosts)
               : 0;
}

static bool is_serious(const struct planted_fault *fault)
{
    return fault->chance > 0 ? fault->has_corrupted
                             : fault->fraction <= 0.8 || fault->error_rate > 0;
}

/* NOT_NAMED if the measurements can tell the part. */
static enum fault_result exclusion_of(const struct cluster *cluster,
                                      const struct planted_fault *fault)
{
    const enum effect effect = fault->kind->effect;
    if (fault_is_reported(fault))
        return NOT_NAMED;
    if (!is_serious(fault))
        return TOO_MILD;
    if (fault->error_rate > 0)
        return cluster->job.can_start ? NOT_NAMED : HIDDEN;
    if (fault->kind->location >= AT_NCCL)
        return !cluster->has_nccl || cluster->options.only_nccl ? NO_SECOND_LIBRARY
               : cluster->fault_count > 1                       ? HIDDEN
                                                                : NOT_NAMED;
    if (effect == OUTSIDE_CLIQUE)
        return cluster->hosts > 2 ? NOT_NAMED : EITHER_END;
    if (effect == NO_NVLS && cluster->hosts > 1 && (fault->variant || cluster->options.only_nccl))
        return ONLY_IN_SWEEPS;
    if (effect == NO_NVLS)
        return cluster->fault_count > 1 ? HIDDEN : NOT_NAMED;
    if (fault->affected_link)
        return fault->is_isolated ? NOT_NAMED : EITHER_END;
    return fault->was_crossed || !cluster->job.can_start ? HIDDEN : ONLY_IN_SWEEPS;
}

static enum fault_result result_of(const struct cluster *cluster, const struct planted_fault *fault,
                                   const struct scored_finding *claims, size_t count)
{
    enum fault_result result = exclusion_of(cluster, fault);
    int pieces = 0;
    for (const struct scored_finding *claim = claims; claim < claims + count && result <= NOT_NAMED;
         claim++) {
        pieces += piece_size(cluster, claim, fault);
        if (is_exact(claim, fault) && !claim->in_doubt)
            return NAMED_EXACTLY;
        if (is_exact(claim, fault) || is_candidate(cluster, claim, fault) ||
            (pieces > 0 && pieces >= size_of(&fault->part, fault)))
            result = NAMED_LOOSELY;
    }
    return result;
}

/* The peers of a missing GPU in an NVLink mesh have links down. */
static bool has_links_down(struct cluster *cluster, const struct scored_finding *claim)
{
    if (claim->blame != BLAME_GPU || claim->is_whole || !claim->part.gpus)
        return false;
    const struct topology *healthy = cluster->server->probe.topology;
    const struct topology *now = probe_host(cluster, part_first_host(&claim->part))->topology;
    const struct gpu *gpu = &healthy->gpus[__builtin_ctzll(claim->part.gpus)];
    const int found = topology_find_gpu(now, healthy->devices[gpu->device].bus);
    return found >= 0 && gpu_link_count(&now->gpus[found]) < gpu_link_count(gpu);
}

static bool names_healthy_part(struct cluster *cluster, const struct scored_finding *claim,
                               const struct cluster_score *score)
{
    if (claim->in_doubt || claim->names_nothing || has_links_down(cluster, claim))
        return false;
    const bool is_small = claim->blame == BLAME_LINK || host_set_count(&claim->part.hosts) == 1 ||
                          cluster->hosts == 2;
    EACH_FAULT (fault, cluster) {
        const bool could_be_smaller = score->faults[fault - cluster->faults].result == NOT_NAMED;
        if (is_exact(claim, fault) || piece_size(cluster, claim, fault) > 0 ||
            (is_small && contains(claim, fault) && !could_be_smaller))
            return false;
    }
    return true;
}

struct cluster_score score_cluster(struct cluster *cluster, const json_t *document)
{
    enum { MAX_SHOWN = 4 };
    const size_t count = json_field_count(document, "findings");
    struct scored_finding *claims = calloc(count + 1, sizeof *claims);
    struct cluster_score score = {true, cluster->hosts, cluster->fault_count,
                                  .truth = generate_describe(cluster),
                                  .said = phrase("%s", json_field_text(document, "verdict"))};
    CHECK(claims);
    for (size_t i = 0; i < count; i++)
        claims[i] = read_claim(cluster, json_field_item(document, "findings", i));
    score.has_only_engine_bugs = cluster->fault_count > 0 && cluster->has_nccl;
    for (int i = 0; i < cluster->fault_count; i++) {
        const struct planted_fault *fault = &cluster->faults[i];
        score.faults[i].kind = (int)(fault->kind - fault_types);
        score.faults[i].result = result_of(cluster, fault, claims, count);
        score.has_serious_fault |= score.faults[i].is_serious = is_serious(fault);
        score.has_only_engine_bugs &= fault->kind->location == AT_ENGINE;
        score.mistakes[MISSED_PART] |= score.faults[i].result == NOT_NAMED;
    }
    for (size_t i = 0, shown = 0; i < count; i++) {
        const json_t *finding = json_field_item(document, "findings", i);
        const bool is_wrong = names_healthy_part(cluster, &claims[i], &score);
        if (shown++ < MAX_SHOWN || (is_wrong && !score.mistakes[HEALTHY_PART]))
            score.said =
                phrase("%s [%s%s: %s %.50s%s]", score.said.text, is_wrong ? "HEALTHY, " : "",
                       json_field_text(finding, "check"), json_field_text(finding, "blame"),
                       json_field_text(finding, "part"), claims[i].in_doubt ? "?" : "");
        score.mistakes[HEALTHY_PART] |= is_wrong;
    }
    if (count > MAX_SHOWN)
        score.said = phrase("%s of %zu findings", score.said.text, count);
    const bool passes = json_field_is(document, "verdict", "PASS");
    score.mistakes[FALSE_PASS] = passes && score.has_serious_fault;
    score.mistakes[FALSE_ALARM] = !passes && cluster->fault_count == 0;
    score.mistakes[ENGINE_FAILS] =
        score.has_only_engine_bugs && json_field_is(document, "verdict", "FAIL");
    if (!passes && (score.mistakes[FALSE_ALARM] || count == 0))
        score.said = phrase("%s %.200s", score.said.text, json_field_text(document, "summary"));
    free(claims);
    return score;
}
