/*
 * The table of published figures. Each is the busbw of one run, of the slower placement where the
 * source gives both. A source is a repository on GitHub.
 */
#include "tools/judge/thresholds/references.h"

#include "common/sizes.h"

#define AICR "mghpcc/aicr-benchmarks"
#define AZURE "Azure/ai-infrastructure-on-azure"
#define COREWEAVE "coreweave/nccl-tests"
#define DGXC "NVIDIA/dgxc-benchmarking"
#define ML_ENGINEERING "stas00/ml-engineering"
#define READINESS "NVIDIA/cluster-readiness-engine"
#define SUPERBENCH "microsoft/superbenchmark"

/* The points of the two sweeps that most sources ran. */
#define DOUBLING(m64, m128, m256, m512, g1, g2, g4, g8)                                  \
    {64 * MIB, m64}, {128 * MIB, m128}, {256 * MIB, m256}, {512 * MIB, m512}, {GIB, g1}, \
        {2 * GIB, g2}, {4 * GIB, g4},                                                    \
    {                                                                                    \
        8 * GIB, g8                                                                      \
    }
#define FOURFOLD(m64, m256, g1, g4, g16)                          \
    {64 * MIB, m64}, {256 * MIB, m256}, {GIB, g1}, {4 * GIB, g4}, \
    {                                                             \
        16 * GIB, g16                                             \
    }
#define FROM_512_MIB(m512, g1, g2, g4, g8)                      \
    {512 * MIB, m512}, {GIB, g1}, {2 * GIB, g2}, {4 * GIB, g4}, \
    {                                                           \
        8 * GIB, g8                                             \
    }

