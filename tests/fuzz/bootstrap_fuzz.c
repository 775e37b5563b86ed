/*
 * All that a root or a rank reads from others: an id, the handshake, and the messages that follow,
 * over real loopback sockets. The first byte of the input chooses the target.
 */
#include <string.h>

#include "common/sizes.h"
#include "tests/transport/bootstrap/scripted_peer.h"

enum { RANKS = 2 };

struct fuzz_input {
    const uint8_t *bytes;
    size_t size;
};

/* Zeros follow the input's end. */
static void take(struct fuzz_input *input, void *into, size_t size)
{
    const size_t taken = size_min(size, input->size);
    memset(into, 0, size);
    memcpy(into, input->bytes, taken);
    input->bytes += taken;
    input->size -= taken;
}

static uint8_t take_byte(struct fuzz_input *input)
{
    uint8_t byte = 0;
    take(input, &byte, 1);
    return byte;
}

/* A well-formed frame, so that the fuzzer need not find lengths that agree; or else raw bytes. */
static void send_input(struct fuzz_input *input, int socket)
{
    static const uint32_t sizes[] = {0,
                                     1,
                                     sizeof(uint64_t),
                                     offsetof(struct handshake_message, payload) -
                                         sizeof(struct wire_header),
                                     sizeof(struct handshake_message) - sizeof(struct wire_header),
                                     sizeof(struct wire_failure)};
    char bytes[sizeof(struct wire_header) + sizeof(struct wire_failure)];
    const uint8_t kind = take_byte(input) % (WIRE_KINDS + 1);
    const struct wire_header header = {kind, sizes[take_byte(input) % COUNT_OF(sizes)]};
    const size_t framing = kind == 0 ? 0 : sizeof header;
    memcpy(bytes, &header, framing);
    take(input, bytes + framing, header.length);
    (void)send(socket, bytes, framing + header.length, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* With a reset, since closed connections that linger would use up the ports. */
static void reset_connection(int socket)
{
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(socket);
}

/* Nothing is dialed, because an address that comes from the input could be anyone's. */
static void fuzz_id(struct fuzz_input *input)
{
    muster_id id;
    struct unique_id content;
    take(input, &id, sizeof id);
    if (unique_id_read(&content, &id, NULL) == MUSTER_OK && !unique_id_host(&content)) {
        struct dialer *dialer = calloc(1, sizeof *dialer);
        unique_id_add_targets(dialer, &content,
                              &(struct unique_id_local_interfaces){
                                  .settings = &(struct local_settings){.socket_ifname = "lo"}});
        SCRIPTED_REQUIRE(dialer->count > 0 &&
                         dialer_explain(dialer, &(muster_error){""}) == DIALER_UNREACHABLE);
        free(dialer);
    }
}

static int connect_to_root(struct fuzz_input *input, const struct unique_id *id,
                           struct bootstrap_root *root)
{
    const uint8_t mode = take_byte(input) % 4;
    if (mode == 0)
        return scripted_connect(id->location.port);
    if (mode == 1)
        return scripted_challenge(id, &(struct handshake){0}, root);
    const uint8_t choices = take_byte(input);
    struct wire_hello hello = scripted_hello(choices % RANKS, RANKS);
    hello.generation = choices / RANKS % 4;
    hello.results = choices / RANKS / 4 % 4;
    hello.repeats = choices >= 128;
    if (mode == 2)
        take(input, &hello, sizeof hello);
    return scripted_send_hello(id, hello, root);
}

static void fuzz_root(struct fuzz_input *input)
{
    struct unique_id id;
    struct bootstrap_root *root = NULL;
    const int listener = scripted_listen(&id);
    SCRIPTED_REQUIRE(root_open(&root, &id, listener, CLOCK_NEVER, NULL) == MUSTER_OK);
    int sockets[4] = {-1, -1, -1, -1};
    for (int turn = 0; turn < 64 && input->size > 0; turn++) {
        const uint8_t choice = take_byte(input);
        int *socket = &sockets[choice % COUNT_OF(sockets)];
        if (*socket < 0) {
            *socket = connect_to_root(input, &id, root);
        } else if (choice < 240) {
            send_input(input, *socket);
        } else {
            reset_connection(*socket);
            *socket = -1;
        }
        while (root_serve(root, 0))
            continue;
    }
    for (size_t i = 0; i < COUNT_OF(sockets); i++)
        if (sockets[i] >= 0)
            reset_connection(sockets[i]);
    root_close(root);
}

static void *run_rank(void *id)
{
    const struct bootstrap_config config = {.rank = 1, .ranks = RANKS, .timeout_ns = NS_PER_S};
    struct bootstrap *bootstrap = NULL;
    char all[RANKS * 4];
    if (bootstrap_join(&bootstrap, id, &config, NULL) == MUSTER_OK &&
        bootstrap_all_gather(bootstrap, "abcd", 4, all, NULL) == MUSTER_OK)
        (void)bootstrap_clock_offset(bootstrap, &(uint64_t){0}, NULL);
    bootstrap_leave(bootstrap);
    return NULL;
}

static void fuzz_rank(struct fuzz_input *input)
{
    struct unique_id id;
    pthread_t thread;
    const int listener = scripted_listen(&id);
    SCRIPTED_REQUIRE(pthread_create(&thread, NULL, run_rank, &id) == 0);
    const int socket = scripted_admit(&id, listener);
    for (int turn = 0; turn < 64 && input->size > 0; turn++)
        send_input(input, socket);
    reset_connection(socket);
    pthread_join(thread, NULL);
    close(listener);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const targets[])(struct fuzz_input *) = {fuzz_id, fuzz_root, fuzz_rank};
    struct fuzz_input input = {data, size};
    if (size > 0)
        targets[take_byte(&input) % COUNT_OF(targets)](&input);
    return 0;
}
