"""The sizes of the measurements that run under PyTorch, which the job and the reports share."""
import math

KIB, MIB = 1 << 10, 1 << 20

BUFFERS = ("plain", "registered")

# Launches on a stream come first, since a library may launch otherwise once it has seen a graph.
LAUNCHES = ("stream", "graph")
BETWEEN_SIZES = [16 * KIB * 4**power for power in range(5)]
GRAPH_OPERATIONS, REPLAYS = 40, 5

OVERLAP_COLLECTIVES = ("all_gather", "reduce_scatter")
OVERLAP_SIZE = 256 * MIB

PARALLELISMS = ("ddp", "fsdp")

# PyTorch's kernels, and the threads in each of their blocks.
SYMMETRIC_KERNELS = {"one-shot": 512, "two-shot": 1024}


def symmetric_blocks(kernel: str, size: int, ranks: int) -> int:
    """The blocks that PyTorch launches, by its CUDASymmetricMemoryOps.cu.

    A thread takes 16 bytes. The one-shot covers the buffer, and the two-shot covers one rank's
    shard. Neither launches more than 24 blocks.
    """
    covered = size if kernel == "one-shot" else size // ranks
    return min(24, math.ceil(covered / (16 * SYMMETRIC_KERNELS[kernel])))
