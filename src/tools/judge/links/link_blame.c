/*
 * Explaining bad links by as few parts as possible. A link is no better than the worst part that it
 * passes through, so one good link clears a part. The steps are:
 *
 * 1. Of the parts without a good link, the part that explains the most bad links is blamed, and
 *    so on. A part that is much slower than a blamed part which contains it is blamed too.
 * 2. The remaining bad links between two sets of hosts are blamed on a trunk.
 * 3. The remaining bad links at one part are blamed on that part, which may have failed while the
 *    links were measured.
 * 4. The rest are single links.
 */
#include "tools/judge/links/link_blame.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/list.h"

/*
 * ---- Finding a bad trunk: two sets of hosts with bad links between them, and none in the first
 *
 * Hosts below one switch have bad links to the same partners, and none to each other. So the search
 * starts at the host with the most bad links, puts its partners on the far side, their other
 * partners on the near side, and so on. Some links across may be good, since a trunk is too narrow
 * only in the rounds in which enough links cross it.
 */

/* A bad link. The links of one round were measured at the same time. */
struct host_pair {
    int hosts[2]; /* the lower first */
    int round;
};

struct trunk_sides {
    bool found;
    bool is_guess;            /* the links do not show which of their ends belong together */
    struct host_set sides[2]; /* each has two hosts or more */
};

static bool trunk_separates(const struct trunk_sides *trunk, int one, int other)
{
    return (host_set_has(&trunk->sides[0], one) && host_set_has(&trunk->sides[1], other)) ||
           (host_set_has(&trunk->sides[0], other) && host_set_has(&trunk->sides[1], one));
}

/* One link of a host in this many may be bad for another reason. */
enum { NOISE_RATIO = 8 };

/* In a larger job, two flows may collide on a healthy fabric. */
enum { SMALL_JOB = 8 };

static int count_common(const struct host_set *a, const struct host_set *b)
{
    int count = 0;
    for (int i = 0; i < MOST_HOSTS / 64; i++)
        count += __builtin_popcountll(a->words[i] & b->words[i]);
    return count;
}

/* Adds to side `to` the hosts on neither side that have a partner on the other. */
static bool grow(struct trunk_sides *trunk, int to, const struct host_set *partners, int hosts)
{
    bool grew = false;
    for (int host = 0; host < hosts; host++) {
        if (host_set_has(&trunk->sides[0], host) || host_set_has(&trunk->sides[1], host) ||
            count_common(&partners[host], &trunk->sides[!to]) == 0)
            continue;
        host_set_add(&trunk->sides[to], host);
        grew = true;
    }
    return grew;
}

/* Moves the near host with the largest fraction of near partners, if that fraction is too large. */
static bool move_one_across(struct trunk_sides *trunk, const struct host_set *partners, int hosts)
{
    int worst = -1;
    double worst_fraction = 1.0 / NOISE_RATIO;
    for (int host = 0; host < hosts; host++) {
        if (!host_set_has(&trunk->sides[0], host))
            continue;
        const double fraction = (double)count_common(&partners[host], &trunk->sides[0]) /
                                host_set_count(&partners[host]);
        if (fraction > worst_fraction) {
            worst = host;
            worst_fraction = fraction;
        }
    }
    if (worst < 0)
        return false;
    trunk->sides[0].words[worst / 64] &= ~(UINT64_C(1) << worst % 64);
    host_set_add(&trunk->sides[1], worst);
    return true;
}

/* One bad host has many partners too, so each side needs two hosts that have several. */
static bool has_two_busy_hosts(const struct trunk_sides *trunk, int side,
                               const struct host_set *partners, int hosts)
{
    int max[2] = {0, 0};
    for (int host = 0; host < hosts; host++) {
        const int count = host_set_has(&trunk->sides[side], host)
                              ? count_common(&partners[host], &trunk->sides[!side])
                              : 0;
        max[1] = count > max[0] ? max[0] : count > max[1] ? count : max[1];
        max[0] = count > max[0] ? count : max[0];
    }
    return max[1] >= 2 && 4 * max[1] >= max[0];
}

