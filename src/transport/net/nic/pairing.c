/*
 * Which NICs of two ranks are paired.
 *
 * Only addresses and names tell which NICs reach each other. If a rank's own NIC shares a subnet
 * with a fast NIC of the other end, other subnets are assumed to be isolated from it. Otherwise the
 * fabric is assumed to be routed, and NICs without a partner in their subnet may pair freely.
 *
 * Under RDMA that assumption may be wrong: isolated InfiniBand rails all have one prefix, and
 * routed planes need not be connected. Only NICs on the same rail must reach each other. So own
 * NICs on different rails make a tentative pair. As a fallback, each of them is also paired with
 * the other host's NIC on its own rail.
 *
 * Each end's own NICs get a partner first. Every other NIC then gets one standby pair. Pairs that
 * share no NIC with earlier pairs come first, since no single loss takes both.
 */
#include <string.h>

#include "transport/net/nic/nic.h"

struct pairing_state {
    const struct nic_list *lists[2];
    int counts[2];
    bool rdma;
    uint32_t fast[2];
    uint32_t used[2];
    uint32_t rail_capable[2];   /* the host's rails, and the NICs that could be rails */
    int same_rail[2][MAX_NICS]; /* -1 for none */

    /* By the lower rank's NIC: the other end's NICs of its kind, in its subnet, and still free. */
    uint32_t possible[MAX_NICS], local[MAX_NICS], available[MAX_NICS];
    struct nic_pair *pairs;
    int count;
};

static const struct nic *nic_at(const struct pairing_state *pairing, int end, int index)
{
    return &pairing->lists[end]->nics[index];
}

/* An address that the other end has too, such as that of docker0, would lead that end to itself. */
static bool is_ambiguous(const struct pairing_state *pairing, int end,
                         const struct ip_address *address)
{
    if (pairing->rdma || pairing->lists[0]->net_namespace == pairing->lists[1]->net_namespace)
        return false;
    bool found = ip_is_loopback(address);
    for (int i = 0; i < pairing->counts[!end]; i++)
        found |= memcmp(nic_at(pairing, !end, i)->address.bytes, address->bytes,
                        sizeof address->bytes) == 0;
    return found;
}

static bool can_talk(const struct pairing_state *pairing, const struct nic *a, const struct nic *b)
{
    return a->infiniband == b->infiniband && a->address.version == b->address.version &&
           ip_is_loopback(&a->address) == ip_is_loopback(&b->address) &&
           !is_ambiguous(pairing, 0, &a->address) && !is_ambiguous(pairing, 1, &b->address);
}

static bool both_fast(const struct pairing_state *pairing, int i, int j)
{
    return pairing->fast[0] >> i & pairing->fast[1] >> j & 1;
}

static bool is_same_nic(const struct pairing_state *pairing, const struct nic *a,
                        const struct nic *b)
{
    return pairing->lists[0]->host == pairing->lists[1]->host && nics_same(a, b);
}

static bool is_own(const struct pairing_state *pairing, int end, int index)
{
    return pairing->lists[end]->own >> index & 1;
}

static bool is_usable(const struct pairing_state *pairing, int end, int index, bool last_resorts)
{
    return !(pairing->lists[end]->refused >> index & 1) &&
           (last_resorts || !nic_at(pairing, end, index)->last_resort);
}

/* Fills `possible`, `local` and `available`. False if no two NICs can talk. */
static bool find_partners(struct pairing_state *pairing, bool last_resorts)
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
        const bool unrestricted = routed && !pairing->local[i];
        pairing->available[i] =
            unrestricted ? pairing->possible[i] & ~in_a_subnet : pairing->local[i];
        any |= pairing->available[i] != 0;
    }
    return any;
}

/* ---- NICs on the same rail */

