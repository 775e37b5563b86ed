/* The kernels for small exchanges. */
#include "kernels/cuda/one_shot.cuh"
#include "kernels/cuda/reduction_dispatch.cuh"

struct one_shot_kernels {
    template <typename Reduction>
    static const void *find()
    {
        return (const void *)one_shot_kernel<Reduction>;
    }
};

const void *kernel_for_one_shot(muster_type type, muster_op op)
{
    return kernel_for<one_shot_kernels>(type, op);
}
