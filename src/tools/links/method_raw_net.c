/* A raw rail: one queue pair or one socket between two NICs, with no bond above it. */
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "tools/links/link_test.h"

#define SPIN_NS (100 * NS_PER_US)

/* One queue pair has been reported to reach its port's rate with these, and 70% with 1 MiB. */
#define WRITE_BYTES (128 * KIB)

/* A frame's first word. */
enum signal { SIGNAL_DATA, SIGNAL_LAST, SIGNAL_RECEIPT, SIGNAL_TAP, SIGNALS };

struct wire_end {
    const struct roster *roster;
    const char *source; /* as the driver sees it */
    struct grant grant;
    struct strand *strand;
    int socket; /* the driver's, over TCP */
    uint64_t untaken[SIGNALS];
    uint64_t moved_at, patience_ns;
    muster_error broke;
    struct wire_end *sibling; /* the next of a list; only their strands are used */
};

static void arrived(void *context, struct strand *strand, const uint64_t words[FRAME_WORDS])
{
    struct wire_end *end = context;
    end->untaken[words[0] % SIGNALS] += strand == end->strand;
}

/* A sibling that breaks is reported when it is measured itself. */
static void broke(void *context, struct strand *strand, const char *cause)
{
    struct wire_end *end = context;
    if (strand == end->strand)
        error_format(&end->broke, "%s", cause);
}

static void port_changed(void *context, int nic, bool up)
{
    (void)context, (void)nic, (void)up;
}

static bool take(struct wire_end *end, enum signal signal)
{
    const bool there = end->untaken[signal] > 0;
    end->untaken[signal] -= there;
    return there;
}

static muster_status turn(struct wire_end *end, muster_error *error)
{
    const struct roster *roster = end->roster;
    const struct driver_events events = {end, arrived, broke, port_changed};
    const uint64_t now = clock_now();
    for (const struct wire_end *each = end; each; each = each->sibling)
        (void)roster->ops->push(each->strand);
    const bool moved = roster->ops->poll(roster->driver, &events);
    if (end->broke.text[0])
        return FAIL(error, MUSTER_PEER, "the connection broke: %s", end->broke.text);
    if (moved)
        end->moved_at = clock_now();
    else if (now - end->moved_at > end->patience_ns)
        return FAIL(error, MUSTER_TIMEOUT, "nothing moved for %g s",
                    (double)end->patience_ns / NS_PER_S);
    else if (now - end->moved_at > SPIN_NS && roster->rdma)
        sched_yield(); /* completions do not show in the descriptor */
    else if (now - end->moved_at > SPIN_NS)
        poll(&(struct pollfd){roster->driver->descriptor, POLLIN, 0}, 1, 10);
    return MUSTER_OK;
}

static bool offer(struct wire_end *end, enum signal signal, uint64_t offset, uint64_t bytes)
{
    const struct frame frame = {
        {signal}, end->source + offset, offset, (uint32_t)bytes, REGION_BULK};
    return end->roster->ops->send(end->strand, &frame);
}

static muster_status flush(struct wire_end *end, muster_error *error)
{
    while (!end->roster->ops->push(end->strand))
        TRY(turn(end, error));
    return MUSTER_OK;
}

static muster_status tap(struct bout *bout, uint64_t ns[2], muster_error *error)
{
    struct wire_end *end = bout->state;
    const uint64_t start = end->moved_at = clock_now();
    for (int step = 0; step < 2 * TAPS; step++)
        while (
            !(step % 2 == bout->end ? offer(end, SIGNAL_TAP, 0, TAP_BYTES) : take(end, SIGNAL_TAP)))
            TRY(turn(end, error));
    if (bout->end == 0)
        ns[0] = ns[1] = (clock_now() - start) / 2 / TAPS;
    return flush(end, error);
}

static void send_more(struct wire_end *end, uint64_t bytes, uint64_t *left)
{
    while (*left > 0) {
        const uint64_t offset = (bytes - *left % bytes) % bytes;
        const uint64_t length =
            size_min(bytes - offset, end->roster->rdma ? WRITE_BYTES : PARCEL_MAX_BYTES);
        if (!offer(end, length == *left ? SIGNAL_LAST : SIGNAL_DATA, offset, length))
            return;
        *left -= length;

        /* Siblings keep this rail's pace, so they also stop if it stalls, and cannot hide that. */
        for (struct wire_end *sibling = end->sibling; sibling; sibling = sibling->sibling)
            (void)offer(sibling, SIGNAL_DATA, offset, length);
    }
}

