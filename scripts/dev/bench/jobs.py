"""Runs the benchmark programs under mpirun, and reads and checks the JSON that they write."""
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple, Optional

from dev.command import SCRIPTS, RunError, complain
from dev.summary import Samples

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# How long a program may take to end after SIGTERM. mpirun takes two seconds.
GRACE_SECONDS = 3


class JobError(RunError):
    def __init__(self, reason: str, what: str) -> None:
        super().__init__(f"FAILED, {reason}: {what}")
        self.reason = reason


class TimeLimitError(JobError):
    """The program was ended at its time limit."""


@dataclass
class Setup:
    """The options of the script, and the machine."""

    programs: Path
    gpus: int  # 0 in host memory
    over_tcp: bool
    benchmarks: list[str]
    datatypes: list[str]
    launches: list[str]
    rank_counts: list[int]
    runs: int
    iterations: Optional[int]
    factor: int
    timeout: int
    burn_seconds: int = 0

    @property
    def device(self) -> str:
        return "gpu" if self.gpus else "cpu"


class Sweep(NamedTuple):
    benchmark: str
    sizes: list[int]
    options: list[str]  # all but -b, -e and -J


@dataclass
class Launcher:
    """Starts the jobs of one configuration."""

    name: str
    ranks: int
    command: list[str]  # env and mpirun
    options: list[str] = field(default_factory=list)  # for every sweep
    started: float = 0  # the Unix time of the last start
    output: str = ""  # of the last job

    def run(self, program: Path, sweeps: list[Sweep], seconds: float,
            keep: Optional[Path] = None) -> list[Any]:
        """Returns each sweep's results, once they are checked. Only perf_series takes several.

        The folder `keep` gets the results and the log, even if the job fails.
        """
        what = f"{program.name} with {self.ranks} ranks, {self.name}"
        with tempfile.TemporaryDirectory() as scratch:
            files = [Path(keep or scratch, f"{index:02}-{sweep.benchmark}.json")
                     for index, sweep in enumerate(sweeps)]
            words: list[str] = []
            for sweep, file in zip(sweeps, files):
                words += ["--", sweep.benchmark, *self.options, "-b", str(sweep.sizes[0]),
                          "-e", str(sweep.sizes[-1]), *sweep.options, "-J", str(file)]
            words = words[1:] if program.name == "perf_series" else words[2:]
            self.started = time.time()
            self.output = run_program([*self.command, str(program), *words], seconds, what, keep)
            try:
                results = [json.loads(file.read_bytes()) for file in files]
            except (OSError, ValueError) as error:
                raise JobError(f"it left no results ({error})", what)
        for sweep, result in zip(sweeps, results):
            if flaw := find_flaw(result, self.ranks, sweep.sizes):
                raise JobError(flaw, f"{what}, in {sweep.benchmark}")
        return results

    def run_library(self, library: str, program: Path, sweeps: list[Sweep],
                    seconds: float) -> list[Any]:
        """Also requires that muster, nccl or libmuster-nccl did the work, on the buffers of -R."""
        results = self.run(program, sweeps, seconds)
        config = results[0]["muster"]["config"]
        found = config["engine"]
        if found == "nccl" and config["engine_version"].endswith("+libmuster-nccl"):
            found = "libmuster-nccl"
        if found != library:
            raise JobError(f"it ran on {found}, and not on {library}", self.name)
        if "declined to register" in self.output:
            raise JobError("NCCL declined to register the buffers", self.name)
        return results


def end_session(leader: "subprocess.Popen[bytes]") -> None:
    """Ranks outlive an mpirun that was killed. A rank that is stuck in a driver is not awaited."""
    try:
        leader.terminate()
        deadline = time.monotonic() + GRACE_SECONDS
        with suppress(ProcessLookupError):  # The leader's process group has ended.
            while time.monotonic() < deadline:
                leader.poll()
                os.killpg(leader.pid, 0)
                time.sleep(0.02)
    finally:
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            with suppress(OSError):
                if os.getsid(pid) == leader.pid:
                    os.kill(pid, signal.SIGKILL)


