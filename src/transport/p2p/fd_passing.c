/*
 * Passing file descriptors between the ranks of one host.
 *
 * Each rank opens one datagram socket with a random abstract name, so nothing is left in the file
 * system and two descriptors suffice for any number of ranks. Anyone on the host can send to such a
 * name, so a datagram counts only if it holds the receiver's secret, which follows from that name
 * and the job's secret. A socket queues few datagrams; ranks therefore never block in a send, and
 * receive in between.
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

#include "common/clock.h"
#include "common/error.h"

/* Nothing signals room in another rank's queue, or the failure of the job, so waits are short. */
enum { SEND_RETRY_MS = 1, STATUS_POLL_MS = 10 };

/* What every rank tells all the others. */
struct fd_peer {
    struct secret name;
    int32_t pid;
    uint32_t sends;
    uint16_t sends_to[]; /* with room for as many ranks as any rank sends to */
};

struct fd_datagram {
    struct secret secret;
    uint32_t sender;
};

union fd_control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

struct fd_pending {
    bool *ranks;
    int count;
};

struct fd_passing {
    struct bootstrap *bootstrap;
    int rank;
    int ranks;
    int socket;
    int descriptor;
    struct fd_pending sends;
    struct fd_pending receives;

    fd_passing_handler *handler;
    void *context;
    muster_status handler_status;
    muster_error handler_error;

    char *peers; /* by rank, and then this rank's own once more */
    size_t peer_bytes;
};

static struct fd_peer *peer_at(const struct fd_passing *passing, int rank)
{
    return (struct fd_peer *)(passing->peers + rank * passing->peer_bytes);
}

static void mark(struct fd_pending *pending, int rank, bool is_pending)
{
    pending->count += is_pending - pending->ranks[rank];
    pending->ranks[rank] = is_pending;
}

static socklen_t address_of(const struct fd_peer *info, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    char *end = stpcpy(address->sun_path + 1, "muster-");
    for (size_t i = 0; i < sizeof info->name.bytes; i++)
        end += snprintf(end, sizeof "ff", "%02x", info->name.bytes[i]);
    return (socklen_t)(end - (char *)address);
}

static struct secret secret_of(const struct fd_passing *passing, int rank)
{
    const struct secret of_rank = bootstrap_secret(passing->bootstrap, "fd passing", rank);
    return secret_derive(&of_rank, &peer_at(passing, rank)->name, sizeof(struct secret));
}

static muster_status open_socket(struct fd_passing *passing, struct fd_peer *info,
                                 muster_error *error)
{
    TRY(secret_create(&info->name, error));

    struct sockaddr_un address;
    const socklen_t size = address_of(info, &address);
    passing->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (passing->socket < 0 || bind(passing->socket, (struct sockaddr *)&address, size) != 0)
        return FAIL_ERRNO(error, "cannot open a socket for sharing memory with other ranks");
    return MUSTER_OK;
}

static muster_status gather_peers(struct fd_passing *passing, muster_error *error)
{
    int64_t most = (int64_t)size_max(passing->sends.count, passing->receives.count);
    TRY(bootstrap_max(passing->bootstrap, &most, error));
    if (most == 0)
        return MUSTER_OK;
    passing->peer_bytes =
        size_round_up(sizeof(struct fd_peer) + most * sizeof(uint16_t), _Alignof(struct fd_peer));
    passing->peers = calloc((size_t)passing->ranks + 1, passing->peer_bytes);
    if (!passing->peers)
        return FAIL_MEMORY(error, "no memory for passing descriptors");
    struct fd_peer *mine = peer_at(passing, passing->ranks);
    mine->pid = getpid();
    for (int peer = 0; peer < passing->ranks; peer++)
        if (passing->sends.ranks[peer])
            mine->sends_to[mine->sends++] = peer;
    TRY(open_socket(passing, mine, error));
    TRY(bootstrap_all_gather(passing->bootstrap, mine, passing->peer_bytes, passing->peers, error));

    for (int peer = 0; peer < passing->ranks; peer++) {
        const struct fd_peer *info = peer_at(passing, peer);
        bool sends = false;
        for (uint32_t i = 0; i < size_min(info->sends, most); i++)
            sends |= info->sends_to[i] == passing->rank;
        if (sends != passing->receives.ranks[peer])
            return FAIL(error, MUSTER_INVALID, "rank %d (pid %d) sends %s, but rank %d expects %s",
                        peer, info->pid, sends ? "a descriptor" : "no descriptor", passing->rank,
                        sends ? "none" : "one");
    }
    return MUSTER_OK;
}

