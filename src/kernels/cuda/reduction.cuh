/*
 * Arithmetic on packs: eight bytes of elements of one type. A format turns a pack into the lanes in
 * which it accumulates, and back. Signed integers share the unsigned formats, and min shares max's
 * code, because run-time masks cost nothing next to memory and halve the number of kernels.
 */
#ifndef MUSTER_KERNELS_CUDA_REDUCTION_CUH
#define MUSTER_KERNELS_CUDA_REDUCTION_CUH

#include <cfloat>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "common/exec/plan.h"
#include "common/types.h"
#include "kernels/cuda/memory_order.cuh"

enum reduce_kind { REDUCE_SUM, REDUCE_SCALED_SUM, REDUCE_PRODUCT, REDUCE_MIN_MAX };

/* The parts of the type and operator that are decided at run time. */
struct reduce_args {
    bool is_signed;
    bool is_max;
    uint32_t divisor; /* 0 unless this step completes an average */

    /* For a floating-point average. Without `sources`, each source is one input. */
    uint32_t inputs;
    const operand *sources;
};

DEVICE reduce_args reduce_args_for(uint8_t type, uint8_t op, uint32_t ranks, bool completes)
{
    return {type == MUSTER_INT8 || type == MUSTER_INT32 || type == MUSTER_INT64, op == MUSTER_MAX,
            op == MUSTER_AVG && completes ? ranks : 0, ranks, nullptr};
}

/* Of a work or a fixed_shape_launch. The previous kernel may write the scalar, so await it first.
 */
template <typename Coll>
DEVICE uint64_t scalar_of(const Coll &coll)
{
    if (!coll.scalar_is_address)
        return coll.scalar;
    uint64_t scalar = 0;
#pragma unroll 1
    for (uint32_t byte = type_size((muster_type)coll.type); byte-- > 0;)
        scalar = scalar << 8 | ((const volatile uint8_t *)coll.scalar_address)[byte];
    return scalar;
}

/* A scalar, repeated to fill a pack. */
DEVICE uint64_t scalar_pack(uint64_t scalar, muster_type type)
{
    for (size_t bits = 8 * type_size(type); bits < 64; bits *= 2)
        scalar |= scalar << bits;
    return scalar;
}

template <typename Lane, int LANES>
struct lanes {
    Lane lane[LANES];
};

template <typename Unsigned, typename Signed>
struct integer_format {
    typedef Unsigned lane;
    enum { LANES = 8 / sizeof(lane), BITS = 8 * sizeof(lane) };
    static constexpr bool IS_FLOAT = false;

    DEVICE lanes<lane, LANES> decode(uint64_t pack)
    {
        lanes<lane, LANES> value;
        for (int i = 0; i < LANES; i++)
            value.lane[i] = (lane)(pack >> i * BITS);
        return value;
    }
    DEVICE uint64_t encode(const lanes<lane, LANES> &value)
    {
        uint64_t pack = 0;
        for (int i = 0; i < LANES; i++)
            pack |= (uint64_t)value.lane[i] << i * BITS;
        return pack;
    }
    DEVICE lane add(lane a, lane b)
    {
        return a + b;
    }
    DEVICE lane multiply(lane a, lane b)
    {
        return a * b;
    }
    DEVICE lane min_max(lane a, lane b, const reduce_args &args)
    {
        const lane mask =
            (args.is_signed ? (lane)1 << (BITS - 1) : 0) ^ (args.is_max ? ~(lane)0 : 0);
        return (lane)(a ^ mask) < (lane)(b ^ mask) ? a : b;
    }
    DEVICE lane divide(lane a, const reduce_args &args)
    {
        const bool negative = args.is_signed && (Signed)a < 0;
        const lane quotient = (lane)(negative ? -a : a) / args.divisor;
        return negative ? -quotient : quotient;
    }
};

/* Bytes stay packed four to a register. */
struct byte_format : integer_format<uint32_t, int32_t> {
    typedef integer_format<uint8_t, int8_t> single;

    DEVICE lane add(lane a, lane b)
    {
        return __vadd4(a, b);
    }
    DEVICE lane multiply(lane a, lane b)
    {
        const lane low = __byte_perm(a * b, (a >> 8) * (b >> 8), 0x0040);
        const lane high = __byte_perm((a >> 16) * (b >> 16), (a >> 24) * (b >> 24), 0x0040);
        return __byte_perm(low, high, 0x5410);
    }
    DEVICE lane min_max(lane a, lane b, const reduce_args &args)
    {
        const lane mask = (args.is_signed ? 0x80808080U : 0) ^ (args.is_max ? ~0U : 0);
        return __vminu4(a ^ mask, b ^ mask) ^ mask;
    }
    DEVICE lane divide(lane a, const reduce_args &args)
    {
        lane result = 0;
        for (int shift = 0; shift < 32; shift += 8)
            result |= (lane)single::divide((uint8_t)(a >> shift), args) << shift;
        return result;
    }
};

