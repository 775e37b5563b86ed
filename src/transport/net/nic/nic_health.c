/* Adding up a host's NICs, and comparing hosts. */
#include "transport/net/nic/nic_health.h"

#include <stdio.h>
#include <string.h>

#include "common/error.h"

static bool counts(const struct nic_list *list, uint32_t index, bool only_own)
{
    return !only_own || list->own >> index & 1;
}

static bool came_before(struct nic_list *const *lists, int count, const struct nic *nic,
                        bool only_own)
{
    for (int i = 0; i < count; i++)
        for (uint32_t j = 0; j < lists[i]->count; j++)
            if (counts(lists[i], j, only_own) && nics_same(&lists[i]->nics[j], nic))
                return true;
    return false;
}

static struct nic_totals add_up(struct nic_list *const *lists, int count, bool only_own)
{
    struct nic_totals totals = {0};
    bool known = true;
    for (int i = 0; i < count; i++) {
        for (uint32_t j = 0; j < lists[i]->count; j++) {
            const struct nic *nic = &lists[i]->nics[j];
            if (!counts(lists[i], j, only_own) || came_before(lists, i, nic, only_own))
                continue;
            totals.count++;
            totals.near += only_own && lists[i]->distances[j] <= PCI_PXB;
            totals.mbps += nic->mbps;
            known &= nic->mbps != 0;
        }
    }
    totals.mbps = known ? totals.mbps : 0;
    return totals;
}

static void name_slow_ports(const struct nic_list *list, char *text, size_t size)
{
    uint32_t best = 0;
    for (uint32_t i = 0; i < list->count; i++)
        best = list->nics[i].mbps > best ? list->nics[i].mbps : best;
    for (uint32_t i = 0; i < list->count; i++) {
        const struct nic *nic = &list->nics[i];
        const size_t used = strlen(text);
        if (nic->mbps && nic->mbps < best)
            snprintf(text + used, size - used, "%s%s at %u Gb/s", used ? ", " : "", nic->name,
                     nic->mbps / 1000);
    }
}

void nic_health_compute(struct nic_list *const *lists, int count, int mine,
                        struct nic_health *health)
{
    *health = (struct nic_health){.own = lists[mine]->own,
                                  .assigned = lists[mine]->assigned,
                                  .mbps = add_up(&lists[mine], 1, true).mbps,
                                  .ranks = (uint32_t)count,
                                  .rails = add_up(lists, count, true),
                                  .ports = add_up(lists, count, false)};
    name_slow_ports(lists[mine], health->slow, sizeof health->slow);
}

static bool has_worse_rails(const struct nic_health *one, const struct nic_health *other)
{
    /* With equal ports, the rails differ only because the job was given other GPUs there. */
    if (one->ports.count == other->ports.count && one->ports.mbps == other->ports.mbps)
        return false;
    const struct nic_totals *a = &one->rails, *b = &other->rails;
    /* Fewer ranks may need fewer rails, unless they already use every port that works. */
    if (one->ranks != other->ranks)
        return one->faulty[0] && one->ports.count < other->ports.count && a->count < b->count &&
               (one->ranks > other->ranks || a->count == one->ports.count);
    if (a->mbps && b->mbps && a->mbps != b->mbps)
        return a->mbps < b->mbps;
    return a->count != b->count ? a->count < b->count : a->near < b->near;
}

static bool is_alike(const struct nic_health *a, const struct nic_health *b)
{
    return a->ranks == b->ranks && memcmp(&a->rails, &b->rails, sizeof a->rails) == 0 &&
           memcmp(&a->ports, &b->ports, sizeof a->ports) == 0;
}

/* Lists the first rank of each kind of host, and returns how many. Even a large job has few. */
static int list_kinds(const struct nic_health *healths, int ranks, int *firsts)
{
    int count = 0;
    for (int rank = 0; rank < ranks; rank++) {
        int kind = 0;
        while (kind < count && !is_alike(&healths[firsts[kind]], &healths[rank]))
            kind++;
        if (kind == count)
            firsts[count++] = rank;
    }
    return count;
}

/* The first rank whose host has better rails; or -1. */
static int find_better(const struct nic_health *one, const struct nic_health *healths,
                       const int *firsts, int kinds)
{
    for (int kind = 0; kind < kinds; kind++)
        if (has_worse_rails(one, &healths[firsts[kind]]))
            return firsts[kind];
    return -1;
}

static void add_ports(muster_error *note, const char *label, const char *ports)
{
    if (ports[0])
        error_format(note, "%s; %s %s", note->text, label, ports);
}

static void describe_worse_rails(const struct nic_health *worse, const struct nic_health *better,
                                 muster_error *note)
{
    error_format(
        note, "Host %s has poorer RDMA rails than %s: %u with %u Gb/s in all, against %u with %u",
        worse->host, better->host, worse->rails.count, worse->rails.mbps / 1000,
        better->rails.count, better->rails.mbps / 1000);
    if (worse->rails.count == better->rails.count && worse->rails.near < better->rails.near)
        error_format(note, "%s, and farther from the GPUs", note->text);
    add_ports(note, "it passed over", worse->faulty);
    add_ports(note, "it runs", worse->slow);
}

bool nic_health_find_fault(const struct nic_health *healths, int ranks, muster_error *note)
{
    int firsts[ranks];
    const int kinds = list_kinds(healths, ranks, firsts);
    note->text[0] = '\0';
    for (const struct nic_health *one = healths; one < healths + ranks; one++) {
        const int better = find_better(one, healths, firsts, kinds);
        if (better >= 0) {
            describe_worse_rails(one, &healths[better], note);
            return true;
        }
        if (!note->text[0] && one->faulty[0] && one->rails.count < one->ranks) {
            error_format(note, "The %u ranks of host %s share %u RDMA port%s", one->ranks,
                         one->host, one->rails.count, one->rails.count == 1 ? "" : "s");
            add_ports(note, "it passed over", one->faulty);
        }
    }
    return false;
}

void nic_health_record(const struct nic_health *healths, int ranks, struct fact_list *facts)
{
    int firsts[ranks];
    const int kinds = list_kinds(healths, ranks, firsts);
    for (int rank = 0; rank < ranks; rank++) {
        const struct nic_health *own = &healths[rank];
        const int better = find_better(own, healths, firsts, kinds);
        if (own->faulty[0] && (better >= 0 || own->rails.count < own->ranks)) {
            struct run_fact down =
                run_fact_fault(FALLBACK_PORT_DOWN, SOURCE_HARDWARE, rank, own->faulty);
            down.degrades = better >= 0;
            snprintf(down.nic, sizeof down.nic, "%s", own->faulty_nics);
            fact_list_add(facts, down);
        }
        if (better < 0)
            continue;
        struct run_fact worse = run_fact_fault(FALLBACK_POORER_RAILS, SOURCE_HARDWARE, rank, "");
        worse.peer = better;
        describe_worse_rails(own, &healths[better], &worse.text);
        fact_list_add(facts, worse);
    }
}
