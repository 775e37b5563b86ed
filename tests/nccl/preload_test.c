/* libmuster-nccl.so against an installed NCCL, and under the benchmarks. */
#include <string.h>

#include "common/sizes.h"
#include "tests/support/gpu.h"
#include "tests/support/temp_folder.h"
#include "tests/support/text_output.h"

#define LIBRARY "\"$BUILD/libmuster-nccl.so\""

TestSuite(slow_nccl_preload, .timeout = 120, .fini = command_clean_up);
TestSuite(gpu_nccl_preload, .init = require_gpu, .timeout = 240, .fini = command_clean_up);

static void check(const char *what)
{
    command_run(0, "sh -c 'bash tests/nccl/against_nccl.bash %s " LIBRARY "; echo status $?'",
                what);
    if (strstr(command.out, "status 77\n")) {
        temp_folder_remove();
        cr_skip_test("needs nccl.h and libnccl.so, of NCCL 2.28 or later");
    }
    REQUIRE(strstr(command.out, "status 0\n"));
}

Test(slow_nccl_preload, every_function_of_the_header_is_exported_and_nothing_else)
{
    check("exports");
}

Test(slow_nccl_preload, the_declarations_agree_and_a_program_built_for_nccl_runs_on_muster)
{
    check("program");
    REQUIRE(strstr(command.out, "is loaded in place of NCCL 2.28"));
    REQUIRE(strstr(command.out, "sums: 3 3\n"));
    REQUIRE(strstr(command.out, "Muster: ncclDevCommCreate is not supported"));
}

/* mocks/libnccl.so stands for the system's NCCL. */
Test(slow_nccl_preload, a_program_that_opens_nccl_by_name_gets_muster)
{
    command_run(0, "sh -c 'cc tests/scripts/nccl_by_name.c -ldl -o $TMPDIR/by_name && "
                   "cp $BUILD/mocks/libnccl.so $TMPDIR/libnccl.so.2'");
    command_run(0, "LD_LIBRARY_PATH=$TMPDIR LD_PRELOAD=" LIBRARY " $TMPDIR/by_name");
    REQUIRE(strstr(command.out, "/libmuster-nccl.so"));
}

Test(gpu_nccl_preload, all_eleven_benchmarks_pass_on_it)
{
    static const char *const lines[] = {"all_reduce_perf -R 2 -o mulsum",
                                        "all_gather_perf -R 1",
                                        "reduce_scatter_perf -G 2",
                                        "broadcast_perf",
                                        "reduce_perf -m 2",
                                        "alltoall_perf -R 2",
                                        "alltoallv_perf",
                                        "gather_perf",
                                        "scatter_perf",
                                        "sendrecv_perf -G 2",
                                        "hypercube_perf"};
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        command_run(0,
                    "MUSTER_NCCL_LIB=" LIBRARY " NCCL_DEBUG=VERSION %s --engine nccl "
                    "--oversubscribe -g 4 -b 1K -e 32M -f 32 -n 3",
                    lines[i]);
        REQUIRE(strstr(command.err, "is loaded in place of NCCL"));
        REQUIRE(strstr(command.out, " library=2.28.9+libmuster-nccl"));
        text_output_require_clean(4, 4);
    }
}
