/* Choosing a rank's cores and memory, and binding to them. */
#include <criterion/criterion.h>
#include <linux/mempolicy.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/topology/servers.h"
#include "topology/binding.h"

TestSuite(topology_binding, .timeout = 30);

Test(topology_binding, a_rank_gets_the_cores_of_its_gpu_that_the_launcher_allows)
{
    struct topology *server = server_load("rtx_4");
    struct binding binding = binding_for(server, 2, NULL);
    cr_assert(binding.has_cores && binding.has_node && binding.node == 1 &&
              !binding.cores_forbidden);
    cr_assert_eq(binding.cores.words[0], 0xffffffff00000000);
    binding = binding_for(server, 2, &(struct core_set){{0x3c0000000}});
    cr_assert(binding.has_cores && binding.cores.words[0] == 0x300000000);
    binding = binding_for(server, 2, &(struct core_set){{0xf}});
    cr_assert(!binding.has_cores && binding.cores_forbidden);
    cr_assert_not(binding_for(server, TOPOLOGY_NONE, NULL).has_node);
    free(server);

    server = server_load("no_nic");
    binding = binding_for(server, 0, NULL);
    cr_assert(!binding.has_cores && !binding.has_node, "one node leaves nothing to choose");
    free(server);
}

Test(topology_binding, the_thread_moves)
{
    const struct core_set before = binding_allowed();
    cr_assert_eq(binding_apply(&(struct binding){0}, NULL), MUSTER_OK);
    cr_assert_arr_eq(binding_allowed().words, before.words, sizeof before);

    struct binding binding = {.has_cores = true};
    int core = 0;
    while (!core_set_has(&before, core))
        core++;
    core_set_add(&binding.cores, core);
    cr_assert_eq(binding_apply(&binding, NULL), MUSTER_OK);
    cr_assert_arr_eq(binding_allowed().words, binding.cores.words, sizeof before);
}

Test(topology_binding, memory_prefers_the_node_unless_the_user_has_a_policy)
{
    int policy = MPOL_DEFAULT;
    unsigned long nodes[16] = {0};
    if (syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) != 0 || policy != MPOL_DEFAULT)
        cr_skip_test("needs leave to set a memory policy");
    muster_error error;
    cr_assert_eq(binding_apply(&(struct binding){.has_node = true, .node = 1000}, &error),
                 MUSTER_SYSTEM);
    cr_assert_not_null(strstr(error.text, "NUMA node 1000"));
    cr_assert_eq(binding_apply(&(struct binding){.has_node = true}, &error), MUSTER_OK);
    cr_assert_eq(syscall(SYS_get_mempolicy, &policy, nodes, 1024UL, NULL, 0UL), 0);
    cr_assert(policy == MPOL_PREFERRED && nodes[0] == 1);

    cr_assert_eq(syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, nodes, 64UL), 0);
    cr_assert_eq(binding_apply(&(struct binding){.has_node = true}, &error), MUSTER_OK);
    cr_assert(syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) == 0 &&
              policy == MPOL_INTERLEAVE);
}
