/*
 * The instructions that an NVSwitch carries out, for each reduction that it has; see
 * multicast_reduces. They take only multicast addresses, and exist from sm_90.
 */
#ifndef MUSTER_KERNELS_CUDA_MULTIMEM_CUH
#define MUSTER_KERNELS_CUDA_MULTIMEM_CUH

#include "kernels/cuda/reduction.cuh"

/* If EXISTS, it has `load`, `store` and `word`, the most that one instruction moves. */
template <typename Reduction>
struct multimem {
    static constexpr bool EXISTS = false;
};

#if __CUDA_ARCH__ >= 900

#define LOAD_REDUCED "multimem.ld_reduce.relaxed.sys.global."
#define STORE_TO_ALL "multimem.st.relaxed.sys.global."

#define LOAD_SCALAR(args, constraint) \
    asm volatile(LOAD_REDUCED args " %0, [%1];" : constraint(value) : "l"(address) : "memory")

#define LOAD_VECTOR(args)                                                     \
    asm volatile(LOAD_REDUCED args " {%0, %1, %2, %3}, [%4];"                 \
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w) \
                 : "l"(address)                                               \
                 : "memory")

template <typename Word, bool CAN>
struct multimem_stores {
    static constexpr bool EXISTS = CAN;
    typedef Word word;

    /* Only floating-point types have vector forms. A store changes no bit, whatever its type. */
    DEVICE void store(char *address, word value)
    {
        if constexpr (sizeof value == 4)
            asm volatile(STORE_TO_ALL "b32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
        else if constexpr (sizeof value == 8)
            asm volatile(STORE_TO_ALL "b64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
        else
            asm volatile(STORE_TO_ALL "v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(value.x),
                         "r"(value.y), "r"(value.z), "r"(value.w)
                         : "memory");
    }
};

#define INTEGER_MULTIMEM(bits, constraint)                                                    \
    template <reduce_kind KIND>                                                               \
    struct multimem<reduction<integer_format<uint##bits##_t, int##bits##_t>, KIND>>           \
        : multimem_stores<uint##bits##_t, KIND == REDUCE_SUM || KIND == REDUCE_MIN_MAX> {     \
        DEVICE void load(uint##bits##_t &value, const char *address, const reduce_args &args) \
        {                                                                                     \
            if (KIND == REDUCE_SUM)                                                           \
                LOAD_SCALAR("add.u" #bits, constraint);                                       \
            else if (args.is_signed && args.is_max)                                           \
                LOAD_SCALAR("max.s" #bits, constraint);                                       \
            else if (args.is_signed)                                                          \
                LOAD_SCALAR("min.s" #bits, constraint);                                       \
            else if (args.is_max)                                                             \
                LOAD_SCALAR("max.u" #bits, constraint);                                       \
            else                                                                              \
                LOAD_SCALAR("min.u" #bits, constraint);                                       \
        }                                                                                     \
    }

INTEGER_MULTIMEM(32, "=r");
INTEGER_MULTIMEM(64, "=l");

#define LOW_PRECISION_MULTIMEM(pair, type)                                           \
    template <reduce_kind KIND>                                                      \
    struct multimem<reduction<low_precision_format<pair>, KIND>>                     \
        : multimem_stores<uint4, KIND == REDUCE_SUM || KIND == REDUCE_MIN_MAX> {     \
        DEVICE void load(uint4 &value, const char *address, const reduce_args &args) \
        {                                                                            \
            if (KIND == REDUCE_SUM)                                                  \
                LOAD_VECTOR("add.acc::f32.v4." type);                                \
            else if (args.is_max)                                                    \
                LOAD_VECTOR("max.v4." type);                                         \
            else                                                                     \
                LOAD_VECTOR("min.v4." type);                                         \
        }                                                                            \
    }

LOW_PRECISION_MULTIMEM(half_pair, "f16x2");
LOW_PRECISION_MULTIMEM(bfloat16_pair, "bf16x2");

template <>
struct multimem<reduction<native_format<float>, REDUCE_SUM>> : multimem_stores<uint4, true> {
    DEVICE void load(uint4 &value, const char *address, const reduce_args &)
    {
        LOAD_VECTOR("add.v4.f32");
    }
};

template <>
struct multimem<reduction<native_format<double>, REDUCE_SUM>> : multimem_stores<uint64_t, true> {
    DEVICE void load(uint64_t &value, const char *address, const reduce_args &)
    {
        LOAD_SCALAR("add.f64", "=l");
    }
};

/* For all_gather's kernel. An NVSwitch cannot reduce bytes; the engine never asks it to. */
template <>
struct multimem<reduction<byte_format, REDUCE_SUM>> : multimem_stores<uint4, true> {
    DEVICE void load(uint4 &, const char *, const reduce_args &)
    {
        __trap();
    }
};

#endif
#endif
