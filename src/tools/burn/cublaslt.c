/* GEMMs through cuBLASLt. */
#include "tools/burn/cublaslt.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "common/error.h"
#include "tools/burn/cublaslt_abi.h"

/* The product has the accumulator's type, so it is never rounded. */
static const struct {
    int input, compute, output;
} types[GEMM_FORMATS] = {
    [GEMM_FP64] = {LT_R_64F, LT_COMPUTE_64F, LT_R_64F},
    [GEMM_FP32] = {LT_R_32F, LT_COMPUTE_32F, LT_R_32F},
    [GEMM_TF32] = {LT_R_32F, LT_COMPUTE_32F_FAST_TF32, LT_R_32F},
    [GEMM_FP16] = {LT_R_16F, LT_COMPUTE_32F, LT_R_32F},
    [GEMM_BF16] = {LT_R_16BF, LT_COMPUTE_32F, LT_R_32F},
    [GEMM_FP8] = {LT_R_8F_E4M3, LT_COMPUTE_32F, LT_R_32F},
    [GEMM_INT8] = {LT_R_8I, LT_COMPUTE_32I, LT_R_32I},
};

struct format_plan {
    void *operation, *operand_layout, *product_layout, *preference;
    struct lt_heuristic_result choice;
};

struct cublaslt {
#define DECLARE(name, result, parameters) result(*name) parameters; /* NOLINT */
    LT_FUNCTIONS(DECLARE)
    void *handle;
    struct format_plan plans[GEMM_FORMATS];
};

static muster_status status_of(const struct cublaslt *library, const char *function, int result,
                               muster_error *error)
{
    if (result == 0)
        return MUSTER_OK;
    const bool refused = result == LT_STATUS_NOT_SUPPORTED || result == LT_STATUS_ARCH_MISMATCH;
    return FAIL(error, refused ? MUSTER_UNSUPPORTED : MUSTER_DEVICE, "cublasLt%s gave %s (%d)",
                function, library->GetStatusName(result), result);
}

#define CALL(name, ...) status_of(library, #name, library->name(__VA_ARGS__), error)

void cublaslt_clear_environment(void)
{
    unsetenv("CUBLAS_EMULATE_SINGLE_PRECISION");
    unsetenv("CUBLAS_EMULATE_DOUBLE_PRECISION");
    unsetenv("NVIDIA_TF32_OVERRIDE");
}

static muster_status start(struct cublaslt *library, void *file, muster_error *error)
{
#define FIND(name, result, parameters)                               \
    if (!(*(void **)&library->name = dlsym(file, "cublasLt" #name))) \
        return FAIL(error, MUSTER_UNSUPPORTED, "%s", dlerror());
    LT_FUNCTIONS(FIND)
    return CALL(Create, &library->handle);
}

/* Version 13 loads, and then does not start, under a driver that is made for version 12. */
muster_status cublaslt_open(struct cublaslt **library, muster_error *error)
{
    static const char *const paths[] = {"libcublasLt.so.13", "libcublasLt.so.12",
                                        "/usr/local/cuda/lib64/libcublasLt.so.13",
                                        "/usr/local/cuda/lib64/libcublasLt.so.12"};
    *library = calloc(1, sizeof **library);
    if (!*library)
        return FAIL_MEMORY(error, "out of host memory");
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        void *file = dlopen(paths[i], RTLD_NOW | RTLD_LOCAL);
        muster_error why;
        if (!file && i == 0)
            error_format(error,
                         "cannot load cuBLASLt 12 or 13; add its folder to LD_LIBRARY_PATH (%s)",
                         dlerror());
        else if (file && start(*library, file, &why) == MUSTER_OK)
            return MUSTER_OK;
        else if (file)
            error_format(error, "cannot use %s: %s", paths[i], why.text);
    }
    free(*library);
    *library = NULL;
    return MUSTER_UNSUPPORTED;
}

void cublaslt_close(struct cublaslt *library)
{
    if (!library)
        return;
    for (const struct format_plan *plan = library->plans; plan < library->plans + GEMM_FORMATS;
         plan++) {
        if (plan->preference)
            library->MatmulPreferenceDestroy(plan->preference);
        if (plan->product_layout)
            library->MatrixLayoutDestroy(plan->product_layout);
        if (plan->operand_layout)
            library->MatrixLayoutDestroy(plan->operand_layout);
        if (plan->operation)
            library->MatmulDescDestroy(plan->operation);
    }
    library->Destroy(library->handle);
    free(library);
}

/* fp8 and int8 need A transposed and B not. fp8's fast accumulation is off by default. */
muster_status cublaslt_plan(struct cublaslt *library, const struct gemm *gemm, muster_error *error)
{
    struct format_plan *plan = &library->plans[gemm->format];
    const int input = types[gemm->format].input, output = types[gemm->format].output;
    const int32_t transpose = LT_OP_T;
    const uint64_t workspace = CUBLASLT_WORKSPACE_BYTES;
    const uint32_t reductions = LT_REDUCTION_SCHEME_COMPUTE_TYPE;
    TRY(CALL(MatmulDescCreate, &plan->operation, types[gemm->format].compute, output));
    TRY(CALL(MatmulDescSetAttribute, plan->operation, LT_MATMUL_DESC_TRANSA, &transpose,
             sizeof transpose));
    TRY(CALL(MatrixLayoutCreate, &plan->operand_layout, input, gemm->depth, gemm->side,
             gemm->depth));
    TRY(CALL(MatrixLayoutCreate, &plan->product_layout, output, gemm->side, gemm->side,
             gemm->side));
    TRY(CALL(MatmulPreferenceCreate, &plan->preference));
    TRY(CALL(MatmulPreferenceSetAttribute, plan->preference, LT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
             &workspace, sizeof workspace));
    TRY(CALL(MatmulPreferenceSetAttribute, plan->preference, LT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
             &reductions, sizeof reductions));
    int found = 0;
    TRY(CALL(MatmulAlgoGetHeuristic, library->handle, plan->operation, plan->operand_layout,
             plan->operand_layout, plan->product_layout, plan->product_layout, plan->preference, 1,
             &plan->choice, &found));
    return found ? MUSTER_OK
                 : FAIL(error, MUSTER_UNSUPPORTED, "cublasLtMatmulAlgoGetHeuristic found nothing");
}

muster_status cublaslt_multiply(const struct cublaslt *library, const struct gemm *gemm,
                                uint32_t shift, void *workspace, void *stream, muster_error *error)
{
    const struct format_plan *plan = &library->plans[gemm->format];
    const uint64_t alpha = gemm_output_bits(gemm->format, 1), beta = 0; /* little-endian */
    return CALL(Matmul, library->handle, plan->operation, &alpha, gemm->operands[GEMM_A],
                plan->operand_layout, gemm_shifted_b(gemm, shift), plan->operand_layout, &beta,
                gemm->product, plan->product_layout, gemm->product, plan->product_layout,
                plan->choice.algo, workspace, CUBLASLT_WORKSPACE_BYTES, stream);
}
