/*
 * Which NICs of two ranks are paired into rails.
 *
 * Addresses and names are all there is to tell who reaches whom. Where an own NIC shares a subnet
 * with a fast NIC of the other end, other subnets are taken to be isolated from it. Otherwise the
 * fabric is taken to be routed, and NICs without a partner in their subnet may pair freely.
 *
 * Under RDMA that is only a hope: isolated InfiniBand rails all have one prefix, and routed planes
 * need not meet. Only twins, the NICs that two hosts have on the same rail, must reach each other.
 * So own NICs that are not twins make a tentative rail, for which each one's twin stands in.
 *
 * Each end's own NICs get a partner first. Every other NIC then stands by in one rail, and rails
 * that share no NIC with earlier ones come first, since no single loss takes both.
 */
#include <string.h>

#include "transport/net/nic/nic.h"

struct pairing {
    const struct nic_list *lists[2];
    int counts[2];
    bool rdma;
    uint32_t fast[2];
    uint32_t used[2];
    uint32_t alike[2];      /* the host's rails, and the NICs that could be */
    int twins[2][MAX_NICS]; /* -1 for none */

    /* By the lower rank's NIC: those of its kind, those in its subnet, and those it can still get.
     */
    uint32_t possible[MAX_NICS], local[MAX_NICS], open[MAX_NICS];
    struct path *paths;
    int count;
};

static const struct nic *nic_at(const struct pairing *pairing, int end, int index)
{
    return &pairing->lists[end]->nics[index];
}

/* An address that the other end has too, as that of docker0, would lead it to itself. */
static bool is_ambiguous(const struct pairing *pairing, int end, const struct ip_address *address)
{
    if (pairing->rdma || pairing->lists[0]->stack == pairing->lists[1]->stack)
        return false;
    bool found = ip_is_loopback(address);
    for (int i = 0; i < pairing->counts[!end]; i++)
        found |= memcmp(nic_at(pairing, !end, i)->address.bytes, address->bytes,
                        sizeof address->bytes) == 0;
    return found;
}

static bool can_talk(const struct pairing *pairing, const struct nic *a, const struct nic *b)
{
    return a->infiniband == b->infiniband && a->address.version == b->address.version &&
           ip_is_loopback(&a->address) == ip_is_loopback(&b->address) &&
           !is_ambiguous(pairing, 0, &a->address) && !is_ambiguous(pairing, 1, &b->address);
}

static bool both_fast(const struct pairing *pairing, int i, int j)
{
    return pairing->fast[0] >> i & pairing->fast[1] >> j & 1;
}

static bool one_nic(const struct pairing *pairing, const struct nic *a, const struct nic *b)
{
    return pairing->lists[0]->host == pairing->lists[1]->host && nics_same(a, b);
}

static bool is_own(const struct pairing *pairing, int end, int index)
{
    return pairing->lists[end]->own >> index & 1;
}

static bool is_usable(const struct pairing *pairing, int end, int index, bool last_resorts)
{
    return !(pairing->lists[end]->refused >> index & 1) &&
           (last_resorts || !nic_at(pairing, end, index)->last_resort);
}

/* Fills `possible`, `local` and `open`. False if no two NICs can talk. */
static bool find_partners(struct pairing *pairing, bool last_resorts)
{
    uint32_t in_a_subnet = 0; /* of the higher rank's */
    bool routed = true;
    for (int i = 0; i < pairing->counts[0]; i++) {
        for (int j = 0; j < pairing->counts[1]; j++) {
            const struct nic *a = nic_at(pairing, 0, i);
            const struct nic *b = nic_at(pairing, 1, j);
            if (!can_talk(pairing, a, b) || !is_usable(pairing, 0, i, last_resorts) ||
                !is_usable(pairing, 1, j, last_resorts))
                continue;
            pairing->possible[i] |= 1U << j;
            if (ip_same_subnet(&a->address, &b->address)) {
                pairing->local[i] |= 1U << j;
                in_a_subnet |= 1U << j;
                routed &=
                    !both_fast(pairing, i, j) || !(is_own(pairing, 0, i) || is_own(pairing, 1, j));
            }
        }
    }
    bool any = false;
    for (int i = 0; i < pairing->counts[0]; i++) {
        const bool free = routed && !pairing->local[i];
        pairing->open[i] = free ? pairing->possible[i] & ~in_a_subnet : pairing->local[i];
        any |= pairing->open[i] != 0;
    }
    return any;
}

