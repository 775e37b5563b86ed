"""Joining the job that torchrun has started."""
import os

import torch
import torch.distributed as dist


def join(eager=True):
    """Eager groups are split from the first; lazy ones each start from an id, on first use."""
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device if eager else None)
    return device
