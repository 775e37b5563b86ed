/*
 * Passing file descriptors between the ranks of one host.
 *
 * Each rank opens one datagram socket with a random abstract name, so nothing is left in the file
 * system and two descriptors suffice for any number of ranks. Anyone on the host can send to such a
 * name, so a parcel counts only if it quotes the receiver's secret, which travels by the bootstrap.
 * A socket queues few datagrams; ranks therefore never block in a send, and receive in between.
 */
#include "transport/p2p/fd_passing.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/error.h"
#include "transport/bootstrap/protocol.h"

/* Nothing signals room in another rank's queue, or the failure of the job, so waits are short. */
enum { SEND_RETRY_MS = 1, STATUS_POLL_MS = 10 };

/* What every rank tells all the others. */
struct card {
    struct wire_token name;
    struct wire_token secret;
    int32_t pid;
    uint8_t sends_to[BOOTSTRAP_MAX_RANKS / 8];
};

struct parcel {
    struct wire_token secret;
    uint32_t sender;
};

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

struct pending {
    bool ranks[BOOTSTRAP_MAX_RANKS];
    int count;
};

struct courier {
    struct bootstrap *bootstrap;
    int rank;
    int ranks;
    int socket;
    int descriptor;
    struct pending sends;
    struct pending receipts;

    descriptor_handler *handler;
    void *context;
    muster_status handler_status;
    muster_error handler_error;

    struct card cards[];
};

static void mark(struct pending *pending, int rank, bool is_pending)
{
    pending->count += is_pending - pending->ranks[rank];
    pending->ranks[rank] = is_pending;
}

static socklen_t address_of(const struct card *card, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    char *end = stpcpy(address->sun_path + 1, "muster-");
    for (size_t i = 0; i < sizeof card->name.bytes; i++)
        end += snprintf(end, sizeof "ff", "%02x", card->name.bytes[i]);
    return (socklen_t)(end - (char *)address);
}

static muster_status open_socket(struct courier *courier, struct card *card, muster_error *error)
{
    TRY(wire_token_create(&card->name, error));
    TRY(wire_token_create(&card->secret, error));
    struct sockaddr_un address;
    const socklen_t size = address_of(card, &address);
    courier->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (courier->socket < 0 || bind(courier->socket, (struct sockaddr *)&address, size) != 0)
        return FAIL_ERRNO(error, "cannot open a socket for sharing memory with other ranks");
    return MUSTER_OK;
}

static muster_status swap_cards(struct courier *courier, muster_error *error)
{
    struct card mine = {.pid = getpid()};
    for (int peer = 0; peer < courier->ranks; peer++)
        mine.sends_to[peer / 8] |= courier->sends.ranks[peer] << peer % 8;
    TRY(open_socket(courier, &mine, error));
    TRY(bootstrap_all_gather(courier->bootstrap, &mine, sizeof mine, courier->cards, error));

    for (int peer = 0; peer < courier->ranks; peer++) {
        const struct card *card = &courier->cards[peer];
        const bool sends = card->sends_to[courier->rank / 8] >> courier->rank % 8 & 1;
        if (sends != courier->receipts.ranks[peer])
            return FAIL(error, MUSTER_INVALID, "rank %d (pid %d) sends %s, but rank %d expects %s",
                        peer, card->pid, sends ? "a descriptor" : "no descriptor", courier->rank,
                        sends ? "none" : "one");
    }
    return MUSTER_OK;
}

static muster_status explain_refusal(const struct courier *courier, int peer, muster_error *error)
{
    /* Most likely the peer has failed, and the bootstrap is about to say why. */
    for (const uint64_t deadline = clock_now() + NS_PER_S; clock_now() < deadline;) {
        TRY(bootstrap_status(courier->bootstrap, error));
        clock_sleep(NS_PER_MS);
    }
    return FAIL(error, MUSTER_SYSTEM,
                "cannot pass a descriptor to rank %d (pid %d): ranks that share memory must be on "
                "one host and in one network namespace",
                peer, courier->cards[peer].pid);
}

static muster_status try_send(struct courier *courier, int peer, muster_error *error)
{
    struct parcel parcel = {courier->cards[peer].secret, courier->rank};
    struct sockaddr_un address;
    union control control;
    memset(&control, 0, sizeof control);
    control.header.cmsg_len = CMSG_LEN(sizeof(int));
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), &courier->descriptor, sizeof(int));
    const struct msghdr message = {.msg_name = &address,
                                   .msg_namelen = address_of(&courier->cards[peer], &address),
                                   .msg_iov = &(struct iovec){&parcel, sizeof parcel},
                                   .msg_iovlen = 1,
                                   .msg_control = &control,
                                   .msg_controllen = sizeof control};
    if (sendmsg(courier->socket, &message, MSG_NOSIGNAL) >= 0) {
        mark(&courier->sends, peer, false);
        return MUSTER_OK;
    }
    /* ETOOMANYREFS: more descriptors are in flight than `ulimit -n`, until some are received. */
    if (errno == EAGAIN || errno == EINTR || errno == ETOOMANYREFS)
        return MUSTER_OK;
    if (errno == ECONNREFUSED)
        return explain_refusal(courier, peer, error);
    return FAIL_ERRNO(error, "cannot pass a descriptor to rank %d (pid %d)", peer,
                      courier->cards[peer].pid);
}