/* ---- Twins */

static uint32_t like_its_rails(const struct nic_list *list, int count)
{
    uint32_t alike = list->dealt | list->own;
    const struct nic *best = NULL;
    for (int i = 0; i < count; i++)
        if (alike >> i & 1 && (!best || list->nics[i].mbps > best->mbps))
            best = &list->nics[i];
    for (int i = 0; i < count && best; i++)
        if (list->nics[i].infiniband == best->infiniband && list->nics[i].mbps >= best->mbps)
            alike |= 1U << i;
    return alike;
}

static bool are_namesakes(const struct pairing *pairing, int i, int j)
{
    return strncmp(nic_at(pairing, 0, i)->name, nic_at(pairing, 1, j)->name, NIC_NAME_SIZE) == 0;
}

static bool are_alone_in_a_subnet(const struct pairing *pairing, int i, int j)
{
    for (int other = 0; other < pairing->counts[0]; other++)
        if (other != i && pairing->local[other] >> j & 1)
            return false;
    return pairing->local[i] == 1U << j;
}

static bool both_alike(const struct pairing *pairing, int i, int j)
{
    return pairing->alike[0] >> i & pairing->alike[1] >> j & 1;
}

static bool are_in_one_position(const struct pairing *pairing, int i, int j)
{
    return both_alike(pairing, i, j) && __builtin_popcount(pairing->alike[0] & ((1U << i) - 1)) ==
                                            __builtin_popcount(pairing->alike[1] & ((1U << j) - 1));
}

/* Hosts with equally many rails may number them differently; one that lacks a rail does not. */
static bool names_differ(const struct pairing *pairing)
{
    int shared = 0;
    for (int i = 0; i < pairing->counts[0]; i++)
        for (int j = 0; j < pairing->counts[1]; j++)
            shared += both_alike(pairing, i, j) && are_namesakes(pairing, i, j);
    const int rails = __builtin_popcount(pairing->alike[0]);
    return shared == 0 || (shared < rails && rails == __builtin_popcount(pairing->alike[1]));
}

static void match(struct pairing *pairing, bool (*fits)(const struct pairing *, int, int))
{
    for (int i = 0; i < pairing->counts[0]; i++) {
        for (int j = 0; j < pairing->counts[1] && pairing->twins[0][i] < 0; j++) {
            if (pairing->open[i] >> j & 1 && pairing->twins[1][j] < 0 && fits(pairing, i, j)) {
                pairing->twins[0][i] = j;
                pairing->twins[1][j] = i;
            }
        }
    }
}

static void find_twins(struct pairing *pairing)
{
    memset(pairing->twins, -1, sizeof pairing->twins);
    match(pairing, are_alone_in_a_subnet);
    if (names_differ(pairing))
        match(pairing, are_in_one_position);
    match(pairing, are_namesakes);
}

/* NCCL_CROSS_NIC=0, unless that would leave no rail. */
static void forbid_crossing(struct pairing *pairing)
{
    bool any = false;
    for (int i = 0; i < pairing->counts[0]; i++)
        any |= pairing->twins[0][i] >= 0;
    for (int i = 0; i < pairing->counts[0] && any; i++)
        pairing->possible[i] = pairing->open[i] =
            pairing->twins[0][i] < 0 ? 0 : 1U << pairing->twins[0][i];
}

/* ---- Rails */

