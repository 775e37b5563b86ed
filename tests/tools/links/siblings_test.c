/* A raw rail and its siblings, between two ranks that count as two hosts, over loopback TCP. */
#include <criterion/criterion.h>
#include <string.h>

#include "common/clock.h"
#include "tests/support/check.h"
#include "tools/links/link_test.h"

TestSuite(links_siblings, .timeout = 120);

static struct watchdog watchdog;
static struct party party = {.watchdog = &watchdog, .quick = true};

/* Measures the rail, and tells whether a sibling delivered the same data meanwhile. */
static bool sibling_carried(struct outpost *outpost, int tie, uint32_t serial, bool alone)
{
    muster_error error;
    char *const landing = outpost->wire.start + 2 * outpost->wire.bytes;
    struct bout bout = {outpost, &outpost->mesh.ties[tie], BY_RAW, serial, .alone = alone};
    memset(landing, 0, outpost->wire.bytes);
    bout_open(&bout);
    bout_measure(&bout, ALL_FIGURES, 5 * NS_PER_MS);
    CHECK(bout.status == MUSTER_OK && bout.ways[0].wrong + bout.ways[1].wrong == 0);
    CHECK(bout.ways[0].figures[FIGURE_ONE_WAY] > 0 && bout.ways[1].figures[FIGURE_BOTH_WAYS] > 0);
    CHECK(bootstrap_barrier(outpost->table, &error) == MUSTER_OK);
    bout_close(&bout);
    return memcmp(landing, (char[64]){0}, 64) != 0;
}

static void *run_rank(void *argument)
{
    struct outpost *outpost = argument;
    struct mesh *mesh = &outpost->mesh;
    muster_error error;
    CHECK(outpost_open(outpost, &error) == MUSTER_OK && mesh->tie_count == 1);
    mesh->ties[0].has_siblings = true;
    struct tie sibling = mesh->ties[0];
    CHECK(mesh_add_tie(mesh, &sibling, &error) == MUSTER_OK);
    CHECK(sibling_carried(outpost, 0, 1, false) && sibling_carried(outpost, 1, 2, false));
    CHECK(!sibling_carried(outpost, 0, 3, true));
    outpost_close(outpost);
    mesh_free(mesh);
    return NULL;
}

Test(links_siblings, carry_traffic_beside_a_rail_unless_it_is_measured_alone)
{
    static struct outpost outposts[2] = {{&party, .rank = 0}, {&party, .rank = 1}};
    muster_error error;
    clearenv();
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    party.launch.processes = 1;
    cr_assert_eq(
        options_read(&party.options, 3, (char *[]){"links", "-g2", "--device=cpu", NULL}, &error),
        MUSTER_OK, "%s", error.text);
    cr_assert_eq(party_join(&party, &error), MUSTER_OK, "%s", error.text);
    party.hosts[1]++;
    pthread_t other;
    cr_assert_eq(pthread_create(&other, NULL, run_rank, &outposts[1]), 0);
    run_rank(&outposts[0]);
    pthread_join(other, NULL);
    party_leave(&party);
}
