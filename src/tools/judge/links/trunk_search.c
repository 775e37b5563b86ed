/*
 * Finding the hosts behind a bad trunk. Hosts below one switch have bad links to the same partners,
 * and none to each other. So the search starts at the host with the most bad links, puts its
 * partners on the far side, their other partners on the near side, and so on. Some links across may
 * be good, since a trunk is too narrow only in the rounds in which enough links cross it.
 */
#include "tools/judge/links/trunk_search.h"

#include <stdlib.h>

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
static bool grow(struct trunk_sides *cut, int to, const struct host_set *partners, int hosts)
{
    bool grew = false;
    for (int host = 0; host < hosts; host++) {
        if (host_set_has(&cut->sides[0], host) || host_set_has(&cut->sides[1], host) ||
            count_common(&partners[host], &cut->sides[!to]) == 0)
            continue;
        host_set_add(&cut->sides[to], host);
        grew = true;
    }
    return grew;
}

/* Moves the near host with the largest fraction of near partners, if that fraction is too large. */
static bool move_one_across(struct trunk_sides *cut, const struct host_set *partners, int hosts)
{
    int worst = -1;
    double worst_fraction = 1.0 / NOISE_RATIO;
    for (int host = 0; host < hosts; host++) {
        if (!host_set_has(&cut->sides[0], host))
            continue;
        const double fraction =
            (double)count_common(&partners[host], &cut->sides[0]) / host_set_count(&partners[host]);
        if (fraction > worst_fraction) {
            worst = host;
            worst_fraction = fraction;
        }
    }
    if (worst < 0)
        return false;
    cut->sides[0].words[worst / 64] &= ~(UINT64_C(1) << worst % 64);
    host_set_add(&cut->sides[1], worst);
    return true;
}

/* One bad host has many partners too, so each side needs two hosts that have several. */
static bool has_two_busy_hosts(const struct trunk_sides *cut, int side,
                               const struct host_set *partners, int hosts)
{
    int max[2] = {0, 0};
    for (int host = 0; host < hosts; host++) {
        const int count = host_set_has(&cut->sides[side], host)
                              ? count_common(&partners[host], &cut->sides[!side])
                              : 0;
        max[1] = count > max[0] ? max[0] : count > max[1] ? count : max[1];
        max[0] = count > max[0] ? count : max[0];
    }
    return max[1] >= 2 && 4 * max[1] >= max[0];
}

static void search_from_busiest(struct trunk_sides *cut, const struct host_set *partners, int hosts)
{
    int seed = 0;
    for (int host = 0; host < hosts; host++)
        seed = host_set_count(&partners[host]) > host_set_count(&partners[seed]) ? host : seed;
    host_set_add(&cut->sides[0], seed);
    while (grow(cut, 1, partners, hosts) && grow(cut, 0, partners, hosts))
        while (move_one_across(cut, partners, hosts))
            continue;
    cut->found =
        has_two_busy_hosts(cut, 0, partners, hosts) && has_two_busy_hosts(cut, 1, partners, hosts);
}

/*
 * A trunk that is only a little too narrow shows in a single round, in which each host has one
 * partner. Hosts are usually listed rack by rack, so the lower ends are taken to belong together.
 */
static void search_one_round(struct trunk_sides *cut, const struct host_pair *pairs, int count,
                             const struct host_set *partners, int min)
{
    for (int first = 0; first < count && !cut->found; first++) {
        if (first > 0 && pairs[first].round == pairs[first - 1].round)
            continue;
        *cut = (struct trunk_sides){.is_guess = true};
        for (const struct host_pair *pair = pairs + first; pair < pairs + count; pair++)
            if (pair->round == pairs[first].round &&
                host_set_count(&partners[pair->hosts[0]]) <= 2 &&
                host_set_count(&partners[pair->hosts[1]]) <= 2)
                for (int side = 0; side < 2; side++)
                    host_set_add(&cut->sides[side], pair->hosts[side]);
        cut->found = host_set_count(&cut->sides[0]) >= min;
    }
}

muster_status trunk_search_run(struct trunk_sides *cut, const struct host_pair *pairs, int count,
                               int host_count, muster_error *error)
{
    *cut = (struct trunk_sides){0};
    const int min = host_count <= SMALL_JOB ? 2 : 3;
    if (count < min)
        return MUSTER_OK;
    struct host_set *partners = calloc((size_t)host_count, sizeof *partners);
    if (!partners)
        return FAIL(error, MUSTER_NO_MEMORY, "no memory to judge the links");
    for (const struct host_pair *pair = pairs; pair < pairs + count; pair++)
        for (int end = 0; end < 2; end++)
            host_set_add(&partners[pair->hosts[end]], pair->hosts[!end]);
    search_from_busiest(cut, partners, host_count);
    if (!cut->found)
        search_one_round(cut, pairs, count, partners, min);
    free(partners);
    return MUSTER_OK;
}
