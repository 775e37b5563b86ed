/*
 * One TCP socket as a strand.
 *
 * All queued frames leave in one sendmsg, straight from their sources. A read takes the rest of the
 * current payload straight to its place, and what follows it to a small stage, so that short frames
 * need no read of their own. Buffer sizes are left to the kernel: setting one ends its tuning, and
 * is capped far lower than what that reaches.
 *
 * A porter's strand is read and written by the porter's thread. The polling thread only adds to the
 * queue, and asks for a push by having the porter's epoll watch for room.
 */
#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "common/error.h"
#include "common/sizes.h"
#include "transport/bootstrap/protocol.h"
#include "transport/net/tcp/frames.h"
#include "transport/net/tcp/io_thread.h"
#include "transport/net/tcp/tcp.h"

enum {
    QUEUE_LENGTH = 64,
    READS_AT_ONCE = 4 /* so that one busy strand cannot hold up the others, or the sending */
};

/* TCP takes this long to make up for one lost packet, so less silence means nothing. */
#define RECOVERY_NS (280 * NS_PER_MS)

struct tcp_strand {
    struct strand base;
    struct tcp_driver *driver;
    struct tcp_strand *next_unwatched;
    struct tcp_porter *porter; /* or NULL */
    struct tcp_site *site;
    int socket;
    int failure;       /* an errno that stops the sending */
    const char *cause; /* of its break, if that is not `failure` */
    atomic_bool broken;
    atomic_bool blocked; /* epoll is to say when the socket has room */
    uint64_t unanswered_since;
    uint64_t acked_bytes; /* at that time */
    struct tcp_reader reader;

    atomic_uint first, end; /* of the queue */
    size_t sent;            /* of its first frame */
    struct {
        struct tcp_head head;
        const char *source;
    } queue[QUEUE_LENGTH];
};

void tcp_strand_report(struct tcp_strand *strand, const uint64_t *words)
{
    const struct driver_events *events = strand->driver->events;
    char text[128];
    if (words)
        events->arrived(events->context, &strand->base, words);
    else
        events->broke(events->context, &strand->base,
                      strand->cause ? strand->cause
                                    : strerror_r(strand->failure, text, sizeof text));
}

static void hand_over(void *context, const uint64_t *words)
{
    struct tcp_strand *strand = context;
    if (strand->porter)
        tcp_porter_tell(strand->porter, strand, words);
    else
        tcp_strand_report(strand, words);
}

muster_status tcp_strand_open(struct driver_base *driver, int nic, const struct grant *grant,
                              struct strand **opened, struct strand_card *mine, muster_error *error)
{
    (void)nic;
    struct tcp_strand *strand = calloc(1, sizeof *strand);
    if (!strand)
        return FAIL_MEMORY(error, "no memory for a TCP connection");
    strand->driver = (struct tcp_driver *)driver;
    strand->socket = -1;
    strand->reader = (struct tcp_reader){.regions = strand->driver->regions,
                                         .grant = grant,
                                         .arrived = hand_over,
                                         .context = strand};
    *mine = (struct strand_card){0};
    *opened = &strand->base;
    return MUSTER_OK;
}

static int watch(struct tcp_strand *strand, int operation, uint32_t room)
{
    struct epoll_event event = {EPOLLIN | room, {.ptr = strand}};
    return epoll_ctl(strand->site->poller, operation, strand->socket, &event);
}

static struct tcp_porter *take_porter(struct tcp_driver *driver)
{
    struct tcp_porter **porter = &driver->porters[driver->next_porter % driver->base.threads];
    if (!*porter)
        *porter = tcp_porter_start();
    driver->next_porter += *porter != NULL;
    return *porter;
}

void tcp_strand_start(struct strand *base, int socket)
{
    struct tcp_strand *strand = (struct tcp_strand *)base;
    strand->socket = socket;
    strand->porter = base->for_bulk ? take_porter(strand->driver) : NULL;
    strand->site = strand->porter ? tcp_porter_site(strand->porter) : &strand->driver->site;
    if ((strand->porter || !base->for_bulk) && watch(strand, EPOLL_CTL_ADD, 0) == 0)
        return;
    strand->porter = NULL;
    strand->site = &strand->driver->site;
    strand->failure = errno;
    strand->next_unwatched = strand->driver->first_unwatched;
    strand->driver->first_unwatched = strand;
}

