/* The reduction for averages of floating-point types. common/exec/average.h explains the method. */
#ifndef MUSTER_KERNELS_CUDA_AVERAGE_CUH
#define MUSTER_KERNELS_CUDA_AVERAGE_CUH

#include "common/exec/average.h"
#include "kernels/cuda/reduction.cuh"

/* One over a power of two. */
DEVICE float exact_inverse(uint32_t power)
{
    return __uint_as_float((uint32_t)(127 - 31 + __clz((int)power)) << 23);
}

/* The partial result of `inputs` inputs that are all 1. */
DEVICE float partial_of_ones(uint32_t inputs)
{
    return (float)inputs * exact_inverse(average_scale(inputs));
}

/* With WHOLE_INPUTS, no source is a partial result, which spares most of the arithmetic. */
template <typename Format, bool WHOLE_INPUTS = false>
struct float_average {
    typedef float_average<Format, true> of_whole_inputs;
    typedef typename Format::lane lane;
    typedef lanes<lane, Format::LANES> values;
    enum { BITS = 64 / Format::LANES };
    static constexpr bool SCALES = false;
    static constexpr bool IS_FLOAT_AVERAGE = true;
    static constexpr bool TAKES_PARTIALS = !WHOLE_INPUTS;

    /* A low-precision type loses no digit in the scaled sum, which so replaces the plain sum. */
    static constexpr bool HAS_PLAIN_SUM = BITS == 8 * sizeof(lane);

    /* Such a sum of equal inputs is exact, and so needs no correction. */
    static constexpr bool SUM_IS_ENOUGH = WHOLE_INPUTS && !HAS_PLAIN_SUM;

    struct accumulator {
        values scaled;    /* the sum, divided by twice the step's scale */
        uint64_t plain;   /* a pack */
        uint64_t mean;    /* of the first source */
        uint64_t unequal; /* the bits in which a source differs from what that mean would give */
    };

    DEVICE uint64_t scale(uint64_t pack, uint64_t)
    {
        return pack;
    }

    DEVICE values multiply(values value, lane factor)
    {
        for (lane &each : value.lane)
            each *= factor;
        return value;
    }

    DEVICE uint64_t partial_of_equals(uint64_t mean, uint32_t inputs)
    {
        return Format::encode(multiply(Format::decode(mean), partial_of_ones(inputs)));
    }

    static __device__ __noinline__ uint64_t mean_of(uint64_t partial, uint32_t inputs)
    {
        values value = Format::decode(partial);
        for (lane &each : value.lane)
            each /= partial_of_ones(inputs);
        return Format::encode(value);
    }

    DEVICE uint32_t inputs_of(uint32_t source, const reduce_args &args)
    {
        return !WHOLE_INPUTS && args.sources ? args.sources[source].inputs : 1;
    }

    /* Adding to -0 changes no number, not even the sign of a zero. */
    DEVICE accumulator start(uint64_t pack, const reduce_args &args)
    {
        const uint32_t inputs = inputs_of(0, args);
        accumulator total;
        for (lane &each : total.scaled.lane)
            each = -(lane)0;
        total.plain = HAS_PLAIN_SUM ? Format::encode(total.scaled) : 0;
        total.mean = SUM_IS_ENOUGH ? 0 : inputs == 1 ? pack : mean_of(pack, inputs);
        total.unequal = SUM_IS_ENOUGH ? UINT64_MAX : 0;
        include(total, pack, 0, args);
        return total;
    }

    DEVICE void include(accumulator &total, uint64_t pack, uint32_t source, const reduce_args &args)
    {
        const uint32_t inputs = inputs_of(source, args);
        const float scale = (float)average_scale(inputs);
        const lane weight = scale * exact_inverse(2 * average_scale(args.inputs));
        const values value = Format::decode(pack);
        for (int i = 0; i < Format::LANES; i++)
            total.scaled.lane[i] += value.lane[i] * weight;
        if constexpr (HAS_PLAIN_SUM) {
            values plain = Format::decode(total.plain);
            for (int i = 0; i < Format::LANES; i++)
                plain.lane[i] += value.lane[i] * (lane)scale;
            total.plain = Format::encode(plain);
        }
        total.unequal |= pack ^ (inputs == 1 ? total.mean : partial_of_equals(total.mean, inputs));
    }

    /* A mask with all the bits of each element that is not zero. */
    DEVICE uint64_t nonzero_elements(uint64_t pack)
    {
        constexpr uint64_t TOPS = UINT64_MAX / (UINT64_MAX >> (64 - BITS)) << (BITS - 1);
        const uint64_t tops = (((pack & ~TOPS) + ~TOPS) | pack) & TOPS;
        return (tops - (tops >> (BITS - 1))) | tops;
    }

    /* Rounding must not carry the result of finite sources beyond the largest finite value. */
    DEVICE uint64_t result_of_sums(const accumulator &total, uint32_t inputs, bool completes)
    {
        constexpr lane LARGEST = Format::LARGEST;
        const lane inverse = exact_inverse(average_scale(inputs));
        const values plain = Format::decode(total.plain);
        values result;
        for (int i = 0; i < Format::LANES; i++) {
            const bool is_plain = HAS_PLAIN_SUM && isfinite(plain.lane[i]);
            lane value = is_plain ? plain.lane[i] : total.scaled.lane[i];
            if (completes)
                value /= (lane)inputs * (is_plain ? 1 : inverse / 2);
            else
                value *= is_plain ? inverse : 2;
            result.lane[i] =
                isfinite(total.scaled.lane[i]) ? fmin(fmax(value, -LARGEST), LARGEST) : value;
        }
        return Format::encode(result);
    }

    /* This is long, so all of a kernel's loops share one copy. */
    static __device__ __noinline__ uint64_t result_of(accumulator total, uint32_t inputs,
                                                      bool completes)
    {
        const uint64_t unequal = nonzero_elements(total.unequal);
        const uint64_t of_sums =
            completes ? result_of_sums(total, inputs, true) : result_of_sums(total, inputs, false);
        return (of_sums & unequal) |
               (partial_of_equals(total.mean, completes ? 1 : inputs) & ~unequal);
    }

    DEVICE uint64_t finish(const accumulator &total, const reduce_args &args)
    {
        /* For a power of two, a partial result is the average already. */
        const bool is_power = args.inputs == average_scale(args.inputs);
        if (SUM_IS_ENOUGH && is_power)
            return Format::encode(multiply(total.scaled, 2));
        return result_of(total, args.inputs, args.divisor != 0 && !is_power);
    }
};

#endif
