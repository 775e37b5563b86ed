/*
 * Telling an unplugged IP interface from an unused one.
 *
 * Servers have ports without a cable, so being down is no fault by itself. It is a fault where the
 * user or the other hosts show that the interface should be a rail. Many systems take an
 * interface's address away with its carrier, and then only its name is left to compare.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/exec/plan.h"
#include "transport/net/nic/nic_health.h"
#include "transport/net/peer_table.h"

enum interface_verdict { UNUSED, IN_DOUBT, FAULTY };

/* How many of a rank's NICs could be a partner for that address. */
static int count_in_subnet(const struct nic_list *list, const struct ip_address *address)
{
    const uint32_t fast = nics_fast(list);
    int count = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        const struct ip_address *other = &list->nics[i].address;
        count += fast >> i & 1 && ip_same_subnet(other, address) &&
                 memcmp(other->bytes, address->bytes, sizeof other->bytes) != 0;
    }
    return count;
}

/* The interface is faulty if another host has a NIC in its subnet that lacks a partner. */
static enum interface_verdict judge_by_address(const struct peer_table *peer_table,
                                               const struct ip_address *address)
{
    struct nic_list mine, theirs;
    peer_table_nic_list(peer_table_entry(peer_table, peer_table->rank), &mine);
    const int working = count_in_subnet(&mine, address);
    for (int rank = 0; rank < peer_table->ranks; rank++) {
        peer_table_nic_list(peer_table_entry(peer_table, rank), &theirs);
        if (theirs.net_namespace != mine.net_namespace &&
            count_in_subnet(&theirs, address) > working)
            return FAULTY;
    }
    return IN_DOUBT;
}

/*
 * The interface is suspect if other hosts have more NICs, and use a NIC of this name. One host may
 * have an uplink that the others lack, but a subnet that joins half of the ranks is a rail.
 */
static enum interface_verdict judge_by_name(const struct peer_table *peer_table, const char *name)
{
    struct nic_list list;
    peer_table_nic_list(peer_table_entry(peer_table, peer_table->rank), &list);
    const int working = __builtin_popcount(nics_fast(&list));
    struct ip_address subnet = {0};
    uint64_t first_namespace = 0;
    int users = 0;
    bool several_hosts = false;
    for (int rank = 0; rank < peer_table->ranks; rank++) {
        peer_table_nic_list(peer_table_entry(peer_table, rank), &list);
        const uint32_t fast = nics_fast(&list);
        for (uint32_t i = 0; i < list.count && __builtin_popcount(fast) > working; i++) {
            const struct nic *nic = &list.nics[i];
            if (strcmp(nic->name, name) != 0 || !(fast >> i & 1))
                continue;
            if (users == 0) {
                subnet = nic->address;
                first_namespace = list.net_namespace;
            }
            const bool joined = ip_same_subnet(&subnet, &nic->address);
            users += joined;
            several_hosts |= joined && list.net_namespace != first_namespace;
        }
    }
    if (several_hosts && 2 * users >= peer_table->ranks)
        return FAULTY;
    return users > 0 ? IN_DOUBT : UNUSED;
}

static enum interface_verdict judge(const struct peer_table *peer_table,
                                    const struct ip_down_interface *down)
{
    if (down->named)
        return FAULTY;
    return down->address.version ? judge_by_address(peer_table, &down->address)
                                 : judge_by_name(peer_table, down->name);
}

muster_status down_interfaces_find(const struct peer_table *peer_table,
                                   const struct local_settings *settings, struct nic_health *health,
                                   muster_error *error)
{
    struct ip_down_interface *all = NULL;
    int count = 0;
    const muster_status status = ip_down_interfaces(settings, &all, &count, error);
    enum interface_verdict worst = IN_DOUBT;
    for (int i = 0; i < count; i++) {
        const enum interface_verdict verdict = judge(peer_table, &all[i]);
        if (verdict < worst)
            continue;
        if (verdict > worst)
            health->faulty[0] = health->faulty_nics[0] = '\0';
        worst = verdict;
        const size_t used = strlen(health->faulty);
        snprintf(health->faulty + used, sizeof health->faulty - used, "%s%s %s", used ? ", " : "",
                 all[i].name, all[i].state);
        nic_names_append(health->faulty_nics, sizeof health->faulty_nics, all[i].name);
    }
    health->lacks_interface = worst == FAULTY;
    free(all);
    return status;
}

static int compare_faults(const struct nic_health *a, const struct nic_health *b)
{
    const int by_host = strcmp(a->host, b->host);
    return by_host ? by_host : strcmp(a->faulty, b->faulty);
}

static int by_fault_and_rank(const void *a, const void *b, void *healths)
{
    const int first = *(const int *)a, second = *(const int *)b;
    const int order = compare_faults((const struct nic_health *)healths + first,
                                     (const struct nic_health *)healths + second);
    return order ? order : first - second;
}

/* By rank: a lower rank has the same faults on the same host. */
static void find_repeats(const struct nic_health *healths, int ranks, bool *repeats)
{
    int order[PLAN_MAX_RANKS];
    for (int rank = 0; rank < ranks; rank++)
        order[rank] = rank;
    qsort_r(order, ranks, sizeof *order, by_fault_and_rank, (void *)healths);
    for (int i = 0; i < ranks; i++)
        repeats[order[i]] =
            i > 0 && compare_faults(&healths[order[i - 1]], &healths[order[i]]) == 0;
}

bool down_interfaces_report(const struct nic_health *healths, int ranks, struct fact_list *facts,
                            muster_error *note)
{
    enum { MAX_NAMED = 2 };
    bool degraded = false;
    for (int rank = 0; rank < ranks; rank++)
        degraded |= healths[rank].lacks_interface;
    error_format(note, "%s",
                 degraded ? "A network interface that should be a rail cannot be used"
                          : "A network interface that may be meant as a rail is not used");
    bool repeats[PLAN_MAX_RANKS];
    find_repeats(healths, ranks, repeats);
    int hosts = 0;
    for (int rank = 0; rank < ranks; rank++) {
        const struct nic_health *health = &healths[rank];
        if (!health->faulty[0])
            continue;
        struct run_fact fact =
            run_fact_fault(FALLBACK_PORT_DOWN, SOURCE_HARDWARE, rank, health->faulty);
        fact.degrades = health->lacks_interface;
        snprintf(fact.nic, sizeof fact.nic, "%s", health->faulty_nics);
        fact_list_add(facts, fact);
        if (health->lacks_interface == degraded && !repeats[rank] && ++hosts <= MAX_NAMED)
            error_format(note, "%s%c at %s, %s", note->text, hosts == 1 ? ':' : ';', health->host,
                         health->faulty);
    }
    if (hosts == 0)
        note->text[0] = '\0';
    else if (hosts > MAX_NAMED)
        error_format(note, "%s; %d hosts have such an interface", note->text, hosts);
    return degraded;
}