static void search_from_busiest(struct trunk_sides *trunk, const struct host_set *partners,
                                int hosts)
{
    int seed = 0;
    for (int host = 0; host < hosts; host++)
        seed = host_set_count(&partners[host]) > host_set_count(&partners[seed]) ? host : seed;
    host_set_add(&trunk->sides[0], seed);
    while (grow(trunk, 1, partners, hosts) && grow(trunk, 0, partners, hosts))
        while (move_one_across(trunk, partners, hosts))
            continue;
    trunk->found = has_two_busy_hosts(trunk, 0, partners, hosts) &&
                   has_two_busy_hosts(trunk, 1, partners, hosts);
}

/*
 * A trunk that is only a little too narrow shows in a single round, in which each host has one
 * partner. Hosts are usually listed rack by rack, so the lower ends are taken to belong together.
 */
static void search_one_round(struct trunk_sides *trunk, const struct host_pair *pairs, int count,
                             const struct host_set *partners, int min)
{
    for (int first = 0; first < count && !trunk->found; first++) {
        if (first > 0 && pairs[first].round == pairs[first - 1].round)
            continue;
        *trunk = (struct trunk_sides){.is_guess = true};
        for (const struct host_pair *pair = pairs + first; pair < pairs + count; pair++)
            if (pair->round == pairs[first].round &&
                host_set_count(&partners[pair->hosts[0]]) <= 2 &&
                host_set_count(&partners[pair->hosts[1]]) <= 2)
                for (int side = 0; side < 2; side++)
                    host_set_add(&trunk->sides[side], pair->hosts[side]);
        trunk->found = host_set_count(&trunk->sides[0]) >= min;
    }
}

/* A pair may be listed once for each of its rails. */
static muster_status find_trunk(struct trunk_sides *trunk, const struct host_pair *pairs, int count,
                                int host_count, muster_error *error)
{
    *trunk = (struct trunk_sides){0};
    const int min = host_count <= SMALL_JOB ? 2 : 3;
    if (count < min)
        return MUSTER_OK;
    struct host_set *partners = calloc((size_t)host_count, sizeof *partners);
    if (!partners)
        return FAIL(error, MUSTER_NO_MEMORY, "no memory to judge the links");
    for (const struct host_pair *pair = pairs; pair < pairs + count; pair++)
        for (int end = 0; end < 2; end++)
            host_set_add(&partners[pair->hosts[end]], pair->hosts[!end]);
    search_from_busiest(trunk, partners, host_count);
    if (!trunk->found)
        search_one_round(trunk, pairs, count, partners, min);
    free(partners);
    return MUSTER_OK;
}

/* ---- Parts */

enum { PART_KINDS = BLAME_FABRIC + 1, MAX_PARTS_OF_LINK = 6, MIN_SHARING = 3, NO_PART = -1 };

static const float MUCH_SLOWER = 0.85F, ALIKE = 0.9F;

/* Counts over the links of one kind and medium that pass through a part. */
struct part_counts {
    int links, bad;
    float level;
    int explained, first_pair;
    bool has_two_pairs;
};

struct blame_search {
    struct link_blame *blame;
    const struct link_graph *graph;
    int starts[PART_KINDS + 1]; /* of each kind in `parts`, and their end */
    struct part_counts *parts;
    enum link_kind kind;
    int *bad; /* the bad links of the present kind and medium */
    int bad_count;
    int *memory_links; /* by rank: its link to host memory, plus one */
};

static enum blame kind_of(const struct blame_search *search, int part)
{
    enum blame kind = BLAME_GPU;
    while (part >= search->starts[kind + 1])
        kind++;
    return kind;
}

