/*
 * Reductions in host memory, a tile at a time: each source is folded into an accumulator that stays
 * in the first-level cache; two sources need no accumulator. The loops are plain, for the compiler
 * to vectorise.
 */
#include "kernels/cpu/reduce.h"

#include <float.h>
#include <math.h>
#include <stdalign.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "common/exec/average.h"
#include "common/types.h"
#include "kernels/cpu/low_precision.h"

enum { TILE_BYTES = 1024, CACHE_LINE = 64 };

/* The sanitizers are not yet running when the loader picks a clone. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__) && \
    !defined(__SANITIZE_ADDRESS__)
#define VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define VECTORISED
#endif

/* Each function works on `count` elements. `total` holds accumulators, and the others elements. */
struct element_ops {
    void (*start)(void *total, const void *source, size_t count);
    void (*fold)(void *total, const void *source, size_t count, muster_op op);
    /* NULL for low-precision types, whose time goes into conversions, so they gain nothing. */
    void (*pair)(void *result, const void *first, const void *second, size_t count, muster_op op);
    void (*finish)(void *result, const void *total, size_t count, uint32_t divisor);
    void (*scale)(void *result, const void *source, size_t count, const void *scalar);
    bool is_low_precision; /* accumulators are wider than elements */
};

#define EACH(statement)                \
    for (size_t i = 0; i < count; i++) \
    statement

/* A loop for each operator, in which `fixed_op` is a constant. */
#define EACH_WITH(chosen, statement)       \
    {                                      \
        const muster_op fixed_op = chosen; \
        EACH(statement);                   \
    }
#define EACH_BY_OP(statement)             \
    if (op == MUSTER_PROD)                \
        EACH_WITH(MUSTER_PROD, statement) \
    else if (op == MUSTER_MAX)            \
        EACH_WITH(MUSTER_MAX, statement)  \
    else if (op == MUSTER_MIN)            \
        EACH_WITH(MUSTER_MIN, statement)  \
    else                                  \
        EACH_WITH(MUSTER_SUM, statement)

/* NOLINTBEGIN(bugprone-macro-parentheses): these arguments are types. */

/*
 * Integers accumulate unsigned, where wrapping is defined, and are compared and divided as
 * `Ordered`. Like a GPU's, min and max prefer a number to a NaN, which alone differs from itself.
 */
#define DEFINE_ELEMENT(name, Element, Total, Ordered, Quotient, widen, round)                      \
    VECTORISED static void name##_start(void *restrict to, const void *restrict from,              \
                                        size_t count)                                              \
    {                                                                                              \
        EACH(((Total *)to)[i] = widen(((const Element *)from)[i]));                                \
    }                                                                                              \
    static inline Total name##_keep(Total a, Total b, bool better)                                 \
    {                                                                                              \
        const Total same = a;                                                                      \
        return (better | (a != same)) ? b : a;                                                     \
    }                                                                                              \
    static inline Total name##_combine(Total a, Total b, muster_op op)                             \
    {                                                                                              \
        return op == MUSTER_PROD  ? (Total)(a * b)                                                 \
               : op == MUSTER_MAX ? name##_keep(a, b, (Ordered)b > (Ordered)a)                     \
               : op == MUSTER_MIN ? name##_keep(a, b, (Ordered)b < (Ordered)a)                     \
                                  : (Total)(a + b);                                                \
    }                                                                                              \
    VECTORISED static void name##_fold(void *restrict to, const void *restrict from, size_t count, \
                                       muster_op op)                                               \
    {                                                                                              \
        Total *total = to;                                                                         \
        const Element *source = from;                                                              \
        EACH_BY_OP(total[i] = name##_combine(total[i], widen(source[i]), fixed_op));               \
    }                                                                                              \
    VECTORISED static void name##_pair(void *to, const void *first, const void *second,            \
                                       size_t count, muster_op op)                                 \
    {                                                                                              \
        const Element *a = first, *b = second;                                                     \
        EACH_BY_OP(((Element *)to)[i] =                                                            \
                       round(name##_combine(widen(a[i]), widen(b[i]), fixed_op)));                 \
    }                                                                                              \
    VECTORISED static void name##_finish(void *restrict to, const void *restrict from,             \
                                         size_t count, uint32_t divisor)                           \
    {                                                                                              \
        const Total *total = from;                                                                 \
        if (divisor)                                                                               \
            EACH(((Element *)to)[i] = round((Total)((Ordered)total[i] / (Quotient)divisor)));      \
        else                                                                                       \
            EACH(((Element *)to)[i] = round(total[i]));                                            \
    }                                                                                              \
    VECTORISED static void name##_scale(void *restrict to, const void *restrict from,              \
                                        size_t count, const void *scalar)                          \
    {                                                                                              \
        Element factor;                                                                            \
        memcpy(&factor, scalar, sizeof factor);                                                    \
        EACH(((Element *)to)[i] = round(widen(((const Element *)from)[i]) * widen(factor)));       \
    }                                                                                              \
    static const struct element_ops name##_ops = {                                                 \
        .start = name##_start,                                                                     \
        .fold = name##_fold,                                                                       \
        .pair = sizeof(Total) > sizeof(Element) ? NULL : name##_pair,                              \
        .finish = name##_finish,                                                                   \
        .scale = name##_scale,                                                                     \
        .is_low_precision = sizeof(Total) > sizeof(Element)}

