/* Which NICs of a host each of its ranks sends by. */
#include "transport/net/nic/nic.h"

#include <stdio.h>
#include <string.h>

enum {
    ASSUMED_MBPS = 10000, /* of hardware that reports no speed, as in many virtual machines */
    HOST_NICS = 256
};

bool nics_same(const struct nic *a, const struct nic *b)
{
    /* Containers of one host may each have an eth0. */
    return strncmp(a->name, b->name, sizeof a->name) == 0 &&
           memcmp(a->address.bytes, b->address.bytes, sizeof a->address.bytes) == 0;
}

static uint64_t speed(const struct nic *nic)
{
    return nic->mbps || !nic->bus[0] ? nic->mbps : ASSUMED_MBPS;
}

/* The NICs of `among` that reach `percent` of the speed of the fastest among them. */
static uint32_t fastest(const struct nic_list *list, uint32_t among, uint64_t percent)
{
    uint64_t best = 0;
    uint32_t kept = 0;
    for (int i = 0; i < MAX_NICS; i++)
        if (among >> i & 1 && speed(&list->nics[i]) > best)
            best = speed(&list->nics[i]);
    for (int i = 0; i < MAX_NICS; i++)
        if (among >> i & 1 && speed(&list->nics[i]) * 100 >= best * percent)
            kept |= 1U << i;
    return kept;
}

static uint32_t nearest(const struct nic_list *list, uint32_t among)
{
    uint8_t least = UINT8_MAX;
    uint32_t kept = 0;
    for (int i = 0; i < MAX_NICS; i++) {
        if (!(among >> i & 1) || list->distances[i] > least)
            continue;
        kept = (list->distances[i] == least ? kept : 0) | 1U << i;
        least = list->distances[i];
    }
    return kept;
}

uint32_t nics_fast(const struct nic_list *list)
{
    uint32_t all = 0;
    uint32_t proper = 0;
    for (uint32_t i = 0; i < list->count && i < MAX_NICS; i++) {
        all |= 1U << i;
        proper |= (uint32_t)!list->nics[i].last_resort << i;
    }
    return fastest(list, proper ? proper : all, 30);
}

/* A host has more NICs for its GPUs than for storage, so the GPUs use the more common kind. */
static uint32_t of_one_kind(const struct nic_list *list, uint32_t among)
{
    const uint32_t fast = nics_fast(list);
    uint32_t infiniband = 0;
    for (int i = 0; i < MAX_NICS; i++)
        infiniband |= (uint32_t)(fast >> i & 1 && list->nics[i].infiniband) << i;
    const bool is_majority = 2 * __builtin_popcount(infiniband) >= __builtin_popcount(fast);
    const uint32_t kept = among & (is_majority ? infiniband : ~infiniband);
    return kept ? kept : among;
}

/* A storage port may share a switch with a GPU, and even be a bridge nearer than the GPU's NIC. */
static uint32_t candidates(const struct nic_list *list)
{
    const uint32_t fast = nics_fast(list);
    uint32_t near = nearest(list, fast);
    for (int i = 0; i < MAX_NICS; i++)
        near |= fast & (uint32_t)(list->distances[i] <= PCI_PXB) << i;
    return nearest(list, of_one_kind(list, fastest(list, near, 100)));
}

/* How many ranks send by each NIC of the host. */
struct nic_user_counts {
    const struct nic *nics[HOST_NICS];
    int users[HOST_NICS + 1];
    int count;
};

static int *users_of(struct nic_user_counts *usage, const struct nic *nic)
{
    int at = 0;
    while (at < usage->count && !nics_same(usage->nics[at], nic))
        at++;
    /* So many NICs occur only where each rank has its own, so further NICs count as unused. */
    if (at == usage->count) {
        usage->users[at] = 0;
        if (at < HOST_NICS)
            usage->nics[usage->count++] = nic;
    }
    return &usage->users[at];
}

/* Gives the rank its least used candidate, unless `only_unused` and another rank has that. */
static bool assign_one(struct nic_user_counts *usage, struct nic_list *list, bool only_unused)
{
    const uint32_t unowned = candidates(list) & ~list->own;
    int best = -1;
    int fewest = only_unused ? 1 : INT32_MAX;
    for (int i = 0; i < MAX_NICS; i++) {
        const int users = unowned >> i & 1 ? *users_of(usage, &list->nics[i]) : INT32_MAX;
        if (users < fewest) {
            fewest = users;
            best = i;
        }
    }
    if (best < 0)
        return false;
    list->own |= 1U << best;
    ++*users_of(usage, &list->nics[best]);
    return true;
}

void nics_assign(struct nic_list *const *lists, int count)
{
    struct nic_user_counts usage = {.count = 0};
    for (int rank = 0; rank < count; rank++)
        lists[rank]->own = 0;

    /* Ranks with the fewest candidates go first, or another rank might take their only NIC. */
    for (int choice = 1; choice <= MAX_NICS; choice++)
        for (int rank = 0; rank < count; rank++)
            if (!lists[rank]->own && __builtin_popcount(candidates(lists[rank])) == choice)
                assign_one(&usage, lists[rank], false);

    for (bool assigned_any = true; assigned_any;) {
        assigned_any = false;
        for (int rank = 0; rank < count; rank++)
            assigned_any |= assign_one(&usage, lists[rank], true);
    }
    for (int rank = 0; rank < count; rank++) {
        struct nic_list *list = lists[rank];
        list->assigned = list->own;
        for (uint32_t i = 0; i < list->count && i < MAX_NICS; i++)
            list->assigned |= (uint32_t)(*users_of(&usage, &list->nics[i]) > 0) << i;
    }
}

void nic_names_append(char *list, size_t size, const char *name)
{
    const size_t used = strlen(list), length = strlen(name);
    for (const char *at = list; at < list + used; at += strcspn(at, ",") + 1)
        if (strcspn(at, ",") == length && memcmp(at, name, length) == 0)
            return;
    if (used + length + 2 <= size)
        snprintf(list + used, size - used, "%s%s", used ? "," : "", name);
}
