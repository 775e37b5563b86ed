/* Making, deriving and comparing secrets. */
#include "transport/socket/secret.h"

#include <string.h>
#include <sys/random.h>

#include "common/error.h"
#include "common/siphash.h"

muster_status secret_create(struct secret *secret, muster_error *error)
{
    if (getentropy(secret->bytes, sizeof secret->bytes) != 0)
        return FAIL_ERRNO(error, "cannot get random bytes for the job's token");
    return MUSTER_OK;
}

/* SipHash gives 64 bits, so each half has its own key. Neither is `parent`, which keys MACs. */
struct secret secret_derive(const struct secret *parent, const void *label, size_t size)
{
    struct secret key = *parent, derived;
    for (size_t at = 0; at < sizeof derived.bytes; at += sizeof(uint64_t)) {
        key.bytes[0]++;
        memcpy(derived.bytes + at, &(uint64_t){siphash(key.bytes, label, size)}, sizeof(uint64_t));
    }
    return derived;
}

bool secret_equal(const struct secret *a, const struct secret *b)
{
    unsigned difference = 0;
    for (size_t i = 0; i < sizeof a->bytes; i++)
        difference |= a->bytes[i] ^ b->bytes[i];
    return difference == 0;
}
