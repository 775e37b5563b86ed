"""The measurements of scripts/bench that run under PyTorch. mpirun starts it on one host:

    mpirun -np 8 env LD_PRELOAD=LIBRARY python3 torch_job.py muster|nccl|profiled PART...

`profiled` is NCCL with the profiler plug-in.
Rank 0 prints each figure as a line of JSON, once all ranks have checked the results behind it.
"""
import argparse
import ctypes
import faulthandler
import functools
import gc
import itertools
import json
import math
import os
import statistics
import sys
import time
import traceback
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable, Iterator

import torch
import torch.distributed as dist

sys.path[0] = str(Path(__file__).resolve().parents[2])
from dev.bench import workloads  # noqa: E402

RANK, RANKS = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
STARTED = time.monotonic()

# A rank that makes no progress for this long prints its stack and exits. Muster reports earlier.
STALL_SECONDS = 30

NCCL_WIN_COLL_SYMMETRIC = 1

# A cost of 1% is smaller than the spread of single runs.
PLUGIN_RUNS = 25

GEMM_WIDTH = 4096
WIDTH, LAYERS, HEADS, VOCABULARY, TOKENS = 2048, 6, 16, 8192, 512


def emit(**fields: object) -> None:
    if RANK == 0:
        os.write(1, f"{json.dumps(fields)}\n".encode())


def highest(value: float) -> float:
    """Of all ranks. It uses Gloo, so it does not depend on the library that is measured."""
    faulthandler.dump_traceback_later(STALL_SECONDS, exit=True)
    values = torch.tensor([value], dtype=torch.float64)
    dist.all_reduce(values, dist.ReduceOp.MAX)
    return float(values.item())


def require(holds: object, problem: str) -> None:
    if highest(not holds):
        raise RuntimeError(problem)


