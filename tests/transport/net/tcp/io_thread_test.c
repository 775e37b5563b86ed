/* How many I/O threads the TCP provider starts. */
#include <criterion/criterion.h>

#include "transport/net/tcp/io_thread.h"

Test(net_io_threads, only_fast_nics_and_spare_cores_get_threads)
{
    const struct ip_interface slow[] = {{.mbps = 1000}, {.last_resort = true}};
    const struct ip_interface fast[] = {{.mbps = 10000}, {.mbps = 10000}};
    cr_expect_eq(tcp_default_io_threads(slow, 2, 16), 0);
    cr_expect_eq(tcp_default_io_threads(slow + 1, 1, 16), 4);
    cr_expect_eq(tcp_default_io_threads(fast, 1, 16), 0);
    cr_expect_eq(tcp_default_io_threads(fast, 2, 16), 4);
    cr_expect_eq(tcp_default_io_threads(fast, 2, 4), 2);
    cr_expect_eq(tcp_default_io_threads(fast, 2, 3), 0);
}