static int unused_ends(const struct pairing *pairing, int i, int j)
{
    return !(pairing->used[0] >> i & 1) + !(pairing->used[1] >> j & 1);
}

static bool ought_to_reach(const struct pairing *pairing, int i, int j)
{
    if (pairing->rdma)
        return pairing->twins[0][i] == j;
    return !nic_at(pairing, 0, i)->last_resort && !nic_at(pairing, 1, j)->last_resort &&
           pairing->local[i] >> j & 1;
}

/* Any other port may serve storage or management, whose network need not join the hosts. */
static bool is_sure_standby(const struct pairing *pairing, int i, int j)
{
    return ought_to_reach(pairing, i, j) &&
           pairing->lists[0]->dealt >> i & pairing->lists[1]->dealt >> j & 1;
}

enum { MERIT_LIMIT = 1 << 16 };

/* Positive, and higher for a better rail. */
static int merit(const struct pairing *pairing, int i, int j)
{
    const int distance = pairing->lists[0]->distances[i] + pairing->lists[1]->distances[j];
    return unused_ends(pairing, i, j) << 14 | is_sure_standby(pairing, i, j) << 13 |
           both_fast(pairing, i, j) << 12 | (pairing->twins[0][i] == j) << 11 |
           both_alike(pairing, i, j) << 10 | (1023 - distance);
}

static void add(struct pairing *pairing, int i, int j, bool sends)
{
    const struct nic *ends[2] = {nic_at(pairing, 0, i), nic_at(pairing, 1, j)};
    pairing->paths[pairing->count++] = (struct path){
        .nics = {(uint8_t)i, (uint8_t)j},
        .sends = {sends && is_own(pairing, 0, i), sends && is_own(pairing, 1, j)},
        .tentative = sends && pairing->rdma && pairing->twins[0][i] != j,
    };
    pairing->open[i] &= ~(1U << j);
    pairing->possible[i] &= ~(1U << j);
    pairing->used[0] |= 1U << i;
    pairing->used[1] |= 1U << j;

    /* Between ranks of one host, the loss of a NIC hits both ends. */
    for (int end = 0; end < 2; end++)
        for (int k = 0; k < pairing->counts[end]; k++)
            if (one_nic(pairing, nic_at(pairing, end, k), ends[!end]))
                pairing->used[end] |= 1U << k;
}

static bool sends_by(const struct pairing *pairing, int end, int index)
{
    for (int p = 0; p < pairing->count; p++)
        if (pairing->paths[p].nics[end] == index && pairing->paths[p].sends[end])
            return true;
    return false;
}

/* Whether that end is farther from the twin of its peer's NIC than from its own. */
static bool twin_is_farther(const struct pairing *pairing, int end, int own, int peers)
{
    const uint8_t *distances = pairing->lists[end]->distances;
    const int twin = pairing->twins[!end][peers];
    return twin >= 0 && distances[twin] > distances[own];
}

/* RoCE's subnets are usually routed, which is worth a try if it spares a GPU a distant NIC. */
static bool may_send(const struct pairing *pairing, int i, int j)
{
    if (pairing->open[i] >> j & 1)
        return both_fast(pairing, i, j);
    return pairing->rdma && pairing->possible[i] >> j & 1 && !nic_at(pairing, 0, i)->infiniband &&
           is_own(pairing, 0, i) && is_own(pairing, 1, j) &&
           (twin_is_farther(pairing, 0, i, j) || twin_is_farther(pairing, 1, j, i));
}

static void add_sender(struct pairing *pairing, int end, int index)
{
    int best[2] = {0, 0};
    int most = 0;
    for (int partner = 0; partner < pairing->counts[!end]; partner++) {
        const int i = end ? partner : index;
        const int j = end ? index : partner;
        const int value = merit(pairing, i, j) + (is_own(pairing, !end, partner) ? MERIT_LIMIT : 0);
        if (may_send(pairing, i, j) && value > most) {
            most = value;
            best[0] = i;
            best[1] = j;
        }
    }
    if (most)
        add(pairing, best[0], best[1], true);
}