void tcp_strand_close(struct strand *base)
{
    struct tcp_strand *strand = (struct tcp_strand *)base;
    if (strand->socket >= 0) {
        struct tcp_strand **at = &strand->driver->first_unwatched;
        while (*at && *at != strand)
            at = &(*at)->next_unwatched;
        if (*at)
            *at = strand->next_unwatched;
        if (strand->porter)
            tcp_porter_dismiss(strand->porter, strand, strand->socket);
        else
            watch(strand, EPOLL_CTL_DEL, 0);
        wire_close(strand->socket);
    }
    free(strand);
}

static void report_break(struct tcp_strand *strand, const char *cause)
{
    strand->cause = cause;
    strand->broken = true;
    watch(strand, EPOLL_CTL_DEL, 0);
    hand_over(strand, NULL);
}

void tcp_break_unwatched(struct tcp_driver *driver)
{
    for (; driver->first_unwatched;
         driver->first_unwatched = driver->first_unwatched->next_unwatched)
        report_break(driver->first_unwatched, NULL);
}

bool tcp_strand_send(struct strand *base, const struct frame *frame)
{
    static const char padding[PADDING_BYTES];
    struct tcp_strand *strand = (struct tcp_strand *)base;
    if (strand->broken || strand->end - strand->first == QUEUE_LENGTH)
        return false;
    const unsigned slot = strand->end % QUEUE_LENGTH;
    struct tcp_head *head = &strand->queue[slot].head;
    memcpy(head->words, frame->words, sizeof head->words);
    head->offset = frame->offset;
    head->length = frame->length;
    head->region = frame->region;
    strand->queue[slot].source = frame->region == REGION_PADDING ? padding : frame->source;
    strand->end++;
    return true;
}

/* Adds what lies beyond the first `*skip` bytes. */
static void add_part(struct msghdr *message, const void *start, size_t bytes, size_t *skip)
{
    const size_t skipped = size_min(bytes, *skip);
    *skip -= skipped;
    if (bytes > skipped)
        message->msg_iov[message->msg_iovlen++] =
            (struct iovec){(char *)start + skipped, bytes - skipped};
}

static void dequeue(struct tcp_strand *strand, size_t bytes)
{
    strand->sent += bytes;
    for (; strand->first != strand->end; strand->first++) {
        const size_t whole =
            sizeof(struct tcp_head) + strand->queue[strand->first % QUEUE_LENGTH].head.length;
        if (strand->sent < whole)
            break;
        strand->sent -= whole;
    }
}

static void await_room(struct tcp_strand *strand)
{
    if (!strand->blocked && !atomic_exchange(&strand->blocked, true) &&
        watch(strand, EPOLL_CTL_MOD, EPOLLOUT) != 0)
        strand->blocked = false;
}

/* True if the queue is then empty. */
static bool write_once(struct tcp_strand *strand)
{
    const unsigned end = strand->end;
    if (strand->first == end || strand->failure)
        return strand->first == end;
    struct iovec parts[2 * QUEUE_LENGTH];
    struct msghdr message = {.msg_iov = parts};
    size_t skip = strand->sent;
    for (unsigned i = strand->first; i != end; i++) {
        const struct tcp_head *head = &strand->queue[i % QUEUE_LENGTH].head;
        add_part(&message, head, sizeof *head, &skip);
        add_part(&message, strand->queue[i % QUEUE_LENGTH].source, head->length, &skip);
    }
    const ssize_t sent = sendmsg(strand->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) {
        /* The reader reports it, after what has arrived: that may hold the peer's goodbye. */
        strand->failure = errno;
        shutdown(strand->socket, SHUT_RD);
        return false;
    }
    dequeue(strand, sent > 0 ? (size_t)sent : 0);
    return strand->first == strand->end;
}