/* Returns how many parts the link passes through. */
static int parts_of(const struct blame_search *search, int index, int parts[MAX_PARTS_OF_LINK])
{
    const struct link_graph *graph = search->graph;
    const struct graph_link *link = &graph->links[index];
    const bool is_rail = link->kind == LINK_RAIL;
    int count = 0;
    for (int end = 0; end < (link->kind == LINK_HOST_MEMORY ? 1 : 2); end++)
        parts[count++] = is_rail ? search->starts[BLAME_NIC] + link->nics[end] : link->ranks[end];
    for (int end = 0; end < 1 + link_kind_spans_hosts(link->kind); end++)
        parts[count++] = search->starts[BLAME_HOST] + link_graph_host_at(graph, link, end);
    if (is_rail) {
        parts[count++] = search->starts[BLAME_RAIL] + graph->nics[link->nics[0]].rail;
        parts[count++] = search->starts[BLAME_FABRIC];
    }
    if (link->kind == LINK_MNNVL)
        parts[count++] = search->starts[BLAME_FABRIC] + link_graph_domain_of(graph, link);
    return count;
}

/* All links between two hosts count as one pair, since they cannot tell those hosts apart. */
static int pair_of(const struct link_graph *graph, int index)
{
    const struct graph_link *link = &graph->links[index];
    return link_kind_spans_hosts(link->kind)
               ? link_graph_host_at(graph, link, 0) * graph->host_count +
                     link_graph_host_at(graph, link, 1)
               : index;
}

static void count_links(struct blame_search *search, enum link_medium medium)
{
    const struct link_blame *blame = search->blame;
    memset(search->parts, 0, (size_t)search->starts[PART_KINDS] * sizeof *search->parts);
    for (int link = 0; link < search->graph->link_count; link++) {
        if (search->graph->links[link].kind != search->kind ||
            search->graph->links[link].medium != medium || blame->links[link].state == LINK_UNKNOWN)
            continue;
        int parts[MAX_PARTS_OF_LINK];
        for (int i = parts_of(search, link, parts); i-- > 0;) {
            struct part_counts *part = &search->parts[parts[i]];
            part->links++;
            part->bad += blame->links[link].state == LINK_BAD;
            part->level = fmaxf(part->level, blame->links[link].fraction);
        }
    }
}

static bool all_links_bad(const struct blame_search *search, int at)
{
    return search->parts[at].bad == search->parts[at].links;
}

static bool may_explain(const struct blame_search *search, int at, int link)
{
    const int owner = search->blame->links[link].group;
    if (owner == NO_GROUP)
        return true;
    const struct link_group *group = &search->blame->groups[owner];
    return group->kind == search->kind && search->parts[at].level < MUCH_SLOWER * group->level;
}

/* The smaller of equal parts wins. Without `all_bad`, a host must explain far more than a NIC. */
static int most_likely_part(struct blame_search *search, bool all_bad)
{
    const int end = search->starts[all_bad ? PART_KINDS : BLAME_RAIL];
    for (struct part_counts *part = search->parts; part < search->parts + end; part++)
        part->explained = part->has_two_pairs = 0;
    for (const int *link = search->bad; link < search->bad + search->bad_count; link++) {
        int parts[MAX_PARTS_OF_LINK];
        for (int i = parts_of(search, *link, parts); i-- > 0;) {
            struct part_counts *part = &search->parts[parts[i]];
            if (parts[i] >= end || (all_bad && !all_links_bad(search, parts[i])) ||
                !may_explain(search, parts[i], *link))
                continue;

            /* Over NVLink, a GPU has several partners even on one other host. */
            const bool by_partner = search->kind == LINK_MNNVL &&
                                    kind_of(search, parts[i]) != BLAME_HOST &&
                                    (all_bad || search->blame->is_rare);
            const int pair = by_partner ? *link : pair_of(search->graph, *link);
            if (part->explained++ == 0)
                part->first_pair = pair;
            part->has_two_pairs |= part->first_pair != pair;
        }
    }
    int best = NO_PART, best_score = 0;
    for (int at = 0; at < end; at++) {
        const struct part_counts *part = &search->parts[at];
        const bool is_small = at < search->starts[BLAME_HOST];
        const int score = part->explained * (all_bad || is_small ? 3 : 2);
        const bool can_tell = part->has_two_pairs || (is_small && search->kind == LINK_HOST_MEMORY);
        const bool fits = all_bad || is_small ||
                          (search->kind == LINK_RAIL && !search->blame->is_rare &&
                           part->explained >= MIN_SHARING);
        if (can_tell && fits && score > best_score) {
            best = at;
            best_score = score;
        }
    }
    return best;
}