template <typename Real>
struct float_arithmetic {
    typedef Real lane;
    static constexpr bool IS_FLOAT = true;

    DEVICE lane add(lane a, lane b)
    {
        return a + b;
    }
    DEVICE lane multiply(lane a, lane b)
    {
        return a * b;
    }
    DEVICE lane min_max(lane a, lane b, const reduce_args &args)
    {
        return args.is_max ? fmax(a, b) : fmin(a, b);
    }
};

template <typename Real>
struct native_format : float_arithmetic<Real> {
    enum { LANES = 8 / sizeof(Real) };
    static constexpr Real LARGEST = sizeof(Real) == 4 ? FLT_MAX : DBL_MAX;

    DEVICE lanes<Real, LANES> decode(uint64_t pack)
    {
        lanes<Real, LANES> value;
        memcpy(&value, &pack, sizeof pack);
        return value;
    }
    DEVICE uint64_t encode(const lanes<Real, LANES> &value)
    {
        uint64_t pack;
        memcpy(&pack, &value, sizeof pack);
        return pack;
    }
};

/*
 * Low-precision types accumulate in float. `Pair` converts two elements at once, and its product
 * has the same bits as a product in float that is then rounded to the type.
 */
template <typename Pair>
struct low_precision_format : float_arithmetic<float> {
    enum { PAIR_BITS = 8 * sizeof(typename Pair::bits), LANES = 2 * 64 / PAIR_BITS };
    static constexpr float LARGEST = Pair::LARGEST;

    DEVICE lanes<float, LANES> decode(uint64_t pack)
    {
        lanes<float, LANES> value;
        for (int i = 0; i < LANES / 2; i++) {
            const float2 pair = Pair::to_float((typename Pair::bits)(pack >> i * PAIR_BITS));
            value.lane[2 * i] = pair.x;
            value.lane[2 * i + 1] = pair.y;
        }
        return value;
    }
    DEVICE uint64_t encode(const lanes<float, LANES> &value)
    {
        uint64_t pack = 0;
        for (int i = 0; i < LANES / 2; i++)
            pack |=
                (uint64_t)Pair::from_float(make_float2(value.lane[2 * i], value.lane[2 * i + 1]))
                << i * PAIR_BITS;
        return pack;
    }
};

struct half_pair {
    typedef uint32_t bits;
    static constexpr float LARGEST = 65504;

    DEVICE float2 to_float(bits pair)
    {
        return __half22float2(__half2(__half2_raw{(uint16_t)pair, (uint16_t)(pair >> 16)}));
    }
    DEVICE bits from_float(float2 pair)
    {
        const __half2_raw raw = __float22half2_rn(pair);
        return raw.x | (bits)raw.y << 16;
    }
    DEVICE bits product(bits a, bits b)
    {
        const __half2_raw raw = __hmul2(__half2(__half2_raw{(uint16_t)a, (uint16_t)(a >> 16)}),
                                        __half2(__half2_raw{(uint16_t)b, (uint16_t)(b >> 16)}));
        return raw.x | (bits)raw.y << 16;
    }
};

struct bfloat16_pair {
    typedef uint32_t bits;
    static constexpr float LARGEST = 0x1.fep127F;

    DEVICE float2 to_float(bits pair)
    {
        return make_float2(__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U));
    }
    DEVICE bits from_float(float2 pair)
    {
        const __nv_bfloat162_raw raw = __float22bfloat162_rn(pair);
        return raw.x | (bits)raw.y << 16;
    }
    DEVICE bits product(bits a, bits b)
    {
        const __nv_bfloat162_raw raw =
            __hmul2(__nv_bfloat162(__nv_bfloat162_raw{(uint16_t)a, (uint16_t)(a >> 16)}),
                    __nv_bfloat162(__nv_bfloat162_raw{(uint16_t)b, (uint16_t)(b >> 16)}));
        return raw.x | (bits)raw.y << 16;
    }
};

/* Before sm_89 these conversions are long routines, which must not be copied into every loop. */
#if __CUDA_ARCH__ >= 890
#define FP8_CONVERSION DEVICE
#else
#define FP8_CONVERSION static __device__ __noinline__
#endif

