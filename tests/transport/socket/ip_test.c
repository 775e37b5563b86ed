/* Interfaces, subnets and ports, as far as loopback shows them. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/support/ports.h"
#include "transport/socket/ip.h"

TestSuite(ip, .timeout = 30);

static muster_error error;

Test(ip, loopback_is_the_last_resort_unless_it_is_named)
{
    struct ip_interface found[IP_MAX_INTERFACES];
    char text[IP_TEXT_SIZE];
    int count = 0;
    cr_assert_eq(ip_interfaces(&(struct local_settings){0}, found, &count, &error), MUSTER_OK);
    cr_assert(count == IP_MAX_INTERFACES ||
              (strcmp(found[count - 1].name, "lo") == 0 && found[count - 1].last_resort));

    struct local_settings settings = {.socket_ifname = "=lo"};
    cr_assert_eq(ip_interfaces(&settings, found, &count, &error), MUSTER_OK);
    cr_assert(count == 1 && !found->last_resort && found->address.prefix == 8);
    cr_assert_str_eq(ip_text(&found->address, text), "127.0.0.1");

    strcpy(settings.socket_ifname, "=l");
    cr_assert_eq(ip_interfaces(&settings, found, &count, &error), MUSTER_INVALID);
    cr_assert(strstr(error.text, "NCCL_SOCKET_IFNAME==l") && strstr(error.text, "lo (127.0.0.1)"));
}

Test(ip, a_subnet_is_as_wide_as_the_shorter_prefix)
{
    const struct ip_address own = {4, 23, {10, 0, 2, 1}};
    cr_assert(ip_same_subnet(&own, &(struct ip_address){4, 32, {10, 0, 3, 9}}));
    cr_assert(ip_same_subnet(&(struct ip_address){4, 8, {10, 9, 9, 9}}, &own));
    cr_assert_not(ip_same_subnet(&own, &(struct ip_address){4, 32, {10, 0, 4, 1}}));
    cr_assert_not(ip_same_subnet(&own, &(struct ip_address){6, 23, {10, 0, 2, 1}}));
    const struct ip_address absurd = {6, 255, {1}};
    cr_assert_not(ip_same_subnet(&absurd, &absurd));
}

Test(ip, listeners_fill_their_range_and_no_more)
{
    const int first = ports_reserve(3);
    const struct local_settings settings = {.ports = {first, first + 2}};
    int socket = -1;
    uint16_t port = 0;
    for (int expected = first + 2; expected >= first; expected--) {
        cr_assert_eq(ip_listen_within(&settings, &ip_loopback, &socket, &port, &error), MUSTER_OK);
        cr_assert_eq(port, expected);
    }
    cr_assert_eq(ip_listen_within(&settings, NULL, &socket, &port, &error), MUSTER_SYSTEM);
    cr_assert(strstr(error.text, "MUSTER_PORT_RANGE=") && strstr(error.text, "widen"));
}