static muster_status add_group(struct blame_search *search, struct link_group group,
                               muster_error *error)
{
    group.kind = search->kind;
    return list_append(&search->blame->groups, &search->blame->group_count, &group, sizeof group,
                       error);
}

static enum blame_doubt doubt_of(const struct blame_search *search, int at,
                                 const struct link_group *group)
{
    const struct link_graph *graph = search->graph;
    const struct part_counts *part = &search->parts[at];
    if (!group->all_links_bad && part->explained < MIN_SHARING)
        return DOUBT_FEW_LINKS;
    if (group->blame == BLAME_NIC) {
        const int host = graph->ranks[graph->nics[group->index].rank].host;
        return search->parts[search->starts[BLAME_HOST] + host].links == part->links
                   ? DOUBT_ONLY_NIC
                   : DOUBT_NONE;
    }
    if (group->blame == BLAME_HOST && search->kind != LINK_RAIL)
        return part->links <= MIN_SHARING ? DOUBT_MEMBERS : DOUBT_NONE;
    int hosts = 0;
    for (int host = 0; host < graph->host_count; host++)
        hosts += search->kind != LINK_MNNVL || graph->hosts[host].domain == group->index;
    return group->blame >= BLAME_RAIL && hosts <= MIN_SHARING ? DOUBT_MEMBERS : DOUBT_NONE;
}

static muster_status blame_part(struct blame_search *search, int at, muster_error *error)
{
    const enum blame kind = kind_of(search, at);
    struct link_group group = {kind, at - search->starts[kind],
                               .all_links_bad = all_links_bad(search, at)};
    group.level = group.all_links_bad ? search->parts[at].level : 0;
    group.doubt = doubt_of(search, at, &group);
    TRY(add_group(search, group, error));
    for (const int *link = search->bad; link < search->bad + search->bad_count; link++) {
        int parts[MAX_PARTS_OF_LINK];
        for (int i = parts_of(search, *link, parts); i-- > 0;)
            if (parts[i] == at && may_explain(search, at, *link))
                search->blame->links[*link].group = search->blame->group_count - 1;
    }
    return MUSTER_OK;
}

/* ---- Trunks, and single links */

static muster_status blame_trunk(struct blame_search *search, bool *found, muster_error *error)
{
    const struct link_graph *graph = search->graph;
    struct link_blame *blame = search->blame;
    struct host_pair *pairs = calloc((size_t)search->bad_count, sizeof *pairs);
    if (!pairs)
        return FAIL(error, MUSTER_NO_MEMORY, "no memory to judge the links");
    int count = 0;
    for (const int *at = search->bad; at < search->bad + search->bad_count; at++) {
        const struct graph_link *link = &graph->links[*at];
        if (blame->links[*at].group == NO_GROUP)
            pairs[count++] = (struct host_pair){
                {link_graph_host_at(graph, link, 0), link_graph_host_at(graph, link, 1)},
                link->round};
    }
    struct trunk_sides trunk;
    const muster_status status = find_trunk(&trunk, pairs, count, graph->host_count, error);
    free(pairs);
    TRY(status);
    *found = trunk.found;
    if (!trunk.found)
        return MUSTER_OK;
    struct link_group group = {BLAME_TRUNK, .doubt = trunk.is_guess ? DOUBT_FEW_LINKS : DOUBT_NONE,
                               .sides = {trunk.sides[0], trunk.sides[1]}};
    for (const int *at = search->bad; at < search->bad + search->bad_count; at++) {
        const struct graph_link *link = &graph->links[*at];
        if (blame->links[*at].group == NO_GROUP &&
            trunk_separates(&trunk, link_graph_host_at(graph, link, 0),
                            link_graph_host_at(graph, link, 1)))
            blame->links[group.index = *at].group = blame->group_count;
    }
    return add_group(search, group, error);
}