static void deliver(struct courier *courier, int peer, int descriptor)
{
    muster_error error = {{0}};
    const muster_status status =
        descriptor >= 0 ? courier->handler(courier->context, peer, descriptor, &error)
                        : FAIL(&error, MUSTER_SYSTEM, "no room for a descriptor from rank %d%s",
                               peer, error_limits(EMFILE).text);
    if (courier->handler_status == MUSTER_OK) {
        courier->handler_status = status;
        courier->handler_error = error;
    }
    mark(&courier->receipts, peer, false);
}

/* False when the queue is empty. */
static bool try_receive(struct courier *courier)
{
    struct parcel parcel;
    union control control;
    /* Room for exactly one descriptor: the kernel closes any more. */
    struct msghdr message = {.msg_iov = &(struct iovec){&parcel, sizeof parcel},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    memset(&control, 0, sizeof control);
    const ssize_t size = recvmsg(courier->socket, &message, MSG_CMSG_CLOEXEC);
    if (size < 0)
        return false;
    int descriptor = -1;
    if (control.header.cmsg_type == SCM_RIGHTS && control.header.cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(&descriptor, CMSG_DATA(&control.header), sizeof descriptor);

    if (size == sizeof parcel &&
        wire_token_equal(&parcel.secret, &courier->cards[courier->rank].secret) &&
        parcel.sender < (uint32_t)courier->ranks && courier->receipts.ranks[parcel.sender])
        deliver(courier, (int)parcel.sender, descriptor);
    if (descriptor >= 0)
        close(descriptor);
    return true;
}

/* Each rank starts at its neighbour, so that they do not all fill the same queue. */
static muster_status make_round(struct courier *courier, muster_error *error)
{
    for (int step = 1; step <= courier->ranks; step++) {
        const int peer = (courier->rank + step) % courier->ranks;
        if (courier->sends.ranks[peer])
            TRY(try_send(courier, peer, error));
    }
    int taken = 0;
    while (taken < courier->ranks && try_receive(courier))
        taken++;
    return MUSTER_OK;
}

static muster_status report_delay(const struct courier *courier, uint64_t timeout_ns,
                                  muster_error *error)
{
    const bool sending = courier->sends.count > 0;
    const struct pending *pending = sending ? &courier->sends : &courier->receipts;
    int peer = 0;
    while (!pending->ranks[peer])
        peer++;
    return FAIL(error, MUSTER_TIMEOUT, "waited %g s for rank %d (pid %d) to %s a descriptor",
                (double)timeout_ns / NS_PER_S, peer, courier->cards[peer].pid,
                sending ? "take" : "send");
}

static muster_status make_rounds(struct courier *courier, muster_error *error)
{
    const uint64_t timeout_ns = bootstrap_config(courier->bootstrap)->timeout_ns;
    uint64_t last_progress = clock_now();
    for (;;) {
        const int before = courier->sends.count + courier->receipts.count;
        TRY(make_round(courier, error));
        const int left = courier->sends.count + courier->receipts.count;
        if (left == 0)
            return MUSTER_OK;
        TRY(bootstrap_status(courier->bootstrap, error));
        if (left < before)
            last_progress = clock_now();
        else if (clock_now() - last_progress > timeout_ns)
            return report_delay(courier, timeout_ns, error);
        struct pollfd watched = {.fd = courier->socket, .events = POLLIN};
        poll(&watched, 1, courier->sends.count > 0 ? SEND_RETRY_MS : STATUS_POLL_MS);
    }
}

/* Other ranks may be waiting for this one, so its failure is the job's. */
static muster_status fail_job(struct bootstrap *bootstrap, muster_status status, const char *text,
                              muster_error *error)
{
    bootstrap_fail(bootstrap, status, text);
    return bootstrap_status(bootstrap, error);
}

muster_status descriptors_exchange(struct bootstrap *bootstrap, int descriptor, const bool *send_to,
                                   const bool *receive_from, descriptor_handler *handler,
                                   void *context, muster_error *error)
{
    const struct bootstrap_config *config = bootstrap_config(bootstrap);
    struct courier *courier = calloc(1, sizeof *courier + config->ranks * sizeof(struct card));
    muster_error cause;
    if (!courier)
        return fail_job(bootstrap, FAIL_MEMORY(&cause, "no memory for passing descriptors"),
                        cause.text, error);
    *courier = (struct courier){.bootstrap = bootstrap,
                                .rank = config->rank,
                                .ranks = config->ranks,
                                .socket = -1,
                                .descriptor = descriptor,
                                .handler = handler,
                                .context = context};
    for (int peer = 0; peer < config->ranks; peer++) {
        mark(&courier->sends, peer, send_to[peer]);
        mark(&courier->receipts, peer, receive_from[peer]);
    }

    muster_status status = swap_cards(courier, &cause);
    if (status == MUSTER_OK)
        status = make_rounds(courier, &cause);
    if (status != MUSTER_OK)
        status = fail_job(bootstrap, status, cause.text, error);
    else if (courier->handler_status != MUSTER_OK)
        status = FAIL(error, courier->handler_status, "%s", courier->handler_error.text);
    if (courier->socket >= 0)
        close(courier->socket);
    free(courier);
    return status;
}