static uint32_t inputs_of(const struct cpu_reduction *reduction)
{
    uint32_t inputs = 0;
    for (int index = 0; index < reduction->source_count; index++)
        inputs += reduction->operands[index].inputs;
    return inputs;
}

#define MAGNITUDE(value) _Generic(value, float : fabsf, double : fabs)(value)
#define CLAMP(value, limit) ((value) > (limit) ? (limit) : (value) < -(limit) ? -(limit) : (value))

/* A tile of a floating-point average, by the method in common/exec/average.h. */
#define DEFINE_AVERAGE(name, Bits, Real, widen, round, largest)                                \
    VECTORISED static void name##_average(                                                     \
        void *restrict to, const struct cpu_reduction *reduction, size_t offset, size_t count) \
    {                                                                                          \
        enum { MOST = TILE_BYTES / sizeof(Bits) };                                             \
        Real plain[MOST], scaled[MOST];                                                        \
        Bits mean[MOST] = {0}, unequal[MOST];                                                  \
        const uint32_t inputs = inputs_of(reduction);                                          \
        const Real inverse = (Real)1 / (Real)average_scale(inputs);                            \
        EACH((plain[i] = scaled[i] = -(Real)0, unequal[i] = 0));                               \
        for (int index = 0; index < reduction->source_count; index++) {                        \
            const Bits *source = (const Bits *)(reduction->sources[index] + offset);           \
            const uint32_t held = reduction->operands[index].inputs;                           \
            const Real scale = (Real)average_scale(held), ones = (Real)held / scale;           \
            if (index == 0 && held == 1)                                                       \
                memcpy(mean, source, count * sizeof(Bits));                                    \
            else if (index == 0)                                                               \
                EACH(mean[i] = round(widen(source[i]) / ones));                                \
            EACH((plain[i] += widen(source[i]) * scale,                                        \
                  scaled[i] += widen(source[i]) * (scale * inverse / 2)));                     \
            if (held == 1)                                                                     \
                EACH(unequal[i] |= source[i] ^ mean[i]);                                       \
            else                                                                               \
                EACH(unequal[i] |= source[i] ^ round(widen(mean[i]) * ones));                  \
        }                                                                                      \
        const Real divisor =                                                                   \
            (Real)(reduction->divisor ? reduction->divisor : average_scale(inputs));           \
        int overflows = 0;                                                                     \
        EACH((plain[i] /= divisor, overflows |= !(MAGNITUDE(plain[i]) <= (largest))));         \
        for (size_t i = 0; i < count && overflows; i++)                                        \
            if (!(MAGNITUDE(plain[i]) <= (largest)))                                           \
                plain[i] = isfinite(scaled[i])                                                 \
                               ? CLAMP(scaled[i] / (divisor * inverse / 2), largest)           \
                               : scaled[i];                                                    \
        const Real ones = (Real)inputs / divisor;                                              \
        for (size_t i = 0; i < count; i++) {                                                   \
            const Bits of_equals = round(widen(mean[i]) * ones);                               \
            ((Bits *)to)[i] =                                                                  \
                of_equals ^ ((of_equals ^ round(plain[i])) & -(Bits)(unequal[i] != 0));        \
        }                                                                                      \
    }

/* NOLINTEND(bugprone-macro-parentheses) */

#define SAME(value) (value)
#define HALF_WIDEN(bits) low_precision_widen(format_half, bits)
#define HALF_ROUND(value) low_precision_round(format_half, value)
#define E4M3_WIDEN(bits) low_precision_widen(format_e4m3, bits)
#define E4M3_ROUND(value) low_precision_round(format_e4m3, value)
#define E5M2_WIDEN(bits) low_precision_widen(format_e5m2, bits)
#define E5M2_ROUND(value) low_precision_round(format_e5m2, value)

