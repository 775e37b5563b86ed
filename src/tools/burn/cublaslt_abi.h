/* The part of cuBLASLt's interface that a burn uses. It is the same in versions 12 and 13. */
#ifndef MUSTER_TOOLS_BURN_CUBLASLT_ABI_H
#define MUSTER_TOOLS_BURN_CUBLASLT_ABI_H

#include <stddef.h>
#include <stdint.h>

enum { LT_STATUS_ARCH_MISMATCH = 8, LT_STATUS_NOT_SUPPORTED = 15 };
enum {
    LT_R_32F = 0,
    LT_R_64F = 1,
    LT_R_16F = 2,
    LT_R_8I = 3,
    LT_R_32I = 10,
    LT_R_16BF = 14,
    LT_R_8F_E4M3 = 28
};
enum {
    LT_COMPUTE_32F = 68,
    LT_COMPUTE_64F = 70,
    LT_COMPUTE_32I = 72,
    LT_COMPUTE_32F_FAST_TF32 = 77
};
enum { LT_MATMUL_DESC_TRANSA = 3, LT_OP_T = 1 };
enum { LT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1, LT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3 };
enum { LT_REDUCTION_SCHEME_COMPUTE_TYPE = 2 };

struct lt_heuristic_result {
    uint64_t algo[8];
    size_t workspace_size;
    int state;
    float waves;
    int reserved[4];
};

/* Each is X(name after "cublasLt", result, parameters). Handles and descriptors are pointers. */
#define LT_FUNCTIONS(X)                                                                         \
    X(GetStatusName, const char *, (int status))                                                \
    X(Create, int, (void **handle))                                                             \
    X(Destroy, int, (void *handle))                                                             \
    X(MatmulDescCreate, int, (void **operation, int compute_type, int scale_type))              \
    X(MatmulDescSetAttribute, int, (void *operation, int name, const void *value, size_t size)) \
    X(MatmulDescDestroy, int, (void *operation))                                                \
    X(MatrixLayoutCreate, int,                                                                  \
      (void **layout, int type, uint64_t rows, uint64_t columns, int64_t leading))              \
    X(MatrixLayoutDestroy, int, (void *layout))                                                 \
    X(MatmulPreferenceCreate, int, (void **preference))                                         \
    X(MatmulPreferenceSetAttribute, int,                                                        \
      (void *preference, int name, const void *value, size_t size))                             \
    X(MatmulPreferenceDestroy, int, (void *preference))                                         \
    X(MatmulAlgoGetHeuristic, int,                                                              \
      (void *handle, void *operation, void *a_layout, void *b_layout, void *c_layout,           \
       void *d_layout, void *preference, int wanted, struct lt_heuristic_result *results,       \
       int *found))                                                                             \
    X(Matmul, int,                                                                              \
      (void *handle, void *operation, const void *alpha, const void *a, void *a_layout,         \
       const void *b, void *b_layout, const void *beta, const void *c, void *c_layout, void *d, \
       void *d_layout, const void *algo, void *workspace, size_t workspace_size, void *stream))

#endif
