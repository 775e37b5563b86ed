/* Muster's declarations of cuBLASLt agree with NVIDIA's header. */
#include <criterion/criterion.h>

#include "tools/burn/cublaslt_abi.h"

#if __has_include(<cublasLt.h>)
#include <cublasLt.h>

#define SAME(ours, theirs) cr_assert_eq((long)(ours), (long)(theirs), #theirs)

Test(cublaslt, constants_and_layouts_are_those_of_the_header)
{
    SAME(LT_STATUS_ARCH_MISMATCH, CUBLAS_STATUS_ARCH_MISMATCH);
    SAME(LT_STATUS_NOT_SUPPORTED, CUBLAS_STATUS_NOT_SUPPORTED);
    SAME(LT_R_32F, CUDA_R_32F);
    SAME(LT_R_64F, CUDA_R_64F);
    SAME(LT_R_16F, CUDA_R_16F);
    SAME(LT_R_8I, CUDA_R_8I);
    SAME(LT_R_32I, CUDA_R_32I);
    SAME(LT_R_16BF, CUDA_R_16BF);
    SAME(LT_R_8F_E4M3, CUDA_R_8F_E4M3);
    SAME(LT_COMPUTE_32F, CUBLAS_COMPUTE_32F);
    SAME(LT_COMPUTE_64F, CUBLAS_COMPUTE_64F);
    SAME(LT_COMPUTE_32I, CUBLAS_COMPUTE_32I);
    SAME(LT_COMPUTE_32F_FAST_TF32, CUBLAS_COMPUTE_32F_FAST_TF32);
    SAME(LT_MATMUL_DESC_TRANSA, CUBLASLT_MATMUL_DESC_TRANSA);
    SAME(LT_OP_T, CUBLAS_OP_T);
    SAME(LT_MATMUL_PREF_MAX_WORKSPACE_BYTES, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
    SAME(LT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
    SAME(LT_REDUCTION_SCHEME_COMPUTE_TYPE, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    SAME(sizeof(struct lt_heuristic_result), sizeof(cublasLtMatmulHeuristicResult_t));
    SAME(offsetof(struct lt_heuristic_result, algo),
         offsetof(cublasLtMatmulHeuristicResult_t, algo));
    SAME(offsetof(struct lt_heuristic_result, state),
         offsetof(cublasLtMatmulHeuristicResult_t, state));
}
#else
Test(cublaslt, constants_and_layouts_are_those_of_the_header)
{
    cr_skip_test("this CUDA Toolkit has no cublasLt.h");
}
#endif
