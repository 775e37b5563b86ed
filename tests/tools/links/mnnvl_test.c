/* NVLink between hosts: which links are measured, and which part is named for which fault. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/tools/links/fake_cluster.h"

TestSuite(links_mnnvl, .timeout = 60, .fini = cluster_free);

enum { GPUS = 4, ANY = -1 };

#define RACK "aaaaaaaaaaaaaaaaaa"

static void build(const char *domains)
{
    cluster_domains = domains;
    cluster_build((int)strlen(domains), GPUS, -1);
}

static bool share_host(const struct graph_link *one, const struct graph_link *other)
{
    return one->ranks[0] / GPUS == other->ranks[0] / GPUS ||
           one->ranks[0] / GPUS == other->ranks[1] / GPUS ||
           one->ranks[1] / GPUS == other->ranks[0] / GPUS ||
           one->ranks[1] / GPUS == other->ranks[1] / GPUS;
}

Test(links_mnnvl, each_gpu_meets_three_gpus_or_more_and_every_other_host_of_its_domain)
{
    static const struct {
        const char *domains;
        int partners, rounds;
    } cases[] = {{"aa", 3, 3}, {"aaa", 4, 6}, {"abababab", 3, 3}, {RACK, 17, 17}, {"ab", 0, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        build(cases[i].domains);
        const struct graph_link *const end = cluster_graph.links + cluster_graph.link_count;
        int partners[18 * GPUS] = {0}, first_round = cluster_graph.rounds;
        for (const struct graph_link *link = cluster_graph.links; link < end; link++) {
            if (link->kind != LINK_MNNVL)
                continue;
            const int one = link->ranks[0] / GPUS, far = link->ranks[1] / GPUS;
            cr_assert(one != far && cases[i].domains[one] == cases[i].domains[far]);
            partners[link->ranks[0]]++;
            partners[link->ranks[1]]++;
            first_round = link->round < first_round ? link->round : first_round;
            for (const struct graph_link *other = link + 1; other < end; other++)
                if (memcmp(link->ranks, other->ranks, sizeof link->ranks) == 0 ||
                    (link->round == other->round && link->open_turn == other->open_turn &&
                     share_host(link, other)))
                    cr_assert_fail("%s: a link repeats, or a host opens two at once",
                                   cases[i].domains);
        }
        for (int rank = 0; rank < cluster_graph.rank_count; rank++)
            cr_assert_eq(partners[rank], cases[i].partners, "%s", cases[i].domains);
        cr_expect_eq(cluster_graph.rounds - first_round, cases[i].rounds, "%s", cases[i].domains);
        cr_expect_leq(cluster_graph.open_turns, GPUS);
    }
    cr_assert_str_eq(cluster_graph.notes[0].text,
                     "8 of 8 GPUs share no NVLink domain with another host");
}

/* It lies on the links with one end at `gpu` of the hosts in `hosts`, and the other in `far`. */
static struct planted {
    const char *domains;
    unsigned hosts, far;
    int gpu;
    bool inside_too; /* the pairs inside those hosts have it as well */
    enum link_problem problem;
    enum blame blame;
    const char *part;
    bool in_doubt;
} planted;

static bool is_at(int host, int gpu, int far_host)
{
    return planted.hosts >> host & 1 && planted.far >> far_host & 1 &&
           (planted.gpu == ANY || planted.gpu == gpu);
}

static void apply_fault(struct fake_direction *at)
{
    if (!(at->kind == LINK_MNNVL || (at->kind == LINK_GPU_PAIR && planted.inside_too)) ||
        !(is_at(at->from_host, at->from_local_rank, at->to_host) ||
          is_at(at->to_host, at->to_local_rank, at->from_host)))
        return;
    at->rate_fraction = planted.problem == PROBLEM_SLOW ? 0.6 : 1;
    at->wrong = planted.problem == PROBLEM_WRONG;
    at->status = planted.problem == PROBLEM_DEAD         ? MUSTER_TIMEOUT
                 : planted.problem == PROBLEM_UNMEASURED ? MUSTER_UNSUPPORTED
                                                         : MUSTER_OK;
}

Test(links_mnnvl, a_fault_is_one_finding_at_its_gpu_its_tray_or_its_domain)
{
    static const struct planted cases[] = {
        {RACK, 1 << 5, ~0U, 2, true, PROBLEM_SLOW, BLAME_GPU, "node5 GPU 2", false},
        {RACK, 1 << 5, ~0U, 2, false, PROBLEM_SLOW, BLAME_GPU, "node5 GPU 2", false},
        {RACK, 1 << 5, ~0U, 2, false, PROBLEM_WRONG, BLAME_GPU, "node5 GPU 2", false},
        {RACK, 1 << 7, ~0U, ANY, false, PROBLEM_DEAD, BLAME_HOST, "node7", false},
        {RACK, 1 << 7, ~0U, ANY, true, PROBLEM_SLOW, BLAME_HOST, "node7", false},
        {RACK, 1 << 7, ~0U, ANY, false, PROBLEM_UNMEASURED, BLAME_HOST, "node7", true},
        {RACK, 1 << 3, 1 << 9, ANY, false, PROBLEM_DEAD, BLAME_LINK, "node3 to node9", false},
        {RACK, ~0U, ~0U, ANY, true, PROBLEM_SLOW, BLAME_SWITCH,
         "the NVLink domain of the 18 hosts from node0 to node17", true},
        {"aaaabbbb", 0xf0, ~0U, ANY, false, PROBLEM_SLOW, BLAME_FABRIC,
         "the NVLink domain of node4, node5, node6 and node7", false},
        {"aaa", 1, 2, ANY, false, PROBLEM_SLOW, BLAME_LINK, "node0 to node1", false},
        {"aa", 2, ~0U, 1, false, PROBLEM_DEAD, BLAME_GPU, "node1 GPU 1", false},
        {"aa", 2, ~0U, ANY, true, PROBLEM_SLOW, BLAME_HOST, "node1", false},
        {"aa", 2, ~0U, ANY, false, PROBLEM_DEAD, BLAME_FABRIC,
         "the NVLink domain of node0 and node1", true},
    };
    build(RACK);
    cr_assert_eq(cluster_measure(apply_fault), VERDICT_PASS);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        planted = cases[i];
        build(planted.domains);
        const enum verdict verdict = cluster_measure(apply_fault);
        const struct link_finding *found = cluster_judgement.findings.list;
        cr_assert_eq(verdict,
                     planted.problem == PROBLEM_UNMEASURED ? VERDICT_INCONCLUSIVE : VERDICT_FAIL,
                     "case %zu", i);
        cr_expect(cluster_judgement.findings.count == 1 && found->problem == planted.problem &&
                      found->blame == planted.blame &&
                      strcmp(found->part.text, planted.part) == 0 &&
                      found->in_doubt == planted.in_doubt,
                  "case %zu, %d findings: %s %s", i, cluster_judgement.findings.count,
                  found->text.text, found->advice.text);
        cr_expect_eq(strstr(found->advice.text, "IMEX") != NULL,
                     planted.problem == PROBLEM_UNMEASURED);
    }
}
