/* GEMMs through cuBLASLt, which is loaded at run time. Each GPU needs its own `struct cublaslt`. */
#ifndef MUSTER_TOOLS_BURN_CUBLASLT_H
#define MUSTER_TOOLS_BURN_CUBLASLT_H

#include "muster.h"
#include "tools/burn/gemm.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What NVIDIA recommends for Hopper and Blackwell. */
#define CUBLASLT_WORKSPACE_BYTES (32 * MIB)

struct cublaslt;

/* Removes the variables that would move a format to other units. Call it before threads start. */
void cublaslt_clear_environment(void);

/* After a failure, `library` is NULL. */
muster_status cublaslt_open(struct cublaslt **library, muster_error *error);
void cublaslt_close(struct cublaslt *library);

/* Call it once for each format. It and the next give MUSTER_UNSUPPORTED if the library refuses. */
muster_status cublaslt_plan(struct cublaslt *library, const struct gemm *gemm, muster_error *error);
muster_status cublaslt_multiply(const struct cublaslt *library, const struct gemm *gemm,
                                uint32_t shift, void *workspace, void *stream, muster_error *error);

#ifdef __cplusplus
}
#endif

#endif
