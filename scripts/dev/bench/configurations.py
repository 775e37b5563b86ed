"""The configurations that take turns on each kind of machine, and the sizes that they sweep."""
import math
from typing import Iterator, NamedTuple

from dev.bench.jobs import GIB, KIB, MIB, Launcher, Setup, Sweep
from dev.command import cores

SOCKETS = "NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1"
MPI_SOCKETS = "OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self OMPI_MCA_btl_tcp_if_include=lo"

# By the device, and whether links use TCP: the last size of each sweep, and its timed iterations.
SWEEPS = {
    ("gpu", False): [(2 * MIB, 100), (128 * MIB, 20), (GIB, 4)],
    ("gpu", True): [(MIB, 200), (256 * MIB, 5)],
    ("cpu", False): [(32 * KIB, 5000), (4 * MIB, 200), (256 * MIB, 5)],
    ("cpu", True): [(32 * KIB, 2000), (4 * MIB, 200), (256 * MIB, 5)],
}


def list_configurations(setup: Setup, ranks_per_gpu: int) -> list[tuple[str, str, str]]:
    """The name, variables and options of each."""
    if setup.over_tcp:
        # Registering buffers changes nothing over TCP, so each engine runs in its default mode.
        return [("muster-tcp", SOCKETS, "--engine muster"),
                ("peer-tcp", f"{SOCKETS} NCCL_MULTI_RANK_GPU_ENABLE=1", "--engine nccl")
                if setup.gpus else ("peer-tcp", MPI_SOCKETS, "--engine mpi")]
    registered = ("muster-registered", "", "--engine muster -R 1")
    plain = ("muster-plain", "", "--engine muster -R 0")
    if not setup.gpus:
        return [registered, ("mpi", "", "--engine mpi"), plain]
    # Ranks wait for each other, so all their blocks must fit on the GPU at once.
    blocks = next((n for n in (64, 32, 16, 8, 4, 2) if n * ranks_per_gpu <= 128), 1)
    shared = f"NCCL_MULTI_RANK_GPU_ENABLE=1 NCCL_MAX_CTAS={blocks}" if ranks_per_gpu > 1 else ""
    nccl = [("nccl-registered", shared, "--engine nccl -R 2"),
            ("nccl-plain", shared, "--engine nccl -R 0")]
    # By default NCCL takes less than its half of the GPU. Which is faster depends on the size.
    wide = [(f"{name}-wide", f"{variables} NCCL_MIN_CTAS=64", options)
            for name, variables, options in nccl if ranks_per_gpu == 2]
    return [registered, nccl[0], plain, nccl[1], *wide]


def list_launchers(setup: Setup, ranks: int) -> list[Launcher]:
    ranks_per_gpu = math.ceil(ranks / setup.gpus) if setup.gpus else 0
    mpirun = ["mpirun", "--oversubscribe"]
    if not setup.gpus:
        # With fewer slots than ranks, Open MPI yields while it waits, which would favour Muster.
        mpirun.append("--use-hwthread-cpus")
    # Unbound ranks may start on one core, and then the first row measures the scheduler.
    binding = "hwthread" if not setup.gpus and ranks <= cores() else "none"
    mpirun += ["--bind-to", binding, "-np", str(ranks)]
    if setup.gpus and setup.over_tcp:
        # NCCL ignores SOCKETS between ranks of one GPU, unless each is a host of its own.
        mpirun += ["sh", "-c", 'NCCL_HOSTID=host$OMPI_COMM_WORLD_RANK exec "$@"', "sh"]
    device = ["--device", setup.device] + ["--oversubscribe"] * (ranks_per_gpu > 1)
    return [Launcher(name, ranks, ["env", *variables.split(), *mpirun], device + options.split())
            for name, variables, options in list_configurations(setup, ranks_per_gpu)]


def with_variables(launcher: Launcher, name: str, variables: list[str]) -> Launcher:
    """These variables override those that the launcher has."""
    at = launcher.command.index("mpirun")
    return Launcher(name, launcher.ranks,
                    [*launcher.command[:at], *variables, *launcher.command[at:]], launcher.options)


class Forced(NamedTuple):
    buffers: str
    algorithm: str  # for NCCL_ALGO
    protocol: str  # for NCCL_PROTO


# The collectives whose method the engine chooses. gather and scatter choose as alltoall does.
CHOOSING = ["all_reduce", "all_gather", "reduce_scatter", "alltoall", "broadcast", "reduce"]

LAST_LL_SIZE = 4 * MIB  # LL is far behind long before that size


def list_forced(benchmark: str, ranks: int, nvlink: bool = False) -> Iterator[Forced]:
    """The settings that force each method. `nvlink` adds NVLS and LL128."""
    algorithms = ["one-shot"]
    if benchmark == "all_reduce":
        algorithms += ["two-shot", "single-ring", "tree"]
    elif benchmark not in ("alltoall", "gather", "scatter") and ranks > 2:
        algorithms.append("single-ring")  # between two ranks it is the one-shot
    if nvlink and benchmark in ("all_reduce", "all_gather", "reduce_scatter"):
        yield Forced("registered", "NVLS", "Simple")
        yield Forced("plain", "NVLS", "Simple")
    yield Forced("registered", "two-shot" if benchmark == "all_reduce" else "one-shot", "Simple")
    for algorithm in algorithms:
        for protocol in ["LL", "Simple"] + ["LL128"] * nvlink:
            yield Forced("plain", algorithm, protocol)


def make_sweep(setup: Setup, benchmark: str, sizes: list[int], iterations: int,
               options: str) -> Sweep:
    count = setup.iterations or iterations
    return Sweep(benchmark, sizes,
                 f"-f {setup.factor} -n {count} -w {math.ceil(count / 10)} -c 1 {options}".split())


def list_sweeps(setup: Setup, benchmark: str, datatype: str, launch: str) -> list[Sweep]:
    """Sizes are 8 times a power of the factor."""
    options = f"-d {datatype}" * (datatype != "float") + " -G 1" * (launch == "graph")
    sweeps, sizes = [], [8 * setup.factor**power for power in range(28)]
    for last, iterations in SWEEPS[setup.device, setup.over_tcp]:
        sweeps.append(make_sweep(setup, benchmark, [size for size in sizes if size <= last],
                                 iterations, options))
        sizes = [size for size in sizes if size > last]
    return sweeps


# The first sweep of a series gives the buffers their size, and its first row times the start.
FIRST_OF_SERIES = Sweep("all_reduce", [8, GIB], f"-f {GIB // 8} -n 1 -w 1".split())
