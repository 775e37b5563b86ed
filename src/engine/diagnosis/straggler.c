/* Finding what slows a job that is not stuck. A busy machine must not make any rank a straggler. */
#include "engine/diagnosis/straggler.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/doubles.h"
#include "common/error.h"

enum { MIN_GAPS = 8, MAX_GAPS = 256 };

/* A late rank loses at least this time and this part of a cycle, in 3 operations out of 4. */
#define MIN_LATENESS_NS (50 * NS_PER_US)
enum { CYCLE_PARTS = 10 };

/* A slow NIC is this many times slower than the median, and was busy for at least this long. */
enum { SLOWER_BY = 4 };
#define MIN_BUSY_NS (200 * NS_PER_MS)

/* Busy time is counted in samples that are a few milliseconds apart. */
#define BUSY_ERROR_NS (5 * NS_PER_MS)

/* A damaged record can give any time. */
static uint64_t whole_ns(double ns)
{
    return ns < 1e18 ? (uint64_t)ns : UINT64_MAX;
}

struct rank_pace straggler_pace_of(const struct record *record, uint64_t operations)
{
    double gaps[MAX_GAPS], cycles[MAX_GAPS];
    size_t count = 0;
    const uint64_t last = record_word(&record->front.calls);
    struct record_op next = {0}, op_entry;
    for (uint64_t back = 0;
         back < operations && count < MAX_GAPS && record_get_op(record, last - back, &op_entry);
         back++, next = op_entry) {
        if (!op_entry.end_ns || next.start_ns < op_entry.start_ns || next.call.flags & CALL_GROUPED)
            continue;
        gaps[count] = (double)(next.start_ns - size_min(op_entry.end_ns, next.start_ns));
        cycles[count++] = (double)(next.start_ns - op_entry.start_ns);
    }
    if (count < MIN_GAPS)
        return (struct rank_pace){0};
    const uint64_t middle = whole_ns(doubles_median(gaps, count));
    return (struct rank_pace){{whole_ns(gaps[count / 4]), middle, whole_ns(gaps[count * 3 / 4])},
                              size_max(whole_ns(doubles_median(cycles, count)), 1)};
}

/* The lower median of the other ranks' quartile; UINT64_MAX if none has a pace. */
static uint64_t usual_gap(const struct rank_pace *paces, int ranks, int excluded, int quartile)
{
    double gaps[RECORD_MAX_RANKS];
    size_t count = 0;
    for (int rank = 0; rank < ranks; rank++)
        if (rank != excluded && paces[rank].cycle_ns)
            gaps[count++] = (double)paces[rank].gaps_ns[quartile];
    doubles_sort(gaps, count);
    return count ? whole_ns(gaps[(count - 1) / 2]) : UINT64_MAX;
}

struct late_rank straggler_find_rank(const struct rank_pace *paces, int ranks)
{
    int last = 0;
    for (int rank = 1; rank < ranks; rank++)
        last = paces[rank].gaps_ns[0] > paces[last].gaps_ns[0] ? rank : last;
    const struct rank_pace *pace = &paces[last];
    const uint64_t usual = usual_gap(paces, ranks, last, 2);
    if (pace->gaps_ns[0] <= usual ||
        pace->gaps_ns[0] - usual < size_max(MIN_LATENESS_NS, pace->cycle_ns / CYCLE_PARTS))
        return (struct late_rank){-1, 0};
    return (struct late_rank){last, pace->gaps_ns[1] - usual_gap(paces, ranks, last, 1)};
}

void straggler_read_traffic(struct nic_traffic *traffic, const struct record *record)
{
    RECORD_GET(traffic->active_ns, record->front.network.active_ns);
    RECORD_GET(traffic->nics, record->front.network.nics);
}

struct nic_traffic straggler_traffic_since(const struct nic_traffic *now,
                                           const struct nic_traffic *then)
{
    struct nic_traffic since = *now;
    since.active_ns -= then->active_ns;
    for (int nic = 0; nic < RECORD_NICS; nic++) {
        since.nics[nic].bytes -= then->nics[nic].bytes;
        since.nics[nic].unacked_ns -= then->nics[nic].unacked_ns;
        since.nics[nic].busy_ns -= then->nics[nic].busy_ns;
    }
    return since;
}

/* In bytes a second. */
static double rate_over(uint64_t bytes, uint64_t ns)
{
    return (double)bytes * NS_PER_S / ((double)ns + BUSY_ERROR_NS);
}

/* An upper bound of the NIC's rate. It is compared with lower bounds of the other NICs' rates. */
static double rate_of(const struct record_nic *nic)
{
    return rate_over(nic->bytes, nic->busy_ns);
}

static struct slow_link slowest_nic(const struct nic_traffic *traffic_by_rank, int ranks)
{
    struct slow_link slowest = {.rank = -1};
    for (int rank = 0; rank < ranks; rank++)
        for (const struct record_nic *nic = traffic_by_rank[rank].nics;
             nic < traffic_by_rank[rank].nics + RECORD_NICS; nic++)
            if (nic->busy_ns >= size_max(MIN_BUSY_NS, traffic_by_rank[rank].active_ns / 2) &&
                (slowest.rank < 0 || rate_of(nic) < rate_of(&slowest.nic)))
                slowest = (struct slow_link){.rank = rank, .nic = *nic};
    return slowest;
}

/* A NIC that carried less than the slowest NIC may have had too little load to compare. */
struct slow_link straggler_find_link(const struct nic_traffic *traffic_by_rank, int ranks)
{
    struct slow_link slowest = slowest_nic(traffic_by_rank, ranks);
    double *rates = slowest.rank < 0 ? NULL : calloc((size_t)ranks * RECORD_NICS, sizeof *rates);
    size_t count = 0;
    for (int rank = 0; rates && rank < ranks; rank++)
        for (const struct record_nic *nic = traffic_by_rank[rank].nics;
             nic < traffic_by_rank[rank].nics + RECORD_NICS; nic++)
            if (nic->bytes > slowest.nic.bytes / 4 * 3 &&
                (rank != slowest.rank || strcmp(nic->name, slowest.nic.name) != 0))
                rates[count++] = rate_over(nic->bytes, nic->unacked_ns);
    /* The upper median, since delayed acknowledgements slow a link in its other direction. */
    if (count > 0)
        doubles_sort(rates, count);
    const double usual = count ? rates[count / 2] : 0;
    free(rates);
    if (usual / SLOWER_BY <= rate_of(&slowest.nic))
        return (struct slow_link){.rank = -1};
    slowest.usual_ns = whole_ns((double)slowest.nic.bytes / usual * NS_PER_S);
    return slowest;
}

muster_error straggler_describe_rank(const struct record_rank_info *rank_info, uint64_t late_ns)
{
    return phrase("%s arrives %s late", format_rank(rank_info).text, format_duration(late_ns).text);
}

muster_error straggler_describe_link(const struct record_rank_info *from,
                                     const struct record_rank_info *to,
                                     const struct slow_link *link)
{
    return phrase(
        "the link from %s, NIC %s, to %s, NIC %s, is slow: it held up %.1f MB for %s, and the "
        "median NIC as much for %s",
        format_rank(from).text, link->nic.name, format_rank(to).text, link->nic.peer_nic,
        (double)link->nic.bytes / 1e6, format_duration(link->nic.busy_ns).text,
        format_duration(link->usual_ns).text);
}
