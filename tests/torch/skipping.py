"""The last rank but one skips a collective, and goes on living."""
import time

import torch
import torch.distributed as dist
from job import join

data = torch.ones(1 << 20, device=join())
dist.all_reduce(data)
if dist.get_rank() != dist.get_world_size() - 2:
    dist.all_reduce(data, async_op=True).wait()
    torch.cuda.synchronize()
time.sleep(600)
