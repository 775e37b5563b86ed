"""Checks that PyTorch's collectives work: every rank adds its number, counted from 1.

    LD_PRELOAD=$PWD/build/libmuster-nccl.so torchrun --nproc_per_node=8 scripts/torch_check.py

Eight ranks each print 36.0, and the library that gave it. A wrong sum exits 1.
"""
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist


def library_in_use() -> str:
    """Only a communicator of Muster's has a flight record."""
    maps = Path("/proc/self/maps").read_text()
    if ".flight\n" in maps:
        return "Muster"
    return "an unknown library" if "libmuster-nccl" in maps else "NCCL"


def main() -> int:
    if "LOCAL_RANK" not in os.environ:
        print(f"torch_check.py: start it with torchrun\n\n{__doc__}", file=sys.stderr)
        return 2
    if not torch.cuda.is_available():
        print("torch_check.py: PyTorch finds no GPU", file=sys.stderr)
        return 3
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    rank, ranks = dist.get_rank(), dist.get_world_size()

    number = torch.tensor(rank + 1.0, device=device)
    dist.all_reduce(number)
    found, wanted = number.item(), ranks * (ranks + 1) / 2
    remark = "" if found == wanted else f"; WRONG, it must be {wanted}"
    sys.stdout.write(f"rank {rank} on {device}, through {library_in_use()}: {found}{remark}\n")
    dist.destroy_process_group()
    return int(found != wanted)


if __name__ == "__main__":
    sys.exit(main())
