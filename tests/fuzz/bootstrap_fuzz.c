/*
 * All that a hub or a rank reads from others: an id, the handshake, and the messages that follow,
 * over real loopback sockets. The first byte of the input chooses who speaks.
 */
#include <string.h>

#include "common/sizes.h"
#include "tests/transport/bootstrap/scripted_peer.h"
#include "transport/bootstrap/dial.h"

enum { RANKS = 2 };

struct input {
    const uint8_t *bytes;
    size_t size;
};

/* Zeros follow the input's end. */
static void take(struct input *input, void *into, size_t size)
{
    const size_t taken = size_min(size, input->size);
    memset(into, 0, size);
    memcpy(into, input->bytes, taken);
    input->bytes += taken;
    input->size -= taken;
}

static uint8_t take_byte(struct input *input)
{
    uint8_t byte = 0;
    take(input, &byte, 1);
    return byte;
}

/* A well-formed frame, so that the fuzzer need not find lengths that agree; or else raw bytes. */
static void speak(struct input *input, int socket)
{
    static const uint32_t sizes[] = {0,
                                     1,
                                     sizeof(uint64_t),
                                     sizeof(struct wire_knock),
                                     sizeof(struct wire_hello),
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
static void hang_up(int socket)
{
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(socket);
}

/* Nothing is dialled: an address that the input makes up is not ours to call. */
static void read_id_and_proof(struct input *input)
{
    muster_id id;
    struct wire_id content;
    take(input, &id, sizeof id);
    if (bootstrap_id_read(&content, &id, NULL) == MUSTER_OK) {
        struct dial *dial = calloc(1, sizeof *dial);
        dial_add_place(
            dial, &content.place,
            &(struct dial_origin){.settings = &(struct local_settings){.socket_ifname = "lo"}});
        PUPPET_NEEDS(dial->count > 0 && dial_explain(dial, true, &(muster_error){""}) != MUSTER_OK);
        free(dial);
    }
    struct wire_reader answer = {.header = {take_byte(input), take_byte(input)}};
    answer.payload = malloc(answer.header.length + 1);
    take(input, answer.payload, answer.header.length);
    PUPPET_NEEDS(handshake_check_proof(&(struct handshake){0}, &(struct wire_token){{9}}, &answer,
                                       &(struct wire_proof){0}) != HANDSHAKE_GOOD);
    wire_reader_reset(&answer);
}

static int call_hub(struct input *input, const struct wire_id *id, struct hub *hub)
{
    const uint8_t manner = take_byte(input) % 4;
    if (manner == 0)
        return puppet_connect(id->place.port);
    if (manner == 1)
        return puppet_knock(id, &(struct handshake){0}, hub);
    const uint8_t choices = take_byte(input);
    struct wire_hello hello = puppet_hello(choices % RANKS, RANKS);
    hello.generation = choices / RANKS % 4;
    hello.results = choices / RANKS / 4 % 4;
    hello.repeats = choices >= 128;
    if (manner == 2)
        take(input, &hello, sizeof hello);
    return puppet_greet(id, hello, hub);
}

static void speak_to_hub(struct input *input)
{
    struct wire_id id;
    struct hub *hub = NULL;
    const int listener = puppet_listen(&id);
    PUPPET_NEEDS(hub_open(&hub, &id, listener, WIRE_NEVER, NULL) == MUSTER_OK);
    int sockets[4] = {-1, -1, -1, -1};
    for (int turn = 0; turn < 64 && input->size > 0; turn++) {
        const uint8_t choice = take_byte(input);
        int *socket = &sockets[choice % COUNT_OF(sockets)];
        if (*socket < 0) {
            *socket = call_hub(input, &id, hub);
        } else if (choice < 240) {
            speak(input, *socket);
        } else {
            hang_up(*socket);
            *socket = -1;
        }
        while (hub_serve(hub, 0))
            continue;
    }
    for (size_t i = 0; i < COUNT_OF(sockets); i++)
        if (sockets[i] >= 0)
            hang_up(sockets[i]);
    hub_close(hub);
}

static void *play_rank(void *id)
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

static void speak_to_rank(struct input *input)
{
    struct wire_id id;
    pthread_t thread;
    const int listener = puppet_listen(&id);
    PUPPET_NEEDS(pthread_create(&thread, NULL, play_rank, &id) == 0);
    const int socket = puppet_admit(&id, listener);
    for (int turn = 0; turn < 64 && input->size > 0; turn++)
        speak(input, socket);
    hang_up(socket);
    pthread_join(thread, NULL);
    close(listener);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const speakers[])(struct input *) = {read_id_and_proof, speak_to_hub,
                                                       speak_to_rank};
    struct input input = {data, size};
    if (size > 0)
        speakers[take_byte(&input) % COUNT_OF(speakers)](&input);
    return 0;
}
