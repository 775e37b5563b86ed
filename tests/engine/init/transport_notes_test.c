/* What the header says of GPUDirect RDMA. */
#include "engine/init/transport_notes.h"

#include <criterion/criterion.h>
#include <string.h>

static bool says(struct staged_ranks staged, const char *words)
{
    static const struct link_map map = {.layout = {.ranks = 4, .islands = 2}};
    static struct transport_notes notes;
    notes.count = 0;
    transport_notes_network(&notes, &map, &(struct network_facts){.transport = "RDMA"}, staged);
    bool found = false;
    for (int i = 0; i < notes.count; i++)
        found |= strstr(notes.lines[i], words) != NULL;
    return found;
}

Test(transport_notes, gpudirect_is_claimed_for_all_only_if_no_link_is_staged)
{
    const struct staged_ranks partly = {true, .partly = 2, .link = {0, 3}};
    cr_expect(says((struct staged_ranks){.any_gpu = true}, "All ranks use GPUDirect"));
    cr_expect_not(says((struct staged_ranks){true, 1, .reason = ""}, "All ranks use GPUDirect"));
    cr_expect_not(says(partly, "All ranks use GPUDirect"));
    cr_expect(
        says(partly, "2 of 4 ranks use GPUDirect RDMA only for some links. Links such as 0-3"));
}