static uint32_t rail_capable_nics(const struct nic_list *list, int count)
{
    uint32_t rail_capable = list->assigned | list->own;
    const struct nic *best = NULL;
    for (int i = 0; i < count; i++)
        if (rail_capable >> i & 1 && (!best || list->nics[i].mbps > best->mbps))
            best = &list->nics[i];
    for (int i = 0; i < count && best; i++)
        if (list->nics[i].infiniband == best->infiniband && list->nics[i].mbps >= best->mbps)
            rail_capable |= 1U << i;
    return rail_capable;
}

static bool have_same_name(const struct pairing_state *pairing, int i, int j)
{
    return strncmp(nic_at(pairing, 0, i)->name, nic_at(pairing, 1, j)->name, NIC_NAME_SIZE) == 0;
}

static bool are_alone_in_a_subnet(const struct pairing_state *pairing, int i, int j)
{
    for (int other = 0; other < pairing->counts[0]; other++)
        if (other != i && pairing->local[other] >> j & 1)
            return false;
    return pairing->local[i] == 1U << j;
}

static bool both_rail_capable(const struct pairing_state *pairing, int i, int j)
{
    return pairing->rail_capable[0] >> i & pairing->rail_capable[1] >> j & 1;
}

static bool have_same_position(const struct pairing_state *pairing, int i, int j)
{
    return both_rail_capable(pairing, i, j) &&
           __builtin_popcount(pairing->rail_capable[0] & ((1U << i) - 1)) ==
               __builtin_popcount(pairing->rail_capable[1] & ((1U << j) - 1));
}

/* Hosts with equally many rails may number them differently; a host that lacks a rail does not. */
static bool names_differ(const struct pairing_state *pairing)
{
    int shared = 0;
    for (int i = 0; i < pairing->counts[0]; i++)
        for (int j = 0; j < pairing->counts[1]; j++)
            shared += both_rail_capable(pairing, i, j) && have_same_name(pairing, i, j);
    const int rails = __builtin_popcount(pairing->rail_capable[0]);
    return shared == 0 || (shared < rails && rails == __builtin_popcount(pairing->rail_capable[1]));
}

static void match(struct pairing_state *pairing,
                  bool (*fits)(const struct pairing_state *, int, int))
{
    for (int i = 0; i < pairing->counts[0]; i++) {
        for (int j = 0; j < pairing->counts[1] && pairing->same_rail[0][i] < 0; j++) {
            if (pairing->available[i] >> j & 1 && pairing->same_rail[1][j] < 0 &&
                fits(pairing, i, j)) {
                pairing->same_rail[0][i] = j;
                pairing->same_rail[1][j] = i;
            }
        }
    }
}

static void find_same_rail_nics(struct pairing_state *pairing)
{
    memset(pairing->same_rail, -1, sizeof pairing->same_rail);
    match(pairing, are_alone_in_a_subnet);
    if (names_differ(pairing))
        match(pairing, have_same_position);
    match(pairing, have_same_name);
}

/* Applies NCCL_CROSS_NIC=0, unless that would leave no pair. */
static void forbid_crossing(struct pairing_state *pairing)
{
    bool any = false;
    for (int i = 0; i < pairing->counts[0]; i++)
        any |= pairing->same_rail[0][i] >= 0;
    for (int i = 0; i < pairing->counts[0] && any; i++)
        pairing->possible[i] = pairing->available[i] =
            pairing->same_rail[0][i] < 0 ? 0 : 1U << pairing->same_rail[0][i];
}

/* ---- Pairs */

static int unused_ends(const struct pairing_state *pairing, int i, int j)
{
    return !(pairing->used[0] >> i & 1) + !(pairing->used[1] >> j & 1);
}

static bool ought_to_reach(const struct pairing_state *pairing, int i, int j)
{
    if (pairing->rdma)
        return pairing->same_rail[0][i] == j;
    return !nic_at(pairing, 0, i)->last_resort && !nic_at(pairing, 1, j)->last_resort &&
           pairing->local[i] >> j & 1;
}

