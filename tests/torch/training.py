"""Trains one small model by DDP and by FSDP. Rank 0 prints a line for each:

    trained KIND FIRST_LOSS LAST_LOSS MEDIAN_STEP_MS
"""
import statistics
import time

import torch
import torch.distributed as dist
from job import join
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

WIDTH, LAYERS, BATCH, STEPS, WARM_UP = 2048, 4, 64, 60, 10
device = join()


def shard(model):
    for layer in model:
        fully_shard(layer)
    return fully_shard(model)


def train(kind, spread):
    torch.manual_seed(0)
    layers = [torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh())
              for _ in range(LAYERS)]
    model = spread(torch.nn.Sequential(*layers).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=5, momentum=0.5)
    torch.manual_seed(1 + dist.get_rank())
    inputs = torch.randn(BATCH, WIDTH).to(device)
    targets = inputs.roll(1, 1).tanh() / 2
    losses, times = [], []
    for _ in range(STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        times.append(time.perf_counter() - start)
    if dist.get_rank() == 0:
        step_ms = 1000 * statistics.median(times[WARM_UP:])
        print(f"trained {kind} {losses[0]:.9g} {losses[-1]:.9g} {step_ms:.3f}", flush=True)


train("ddp", DistributedDataParallel)
train("fsdp", shard)
dist.destroy_process_group()