static void add_senders(struct pairing *pairing)
{
    for (int i = 0; i < pairing->counts[0]; i++) {
        const int j = pairing->twins[0][i];
        if (j >= 0 && is_own(pairing, 0, i) && is_own(pairing, 1, j) &&
            ought_to_reach(pairing, i, j))
            add(pairing, i, j, true);
    }
    for (int end = 0; end < 2; end++)
        for (int index = 0; index < pairing->counts[end] && pairing->count < MAX_NICS; index++)
            if (is_own(pairing, end, index) && !sends_by(pairing, end, index))
                add_sender(pairing, end, index);
}

static void add_stand_in(struct pairing *pairing, const struct path *tentative, int end)
{
    const int index = tentative->nics[end];
    const int twin = pairing->twins[end][index];
    const int i = end ? twin : index;
    const int j = end ? index : twin;
    if (!tentative->sends[end] || twin < 0 || !may_send(pairing, i, j) ||
        pairing->count == MAX_NICS)
        return;
    add(pairing, i, j, false);
    pairing->paths[pairing->count - 1].stands_in[end] = true;
}

static bool add_standby(struct pairing *pairing)
{
    int best[2] = {0, 0};
    int most = 0;
    for (int i = 0; i < pairing->counts[0]; i++) {
        for (int j = 0; j < pairing->counts[1]; j++) {
            if (!(pairing->open[i] >> j & 1))
                continue;
            const bool helps = unused_ends(pairing, i, j) > 0 ||
                               one_nic(pairing, nic_at(pairing, 0, i), nic_at(pairing, 1, j));
            const int value = helps ? merit(pairing, i, j) : 0;
            if (value > most) {
                most = value;
                best[0] = i;
                best[1] = j;
            }
        }
    }
    if (most)
        add(pairing, best[0], best[1], false);
    return most > 0;
}

/* An end whose own NICs found no partner sends by the best rail that there is. */
static void ensure_sender(struct pairing *pairing, int end)
{
    for (int p = 0; p < pairing->count; p++)
        if (pairing->paths[p].sends[end])
            return;
    pairing->paths[0].sends[end] = true;
}

static bool is_expected(const struct pairing *pairing, const struct path *path)
{
    const bool carries =
        path->sends[0] || path->sends[1] || path->stands_in[0] || path->stands_in[1];
    return (carries ? ought_to_reach : is_sure_standby)(pairing, path->nics[0], path->nics[1]);
}

int paths_between(const struct nic_list *lower, const struct nic_list *higher, bool rdma,
                  struct path paths[MAX_NICS])
{
    struct pairing pairing = {.lists = {lower, higher}, .rdma = rdma, .paths = paths};
    for (int end = 0; end < 2; end++) {
        const uint32_t count = pairing.lists[end]->count;
        pairing.counts[end] = count < MAX_NICS ? (int)count : MAX_NICS;
        pairing.fast[end] = nics_fast(pairing.lists[end]);
        pairing.alike[end] = like_its_rails(pairing.lists[end], pairing.counts[end]);
    }
    if (!find_partners(&pairing, false) && !find_partners(&pairing, true))
        return 0;
    find_twins(&pairing);
    if (rdma && (lower->twins_only || higher->twins_only))
        forbid_crossing(&pairing);

    add_senders(&pairing);
    for (int p = 0; p < pairing.count; p++)
        for (int end = 0; end < 2 && paths[p].tentative; end++)
            add_stand_in(&pairing, &paths[p], end);
    while (pairing.count < MAX_NICS && add_standby(&pairing))
        continue;

    ensure_sender(&pairing, 0);
    ensure_sender(&pairing, 1);
    for (int p = 0; p < pairing.count; p++)
        paths[p].expected = is_expected(&pairing, &paths[p]);
    return pairing.count;
}