/* A segment that the peer reported as a duplicate was late, and not lost. */
static muster_status count_segments(struct bout *bout, muster_error *error)
{
    struct tcp_info info = {0};
    if (getsockopt(((struct wire_end *)bout->state)->socket, IPPROTO_TCP, TCP_INFO, &info,
                   &(socklen_t){sizeof info}) != 0)
        return FAIL_ERRNO(error, "cannot read TCP's counters");
    bout->ways[bout->end].segments = info.tcpi_data_segs_out;
    bout->ways[bout->end].resent =
        info.tcpi_total_retrans - size_min(info.tcpi_dsack_dups, info.tcpi_total_retrans);
    return MUSTER_OK;
}

static muster_status ship(struct bout *bout, const struct shipment *shipment, uint64_t ns[2],
                          muster_error *error)
{
    struct wire_end *end = bout->state;
    bool sending = shipment->ways[bout->end], receiving = shipment->ways[!bout->end];
    uint64_t left = sending ? shipment->bytes * shipment->count : 0;
    const uint64_t start = end->moved_at = clock_now();
    for (;;) {
        if (receiving && end->untaken[SIGNAL_LAST] && offer(end, SIGNAL_RECEIPT, 0, 0))
            receiving = !take(end, SIGNAL_LAST);
        if (sending && take(end, SIGNAL_RECEIPT)) {
            ns[bout->end] = clock_now() - start;
            sending = false;
        }
        if (!sending && !receiving)
            break;
        send_more(end, shipment->bytes, &left);
        TRY(turn(end, error));
    }
    TRY(flush(end, error));
    return bout->counts_segments ? count_segments(bout, error) : MUSTER_OK;
}

static muster_status open_end(struct bout *bout, uint64_t landing, struct strand_card *card,
                              muster_error *error)
{
    const struct outpost *outpost = bout->outpost;
    TRY(bout_use(bout, &outpost->wire, error));
    struct wire_end *end = bout->state = malloc(sizeof *end);
    if (!end)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    *end = (struct wire_end){
        .roster = &outpost->roster,
        .source = outpost->wire_memory.regions[REGION_BULK].start,
        .grant = {.start[REGION_BULK] = landing * bout->bytes, .bytes[REGION_BULK] = bout->bytes},
        .patience_ns = party_link_patience(outpost->party)};
    return end->roster->ops->strand_open(end->roster->driver,
                                         outpost->mesh.nics[bout->tie->nics[bout->end]].index,
                                         &end->grant, &end->strand, card, error);
}

/* `landing` is the part of the depot that it receives into. */
static muster_status open_strand(struct bout *bout, uint64_t landing, muster_error *error)
{
    const struct roster *roster = &bout->outpost->roster;
    struct strand_card card = {0};
    TRY(line_swap(bout, open_end(bout, landing, &card, error), &card, sizeof card, error));
    struct strand *strand = ((struct wire_end *)bout->state)->strand;
    int socket = -1;
    muster_status status = roster->ops->strand_join(strand, &card, error);
    if (status == MUSTER_OK && !roster->rdma)
        status = line_connect(bout, true, &socket, error);
    ((struct wire_end *)bout->state)->socket = socket;
    bout->counts_segments = !roster->rdma;
    strand->for_bulk = false;
    if (status == MUSTER_OK)
        roster->ops->strand_start(strand, socket);
    return line_swap(bout, status, NULL, 0, error);
}

static void close_ends(struct wire_end *end)
{
    for (struct wire_end *next; end; end = next) {
        next = end->sibling;
        if (end->strand)
            end->roster->ops->strand_close(end->strand);
        free(end);
    }
}

static muster_status open_rail(struct bout *bout, muster_error *error)
{
    const struct mesh *mesh = &bout->outpost->mesh;
    TRY(open_strand(bout, 1, error));
    struct wire_end *last = bout->state;
    struct bout other = *bout;
    for (other.tie = NULL;
         !bout->alone && (other.tie = mesh_next_sibling(mesh, bout->tie, other.tie));) {
        muster_error reported_elsewhere;
        other.state = NULL;
        if (open_strand(&other, 2, &reported_elsewhere) == MUSTER_OK) {
            last->sibling = other.state;
            last = other.state;
        } else {
            close_ends(other.state);
        }
    }
    return MUSTER_OK;
}

static void close_rail(struct bout *bout)
{
    close_ends(bout->state);
}

const struct carrier_ops carrier_strand = {open_rail, tap, ship, close_rail};
