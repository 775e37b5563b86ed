/* How many bytes each rank sends each other in alltoallv_perf, as its variables say. */
#include "perf/workload/alltoallv_traffic.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/hash.h"
#include "common/parse.h"
#include "perf/workload/alltoallv_matrix.h"
#include "perf/workload/shapes.h"

#define MATRIX_FILE "NCCL_TESTS_ALLTOALLV_MATRIX_FILE"
#define MATRIX_SCALE "NCCL_TESTS_ALLTOALLV_MATRIX_SCALE"
#define PRINT_SUMMARY "NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY"

/* Leaves the value alone if the variable is unset. */
static muster_status read_number(const char *name, double most, double *value, muster_error *error)
{
    const char *text = parse_environment(name);
    return text ? parse_number(name, text, 0, most, value, error) : MUSTER_OK;
}

static muster_status check_moves_data(const struct alltoallv_traffic *traffic, muster_error *error)
{
    const int ranks = traffic->ranks;
    for (int from = 0; from < ranks; from++)
        for (int to = 0; to < ranks; to++)
            if ((from != to || ranks == 1) && alltoallv_traffic_bytes(traffic, 0, from, to) > 0)
                return MUSTER_OK;
    return FAIL(error, MUSTER_INVALID,
                "none of the %d ranks sends another any data: cells are bytes, and are rounded "
                "down to a multiple of %d. If they are fractions or weights, set " MATRIX_SCALE
                " to the bytes that 1 stands for",
                ranks, SHARD_ALIGNMENT);
}

static muster_status load_matrix(struct alltoallv_traffic *traffic, const char *path, double scale,
                                 muster_error *error)
{
    const int ranks = traffic->ranks;
    muster_error reason;
    muster_status status = alltoallv_matrix_read(path, scale, ranks, traffic->amounts, &reason);
    if (status == MUSTER_OK)
        status = check_moves_data(traffic, &reason);
    if (status != MUSTER_OK) {
        /* The end of a long path says most, and the refusal must stay one line. */
        char shown[160];
        const size_t cut = strlen(path) - size_min(strlen(path), sizeof shown - 1);
        snprintf(shown, sizeof shown, "%s", path + cut);
        for (char *letter = shown; *letter; letter++)
            *letter = iscntrl((unsigned char)*letter) ? '?' : *letter;
        return FAIL(error, status, MATRIX_FILE " '%s%s': %s", cut ? "..." : "", shown, reason.text);
    }
    for (int rank = 0; rank < ranks; rank++)
        traffic->max_rank_bytes = size_max(
            traffic->max_rank_bytes, size_max(alltoallv_traffic_sent(traffic, 0, rank, ranks),
                                              alltoallv_traffic_received(traffic, 0, rank, ranks)));
    return MUSTER_OK;
}

static size_t cells_of(const struct alltoallv_traffic *traffic)
{
    return traffic->from_matrix ? (size_t)traffic->ranks * (size_t)traffic->ranks : 0;
}

muster_status alltoallv_traffic_create(void **state, int ranks, muster_error *error)
{
    const char *path = parse_environment(MATRIX_FILE);
    const char *summary = parse_environment(PRINT_SUMMARY);
    struct alltoallv_traffic settings = {.ranks = ranks, .from_matrix = path != NULL, .spread = 1};
    double scale = 1;
    TRY(read_number("NCCL_TESTS_ALLTOALLV_SPREAD", 1, &settings.spread, error));
    TRY(read_number(MATRIX_SCALE, (double)MATRIX_MAX_AMOUNT, &scale, error));
    if (summary)
        TRY(parse_switch(PRINT_SUMMARY, summary, &settings.summary, error));

    struct alltoallv_traffic *created =
        calloc(1, sizeof settings + cells_of(&settings) * sizeof(uint64_t));
    if (!created)
        return FAIL_MEMORY(error, "out of host memory");
    *created = settings;
    *state = created;
    return path ? load_matrix(created, path, scale, error) : MUSTER_OK;
}

/* The distances 0 to n-1 add up to n(n-1)/2, so a rank sends n shards in all at any spread. */
static uint64_t blend(const struct alltoallv_traffic *traffic, uint64_t shard, int distance)
{
    if (traffic->ranks == 1)
        return shard;
    const double proportional = 2.0 * distance * (double)shard / (traffic->ranks - 1);
    return (uint64_t)((1 - traffic->spread) * (double)shard + traffic->spread * proportional);
}

uint64_t alltoallv_traffic_bytes(const struct alltoallv_traffic *traffic, uint64_t shard, int from,
                                 int to)
{
    const int ranks = traffic->ranks;
    const uint64_t bytes = traffic->from_matrix
                               ? traffic->amounts[(size_t)from * (size_t)ranks + (size_t)to]
                               : blend(traffic, shard, (to - from + ranks) % ranks);
    return bytes / SHARD_ALIGNMENT * SHARD_ALIGNMENT;
}

uint64_t alltoallv_traffic_sent(const struct alltoallv_traffic *traffic, uint64_t shard, int from,
                                int below)
{
    uint64_t bytes = 0;
    for (int to = 0; to < below; to++)
        bytes += alltoallv_traffic_bytes(traffic, shard, from, to);
    return bytes;
}

uint64_t alltoallv_traffic_received(const struct alltoallv_traffic *traffic, uint64_t shard, int to,
                                    int below)
{
    uint64_t bytes = 0;
    for (int from = 0; from < below; from++)
        bytes += alltoallv_traffic_bytes(traffic, shard, from, to);
    return bytes;
}

int alltoallv_traffic_cells_rounded_away(const struct alltoallv_traffic *traffic, int from)
{
    int count = 0;
    for (int to = 0; traffic->from_matrix && to < traffic->ranks; to++)
        count += traffic->amounts[(size_t)from * (size_t)traffic->ranks + (size_t)to] > 0 &&
                 alltoallv_traffic_bytes(traffic, 0, from, to) == 0;
    return count;
}

uint64_t alltoallv_traffic_digest(const void *state)
{
    const struct alltoallv_traffic *traffic = state;
    uint64_t digest = 1;
    if (!traffic->from_matrix)
        memcpy(&digest, &traffic->spread, sizeof digest);
    for (size_t i = 0; i < cells_of(traffic); i++)
        digest = hash_word(digest, traffic->amounts[i] / SHARD_ALIGNMENT);
    return digest;
}
