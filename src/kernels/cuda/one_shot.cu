/* The kernels for small exchanges. */
#include "kernels/cuda/kernel_table.cuh"
#include "kernels/cuda/one_shot.cuh"

struct exchange_kernels {
    template <typename Reduction>
    static const void *find()
    {
        return (const void *)run_exchange<Reduction>;
    }
};

const void *kernel_for_exchange(muster_type type, muster_op op)
{
    return kernel_for<exchange_kernels>(type, op);
}
