/* The seals of a knock, a proof and a hello. */
#include "transport/bootstrap/handshake.h"

#include <ctype.h>
#include <string.h>

#include "common/siphash.h"
#include "transport/bootstrap/bootstrap.h"

/* The kind is sealed too, so that no message can be sent back as the next. */
static uint64_t seal(const struct handshake *handshake, const struct secret *secret,
                     enum wire_kind kind)
{
    uint8_t bytes[1 + sizeof *handshake] = {(uint8_t)kind};
    memcpy(bytes + 1, handshake, sizeof *handshake);
    return siphash(secret->bytes, bytes, sizeof bytes);
}

/* Host names go into messages. */
static void tidy_name(char name[WIRE_NAME_SIZE])
{
    name[WIRE_NAME_SIZE - 1] = '\0';
    for (; *name; name++)
        if (!isgraph((unsigned char)*name))
            *name = '?';
}

/* Of a message that starts with a dialect. */
static enum handshake_verdict check_dialect(const struct wire_reader *message, enum wire_kind kind)
{
    struct handshake_version dialect;
    if (message->header.kind != kind || message->header.length < sizeof dialect)
        return HANDSHAKE_FOREIGN;
    memcpy(&dialect, message->payload, sizeof dialect);
    if (dialect.magic != WIRE_MAGIC)
        return HANDSHAKE_FOREIGN;
    return dialect.version == WIRE_VERSION ? HANDSHAKE_GOOD : HANDSHAKE_OTHER_VERSION;
}

bool handshake_knock(struct handshake *handshake, const struct secret *secret, uint32_t serial,
                     struct wire_knock *knock)
{
    *handshake = (struct handshake){0};
    if (secret_create(&handshake->rank_nonce, NULL) != MUSTER_OK)
        return false;
    *knock = (struct wire_knock){{WIRE_MAGIC, WIRE_VERSION},
                                 handshake->rank_nonce,
                                 seal(handshake, secret, WIRE_KNOCK),
                                 serial};
    return true;
}

enum handshake_verdict handshake_check_knock(struct handshake *handshake,
                                             const struct unique_id *id,
                                             const struct wire_reader *message,
                                             struct wire_proof *proof)
{
    struct wire_knock knock;
    const enum handshake_verdict verdict = check_dialect(message, WIRE_KNOCK);
    if (verdict != HANDSHAKE_GOOD)
        return verdict;
    if (!wire_unpack(message, WIRE_KNOCK, &knock, sizeof knock))
        return HANDSHAKE_FOREIGN;
    *handshake = (struct handshake){.rank_nonce = knock.nonce};
    if (knock.seal != seal(handshake, &id->secret, WIRE_KNOCK) ||
        secret_create(&handshake->root_nonce, NULL) != MUSTER_OK)
        return HANDSHAKE_OTHER_JOB;
    *proof = (struct wire_proof){.nonce = handshake->root_nonce,
                                 .seal = seal(handshake, &id->secret, WIRE_PROOF),
                                 .location = id->location};
    host_name(proof->host);
    return HANDSHAKE_GOOD;
}

enum handshake_verdict handshake_check_proof(struct handshake *handshake,
                                             const struct secret *secret,
                                             const struct wire_reader *message,
                                             struct wire_proof *proof)
{
    if (!wire_unpack(message, WIRE_PROOF, proof, sizeof *proof)) {
        const enum handshake_verdict verdict = check_dialect(message, WIRE_REFUSAL);
        return verdict == HANDSHAKE_GOOD ? HANDSHAKE_OTHER_JOB : verdict;
    }
    handshake->root_nonce = proof->nonce;
    tidy_name(proof->host);
    return proof->seal == seal(handshake, secret, WIRE_PROOF) ? HANDSHAKE_GOOD : HANDSHAKE_FOREIGN;
}

void handshake_seal_hello(const struct handshake *handshake, const struct secret *secret,
                          struct wire_hello *hello)
{
    hello->seal = seal(handshake, secret, WIRE_HELLO);
}

bool handshake_check_hello(const struct handshake *handshake, const struct secret *secret,
                           const struct wire_reader *message, struct wire_hello *hello)
{
    if (!wire_unpack(message, WIRE_HELLO, hello, sizeof *hello))
        return false;
    tidy_name(hello->host);
    return hello->seal == seal(handshake, secret, WIRE_HELLO) &&
           hello->ranks <= BOOTSTRAP_MAX_RANKS && hello->rank < hello->ranks;
}