bool tcp_strand_push(struct strand *base)
{
    struct tcp_strand *strand = (struct tcp_strand *)base;
    if (strand->first == strand->end || strand->blocked || strand->broken)
        return strand->first == strand->end;
    if (!strand->porter && write_once(strand))
        return true;
    await_room(strand);
    return false;
}

/* True if the socket may hold more. */
static bool read_once(struct tcp_strand *strand)
{
    struct tcp_reader *reader = &strand->reader;
    char *stage = strand->site->stage;
    const size_t missing = reader->missing;
    if (strand->porter && !tcp_porter_has_room(strand->porter))
        return false;
    struct iovec parts[] = {{reader->into, missing}, {stage, TCP_STAGE_BYTES}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    const ssize_t count = missing ? recvmsg(strand->socket, &message, MSG_DONTWAIT)
                                  : recv(strand->socket, stage, TCP_STAGE_BYTES, MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    if (count <= 0) {
        strand->failure = count < 0 ? errno : strand->failure;
        report_break(strand, strand->failure ? NULL : "closed by the peer");
        return false;
    }
    const size_t landed = size_min((size_t)count, missing);
    if (landed > 0)
        tcp_reader_landed(reader, landed);
    if (!tcp_reader_feed(reader, stage, (size_t)count - landed)) {
        report_break(strand, "the peer sent data for memory that is not its to write");
        return false;
    }
    return (size_t)count == missing + TCP_STAGE_BYTES;
}

void tcp_strand_serve(struct tcp_strand *strand, uint32_t events)
{
    if (events & EPOLLOUT && (write_once(strand) || strand->failure)) {
        watch(strand, EPOLL_CTL_MOD, 0);
        strand->blocked = false;
        if (strand->first != strand->end && !strand->failure) /* came while it was still set */
            await_room(strand);
    }
    if (events & ~(uint32_t)EPOLLOUT)
        for (int reads = 0; reads < READS_AT_ONCE && read_once(strand); reads++)
            continue;
}

/*
 * TCP_USER_TIMEOUT would also end a connection whose frozen peer keeps its window shut. Such a
 * peer's kernel answers the probes of its window, though it skips one that follows another closely.
 */
static bool is_owed(const struct tcp_info *info)
{
    if (info->tcpi_snd_wnd > 0)
        return info->tcpi_unacked > 0 || info->tcpi_notsent_bytes > 0;
    /* Kernels before 5.4 always come here, since they do not tell the window. */
    return info->tcpi_probes > 1 ||
           (info->tcpi_unacked > 0 && info->tcpi_last_data_sent < info->tcpi_last_ack_recv);
}

/* TCP holds data back until a whole offloaded segment fits. */
enum { LEAST_ROOM = 64 << 10 };

static struct tcp_info info_of(const struct tcp_strand *strand)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    getsockopt(strand->socket, IPPROTO_TCP, TCP_INFO, &info, &size);
    return info;
}

/*
 * Data waits although the peer has room for it. An answer that is owed would not do: a kernel whose
 * process is not reading delays its answers.
 */
bool tcp_strand_labours(struct strand *base)
{
    const struct tcp_info info = info_of((struct tcp_strand *)base);
    const uint64_t in_flight = (uint64_t)info.tcpi_unacked * info.tcpi_snd_mss;
    return info.tcpi_notsent_bytes > 0 && in_flight + LEAST_ROOM < info.tcpi_snd_wnd;
}

uint64_t tcp_strand_unanswered(struct strand *base)
{
    struct tcp_strand *strand = (struct tcp_strand *)base;
    const struct tcp_info info = info_of(strand);
    const uint64_t now = clock_now();
    if (!is_owed(&info))
        return strand->unanswered_since = 0;
    /* The time of the last acknowledgement would not do: a peer repeats it while data is lost. */
    if (!strand->unanswered_since || info.tcpi_bytes_acked != strand->acked_bytes)
        strand->unanswered_since = now;
    strand->acked_bytes = info.tcpi_bytes_acked;
    const uint64_t span = now - strand->unanswered_since;
    return span < RECOVERY_NS ? 1 : span;
}
