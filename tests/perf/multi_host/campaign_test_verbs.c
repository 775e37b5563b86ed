/* A sample of scripts/campaign, within the boot of the guest that the other suites use. */
#include <string.h>

#include "tests/support/command.h"
#include "tests/transport/net/verbs/rxe_vm.h"

TestSuite(rdma_campaign, .timeout = 600, .fini = command_clean_up);

Test(rdma_campaign, a_cut_of_each_kind_is_survived)
{
    require_rxe_vm();
    command_run(0, "scripts/campaign --transport verbs --prebuilt \"$BUILD\" "
                   "--output \"$TMPDIR/record\" --untimed --seed 1 --first 2 --cuts 4");
    REQUIRE(strstr(command.out, "passed: 4 of 4 cuts survived"));
}
