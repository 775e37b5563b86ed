/* For tests that need a GPU. */
#ifndef MUSTER_TESTS_SUPPORT_GPU_H
#define MUSTER_TESTS_SUPPORT_GPU_H

/*
 * Skips the test, visibly, where there is no GPU. Otherwise it prepares the process for several
 * ranks on GPU 0, so call it before anything else that touches CUDA.
 */
void require_gpu(void);

#endif
