/* Where the FIFOs of an island lie. */
#include "transport/p2p/link_table.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/p2p/link_map_fixture.h"

TestSuite(link_table, .timeout = 60);

enum { RANKS = 5 };

static struct link_map link_map;

/* Fills both regions of all channels with `mark`, or checks that they hold it. */
static void mark_fifos(struct fifo_view view, const struct fifo_sizes *sizes, char mark,
                       bool checks)
{
    char *const starts[] = {(char *)view.ctrl, view.simple_buffers};
    const size_t bytes[] = {fifo_ctrl_size(sizes, sizes->channels),
                            fifo_simple_size(sizes, sizes->channels)};
    for (int region = 0; region < 2; region++) {
        if (checks)
            CHECK(*starts[region] == mark &&
                  memcmp(starts[region], starts[region] + 1, bytes[region] - 1) == 0);
        else
            memset(starts[region], mark, bytes[region]);
    }
}

static void mark_and_check(struct test_rank *self)
{
    struct link_sizes sizes[RANKS];
    for (int distance = 0; distance < RANKS; distance++)
        sizes[distance] = (struct link_sizes){{fifo_sizes_of(4, 16, 128),
                                               fifo_sizes_of(1 + distance % 3, 16, 256),
                                               fifo_sizes_of(1 + distance % 2, 32, 512)}};
    struct link_table links = {self->bootstrap, .device = &device_host};
    struct endpoint endpoint = {.ranks = RANKS};
    CHECK_STATUS(self, link_table_open(&links, &link_map, sizes, &endpoint, &self->error),
                 MUSTER_OK);
    for (int checks = 0; checks < 2; checks++) {
        for (int i = 0; i < TRAFFIC_CLASS_COUNT * RANKS; i++) {
            const int class = i / RANKS, peer = i % RANKS;
            const struct fifo_link *link = &links.table[i];
            if (peer == self->rank)
                continue;
            CHECK(link->sizes.channels == sizes[abs(peer - self->rank)].classes[class].channels);
            mark_fifos(checks ? link->local_fifo : link->remote_fifo, &link->sizes,
                       (char)(1 + class * RANKS + (checks ? peer : self->rank)), checks);
        }
        CHECK_STATUS(self, barrier(self), MUSTER_OK);
    }
    link_table_close(&links);
}

Test(link_table, links_of_different_sizes_agree_at_both_ends_and_do_not_overlap)
{
    layout_make(&link_map.layout, (int[RANKS]){0}, RANKS);
    link_map_fill(&link_map, P2P_TYPE_CPU);
    const muster_id id = new_id();
    run_threads(&id, RANKS, LONG_TIMEOUT_NS, mark_and_check);
}

/* Otherwise the first rank to pin a page would choose its NUMA node. */
Test(link_table, the_owner_of_pinned_memory_has_all_its_pages_before_it_shares_them)
{
    enum { PAGES = 1024 };
    const size_t bytes = PAGES * (size_t)sysconf(_SC_PAGESIZE);
    const struct ipc_memory ipc = {.ops = &ipc_memory_pinned};
    void *memory = NULL;
    unsigned char resident[PAGES];
    cr_assert_eq(ipc.ops->allocate(&ipc, &memory, bytes, NULL), MUSTER_OK);
    cr_assert_eq(mincore(memory, bytes, resident), 0);
    for (int page = 0; page < PAGES; page++)
        cr_assert(resident[page] & 1, "page %d", page);
    ipc.ops->release(&ipc, memory);
}