DEFINE_ELEMENT(int8, uint8_t, uint8_t, int8_t, int32_t, SAME, SAME);
DEFINE_ELEMENT(uint8, uint8_t, uint8_t, uint8_t, uint32_t, SAME, SAME);
DEFINE_ELEMENT(int32, uint32_t, uint32_t, int32_t, int32_t, SAME, SAME);
DEFINE_ELEMENT(uint32, uint32_t, uint32_t, uint32_t, uint32_t, SAME, SAME);
DEFINE_ELEMENT(int64, uint64_t, uint64_t, int64_t, int64_t, SAME, SAME);
DEFINE_ELEMENT(uint64, uint64_t, uint64_t, uint64_t, uint64_t, SAME, SAME);
DEFINE_ELEMENT(float32, float, float, float, float, SAME, SAME);
DEFINE_ELEMENT(float64, double, double, double, double, SAME, SAME);
DEFINE_ELEMENT(half, uint16_t, float, float, float, HALF_WIDEN, HALF_ROUND);
DEFINE_ELEMENT(bfloat16, uint16_t, float, float, float, bfloat16_widen, bfloat16_round);
DEFINE_ELEMENT(e4m3, uint8_t, float, float, float, E4M3_WIDEN, E4M3_ROUND);
DEFINE_ELEMENT(e5m2, uint8_t, float, float, float, E5M2_WIDEN, E5M2_ROUND);

static const struct element_ops *const ops_of_type[TYPE_COUNT] = {
    [MUSTER_INT8] = &int8_ops,      [MUSTER_UINT8] = &uint8_ops,
    [MUSTER_INT32] = &int32_ops,    [MUSTER_UINT32] = &uint32_ops,
    [MUSTER_INT64] = &int64_ops,    [MUSTER_UINT64] = &uint64_ops,
    [MUSTER_HALF] = &half_ops,      [MUSTER_FLOAT] = &float32_ops,
    [MUSTER_DOUBLE] = &float64_ops, [MUSTER_BFLOAT16] = &bfloat16_ops,
    [MUSTER_F8E4M3] = &e4m3_ops,    [MUSTER_F8E5M2] = &e5m2_ops,
};

DEFINE_AVERAGE(float32, uint32_t, float, float_from, float_bits, FLT_MAX)
DEFINE_AVERAGE(float64, uint64_t, double, double_from, double_bits, DBL_MAX)
DEFINE_AVERAGE(half, uint16_t, float, HALF_WIDEN, HALF_ROUND, 65504.0F)
DEFINE_AVERAGE(bfloat16, uint16_t, float, bfloat16_widen, bfloat16_round, 0x1.fep127F)
DEFINE_AVERAGE(e4m3, uint8_t, float, E4M3_WIDEN, E4M3_ROUND, 448.0F)
DEFINE_AVERAGE(e5m2, uint8_t, float, E5M2_WIDEN, E5M2_ROUND, 57344.0F)

/* Integers have no entry: their sum wraps and is then divided, which nccl-tests expects. */
static void (*const average_of_type[TYPE_COUNT])(void *result,
                                                 const struct cpu_reduction *reduction,
                                                 size_t offset, size_t count) = {
    [MUSTER_HALF] = half_average,      [MUSTER_FLOAT] = float32_average,
    [MUSTER_DOUBLE] = float64_average, [MUSTER_BFLOAT16] = bfloat16_average,
    [MUSTER_F8E4M3] = e4m3_average,    [MUSTER_F8E5M2] = e5m2_average,
};

struct tile {
    alignas(64) char total[TILE_BYTES * sizeof(float)];
    alignas(64) char elements[TILE_BYTES];
};

/* A scaled source is rounded to its type, so that a sent input equals a local input. */
static const char *source_tile(const struct cpu_reduction *reduction, int index, size_t offset,
                               size_t count, struct tile *tile)
{
    const char *source = reduction->sources[index] + offset;
    if (!reduction->scalars[index])
        return source;
    ops_of_type[reduction->type]->scale(tile->elements, source, count, reduction->scalars[index]);
    return tile->elements;
}

static const char *reduce_tile(const struct cpu_reduction *reduction, size_t offset, size_t count,
                               struct tile *tile)
{
    const struct element_ops *ops = ops_of_type[reduction->type];
    const char *first = source_tile(reduction, 0, offset, count, tile);

