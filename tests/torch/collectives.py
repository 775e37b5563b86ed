"""Every collective of torch.distributed, against values that each rank works out for itself.

usage: torchrun ... collectives.py eager|lazy, with an even number of ranks from 4 up
"""
import functools
import sys
import traceback

import torch
import torch.distributed as dist
from job import join

device = join(eager=sys.argv[1] == "eager")
rank, ranks = dist.get_rank(), dist.get_world_size()
everyone = range(ranks)
SIZES = (1, 1001, 1 << 21)


def numbers(of, count, dtype=torch.float32, below=7):
    """Small whole numbers, whose sums every type holds exactly."""
    return ((torch.arange(count, device=device) * (of + 2) + of) % below).to(dtype)


def total(count, dtype=torch.float32, among=everyone):
    return sum(numbers(r, count) for r in among).to(dtype)


def same(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def empty(count):
    return torch.full((count,), -1.0, device=device)


def all_reduce_of_every_type():
    for dtype in (torch.int8, torch.uint8, torch.int32, torch.int64, torch.float16,
                  torch.bfloat16, torch.float32, torch.float64):
        for count in SIZES:
            data = numbers(rank, count, dtype)
            dist.all_reduce(data)
            same(data, total(count, dtype))
    flags = torch.arange(ranks + 1, device=device) == rank
    dist.all_reduce(flags)
    same(flags, torch.arange(ranks + 1, device=device) < ranks)


def all_reduce_by_every_operator():
    ops = dist.ReduceOp
    for count in SIZES:
        inputs = [numbers(r, count, below=3) + 1 for r in everyone]
        factor = torch.tensor([rank + 1.0], device=device)
        for op, wanted in (
            (ops.PRODUCT, functools.reduce(torch.mul, inputs)),
            (ops.MIN, functools.reduce(torch.minimum, inputs)),
            (ops.MAX, functools.reduce(torch.maximum, inputs)),
            (ops.AVG, sum(inputs) / ranks),
            (dist._make_nccl_premul_sum(0.5), sum(inputs) / 2),
            (dist._make_nccl_premul_sum(factor), sum((r + 1) * inputs[r] for r in everyone)),
        ):
            data = inputs[rank].clone()
            dist.all_reduce(data, op)
            torch.testing.assert_close(data, wanted)


def rooted_collectives():
    for count, root in zip(SIZES, (0, 1, ranks - 1)):
        data = numbers(rank, count)
        dist.broadcast(data, root)
        same(data, numbers(root, count))
        data = numbers(rank, count)
        dist.reduce(data, root)
        same(data, total(count) if rank == root else numbers(rank, count))
        parts = [empty(count) for _ in everyone] if rank == root else None
        dist.gather(numbers(rank, count), parts, root)
        if parts:
            same(parts, [numbers(r, count) for r in everyone])
        dist.scatter(data, parts and parts[::-1], root)
        same(data, numbers(ranks - 1 - rank, count))


def gathers_and_reduce_scatters():
    for count in SIZES:
        whole = empty(count * ranks)
        dist.all_gather_into_tensor(whole, numbers(rank, count))
        same(whole, torch.cat([numbers(r, count) for r in everyone]))
        share = empty(count)
        dist.reduce_scatter_tensor(share, numbers(rank, count * ranks))
        same(share, total(count * ranks).chunk(ranks)[rank])
        for step in (0, 3):
            parts = [empty(count + step * r) for r in everyone]
            dist.all_gather(parts, numbers(rank, count + step * rank))
            same(parts, [numbers(r, count + step * r) for r in everyone])
            share = empty(count + step * rank)
            dist.reduce_scatter(share, [numbers(rank, count + step * r) for r in everyone])
            same(share, total(count + step * rank))


def all_to_alls():
    for count in SIZES:
        whole = empty(count * ranks)
        dist.all_to_all_single(whole, numbers(rank, count * ranks))
        same(whole, torch.cat([numbers(r, count * ranks).chunk(ranks)[rank] for r in everyone]))
        sends = [(rank + 2 * r) % 3 * count for r in everyone]
        receives = [(r + 2 * rank) % 3 * count for r in everyone]
        given = [numbers(rank + r, sends[r]) for r in everyone]
        wanted = [numbers(rank + r, receives[r]) for r in everyone]
        whole = empty(sum(receives))
        dist.all_to_all_single(whole, torch.cat(given), receives, sends)
        same(whole, torch.cat(wanted))
        parts = [empty(size) for size in receives]
        dist.all_to_all(parts, given)
        same(parts, wanted)


def objects_and_barriers():
    found = [None] * ranks
    dist.all_gather_object(found, {"rank": rank})
    assert found == [{"rank": r} for r in everyone]
    words = ["one", rank]
    dist.broadcast_object_list(words, 1)
    assert words == ["one", 1]
    dist.barrier(device_ids=[device.index])


def sends_and_receives():
    for count in SIZES:
        left, right = (rank - 1) % ranks, (rank + 1) % ranks
        found = [empty(count), empty(count)]
        mine = numbers(rank, count)
        batch = [dist.P2POp(dist.isend, mine, left), dist.P2POp(dist.isend, mine, right),
                 dist.P2POp(dist.irecv, found[0], left), dist.P2POp(dist.irecv, found[1], right)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        same(found, [numbers(left, count), numbers(right, count)])
        (dist.recv if rank % 2 else dist.send)(mine, rank ^ 1)
        same(mine, numbers(rank & ~1, count))


def calls_on_several_streams_and_coalesced():
    data = [numbers(rank, SIZES[i % 3]) for i in range(12)]
    works = [dist.all_reduce(part, async_op=i % 2 == 0) for i, part in enumerate(data)]
    for work in works[::2]:
        work.wait()
    same(data, [total(len(part)) for part in data])
    data = [numbers(rank, count) for count in SIZES]
    with dist._coalescing_manager(device=device):
        for part in data:
            dist.all_reduce(part)
    same(data, [total(count) for count in SIZES])


def subgroups_at_the_same_time():
    half = ranks // 2
    layouts = [everyone[0::2], everyone[1::2], everyone[:half], everyone[half:]]
    groups = [(members, dist.new_group(list(members))) for members in layouts]
    mine = [(members, group) for members, group in groups if rank in members]
    for count in SIZES:
        data = [numbers(rank, count) for _ in mine]
        works = [dist.all_reduce(part, group=group, async_op=True)
                 for part, (_, group) in zip(data, mine)]
        for work in works:
            work.wait()
        same(data, [total(count, among=members) for members, _ in mine])
    for _, group in mine:
        dist.destroy_process_group(group)


def a_captured_graph():
    data = [empty(count) for count in SIZES]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for part in data:
            dist.all_reduce(part, async_op=True).wait()
            dist.all_reduce(part)
    for replay in range(3):
        for part in data:
            part.copy_(numbers(rank, len(part)) + replay)
        graph.replay()
        same(data, [(total(count) + replay * ranks) * ranks for count in SIZES])


def random_floats_give_the_same_bits_on_every_rank():
    for dtype, bits in ((torch.float32, torch.int32), (torch.bfloat16, torch.int16)):
        for count in SIZES:
            inputs = [torch.randn(count, generator=torch.Generator(device).manual_seed(r),
                                  device=device).to(dtype) for r in everyone]
            data = inputs[rank].clone()
            dist.all_reduce(data)
            results = [torch.empty_like(data) for _ in everyone]
            dist.all_gather(results, data)
            same([result.view(bits) for result in results], [data.view(bits)] * ranks)
            error = (data.double() - sum(part.double() for part in inputs)).abs().max()
            assert error <= 4 * ranks * torch.finfo(dtype).eps


def a_registered_pool():
    backend = dist.group.WORLD._get_backend(device)
    # PyTorch offers ncclMemAlloc only on a GPU that has multicast.
    pool = torch.cuda.MemPool(backend.mem_allocator if backend.supports_tensor_alloc(device)
                              else None)
    with torch.cuda.use_mem_pool(pool):
        data = torch.empty(SIZES[-1], device=device)
    for symmetric in (False, True):
        backend.register_mem_pool(pool, symm=symmetric)
        data.copy_(numbers(rank, len(data)))
        dist.all_reduce(data)
        same(data, total(len(data)))
        backend.deregister_mem_pool(pool)
    del data


failures = 0
for check in (all_reduce_of_every_type, all_reduce_by_every_operator, rooted_collectives,
              gathers_and_reduce_scatters, all_to_alls, objects_and_barriers, sends_and_receives,
              calls_on_several_streams_and_coalesced, subgroups_at_the_same_time,
              random_floats_give_the_same_bits_on_every_rank, a_captured_graph,
              a_registered_pool):
    try:
        check()
    except (AssertionError, RuntimeError):
        failures += 1
        print(f"WRONG on rank {rank}: {traceback.format_exc()}", flush=True)

# A lazy job also shows that a program may exit without this.
if sys.argv[1] == "eager":
    dist.destroy_process_group()
sys.exit(failures)