/* Any other port may serve storage or management, whose network need not join the hosts. */
static bool is_sure_standby(const struct pairing_state *pairing, int i, int j)
{
    return ought_to_reach(pairing, i, j) &&
           pairing->lists[0]->assigned >> i & pairing->lists[1]->assigned >> j & 1;
}

enum { SCORE_LIMIT = 1 << 16 };

struct pair_choice {
    int i, j, score;
};

/* Positive, and higher for a better pair. */
static int score(const struct pairing_state *pairing, int i, int j)
{
    const int distance = pairing->lists[0]->distances[i] + pairing->lists[1]->distances[j];
    return unused_ends(pairing, i, j) << 14 | is_sure_standby(pairing, i, j) << 13 |
           both_fast(pairing, i, j) << 12 | (pairing->same_rail[0][i] == j) << 11 |
           both_rail_capable(pairing, i, j) << 10 | (1023 - distance);
}

static void add_pair(struct pairing_state *pairing, int i, int j, bool sends)
{
    const struct nic *ends[2] = {nic_at(pairing, 0, i), nic_at(pairing, 1, j)};
    pairing->pairs[pairing->count++] = (struct nic_pair){
        .nics = {(uint8_t)i, (uint8_t)j},
        .sends = {sends && is_own(pairing, 0, i), sends && is_own(pairing, 1, j)},
        .tentative = sends && pairing->rdma && pairing->same_rail[0][i] != j,
    };
    pairing->available[i] &= ~(1U << j);
    pairing->possible[i] &= ~(1U << j);
    pairing->used[0] |= 1U << i;
    pairing->used[1] |= 1U << j;

    /* Between ranks of one host, the loss of a NIC hits both ends. */
    for (int end = 0; end < 2; end++)
        for (int k = 0; k < pairing->counts[end]; k++)
            if (is_same_nic(pairing, nic_at(pairing, end, k), ends[!end]))
                pairing->used[end] |= 1U << k;
}

static bool sends_by(const struct pairing_state *pairing, int end, int index)
{
    for (int p = 0; p < pairing->count; p++)
        if (pairing->pairs[p].nics[end] == index && pairing->pairs[p].sends[end])
            return true;
    return false;
}

/* Whether that end's NIC on the rail of the peer's NIC is farther from the GPU than its own NIC. */
static bool same_rail_nic_is_farther(const struct pairing_state *pairing, int end, int own,
                                     int peers)
{
    const uint8_t *distances = pairing->lists[end]->distances;
    const int same_rail_nic = pairing->same_rail[!end][peers];
    return same_rail_nic >= 0 && distances[same_rail_nic] > distances[own];
}

/* RoCE's subnets are usually routed. That is worth a try if the GPU then avoids a distant NIC. */
static bool may_send(const struct pairing_state *pairing, int i, int j)
{
    if (pairing->available[i] >> j & 1)
        return both_fast(pairing, i, j);
    return pairing->rdma && pairing->possible[i] >> j & 1 && !nic_at(pairing, 0, i)->infiniband &&
           is_own(pairing, 0, i) && is_own(pairing, 1, j) &&
           (same_rail_nic_is_farther(pairing, 0, i, j) ||
            same_rail_nic_is_farther(pairing, 1, j, i));
}

static void add_sender(struct pairing_state *pairing, int end, int index)
{
    struct pair_choice best = {0};
    for (int partner = 0; partner < pairing->counts[!end]; partner++) {
        const int i = end ? partner : index;
        const int j = end ? index : partner;
        const int value = score(pairing, i, j) + (is_own(pairing, !end, partner) ? SCORE_LIMIT : 0);
        if (may_send(pairing, i, j) && value > best.score)
            best = (struct pair_choice){i, j, value};
    }
    if (best.score)
        add_pair(pairing, best.i, best.j, true);
}

