"""Makes seeded faults in PyTorch jobs on NCCL, while `muster analyze --watch` waits beside each.

    inject_nccl.py PROGRAMS FOLDER SEED FIRST FAULTS HEALTHY JOBS STALL_SECONDS

Run N has the folder FOLDER/N, for its records and logs. When it has ended, a line of JSON
describes it. Importing PyTorch takes longer than a job, so all ranks are forked from this process.
"""
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
import traceback
from functools import partial
from pathlib import Path
from typing import Any, Callable, Iterable, Optional

sys.path[0] = str(Path(__file__).resolve().parents[2])
from dev.campaign import nccl_job  # noqa: E402
from dev.campaign.nccl_job import CALLS, RANKS, Run  # noqa: E402

LINKS = ("memory", "sockets")

# The fault, the link, and whether the fault comes at a call in a sub-group.
FAULTS = [case for case in itertools.product(("kill", "stop", "skip", "mismatch", "link", "slow"),
                                             LINKS, (False, True))
          if case[:2] != ("link", "memory")]

RUN_SECONDS, ABORT_SECONDS = 60, 10


def plan_run(seed: int, number: int, healthy_index: Optional[int], stall_seconds: float) -> Run:
    """Consecutive runs go through all faults, in an order that the seed chooses."""
    choose = random.Random(f"{seed} {number}")
    step, timed = choose.randrange(4, 12), choose.randrange(4) > 0
    if healthy_index is not None:
        return Run(number, "healthy" if healthy_index else "checkpoint", LINKS[number % 2], timed,
                   -1, step, 0, 1.3 * stall_seconds)
    turn, place = divmod(number - 1, len(FAULTS))
    kind, link, in_group = random.Random(f"{seed} turn {turn}").sample(FAULTS, len(FAULTS))[place]
    call = choose.choice([index for index, each in enumerate(CALLS) if each[0] == in_group])
    # A straggler shows only in the times of kernels, and is late from the start.
    timed, step = (True, 1) if kind == "slow" else (timed, step)
    return Run(number, kind, link, timed, choose.randrange(RANKS), step, call, 0)


def fork(work: Callable[[], object], log: Path) -> int:
    pid = os.fork()
    if pid:
        return pid
    status = 1
    try:
        for stream in 1, 2:
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
        work()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


class Ranks:
    def __init__(self, run: Run, folder: Path) -> None:
        self.pids = [fork(partial(nccl_job.main, run, rank, folder), folder / f"rank-{rank}.log")
                     for rank in range(RANKS)]
        self.statuses: list[Optional[int]] = [None] * RANKS

    def poll(self) -> list[int]:
        """Returns the processes that have not ended."""
        for rank, pid in enumerate(self.pids):
            ended, status = os.waitpid(pid, os.WNOHANG) if self.statuses[rank] is None else (0, 0)
            if ended:
                self.statuses[rank] = os.waitstatus_to_exitcode(status)
        return [pid for pid, status in zip(self.pids, self.statuses) if status is None]

    def have_failed(self) -> bool:
        """Whether a rank has ended by an exception, in Python or in a thread of PyTorch."""
        return 1 in self.statuses or -signal.SIGABRT in self.statuses

    def end(self, folder: Path) -> None:
        (folder / "stop").touch()
        for number in signal.SIGCONT, signal.SIGKILL:
            for pid in self.poll():
                os.kill(pid, number)
            wait_until(lambda: not self.poll(), ABORT_SECONDS)


def wait_until(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)


def supervise(run: Run, folder: Path, programs: Path, stall_seconds: float) -> None:
    started = time.monotonic()
    with (folder / "analysis.json").open("w") as output:
        watch = subprocess.Popen(
            [str(programs / "muster"), "analyze", "--watch", "--json", "--stall",
             str(stall_seconds), "--start-timeout", str(RUN_SECONDS), str(folder / "records")],
            stdout=output, env={**os.environ, "LD_PRELOAD": ""})
    ranks = Ranks(run, folder)

    def is_over() -> bool:
        ranks.poll()
        return watch.poll() is not None or ranks.have_failed()

    try:
        wait_until(is_over, RUN_SECONDS + 2 * stall_seconds)
        answered, failed = time.monotonic(), ranks.have_failed()
        # The records as muster analyze saw them, since an abort changes them.
        subprocess.run(["cp", "-r", "records", "records-seen"], cwd=folder)
        if run.culprit < 0 or run.kind == "slow":
            wait_until(lambda: not ranks.poll(), 1)
    finally:
        watch.kill()
        ranks.end(folder)
    fault = folder / "fault"
    (folder / "run.json").write_text(json.dumps({
        **run._asdict(), "in_group": CALLS[run.call][0] and run.culprit >= 0,
        "statuses": ranks.statuses, "watch_status": watch.wait(), "failed": failed,
        "took_ms": round(1000 * (answered - float(fault.read_text()))) if fault.exists() else None,
        "seconds": round(time.monotonic() - started, 1)}))


def run_all(runs: Iterable[Run], jobs: int, folder: Path,
            supervisor: Callable[[Run, Path], None]) -> None:
    """A client that breaks the MPS server makes all jobs fail, until all have ended. So a job that
    fails is repeated once, after the other jobs that were running have ended."""
    waiting, failed = list(runs), []
    running: dict[int, Run] = {}
    repeated: set[Run] = set()

    def finish_one() -> None:
        run = running.pop(os.wait()[0])
        own = folder / str(run.number)
        if not (own / "run.json").exists():
            sys.exit((own / "watch.log").read_text())
        result: Any = json.loads((own / "run.json").read_text())
        if result["failed"] and run not in repeated:
            own.rename(folder / f"{run.number}-failed")
            failed.append(run)
        else:
            print(json.dumps({**result, "folder": str(own), "repeated": run in repeated}),
                  flush=True)

    try:
        while waiting or running or failed:
            if running and (failed or not waiting or len(running) == jobs):
                finish_one()
            elif failed:
                time.sleep(1)
                repeated.update(failed)
                waiting[:0] = failed
                failed.clear()
            else:
                run = waiting.pop(0)
                own = folder / str(run.number)
                own.mkdir()
                running[fork(partial(supervisor, run, own), own / "watch.log")] = run
    finally:
        for pid in running:
            os.kill(pid, signal.SIGTERM)
        for pid in running:
            os.waitpid(pid, 0)


def main() -> None:
    programs, folder = map(Path, sys.argv[1:3])
    seed, first, faults, healthy, jobs = map(int, sys.argv[3:8])
    stall_seconds = float(sys.argv[8])
    os.environ["NCCL_PROFILER_PLUGIN"] = str(programs / "libnccl-profiler-muster.so")
    # A supervisor that is told to end first ends its ranks.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    runs = [plan_run(seed, first + index, index - faults if index >= faults else None,
                     stall_seconds) for index in range(faults + healthy)]
    run_all(runs, jobs, folder, partial(supervise, programs=programs, stall_seconds=stall_seconds))


if __name__ == "__main__":
    main()
