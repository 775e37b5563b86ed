/*
 * The instructions that an NVSwitch carries out, for each reduction that it has; see
 * multicast_reduces. They take only multicast addresses, and exist from sm_90.
 */
#ifndef MUSTER_KERNELS_CUDA_MULTIMEM_CUH
#define MUSTER_KERNELS_CUDA_MULTIMEM_CUH

#include "kernels/cuda/reduction.cuh"

/* Where it EXISTS, it has a `word`, the most that one instruction moves, and `load` and `store`. */
template <typename Reduction>
struct multimem {
    static constexpr bool EXISTS = false;
};

#if __CUDA_ARCH__ >= 900

#define LOAD_REDUCED "multimem.ld_reduce.relaxed.sys.global."
#define STORE_TO_ALL "multimem.st.relaxed.sys.global."

#define LOAD_SCALAR(how, constraint) \
    asm volatile(LOAD_REDUCED how " %0, [%1];" : constraint(value) : "l"(address) : "memory")

#define LOAD_VECTOR(how)                                                      \
    asm volatile(LOAD_REDUCED how " {%0, %1, %2, %3}, [%4];"                  \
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

#define INTEGER_MULTIMEM(bits, constraint)                                               \
    template <fold FOLD>                                                                 \
    struct multimem<reduction<integer_format<uint##bits##_t, int##bits##_t>, FOLD>>      \
        : multimem_stores<uint##bits##_t, FOLD == FOLD_SUM || FOLD == FOLD_EXTREME> {    \
        DEVICE void load(uint##bits##_t &value, const char *address, const variant &how) \
        {                                                                                \
            if (FOLD == FOLD_SUM)                                                        \
                LOAD_SCALAR("add.u" #bits, constraint);                                  \
            else if (how.is_signed && how.is_max)                                        \
                LOAD_SCALAR("max.s" #bits, constraint);                                  \
            else if (how.is_signed)                                                      \
                LOAD_SCALAR("min.s" #bits, constraint);                                  \
            else if (how.is_max)                                                         \
                LOAD_SCALAR("max.u" #bits, constraint);                                  \
            else                                                                         \
                LOAD_SCALAR("min.u" #bits, constraint);                                  \
        }                                                                                \
    }

INTEGER_MULTIMEM(32, "=r");
INTEGER_MULTIMEM(64, "=l");

#define NARROW_MULTIMEM(pair, type)                                             \
    template <fold FOLD>                                                        \
    struct multimem<reduction<narrow_format<pair>, FOLD>>                       \
        : multimem_stores<uint4, FOLD == FOLD_SUM || FOLD == FOLD_EXTREME> {    \
        DEVICE void load(uint4 &value, const char *address, const variant &how) \
        {                                                                       \
            if (FOLD == FOLD_SUM)                                               \
                LOAD_VECTOR("add.acc::f32.v4." type);                           \
            else if (how.is_max)                                                \
                LOAD_VECTOR("max.v4." type);                                    \
            else                                                                \
                LOAD_VECTOR("min.v4." type);                                    \
        }                                                                       \
    }

NARROW_MULTIMEM(half_pair, "f16x2");
NARROW_MULTIMEM(bfloat16_pair, "bf16x2");

template <>
struct multimem<reduction<native_format<float>, FOLD_SUM>> : multimem_stores<uint4, true> {
    DEVICE void load(uint4 &value, const char *address, const variant &)
    {
        LOAD_VECTOR("add.v4.f32");
    }
};

template <>
struct multimem<reduction<native_format<double>, FOLD_SUM>> : multimem_stores<uint64_t, true> {
    DEVICE void load(uint64_t &value, const char *address, const variant &)
    {
        LOAD_SCALAR("add.f64", "=l");
    }
};

/* The kernel of all_gather. No switch reduces bytes, and work_for_launch never asks one to. */
template <>
struct multimem<reduction<byte_format, FOLD_SUM>> : multimem_stores<uint4, true> {
    DEVICE void load(uint4 &, const char *, const variant &)
    {
        __trap();
    }
};

#endif
#endif
