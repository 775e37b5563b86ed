/* Ports are held by sockets that are bound and do not listen, which lets a listener share them. */
#include "tests/support/ports.h"

#include <criterion/criterion.h>
#include <netinet/in.h>
#include <unistd.h>

#include "transport/socket/ip.h"

static bool hold(int port)
{
    const struct sockaddr_in place = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    const int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(holder, (const struct sockaddr *)&place, sizeof place) == 0)
        return ip_set_option(holder, SOL_SOCKET, SO_REUSEADDR, 1);
    close(holder);
    return false;
}

uint16_t ports_reserve(int count)
{
    int held = 0;
    for (int port = 10000 + getpid() % 300 * 32; port < 30000; port++) {
        held = hold(port) ? held + 1 : 0;
        if (held == count)
            return (uint16_t)(port + 1 - count);
    }
    cr_assert_fail("no %d free ports in a row", count);
    return 0;
}