static muster_status explain_refusal(const struct fd_passing *passing, int peer,
                                     muster_error *error)
{
    /* Most likely the peer has failed, and the bootstrap is about to say why. */
    for (const uint64_t deadline = clock_now() + NS_PER_S; clock_now() < deadline;) {
        TRY(bootstrap_status(passing->bootstrap, error));
        clock_sleep(NS_PER_MS);
    }
    return FAIL(error, MUSTER_SYSTEM,
                "cannot pass a descriptor to rank %d (pid %d): ranks that share memory must be on "
                "one host and in one network namespace",
                peer, peer_at(passing, peer)->pid);
}

static muster_status try_send(struct fd_passing *passing, int peer, muster_error *error)
{
    struct fd_datagram datagram = {secret_of(passing, peer), passing->rank};
    struct sockaddr_un address;
    union fd_control control;
    memset(&control, 0, sizeof control);
    control.header.cmsg_len = CMSG_LEN(sizeof(int));
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), &passing->descriptor, sizeof(int));
    const struct msghdr message = {.msg_name = &address,
                                   .msg_namelen = address_of(peer_at(passing, peer), &address),
                                   .msg_iov = &(struct iovec){&datagram, sizeof datagram},
                                   .msg_iovlen = 1,
                                   .msg_control = &control,
                                   .msg_controllen = sizeof control};
    if (sendmsg(passing->socket, &message, MSG_NOSIGNAL) >= 0) {
        mark(&passing->sends, peer, false);
        return MUSTER_OK;
    }
    /* ETOOMANYREFS: more descriptors are in flight than `ulimit -n`, until some are received. */
    if (errno == EAGAIN || errno == EINTR || errno == ETOOMANYREFS)
        return MUSTER_OK;
    if (errno == ECONNREFUSED)
        return explain_refusal(passing, peer, error);
    return FAIL_ERRNO(error, "cannot pass a descriptor to rank %d (pid %d)", peer,
                      peer_at(passing, peer)->pid);
}

static void deliver(struct fd_passing *passing, int peer, int descriptor)
{
    muster_error error = {{0}};
    const muster_status status =
        descriptor >= 0 ? passing->handler(passing->context, peer, descriptor, &error)
                        : FAIL(&error, MUSTER_SYSTEM, "no room for a descriptor from rank %d%s",
                               peer, error_limits(EMFILE).text);
    if (passing->handler_status == MUSTER_OK) {
        passing->handler_status = status;
        passing->handler_error = error;
    }
    mark(&passing->receives, peer, false);
}