static int count_between(const struct blame_search *search, int pair, bool only_open)
{
    int count = 0;
    for (int link = 0; link < search->graph->link_count; link++)
        count += search->graph->links[link].kind == search->kind &&
                 pair_of(search->graph, link) == pair &&
                 (!only_open || (search->blame->links[link].state == LINK_BAD &&
                                 search->blame->links[link].group == NO_GROUP));
    return count;
}

/* Returns the NIC of a slow rail whose port came up at a lower speed than the other end's. */
static int slower_port(const struct blame_search *search, int index)
{
    const struct graph_link *link = &search->graph->links[index];
    if (link->kind != LINK_RAIL || search->blame->links[index].fraction == 0)
        return NO_PART;
    const uint32_t one = search->graph->nics[link->nics[0]].nic.mbps,
                   other = search->graph->nics[link->nics[1]].nic.mbps;
    return one == other || one == 0 || other == 0 ? NO_PART : link->nics[other < one];
}

/* Two hosts whose links are all bad get one finding. */
static muster_status blame_links(struct blame_search *search, muster_error *error)
{
    struct link_blame *blame = search->blame;
    const int *const end = search->bad + search->bad_count;
    for (const int *link = search->bad; link < end; link++) {
        if (blame->links[*link].group != NO_GROUP)
            continue;
        const int pair = pair_of(search->graph, *link);
        const bool has_more = link + 1 < end && pair_of(search->graph, link[1]) == pair;
        const int slower = slower_port(search, *link);
        const bool all_between =
            slower == NO_PART && has_more &&
            count_between(search, pair, true) == count_between(search, pair, false);
        for (const int *same = link; same < end && (same == link || all_between); same++)
            if (pair_of(search->graph, *same) == pair)
                blame->links[*same].group = blame->group_count;
        int parts[MAX_PARTS_OF_LINK];
        parts_of(search, *link, parts);
        const bool either =
            blame->is_rare || all_links_bad(search, parts[0]) || all_links_bad(search, parts[1]);
        const struct link_group single_link = {BLAME_LINK, *link,
                                               .doubt = either ? DOUBT_EITHER_END : DOUBT_NONE};
        TRY(add_group(search,
                      slower == NO_PART
                          ? single_link
                          : (struct link_group){BLAME_NIC, slower, .all_links_bad = true},
                      error));
    }
    return MUSTER_OK;
}

/* ---- Parts that are equally bad */

static bool are_alike(const struct link_group *a, const struct link_group *b)
{
    return a->all_links_bad && b->all_links_bad && a->blame == b->blame &&
           fminf(a->level, b->level) >= ALIKE * fmaxf(a->level, b->level);
}

static int host_of(const struct link_graph *graph, const struct link_group *group)
{
    const int rank = group->blame == BLAME_NIC ? graph->nics[group->index].rank : group->index;
    return group->blame == BLAME_HOST ? group->index : graph->ranks[rank].host;
}

/*
 * Hosts and one rail's NICs may share a network switch, and a host's GPUs a PCIe switch. In an
 * NVLink domain, even the pairs inside each host pass through the same NVSwitches.
 */
