/* NCCL's lists of devices. */
#include <criterion/criterion.h>

#include "common/settings/name_filter.h"
#include "common/sizes.h"

Test(name_filter, follows_the_syntax_of_nccl, .timeout = 30)
{
    static const struct {
        const char *filter;
        const char *name;
        int port;
        bool allowed;
        bool asked_for;
    } cases[] = {
        {"", "eth0", -1, true, false},
        {"^", "eth0", -1, true, false},
        {"=,,", "eth0", -1, true, false},
        {"eth", "eth0", -1, true, true},
        {"eth00", "eth0", -1, false, false},
        {"ib, eth", "eth0", -1, false, false},
        {"eth # a comment", "eth0", -1, false, false},
        {"mlx5_0:1 # a comment", "mlx5_0", 1, true, true},
        {"mlx5_1", "mlx5_10", 1, true, true},
        {"=mlx5_1", "mlx5_10", 1, false, false},
        {"=mlx5_0,mlx5_1", "mlx5_1", 1, true, true},
        {"^docker,lo", "lo", -1, false, false},
        {"^docker,lo", "eth0", -1, true, false},
        {"^=mlx5_1", "mlx5_10", 1, true, false},
        {"^=mlx5_1", "mlx5_1", 1, false, false},
        {"mlx5_0:2", "mlx5_0", 1, false, false},
        {"mlx5_0:2,mlx5_0:1", "mlx5_0", 1, true, true},
        {"^mlx5_0:2", "mlx5_0", 1, true, false},
        {"=mlx5_0:1:2:3", "mlx5_0", 1, true, true},
        {"mlx5_0::2", "mlx5_0", 1, true, true},
        {"eth0:2", "eth0", NAME_FILTER_ANY_PORT, true, true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_eq(name_filter_allows(cases[i].filter, cases[i].name, cases[i].port),
                     cases[i].allowed, "%s for %s", cases[i].filter, cases[i].name);
        cr_assert_eq(name_filter_lists(cases[i].filter, cases[i].name, cases[i].port),
                     cases[i].asked_for, "%s for %s", cases[i].filter, cases[i].name);
    }
}