    /* A single source is copied bit for bit; converting it could change an infinity or a NaN. */
    if (reduction->source_count == 1 && reduction->divisor == 0)
        return first;
    if (reduction->op == MUSTER_AVG && average_of_type[reduction->type]) {
        average_of_type[reduction->type](tile->elements, reduction, offset, count);
        return tile->elements;
    }
    ops->start(tile->total, first, count);
    for (int index = 1; index < reduction->source_count; index++)
        ops->fold(tile->total, source_tile(reduction, index, offset, count, tile), count,
                  reduction->op);
    if (!ops->is_low_precision && reduction->divisor == 0)
        return tile->total;
    ops->finish(tile->elements, tile->total, count, reduction->divisor);
    return tile->elements;
}

static bool is_plain_pair(const struct cpu_reduction *reduction)
{
    return reduction->source_count == 2 && reduction->divisor == 0 && !reduction->scalars[0] &&
           !reduction->scalars[1] && reduction->op != MUSTER_AVG &&
           ops_of_type[reduction->type]->pair;
}

/* Reduces in one pass, and straight into the last destination unless that is streamed. */
static const char *reduce_pair(const struct cpu_reduction *reduction, size_t offset, size_t count,
                               struct tile *tile)
{
    const int last = reduction->destination_count - 1;
    char *result =
        last < reduction->streamed ? tile->elements : reduction->destinations[last] + offset;
    ops_of_type[reduction->type]->pair(result, reduction->sources[0] + offset,
                                       reduction->sources[1] + offset, count, reduction->op);
    return result;
}

/* The hardware prefetcher follows one stream at a time, and a reduction uses several. */
static void prefetch_tile(const struct cpu_reduction *reduction, size_t offset)
{
    const size_t end = size_min(offset + TILE_BYTES, reduction->bytes);
    for (int index = 0; index < reduction->source_count; index++)
        for (size_t line = offset; line < end; line += CACHE_LINE)
            __builtin_prefetch(reduction->sources[index] + line);
    for (int index = reduction->streamed; index < reduction->destination_count; index++)
        for (size_t line = offset; line < end; line += CACHE_LINE)
            __builtin_prefetch(reduction->destinations[index] + line, 1);
}

/* Copies with non-temporal stores, on processors that have them. */
static void streaming_copy(char *to, const char *from, size_t bytes)
{
    size_t done = 0;
#ifdef __SSE2__
    for (; (uintptr_t)to % sizeof(__m128i) == 0 && done + sizeof(__m128i) <= bytes;
         done += sizeof(__m128i))
        _mm_stream_si128((__m128i *)(to + done), _mm_loadu_si128((const __m128i *)(from + done)));
#endif
    if (done < bytes)
        memcpy(to + done, from + done, bytes - done);
}

/* Until this is called, a store_release does not cover the non-temporal stores. */
static void streaming_end(void)
{
#ifdef __SSE2__
    _mm_sfence();
#endif
}

static void write_destinations(const struct cpu_reduction *reduction, size_t offset,
                               const char *result, size_t bytes)
{
    for (int index = 0; index < reduction->destination_count; index++) {
        char *destination = reduction->destinations[index] + offset;
        if (destination != result && index < reduction->streamed)
            streaming_copy(destination, result, bytes);
        else if (destination != result)
            memcpy(destination, result, bytes);
    }
}

static void reduce_in_tiles(const struct cpu_reduction *reduction)
{
    const bool plain_pair = is_plain_pair(reduction);
    const size_t element = type_size(reduction->type);
    struct tile tile;
    for (size_t offset = 0; offset < reduction->bytes; offset += TILE_BYTES) {
        const size_t bytes = size_min(TILE_BYTES, reduction->bytes - offset);
        if (offset + TILE_BYTES < reduction->bytes)
            prefetch_tile(reduction, offset + TILE_BYTES);
        const char *result = plain_pair ? reduce_pair(reduction, offset, bytes / element, &tile)
                                        : reduce_tile(reduction, offset, bytes / element, &tile);
        write_destinations(reduction, offset, result, bytes);
    }
}

void cpu_reduce(const struct cpu_reduction *reduction)
{
    if (reduction->source_count == 1 && reduction->divisor == 0 && !reduction->scalars[0])
        write_destinations(reduction, 0, reduction->sources[0], reduction->bytes);
    else
        reduce_in_tiles(reduction);
    if (reduction->streamed > 0)
        streaming_end();
}