def time_us(work: Callable[[], object], count: int) -> float:
    """The time of one call on the slowest rank. Ranks start together, with an untimed call."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    instant = highest(time.monotonic()) + 0.002
    while time.monotonic() < instant:
        pass
    work()
    start.record()
    for _ in range(count):
        work()
    end.record()
    torch.cuda.synchronize()
    return highest(1000 * start.elapsed_time(end) / count)


def numbers(rank: int, count: int) -> Any:
    """Whole numbers below 7, so that bfloat16 holds their sums exactly. The period is prime."""
    period = torch.randint(7, (8191,), generator=torch.Generator().manual_seed(rank))
    return period.to("cuda", torch.bfloat16).repeat(count // len(period) + 1)[:count]


def total(count: int) -> Any:
    return sum(numbers(rank, count) for rank in range(RANKS))


class Job:
    def __init__(self, options: argparse.Namespace) -> None:
        self.library, self.runs, self.gemm_rows = options.library, options.runs, options.gemm_rows
        gpus = torch.cuda.device_count()
        torch.cuda.set_device(RANK % gpus)
        self.ranks_per_gpu = math.ceil(RANKS / gpus)
        self.sms = torch.cuda.get_device_properties(RANK % gpus).multi_processor_count
        # Ranks wait for each other, so all their blocks must fit on a shared GPU at once.
        self.share = 2**int(math.log2(self.sms / self.ranks_per_gpu)) if RANKS > gpus else 0
        self.nccl = ctypes.CDLL("libnccl.so.2")
        self.group = functools.cache(self.create_group)

    def call_nccl(self, name: str, *arguments: object) -> None:
        if result := getattr(self.nccl, name)(*arguments):
            raise RuntimeError(f"{name} returned {result}")

    def create_group(self, blocks: int, exactly: bool = False) -> Any:
        """A communicator that launches at most that many blocks; 0 leaves the library's default."""
        options = dist.ProcessGroupNCCL.Options()
        if blocks:
            options.config.max_ctas = blocks
        if exactly:
            options.config.min_ctas = blocks
        group = dist.new_group(backend="nccl", pg_options=options)
        one = torch.ones(1, device="cuda")
        dist.all_reduce(one, group=group)
        require(one.item() == RANKS, "the first all_reduce is wrong")

        # NCCL has a flight record only with the plug-in.
        maps = Path("/proc/self/maps").read_text()
        require((".flight\n" in maps) == (self.library != "nccl")
                and (self.library == "muster" or "libmuster-nccl" not in maps),
                f"the library in use is not {self.library}; check LD_PRELOAD")
        version = ctypes.c_int()
        self.call_nccl("ncclGetVersion", ctypes.byref(version))
        emit(note="pytorch", text=f"{torch.__version__} on {self.library}, "
             f"whose ncclGetVersion is {version.value}")
        return group

    def allocate(self, group: Any, buffers: str, size: int) -> Any:
        """A registered buffer gets the calls that register_mem_pool(symm=True) makes.

        They are made directly, because PyTorch offers ncclMemAlloc only on a GPU with multicast,
        and does not say whether NCCL made the window.
        """
        if buffers == "plain":
            return torch.empty(size // 2, dtype=torch.bfloat16, device="cuda")
        memory, window = ctypes.c_void_p(), ctypes.c_void_p()
        comm = ctypes.c_void_p(group._get_backend(torch.device("cuda"))._comm_ptr())
        torch.cuda.synchronize()
        self.call_nccl("ncclMemAlloc", ctypes.byref(memory), ctypes.c_size_t(size))
        self.call_nccl("ncclCommWindowRegister", comm, memory, ctypes.c_size_t(size),
                       ctypes.byref(window), NCCL_WIN_COLL_SYMMETRIC)
        require(window.value, "the library declined to register a window")
        array = SimpleNamespace(__cuda_array_interface__={
            "shape": (size,), "typestr": "|u1", "data": (memory.value, False), "version": 2})
        tensor = torch.as_tensor(array, device="cuda").view(torch.bfloat16)
        require(tensor.data_ptr() == memory.value, "PyTorch copied the registered buffer")
        return tensor

    def record(self, measurement: str, values: list[float], **key: object) -> None:
        emit(measurement=measurement, **key, ranks=RANKS,
             values=[round(value, 3) for value in values])


# ---- Between kernels

def time_between(job: Job, launch: str, data: Any, result: Any, reduce: Callable[[], object],
                 **key: object) -> None:
    """`reduce` sums `data` into `result`. Successive inputs differ, so a stale one shows."""
    source, operations = numbers(RANK, len(data)), workloads.GRAPH_OPERATIONS

    def enqueue(after_kernel: Callable[[], object]) -> None:
        for index in range(operations):
            torch.mul(source, 1 + index % 2, out=data)
            after_kernel()

    def prepare(after_kernel: Callable[[], object]) -> Any:
        if launch == "stream":
            return partial(enqueue, after_kernel)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            enqueue(after_kernel)
        return graph.replay

    alone, both, wanted = prepare(lambda: None), prepare(reduce), 2 * total(len(data))
    kernel = statistics.median(time_us(alone, workloads.REPLAYS) for _ in range(3))
    values = []
    for _ in range(job.runs):
        result.fill_(-1)
        values.append((time_us(both, workloads.REPLAYS) - kernel) / operations)
        require(torch.equal(result, wanted), f"a sum is wrong: {launch}, {data.nbytes} B, {key}")
    job.record("between_us", values, launch=launch, size=data.nbytes, **key,
               in_place=result is data)


def symmetric_cases(job: Job) -> list[tuple[str, int, int]]:
    """Kernel, size and blocks. A kernel hangs unless the blocks of all ranks fit on the GPU."""
    cases = []
    for kernel, size in itertools.product(workloads.SYMMETRIC_KERNELS, workloads.BETWEEN_SIZES):
        blocks = workloads.symmetric_blocks(kernel, size, RANKS)
        # They use up to 64 registers for a thread, so an SM holds 1024 of their threads.
        if blocks * workloads.SYMMETRIC_KERNELS[kernel] * job.ranks_per_gpu <= 1024 * job.sms:
            cases.append((kernel, size, blocks))
        else:
            emit(note="does not fit", text=f"{kernel}, {RANKS} ranks, {size} bytes")
    return cases


def between_kernels(job: Job) -> None:
    cases = [(buffers, size, 0) for buffers in workloads.BUFFERS
             for size in workloads.BETWEEN_SIZES]
    if job.library == "muster":
        cases += sorted({("registered", size, blocks) for _, size, blocks in symmetric_cases(job)})
    allocate = functools.cache(job.allocate)
    for launch, (buffers, size, blocks) in itertools.product(workloads.LAUNCHES, cases):
        if blocks > job.share > 0:
            emit(note="fewer blocks", text=f"with {RANKS} ranks, Muster has room for {job.share} "
                 f"where PyTorch launches {blocks}")
        group = job.group(min(filter(None, (blocks, job.share)), default=0))
        data = allocate(group, buffers, workloads.BETWEEN_SIZES[-1])[:size // 2]
        time_between(job, launch, data, data, partial(dist.all_reduce, data, group=group),
                     configuration=f"{job.library}-pytorch", buffers=buffers, blocks=blocks)


def symmetric_memory(job: Job) -> None:
    import torch.distributed._symmetric_memory as symm_mem

    name, ops = dist.group.WORLD.group_name, torch.ops.symm_mem
    whole = symm_mem.empty(workloads.BETWEEN_SIZES[-1] // 2, dtype=torch.bfloat16,
                           device=torch.device("cuda", torch.cuda.current_device()))
    symm_mem.rendezvous(whole, name)
    for launch, (kernel, size, blocks) in itertools.product(workloads.LAUNCHES,
                                                            symmetric_cases(job)):
        data = whole[:size // 2]
        if kernel == "one-shot":
            result = torch.empty_like(data)
            reduce = partial(ops.one_shot_all_reduce_out, data, "sum", name, result)
        else:
            result, reduce = data, partial(ops.two_shot_all_reduce_, data, "sum", name)
        time_between(job, launch, data, result, reduce, configuration=f"pytorch-{kernel}",
                     buffers="registered", blocks=blocks)


# ---- Overlap

def make_gemm(rows: int) -> tuple[Callable[[], object], Any]:
    left, right = ((numbers(RANK, count * GEMM_WIDTH) - 3).view(count, GEMM_WIDTH)
                   for count in (rows, GEMM_WIDTH))
    product = left @ right
    return partial(torch.mm, left, right, out=product), product


def choose_gemm_rows(job: Job, collective_us: float) -> int:
    """Those that were given, or else as many as make the GEMM as long as the collective."""
    if job.gemm_rows:
        return int(job.gemm_rows.pop(0))
    scale = collective_us / time_us(make_gemm(GEMM_WIDTH)[0], 4)
    rows = min(256 * math.ceil(GEMM_WIDTH * scale / 256), 16 * GEMM_WIDTH)
    emit(gemm_rows=rows)
    return rows


def time_overlap(job: Job, start: Callable[[], Any], output: Any, wanted: Any,
                 **key: object) -> None:
    """`start` puts the collective on the communicator's own stream."""
    def both() -> None:
        work = start()
        gemm()
        work.wait()

    collective = [time_us(lambda: start().wait(), 3) for _ in range(job.runs)]
    rows = choose_gemm_rows(job, statistics.median(collective))
    gemm, product = make_gemm(rows)
    alone, wanted_product = [time_us(gemm, 3) for _ in range(job.runs)], product.clone()
    together = []
    for _ in range(job.runs):
        output.fill_(-1)
        product.zero_()
        together.append(time_us(both, 6))
        require(torch.equal(output, wanted), f"the collective's result is wrong: {key}")
        require(torch.equal(product, wanted_product), f"the GEMM's result is wrong: {key}")
    emit(note="gemm", text=f"{RANKS} ranks, {key['benchmark']}, {key['buffers']}: "
         f"{rows} x {GEMM_WIDTH} x {GEMM_WIDTH}")
    for name, values in ("collective", collective), ("gemm", alone), ("overlap", together):
        job.record(f"{name}_us", values, **key)


def overlap(job: Job) -> None:
    # The collectives leave at least three quarters of an H100 to the GEMMs.
    blocks = min(16, 32 // job.ranks_per_gpu)
    group, size = job.group(blocks, True), workloads.OVERLAP_SIZE
    count = size // 2
    for buffers in workloads.BUFFERS:
        whole, shard = job.allocate(group, buffers, size + size // RANKS).split(count)
        key = {"configuration": job.library, "buffers": buffers, "blocks": blocks}
        shard.copy_(numbers(RANK, len(shard)))
        time_overlap(job, partial(dist.all_gather_into_tensor, whole, shard, group, async_op=True),
                     whole, torch.cat([numbers(rank, len(shard)) for rank in range(RANKS)]),
                     benchmark="all_gather", **key)
        whole.copy_(numbers(RANK, count))
        time_overlap(job, partial(dist.reduce_scatter_tensor, shard, whole, group=group,
                                  async_op=True),
                     shard, total(count).chunk(RANKS)[RANK], benchmark="reduce_scatter", **key)


# ---- Training

def make_model() -> Any:
    """The same transformer on every rank."""
    torch.manual_seed(0)
    place = {"device": "cuda", "dtype": torch.bfloat16}
    layers = [torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0.0,
                                               activation="gelu", batch_first=True,
                                               norm_first=True, bias=False, **place)
              for _ in range(LAYERS)]
    return torch.nn.Sequential(torch.nn.Embedding(VOCABULARY, WIDTH, **place), *layers,
                               torch.nn.LayerNorm(WIDTH, **place),
                               torch.nn.Linear(WIDTH, VOCABULARY, bias=False, **place))


def backward(model: Any, batch: Any) -> Any:
    """Each sequence of the batch has a row of tokens and a row of labels."""
    model.zero_grad()
    logits = model(batch[:, 0]).flatten(0, 1).float()
    loss = torch.nn.functional.cross_entropy(logits, batch[:, 1].flatten())
    loss.backward()
    return loss.detach()


def distribute(model: Any, parallelism: str, group: Any) -> Any:
    if parallelism == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model, process_group=group,
                                                         gradient_as_bucket_view=True)
    from torch.distributed.fsdp import fully_shard

    mesh = dist.DeviceMesh.from_group(group, "cuda")
    for layer in list(model)[1:1 + LAYERS]:
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def check_gradients(model: Any, parallelism: str, gradients: list[Any]) -> None:
    """Rounding makes an error of about 1%. One of eight ranks left out makes about 35%."""
    errors = []
    for parameter, wanted in zip(model.parameters(), gradients):
        found = parameter.grad
        if parallelism == "fsdp":
            found, wanted = found.to_local(), wanted.chunk(RANKS)[RANK]
        errors.append((found - wanted).float().norm() / wanted.float().norm())
    error = torch.stack(errors).max().item()
    require(error < 0.1, f"{parallelism} has wrong gradients: the relative error here is {error}")


def train(job: Job, parallelism: str, batches: Any, runs: int) -> list[float]:
    """Returns the time of a step in each run, in ms."""
    model, batch = make_model(), batches[RANK:RANK + 1]
    emit(note="model", text=f"a transformer of {LAYERS} layers of width {WIDTH}, with "
         f"{sum(each.numel() for each in model.parameters()) / 1e6:.0f} million parameters in "
         f"bfloat16; AdamW; {TOKENS} tokens for each rank")
    # Each rank first works out the gradients of all ranks' batches, without communication.
    backward(model, batches)
    gradients = [parameter.grad for parameter in model.parameters()]
    model.zero_grad()
    torch.cuda.empty_cache()
    model = distribute(model, parallelism, job.group(job.share))
    # DDP arranges its buckets anew after the first pass.
    for _ in range(2):
        losses = [backward(model, batch)]
        check_gradients(model, parallelism, gradients)
    del gradients
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def step() -> None:
        losses.append(backward(model, batch))
        optimizer.step()

    step()
    values = [time_us(step, 4) / 1000 for _ in range(runs)]
    first, last = losses[0].item(), losses[-1].item()
    require(last < 0.99 * first, f"the loss of {parallelism} went from {first} to {last}")
    if parallelism == "ddp":
        checksum = sum(each.detach().view(torch.int16).sum().item() for each in model.parameters())
        require(highest(checksum) == checksum, "the replicas of DDP differ")
    emit(note="loss", text=f"{RANKS} ranks, {parallelism}, {job.library}: from {first:.3f} to "
         f"{last:.3f} in {len(losses) - 1} steps")
    return values


def train_each(job: Job, runs: int) -> Iterator[tuple[dict[str, str], list[float]]]:
    # cuDNN would take seconds to compile its attention.
    torch.backends.cuda.enable_cudnn_sdp(False)
    batches = torch.randint(VOCABULARY, (RANKS, 2, TOKENS),
                            generator=torch.Generator().manual_seed(0)).to("cuda")
    for parallelism in workloads.PARALLELISMS:
        yield ({"benchmark": parallelism, "configuration": job.library},
               train(job, parallelism, batches, runs))
        gc.collect()


def training(job: Job) -> None:
    for key, values in train_each(job, job.runs):
        job.record("step_ms", values, **key)


def profiler(job: Job) -> None:
    for key, values in train_each(job, max(job.runs, PLUGIN_RUNS)):
        job.record("plugin_step_ms", values, **key)
        # The standard error of a median.
        job.record("plugin_error_ms",
                   [statistics.stdev(values) * math.sqrt(math.pi / 2 / len(values))], **key)


# ---- The job

PARTS = {"between-kernels": between_kernels, "overlap": overlap, "training": training,
         "profiler": profiler}


def set_environment(folder: str) -> None:
    # These would override each communicator's own number of blocks.
    for bound, unit in itertools.product(("MIN", "MAX"), ("CTAS", "NCHANNELS")):
        os.environ.pop(f"NCCL_{bound}_{unit}", None)
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TORCH_NCCL_USE_COMM_NONBLOCKING="0",
                      NCCL_MULTI_RANK_GPU_ENABLE="1", TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES="1",
                      MUSTER_RECORD_DIR=folder, MUSTER_TIMEOUT=str(STALL_SECONDS // 2))
    os.environ.setdefault("NCCL_DEBUG", "WARN")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["muster", "nccl", "profiled"])
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--plugin", default="none", help="for NCCL_PROFILER_PLUGIN")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--gemm-rows", type=int, nargs="*", help="for each case of overlap")
    options = parser.parse_args()

    # mpirun makes this folder for the job, and removes it.
    folder = os.environ["PMIX_SERVER_TMPDIR"]
    set_environment(folder)
    if "profiler" in options.parts:
        os.environ.update(NCCL_PROFILER_PLUGIN=options.plugin, NCCL_ALLGATHERV_ENABLE="0")
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=RANK, world_size=RANKS)
    job = Job(options)
    parts = [part for name, part in PARTS.items() if name in options.parts]
    if options.library == "nccl" and between_kernels in parts:
        parts.append(symmetric_memory)
    for part in parts:
        if RANK == 0:
            print(f"{part.__name__} starts at {time.monotonic() - STARTED:.1f} s", flush=True)
        part(job)
        torch.cuda.empty_cache()
    torch.cuda.synchronize()
    highest(0)


if __name__ == "__main__":
    # An orderly exit takes seconds, and after a failure it would wait for the other ranks.
    try:
        main()
    except Exception:
        os.write(2, f"rank {RANK}: {traceback.format_exc()}".encode())
        os._exit(1)
    os._exit(0)