template <__nv_fp8_interpretation_t KIND>
struct fp8_pair {
    typedef uint16_t bits;
    static constexpr float LARGEST = KIND == __NV_E4M3 ? 448 : 57344;

    FP8_CONVERSION float2 to_float(bits pair)
    {
        return __half22float2(__half2(__nv_cvt_fp8x2_to_halfraw2(pair, KIND)));
    }
    FP8_CONVERSION bits from_float(float2 pair)
    {
        return __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, KIND);
    }

    /* In half, a product is exact unless the result would be zero or saturated anyway. */
    FP8_CONVERSION bits product(bits a, bits b)
    {
        return __nv_cvt_halfraw2_to_fp8x2(__hmul2(__half2(__nv_cvt_fp8x2_to_halfraw2(a, KIND)),
                                                  __half2(__nv_cvt_fp8x2_to_halfraw2(b, KIND))),
                                          __NV_SATFINITE, KIND);
    }
};

/* A pack times a scalar, which fills a pack too. */
template <typename Format>
DEVICE uint64_t scale_pack(Format, uint64_t pack, uint64_t scalars)
{
    lanes<typename Format::lane, Format::LANES> value = Format::decode(pack);
    const typename Format::lane factor = Format::decode(scalars).lane[0];
    for (int i = 0; i < Format::LANES; i++)
        value.lane[i] = Format::multiply(value.lane[i], factor);
    return Format::encode(value);
}

/* Every second byte has room for a whole product. */
DEVICE uint64_t scale_pack(byte_format, uint64_t pack, uint64_t scalars)
{
    const uint32_t even = 0x00ff00ff, factor = (uint8_t)scalars;
    uint64_t scaled = 0;
    for (int shift = 0; shift < 64; shift += 32) {
        const uint32_t word = (uint32_t)(pack >> shift);
        scaled |= (uint64_t)__byte_perm((word & even) * factor, (word >> 8 & even) * factor, 0x6240)
                  << shift;
    }
    return scaled;
}

template <typename Pair>
DEVICE uint64_t scale_pack(low_precision_format<Pair>, uint64_t pack, uint64_t scalars)
{
    typedef typename Pair::bits bits;
    uint64_t scaled = 0;
    for (int shift = 0; shift < 64; shift += low_precision_format<Pair>::PAIR_BITS)
        scaled |= (uint64_t)Pair::product((bits)(pack >> shift), (bits)scalars) << shift;
    return scaled;
}

template <typename Format, reduce_kind KIND>
struct reduction {
    typedef lanes<typename Format::lane, Format::LANES> accumulator;
    static constexpr bool SCALES = KIND == REDUCE_SCALED_SUM;
    static constexpr bool IS_FLOAT_AVERAGE = false;
    static constexpr bool TAKES_PARTIALS = false; /* see float_average */

    /* `scalars` is a pack. Rounding to the type makes a sent input equal to a local input. */
    DEVICE uint64_t scale(uint64_t pack, uint64_t scalars)
    {
        return scale_pack(Format(), pack, scalars);
    }

    DEVICE accumulator start(uint64_t pack, const reduce_args &)
    {
        return Format::decode(pack);
    }

    DEVICE void include(accumulator &total, uint64_t pack, uint32_t /* source */,
                        const reduce_args &args)
    {
        const accumulator value = Format::decode(pack);
        for (int i = 0; i < Format::LANES; i++)
            total.lane[i] = KIND == REDUCE_PRODUCT ? Format::multiply(total.lane[i], value.lane[i])
                            : KIND == REDUCE_MIN_MAX
                                ? Format::min_max(total.lane[i], value.lane[i], args)
                                : Format::add(total.lane[i], value.lane[i]);
    }

    /* For integers. Division is long and rare, so all of a kernel's loops share one copy. */
    static __device__ __noinline__ uint64_t average(accumulator total, bool is_signed,
                                                    uint32_t divisor)
    {
        const reduce_args args = {is_signed, false, divisor, 0, nullptr};
        for (int i = 0; i < Format::LANES; i++)
            total.lane[i] = Format::divide(total.lane[i], args);
        return Format::encode(total);
    }

    DEVICE uint64_t finish(const accumulator &total, const reduce_args &args)
    {
        if constexpr (KIND == REDUCE_SUM && !Format::IS_FLOAT)
            if (args.divisor)
                return average(total, args.is_signed, args.divisor);
        return Format::encode(total);
    }
};

#endif
