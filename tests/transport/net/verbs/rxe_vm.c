/* Cuts in the VM. They start no program, because that takes long enough to miss the traffic. */
#include "tests/transport/net/verbs/rxe_vm.h"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "tests/transport/bootstrap/job_fixture.h"

const char *const rxe_cut_names[RXE_CUTS] = {"NIC down", "cable out", "silent drop",
                                             "lost acknowledgements"};

static bool is_rxe_vm(void)
{
    return getenv("RXE_VM") && access("/sys/class/infiniband/rxe_a0", F_OK) == 0;
}

static void set_link(const char *name, bool up)
{
    struct ifreq request = {0};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    const int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    CHECK(is_rxe_vm() && ioctl(control, SIOCGIFFLAGS, &request) == 0);
    request.ifr_flags = (short)(up ? request.ifr_flags | IFF_UP : request.ifr_flags & ~IFF_UP);
    CHECK(ioctl(control, SIOCSIFFLAGS, &request) == 0);
    close(control);
}

/* Like `tc qdisc add dev NAME root blackhole`, and its removal. */
static void set_blackhole(const char *name, bool present)
{
    const struct {
        struct nlmsghdr header;
        struct tcmsg where;
        struct rtattr kind;
        char text[12];
    } request = {
        {sizeof request, present ? RTM_NEWQDISC : RTM_DELQDISC,
         NLM_F_REQUEST | NLM_F_ACK | (present ? NLM_F_CREATE : 0), 0, 0},
        {.tcm_ifindex = (int)if_nametoindex(name), .tcm_parent = UINT32_MAX},
        {RTA_LENGTH(sizeof "blackhole"), TCA_KIND},
        "blackhole",
    };
    struct {
        struct nlmsghdr header;
        struct nlmsgerr result;
    } answer;
    const int control = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    CHECK(is_rxe_vm() && send(control, &request, sizeof request, 0) == sizeof request);
    CHECK(recv(control, &answer, sizeof answer, 0) == sizeof answer);
    CHECK(answer.result.error == 0 || !present);
    close(control);
}

static void set_cut(char host, int rail, enum rxe_cut cut, bool present)
{
    char name[IFNAMSIZ];
    if (cut == RXE_SILENT_DROP)
        snprintf(name, sizeof name, "br%d", rail);
    else
        snprintf(name, sizeof name, "%s%c%d", cut == RXE_NIC_DOWN ? "" : "sw_", host, rail % 2);
    if (cut == RXE_LOST_ACKS)
        set_blackhole(name, present);
    else
        set_link(name, !present);
}

void rxe_cut(char host, int rail, enum rxe_cut cut)
{
    set_cut(host, rail, cut, true);
}

/* Returns `text`, which is empty if the file has no value at present. */
static const char *read_value(char text[64], const char *format, char host, int rail)
{
    char path[128];
    snprintf(path, sizeof path, format, host, rail);
    FILE *file = fopen(path, "re");
    CHECK(file);
    if (!fgets(text, 64, file))
        text[0] = '\0';
    fclose(file);
    return text;
}

static bool reads_as(const char *start, const char *format, char host, int rail)
{
    char text[64];
    return strncmp(read_value(text, format, host, rail), start, strlen(start)) == 0;
}

uint64_t rxe_packets_sent(char host, int rail)
{
    char text[64];
    return strtoull(read_value(text, "/sys/class/net/%c%d/statistics/tx_packets", host, rail), NULL,
                    10);
}

void rxe_repair(char host, int rail)
{
    const uint64_t deadline = clock_now() + 20 * NS_PER_S;
    for (int cut = 0; cut < RXE_CUTS; cut++)
        set_cut(host, rail, cut, false);
    while (!reads_as("4: ACTIVE", "/sys/class/infiniband/rxe_%c%d/ports/1/state", host, rail) ||
           !reads_as("RoCE v2", "/sys/class/infiniband/rxe_%c%d/ports/1/gid_attrs/types/1", host,
                     rail) ||
           !reads_as("3", "/sys/class/net/sw_%c%d/brport/state", host, rail)) {
        CHECK(clock_now() < deadline);
        clock_sleep(5 * NS_PER_MS);
    }
}

void require_rxe_vm(void)
{
    if (!is_rxe_vm())
        cr_skip_test("needs the guest of scripts/rxe-vm, where the stage rdma runs it");
    for (int rail = 0; rail < 2; rail++) {
        rxe_repair('a', rail);
        rxe_repair('b', rail);
    }
}