/* False when the queue is empty. */
static bool try_receive(struct fd_passing *passing)
{
    struct fd_datagram datagram;
    union fd_control control;
    /* Room for exactly one descriptor: the kernel closes any more. */
    struct msghdr message = {.msg_iov = &(struct iovec){&datagram, sizeof datagram},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    memset(&control, 0, sizeof control);
    const ssize_t size = recvmsg(passing->socket, &message, MSG_CMSG_CLOEXEC);
    if (size < 0)
        return false;
    int descriptor = -1;
    if (control.header.cmsg_type == SCM_RIGHTS && control.header.cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(&descriptor, CMSG_DATA(&control.header), sizeof descriptor);

    const struct secret expected = secret_of(passing, passing->rank);
    if (size == sizeof datagram && secret_equal(&datagram.secret, &expected) &&
        datagram.sender < (uint32_t)passing->ranks && passing->receives.ranks[datagram.sender])
        deliver(passing, (int)datagram.sender, descriptor);
    if (descriptor >= 0)
        close(descriptor);
    return true;
}

/* Each rank starts at its neighbour, so that they do not all fill the same queue. */
static muster_status send_and_receive_once(struct fd_passing *passing, muster_error *error)
{
    for (int step = 1; step <= passing->ranks; step++) {
        const int peer = (passing->rank + step) % passing->ranks;
        if (passing->sends.ranks[peer])
            TRY(try_send(passing, peer, error));
    }
    int taken = 0;
    while (taken < passing->ranks && try_receive(passing))
        taken++;
    return MUSTER_OK;
}

static muster_status report_delay(const struct fd_passing *passing, uint64_t timeout_ns,
                                  muster_error *error)
{
    const bool sending = passing->sends.count > 0;
    const struct fd_pending *pending = sending ? &passing->sends : &passing->receives;
    int peer = 0;
    while (!pending->ranks[peer])
        peer++;
    return FAIL(error, MUSTER_TIMEOUT, "waited %g s for rank %d (pid %d) to %s a descriptor",
                (double)timeout_ns / NS_PER_S, peer, peer_at(passing, peer)->pid,
                sending ? "take" : "send");
}

static muster_status send_and_receive_all(struct fd_passing *passing, muster_error *error)
{
    const uint64_t timeout_ns = bootstrap_config(passing->bootstrap)->timeout_ns;
    uint64_t last_progress = clock_now();
    for (;;) {
        const int before = passing->sends.count + passing->receives.count;
        TRY(send_and_receive_once(passing, error));
        const int left = passing->sends.count + passing->receives.count;
        if (left == 0)
            return MUSTER_OK;
        TRY(bootstrap_status(passing->bootstrap, error));
        if (left < before)
            last_progress = clock_now();
        else if (clock_now() - last_progress > timeout_ns)
            return report_delay(passing, timeout_ns, error);
        struct pollfd watched = {.fd = passing->socket, .events = POLLIN};
        poll(&watched, 1, passing->sends.count > 0 ? SEND_RETRY_MS : STATUS_POLL_MS);
    }
}

/* Other ranks may be waiting for this rank, so its failure is the job's. */
static muster_status fail_job(struct bootstrap *bootstrap, muster_status status, const char *text,
                              muster_error *error)
{
    bootstrap_fail(bootstrap, status, text);
    return bootstrap_status(bootstrap, error);
}

muster_status fd_passing_exchange(struct bootstrap *bootstrap, int descriptor, const bool *send_to,
                                  const bool *receive_from, fd_passing_handler *handler,
                                  void *context, muster_error *error)
{
    const struct bootstrap_config *config = bootstrap_config(bootstrap);
    bool sends[config->ranks], receives[config->ranks];
    struct fd_passing passing = {.bootstrap = bootstrap,
                                 .rank = config->rank,
                                 .ranks = config->ranks,
                                 .socket = -1,
                                 .descriptor = descriptor,
                                 .sends.ranks = memset(sends, false, sizeof sends),
                                 .receives.ranks = memset(receives, false, sizeof receives),
                                 .handler = handler,
                                 .context = context};
    for (int peer = 0; peer < config->ranks; peer++) {
        mark(&passing.sends, peer, send_to[peer]);
        mark(&passing.receives, peer, receive_from[peer]);
    }

    muster_error cause;
    muster_status status = gather_peers(&passing, &cause);
    if (status == MUSTER_OK && passing.peers)
        status = send_and_receive_all(&passing, &cause);
    if (status != MUSTER_OK)
        status = fail_job(bootstrap, status, cause.text, error);
    else if (passing.handler_status != MUSTER_OK)
        status = FAIL(error, passing.handler_status, "%s", passing.handler_error.text);
    if (passing.socket >= 0)
        close(passing.socket);
    free(passing.peers);
    return status;
}