static bool may_share_switch(const struct link_graph *graph, const struct link_group *a,
                             const struct link_group *b)
{
    if (!are_alike(a, b) || a->blame > BLAME_HOST)
        return false;
    if (a->blame == BLAME_GPU)
        return a->kind == LINK_HOST_MEMORY && host_of(graph, a) == host_of(graph, b);
    if (a->kind == LINK_GPU_PAIR)
        return graph->hosts[a->index].domain &&
               graph->hosts[a->index].domain == graph->hosts[b->index].domain;
    return a->kind == LINK_RAIL &&
           (a->blame == BLAME_HOST || graph->nics[a->index].rail == graph->nics[b->index].rail);
}

/* The first of the parts stands for their switch, and the others are left without links. */
static void merge_at_switch(struct blame_search *search, int first)
{
    struct link_blame *blame = search->blame;
    const struct link_group model = blame->groups[first];
    for (int at = first; at < blame->group_count; at++) {
        struct link_group *group = &blame->groups[at];
        if (!may_share_switch(search->graph, &model, group))
            continue;
        host_set_add(&blame->groups[first].sides[0], host_of(search->graph, group));
        group->blame = BLAME_SWITCH;
        group->doubt = DOUBT_MEMBERS;
        for (const int *link = search->bad; link < search->bad + search->bad_count; link++)
            if (blame->links[*link].group == at)
                blame->links[group->index = *link].group = first;
    }
}

/* Two parts are enough to blame a switch if they are GPUs, or NICs of consecutive hosts. */
static void compare_parts(struct blame_search *search, int first)
{
    const struct link_graph *graph = search->graph;
    struct link_blame *blame = search->blame;
    for (int at = first; at < blame->group_count; at++) {
        struct link_group *group = &blame->groups[at];
        int at_switch = 0, near = 0, on_host = 0;
        for (const struct link_group *other = blame->groups + first;
             other < blame->groups + blame->group_count; other++) {
            if (group->blame > BLAME_HOST || !are_alike(group, other))
                continue;
            const int distance = abs(host_of(graph, group) - host_of(graph, other));
            at_switch += may_share_switch(graph, group, other);
            near += may_share_switch(graph, group, other) && group->blame != BLAME_HOST &&
                    distance <= 1;
            on_host += group->blame == BLAME_NIC && distance == 0;
        }
        if (at_switch >= MIN_SHARING || near > 1)
            merge_at_switch(search, at);
        else if (at_switch > 1 || on_host > 1)
            group->doubt = DOUBT_SHARED;
    }
}

/* ---- The whole search */

/* Whether the group is that GPU, or has the GPU's link to host memory. */
static bool has_gpu(const struct blame_search *search, const struct link_group *group, int rank)
{
    const int to_memory = search->memory_links[rank] - 1;
    return (group->blame == BLAME_GPU && group->index == rank) ||
           (to_memory >= 0 &&
            search->blame->links[to_memory].group == group - search->blame->groups);
}

/*
 * A GPU whose link to the host is slow also slows its other links over PCIe, to about that rate.
 * The GPU writes and checks the data of all its rank's links, so it can corrupt or stop any of
 * them.
 */
static bool gpu_explains(const struct blame_search *search, const struct link_group *group,
                         int index)
{
    const struct link_blame *blame = search->blame;
    const struct graph_link *link = &search->graph->links[index];
    bool is_at_gpu = false;
    for (int end = 0; end < 2; end++) {
        const bool uses_gpu = link->kind != LINK_RAIL || link->gpu_direct[end] ||
                              blame->method == METHOD_ENGINE || blame->links[index].fraction == 0;
        is_at_gpu |= uses_gpu && has_gpu(search, group, link->ranks[end]);
    }
    if (!is_at_gpu || blame->is_rare || blame->method == METHOD_ENGINE)
        return is_at_gpu;

    /* What slows all GPUs of a host slows all its rails, so it does not explain one slower rail. */
    const float level =
        group->blame == BLAME_HOST && link->kind == LINK_RAIL
            ? fmaxf(group->level, search->parts[search->starts[BLAME_HOST] + group->index].level)
            : group->level;
    return group->kind == LINK_HOST_MEMORY &&
           (blame->links[index].fraction == 0 ||
            (link->medium != MEDIUM_NVLINK && blame->links[index].fraction >= MUCH_SLOWER * level));
}