static void add_senders(struct pairing_state *pairing)
{
    for (int i = 0; i < pairing->counts[0]; i++) {
        const int j = pairing->same_rail[0][i];
        if (j >= 0 && is_own(pairing, 0, i) && is_own(pairing, 1, j) &&
            ought_to_reach(pairing, i, j))
            add_pair(pairing, i, j, true);
    }
    for (int end = 0; end < 2; end++)
        for (int index = 0; index < pairing->counts[end] && pairing->count < MAX_NICS; index++)
            if (is_own(pairing, end, index) && !sends_by(pairing, end, index))
                add_sender(pairing, end, index);
}

static void add_fallback(struct pairing_state *pairing, const struct nic_pair *tentative, int end)
{
    const int index = tentative->nics[end];
    const int same_rail_nic = pairing->same_rail[end][index];
    const int i = end ? same_rail_nic : index;
    const int j = end ? index : same_rail_nic;
    if (!tentative->sends[end] || same_rail_nic < 0 || !may_send(pairing, i, j) ||
        pairing->count == MAX_NICS)
        return;
    add_pair(pairing, i, j, false);
    pairing->pairs[pairing->count - 1].is_fallback[end] = true;
}

static bool add_standby(struct pairing_state *pairing)
{
    struct pair_choice best = {0};
    for (int i = 0; i < pairing->counts[0]; i++) {
        for (int j = 0; j < pairing->counts[1]; j++) {
            if (!(pairing->available[i] >> j & 1))
                continue;
            const bool helps = unused_ends(pairing, i, j) > 0 ||
                               is_same_nic(pairing, nic_at(pairing, 0, i), nic_at(pairing, 1, j));
            if (helps && score(pairing, i, j) > best.score)
                best = (struct pair_choice){i, j, score(pairing, i, j)};
        }
    }
    if (best.score)
        add_pair(pairing, best.i, best.j, false);
    return best.score > 0;
}

/* An end whose own NICs found no partner sends by the best pair that there is. */
static void ensure_sender(struct pairing_state *pairing, int end)
{
    for (int p = 0; p < pairing->count; p++)
        if (pairing->pairs[p].sends[end])
            return;
    pairing->pairs[0].sends[end] = true;
}

static bool is_expected(const struct pairing_state *pairing, const struct nic_pair *pair)
{
    const bool carries =
        pair->sends[0] || pair->sends[1] || pair->is_fallback[0] || pair->is_fallback[1];
    return (carries ? ought_to_reach : is_sure_standby)(pairing, pair->nics[0], pair->nics[1]);
}

int nic_pairs_between(const struct nic_list *lower, const struct nic_list *higher, bool rdma,
                      struct nic_pair pairs[MAX_NICS])
{
    struct pairing_state pairing = {.lists = {lower, higher}, .rdma = rdma, .pairs = pairs};
    for (int end = 0; end < 2; end++) {
        const uint32_t count = pairing.lists[end]->count;
        pairing.counts[end] = count < MAX_NICS ? (int)count : MAX_NICS;
        pairing.fast[end] = nics_fast(pairing.lists[end]);
        pairing.rail_capable[end] = rail_capable_nics(pairing.lists[end], pairing.counts[end]);
    }
    if (!find_partners(&pairing, false) && !find_partners(&pairing, true))
        return 0;
    find_same_rail_nics(&pairing);
    if (rdma && (lower->same_rail_only || higher->same_rail_only))
        forbid_crossing(&pairing);

    add_senders(&pairing);
    for (int p = 0; p < pairing.count; p++)
        for (int end = 0; end < 2 && pairs[p].tentative; end++)
            add_fallback(&pairing, &pairs[p], end);
    while (pairing.count < MAX_NICS && add_standby(&pairing))
        continue;

    ensure_sender(&pairing, 0);
    ensure_sender(&pairing, 1);
    for (int p = 0; p < pairing.count; p++)
        pairs[p].expected = is_expected(&pairing, &pairs[p]);
    return pairing.count;
}