/* clang-format off */
const struct reference published_references[] = {
    {"A100", 8, 1, "all_reduce", SUPERBENCH, .points = {DOUBLING(201, 202, 222, 224, 230, 232, 234, 235)}},
    {"A100", 8, 1, "all_gather", SUPERBENCH, .points = {DOUBLING(155, 168, 197, 204, 213, 217, 221, 223)}},
    {"A100", 8, 1, "reduce_scatter", SUPERBENCH, .points = {DOUBLING(165, 190, 211, 215, 223, 225, 229, 231)}},
    {"A100", 8, 1, "alltoall", SUPERBENCH, .points = {DOUBLING(148, 185, 198, 210, 217, 221, 223, 224)}},

    {"H100", 8, 1, "all_reduce", DGXC, .points = {DOUBLING(362, 401, 422, 437, 466, 473, 477, 480)}, .without_nvls = 366},
    {"H200", 4, 1, "all_reduce", ML_ENGINEERING, .points = {{8 * GIB, 363}}},
    {"H200", 5, 1, "all_reduce", ML_ENGINEERING, .points = {{8 * GIB, 414}}, .without_nvls = 364},
    {"H200", 6, 1, "all_reduce", ML_ENGINEERING, .points = {{8 * GIB, 436}}, .without_nvls = 365},
    {"H200", 7, 1, "all_reduce", ML_ENGINEERING, .points = {{8 * GIB, 460}}, .without_nvls = 366},
    {"H200", 8, 1, "all_reduce", ML_ENGINEERING, .points = {DOUBLING(347, 402, 436, 450, 464, 469, 473, 477), {16 * GIB, 482}}, .without_nvls = 368},
    {"H200", 8, 1, "all_gather", ML_ENGINEERING, .points = {{16 * GIB, 361}}},
    {"H200", 8, 1, "reduce_scatter", ML_ENGINEERING, .points = {{16 * GIB, 363}}},

    {"B200", 2, 1, "all_reduce", AICR, .points = {FOURFOLD(450, 512, 565, 608, 638)}},
    {"B200", 2, 1, "all_gather", AICR, .points = {FOURFOLD(347, 416, 450, 474, 481)}},
    {"B200", 2, 1, "reduce_scatter", AICR, .points = {FOURFOLD(339, 398, 471, 504, 541)}},
    {"B200", 2, 1, "alltoall", AICR, .points = {FOURFOLD(262, 316, 426, 432, 433)}},
    {"B200", 4, 1, "all_reduce", AICR, .points = {FOURFOLD(547, 609, 641, 671, 684)}},
    {"B200", 4, 1, "all_gather", AICR, .points = {FOURFOLD(459, 544, 581, 611, 628)}},
    {"B200", 4, 1, "reduce_scatter", AICR, .points = {FOURFOLD(457, 540, 603, 640, 665)}},
    {"B200", 4, 1, "alltoall", AICR, .points = {FOURFOLD(390, 467, 525, 614, 622)}},
    /* On five to seven GPUs, NCCL uses NVLS only with some tuners. These runs had rings. */
    {"B200", 5, 1, "all_reduce", AICR, .points = {FOURFOLD(530, 617, 650, 676, 687)}},
    {"B200", 5, 1, "alltoall", AICR, .points = {FOURFOLD(289, 316, 453, 617, 628)}},
    {"B200", 6, 1, "all_reduce", AICR, .points = {FOURFOLD(508, 627, 658, 679, 689)}},
    {"B200", 6, 1, "alltoall", AICR, .points = {FOURFOLD(342, 394, 551, 601, 609)}},
    {"B200", 7, 1, "all_reduce", AICR, .points = {FOURFOLD(399, 629, 664, 680, 691)}},
    {"B200", 7, 1, "alltoall", AICR, .points = {FOURFOLD(397, 453, 514, 630, 640)}},
    /* Up to 4 GiB, NVLS gains less than the default tolerance. */
    {"B200", 8, 1, "all_reduce", ML_ENGINEERING, .points = {DOUBLING(401, 568, 646, 689, 723, 735, 741, 839), {16 * GIB, 846}}, .without_nvls = 682, .tolerance = 0.07},
    {"B200", 8, 1, "all_gather", AICR, .points = {FOURFOLD(416, 592, 628, 656, 672)}},
    {"B200", 8, 1, "reduce_scatter", AICR, .points = {FOURFOLD(418, 599, 645, 677, 694)}},
    {"B200", 8, 1, "alltoall", AICR, .points = {FOURFOLD(421, 533, 598, 658, 673)}},

    /* A rack's 680 without NVLS is NVIDIA's figure, as stas00/ml-engineering quotes it. */
    {"GB200", 4, 4, "all_reduce", READINESS, .points = {{16 * GIB, 883}}, .without_nvls = 680},
    {"GB200", 4, 4, "all_gather", READINESS, .points = {{16 * GIB, 609}}},
    {"GB200", 4, 4, "alltoall", READINESS, .points = {{16 * GIB, 569}}},
    {"GB200", 4, 18, "all_reduce", COREWEAVE, .points = {FROM_512_MIB(577, 681, 758, 835, 835)}, .without_nvls = 680},
    {"GB200", 4, 36, "all_reduce", COREWEAVE, .points = {FROM_512_MIB(494, 596, 680, 743, 792), {16 * GIB, 810}}},
    {"GB200", 4, 360, "all_reduce", COREWEAVE, .points = {FROM_512_MIB(150, 219, 284, 344, 381), {16 * GIB, 405}}},
    {"GB300", 4, 8, "all_reduce", READINESS, .points = {{16 * GIB, 923}}, .without_nvls = 680},
    {"GB300", 4, 8, "all_gather", READINESS, .points = {{16 * GIB, 699}}},
    {"GB300", 4, 8, "alltoall", READINESS, .points = {{16 * GIB, 679}}},
    {"GB300", 4, 16, "all_reduce", READINESS, .points = {{16 * GIB, 932}}, .without_nvls = 680},
    /* Azure itself warns below 800. */
    {"GB300", 4, 18, "all_reduce", AZURE, .points = {{16 * GIB, 937}}, .without_nvls = 680, .tolerance = 0.14},

    {"RTX PRO 6000", 2, 1, "all_reduce", AICR, .points = {{16 * GIB, 34}}, .is_range = true},
    {"RTX PRO 6000", 2, 1, "all_gather", AICR, .points = {{16 * GIB, 31}}, .is_range = true},
    {"RTX PRO 6000", 2, 1, "reduce_scatter", AICR, .points = {{16 * GIB, 25}}, .is_range = true},
    {"RTX PRO 6000", 2, 1, "alltoall", AICR, .points = {{16 * GIB, 23}}, .is_range = true},
    {"RTX PRO 6000", 4, 1, "all_reduce", AICR, .points = {{16 * GIB, 13}}, .is_range = true},
    {"RTX PRO 6000", 4, 1, "all_gather", AICR, .points = {{16 * GIB, 13}}, .is_range = true},
};
/* clang-format on */

const size_t published_reference_count = COUNT_OF(published_references);