def run_program(command: list[str], seconds: float, what: str, keep: Optional[Path] = None) -> str:
    """Returns its output, which also goes to log.txt in the folder `keep`."""
    # A process that outlives the time limit would hold a pipe open.
    with ((keep / "log.txt").open("w+", errors="replace") if keep
          else tempfile.TemporaryFile("w+", errors="replace")) as log:
        # `timeout` also ends the command if this script is killed.
        process = subprocess.Popen(
            ["timeout", "--foreground", "--kill-after=10", f"{seconds + GRACE_SECONDS}", *command],
            stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            end_session(process)
        log.seek(0)
        if status == 0:
            return log.read()
        if not keep:
            sys.stderr.writelines(log.readlines()[-100:])
    if status is None:
        raise TimeLimitError(f"it took more than {seconds:.0f} s", what)
    raise JobError(f"it exited with status {status}", what)


def rows_by_size(result: Any, sizes: list[int]) -> Iterator[tuple[int, Any]]:
    """Each row with the size asked for. The rows repeat for each type, operator and cycle."""
    return ((sizes[index % len(sizes)], row) for index, row in enumerate(result["results"]))


def find_flaw(result: Any, ranks: int, sizes: list[int]) -> Optional[str]:
    rows = result["results"]
    if result["muster"]["config"]["ranks"] != ranks:
        return f"it had {result['muster']['config']['ranks']} ranks; build with MPI=1"
    for size, row in rows_by_size(result, sizes):
        # A shard is rounded down to 16 bytes, and in alltoallv once more.
        if not size - 32 * ranks < row["size"] <= size:
            return f"it has no row for {size} bytes"
    if not rows or len(rows) % len(sizes):
        return f"it has no row for {sizes[len(rows) % len(sizes)]} bytes"
    if result["muster"]["status"] != "passed" or any(
            row["out_of_place"]["nwrong"] != 0 or row["in_place"]["nwrong"] for row in rows):
        return "its results were wrong or not checked"
    return None


def note_once(samples: Samples, name: str, text: str) -> None:
    if (name, text) not in samples.notes:
        samples.note(name, text)


def note_version(samples: Samples, result: Any) -> None:
    muster = result["muster"]
    text = f"version {muster['version']} engine={muster['config']['engine']}"
    if muster["config"]["engine"] != "muster":
        text += f" library={muster['config']['engine_version']}"
    note_once(samples, "muster", text)


@contextmanager
def mps_if_shared(ranks: int, gpus: int) -> Iterator[None]:
    """One MPS daemon serves all jobs within. It ends with this process at the latest."""
    if not 0 < gpus < ranks:
        yield
        return
    command = [str(SCRIPTS / "with-mps"), "sh", "-c", 'echo "$CUDA_MPS_PIPE_DIRECTORY"; exec cat']
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          text=True) as daemon:
        folder = daemon.stdout.readline().strip() if daemon.stdout else ""
        if not folder:
            raise RunError(f"{ranks} ranks share {gpus} GPUs, which needs MPS")
        before = dict(os.environ)
        os.environ.update(CUDA_MPS_PIPE_DIRECTORY=folder, CUDA_MPS_LOG_DIRECTORY=folder)
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)


def run_each(jobs: list[Callable[[], None]], ranks: int, gpus: int, samples: Samples) -> None:
    """A job that fails becomes a note named `failed`, and the other jobs still run."""
    waiting = list(jobs)
    while waiting:
        try:
            # An MPS server may refuse new clients after one was killed, so a failure ends it.
            with mps_if_shared(ranks, gpus):
                while waiting:
                    waiting.pop(0)()
        except JobError as error:
            complain(error)
            samples.note("failed", str(error).removeprefix("FAILED, "))