/* A GPU reaches other hosts over the same NVLinks as the GPUs of its own host. */
static bool nvlinks_explain(const struct blame_search *search, const struct link_group *group,
                            int index)
{
    const struct graph_link *link = &search->graph->links[index];
    bool explains = false;
    for (int end = 0; end < 2 && link->kind == LINK_MNNVL && group->kind == LINK_GPU_PAIR; end++) {
        const int host = link_graph_host_at(search->graph, link, end);
        explains |= group->blame == BLAME_GPU    ? group->index == link->ranks[end]
                    : group->blame == BLAME_HOST ? group->index == host
                                                 : host_set_has(&group->sides[0], host);
    }
    return explains;
}

static void collect_bad(struct blame_search *search, enum link_medium medium)
{
    struct link_blame *blame = search->blame;
    search->bad_count = 0;
    for (int link = 0; link < search->graph->link_count; link++) {
        if (blame->links[link].state != LINK_BAD ||
            search->graph->links[link].kind != search->kind ||
            search->graph->links[link].medium != medium)
            continue;
        search->bad[search->bad_count++] = link;
        for (int at = 0; at < blame->group_count && blame->links[link].group == NO_GROUP; at++)
            if (gpu_explains(search, &blame->groups[at], link) ||
                nvlinks_explain(search, &blame->groups[at], link))
                blame->links[link].group = at;
    }
}

static muster_status explain(struct blame_search *search, enum link_medium medium,
                             muster_error *error)
{
    count_links(search, medium);
    collect_bad(search, medium);
    if (search->bad_count == 0)
        return MUSTER_OK;
    const int first = search->blame->group_count;
    for (int at; (at = most_likely_part(search, true)) != NO_PART;)
        TRY(blame_part(search, at, error));
    compare_parts(search, first);
    for (;;) {
        bool found = false;
        if (search->kind == LINK_RAIL)
            TRY(blame_trunk(search, &found, error));
        const int at = found ? NO_PART : most_likely_part(search, false);
        if (at != NO_PART)
            TRY(blame_part(search, at, error));
        else if (!found)
            return blame_links(search, error);
    }
}

muster_status link_blame_find(struct link_blame *blame, muster_error *error)
{
    static const enum link_kind order[] = {LINK_HOST_MEMORY, LINK_GPU_PAIR, LINK_MNNVL, LINK_RAIL};
    const struct link_graph *graph = blame->graph;
    const int counts[PART_KINDS] = {graph->rank_count, graph->nic_count, graph->host_count,
                                    graph->nic_count, 1 + graph->rank_count};
    struct blame_search search = {.blame = blame, .graph = graph};
    for (int kind = 0; kind < PART_KINDS; kind++)
        search.starts[kind + 1] = search.starts[kind] + counts[kind];
    for (int link = 0; link < graph->link_count; link++)
        blame->links[link].group = NO_GROUP;
    search.parts = calloc((size_t)search.starts[PART_KINDS], sizeof *search.parts);
    search.bad = calloc((size_t)graph->link_count + 1, sizeof *search.bad);
    search.memory_links = calloc((size_t)graph->rank_count, sizeof *search.memory_links);
    for (int link = 0; search.memory_links && link < graph->link_count; link++)
        if (graph->links[link].kind == LINK_HOST_MEMORY)
            search.memory_links[graph->links[link].ranks[0]] = link + 1;
    muster_status status = search.parts && search.bad && search.memory_links
                               ? MUSTER_OK
                               : FAIL(error, MUSTER_NO_MEMORY, "no memory to judge the links");
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        search.kind = order[i];
        for (enum link_medium medium = 0; medium < MEDIUM_COUNT && status == MUSTER_OK; medium++)
            status = explain(&search, medium, error);
    }
    free(search.parts);
    free(search.bad);
    free(search.memory_links);
    return status;
}
